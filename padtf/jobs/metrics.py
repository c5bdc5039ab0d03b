"""`padtf metrics`: computes the metrics of score files from any system."""

from __future__ import annotations

import contextlib
from typing import overload

from padtf.errors import ConfigurationError, DatasetError
from padtf.evaluation.figures import CurveFigures, Figures, has_threshold
from padtf.evaluation.metrics import CHANCE_AUC, INVERTED_SCORES_NOTE, summarize_curve, summarize_scores
from padtf.evaluation.score_files import read_scores
from padtf.evaluation.scores import Scores
from padtf.evaluation.storage import SplitScores, write_evaluation
from padtf.extras import require_extras
from padtf.files.directories import require_unused_directory, roll_back_on_error
from padtf.files.paths import AnyPath, is_same_file, parse_path
from padtf.reporting.html_report import require_new_report_path, write_evaluation_report


@overload
def metrics(
    dev: str | AnyPath,
    test: str | AnyPath,
    *,
    report: str | AnyPath | None = None,
    out: str | AnyPath | None = None,
    bona_fide: int | None = None,
) -> Figures: ...


@overload
def metrics(
    dev: None = None, *, test: str | AnyPath, report: str | AnyPath | None = None, bona_fide: int | None = None
) -> CurveFigures: ...


@require_extras(feature="the report")
def metrics(
    dev: str | AnyPath | None = None,
    test: str | AnyPath | None = None,
    *,
    report: str | AnyPath | None = None,
    out: str | AnyPath | None = None,
    bona_fide: int | None = None,
) -> Figures | CurveFigures:
    """Select the threshold at the EER of `dev`, and compute the metrics of `test` at it.

    Args:
        dev: Score file that sets the threshold. Without it, only threshold-free metrics are computed.
        test: Score file to measure. Required.
        report: Path of a new HTML report.
        out: New directory in which to store the evaluation for `compare`. Requires `dev`.
        bona_fide: The label that means bona fide, if the labels are 0 and 1.

    Returns:
        The dictionary that `--json` prints.

    Raises:
        ConfigurationError: An argument is missing, or `report` or `out` is already in use.
        DatasetError: A score file is malformed or ambiguous, or lacks a required class.
    """
    if test is None:
        raise ConfigurationError("test is None: pass the path of the test score file")
    if out is not None and dev is None:
        raise ConfigurationError(
            "--out requires --dev, whose threshold it stores: pass --dev, or run `padtf compare` on the file"
        )
    if report is not None:
        require_new_report_path(parse_path(report))
    if out is not None:
        require_unused_directory(parse_path(out))
    splits = (
        Scores.from_columns([], []) if dev is None else read_scores(parse_path(dev), bona_fide),
        read_scores(parse_path(test), bona_fide),
    )
    result = (
        _summarize_without_dev(parse_path(test), splits[1])
        if dev is None
        else _summarize_with_dev(parse_path(dev), parse_path(test), splits)
    )
    with contextlib.nullcontext() if out is None else roll_back_on_error(parse_path(out)):
        if out is not None and has_threshold(result):
            write_evaluation(parse_path(out), result, [SplitScores(splits)])
        if report is not None:
            write_evaluation_report(parse_path(report), result, [splits])
    return result


def _summarize_with_dev(dev_path: AnyPath, test_path: AnyPath, splits: tuple[Scores, Scores]) -> Figures:
    """Return the metrics at dev's threshold, with notes on identical files and inverted scores."""
    result = summarize_scores(*splits)
    result["about"], result["notes"] = {"Dev": dev_path.name, "Test": test_path.name}, []
    if is_same_file(dev_path, test_path):
        result["notes"].append("Dev and test are the same file, so the threshold was set on test.")
    if (result["dev"]["auc"] or 0) < CHANCE_AUC:
        result["notes"].append(INVERTED_SCORES_NOTE.format("dev"))
    return result


def _summarize_without_dev(test_path: AnyPath, scores: Scores) -> CurveFigures:
    """Return the threshold-free metrics of `scores`, with a note if they are inverted."""
    if not scores.has_both_classes:
        raise DatasetError(
            f"{test_path} has scores of at most one class, so it has no ROC curve: pass --dev to set a threshold"
        )
    result = summarize_curve(scores)
    result["about"] = {"Test": test_path.name}
    result["notes"].append("No threshold was set, so there is no APCER, ACER or HTER. --dev gives them.")
    if (result["test"]["auc"] or 0) < CHANCE_AUC:
        result["notes"].append(INVERTED_SCORES_NOTE.format("test"))
    return result
