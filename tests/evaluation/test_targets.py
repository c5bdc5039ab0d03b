"""Thresholds for a target BPCER, and evaluation at stored thresholds."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from padtf.errors import PadError
from padtf.evaluation.metrics import aggregate_folds, summarize_scores
from padtf.evaluation.score_files import write_scores
from padtf.evaluation.scores import Scores
from padtf.evaluation.thresholds import require_enough_bona_fide, select_thresholds
from padtf.export.thresholds import ErrorRateTarget
from padtf.files.paths import parse_path
from padtf.jobs.metrics import metrics
from padtf.reporting.html_report import write_evaluation_report
from padtf.reporting.metric_tables import format_metrics

TEST = Scores.from_columns([0.9, 0.8, 0.3, 0.2, 0.6, 0.1], ["", "", "", "", "print", "print"], video=list("aabbcc"))


def make_bona_fide_scores(scores, **columns):
    return Scores.from_columns(scores, [""] * len(scores), **columns)


@given(st.lists(st.integers(0, 12), min_size=1, max_size=40), st.integers(1, 99))
def test_select_thresholds_returns_highest_threshold_within_target_bpcer(scores, percent):
    allowed = [
        threshold
        for threshold in np.arange(0, 13, 0.5)
        if 100 * sum(score < threshold for score in scores) <= percent * len(scores)
    ]
    for dev in (
        make_bona_fide_scores([*scores, math.nan]),
        Scores.from_columns([*scores, 6], [""] * len(scores) + ["print"]),
    ):
        assert select_thresholds(dev, target_bpcer=percent / 100) == {"frame": max(allowed), "video": max(allowed)}


def test_target_bpcer_uses_video_scores_for_video_threshold_and_minimum_count():
    dev = make_bona_fide_scores([0.1, 0.5, 0.6, 0.8, 0.9, 1.0], video=list("aabbcc"))
    assert select_thresholds(dev, target_bpcer=0.34) == {"frame": 0.6, "video": pytest.approx(0.7)}
    require_enough_bona_fide(dev, 1 / 3)
    with pytest.raises(PadError, match=r"needs 4 bona fide .* it has 3"):
        require_enough_bona_fide(dev, 0.25)


def test_float32_threshold_accepts_score_that_determined_it():
    for score in (0.1, 0.7):  # the nearest float32 is above one, and below the other
        threshold = ErrorRateTarget(bpcer=0.5).select_thresholds(make_bona_fide_scores([score]), None)["frame"]
        assert float(np.float32(threshold)) == threshold <= score < threshold + 1e-7


@pytest.mark.parametrize(
    ("options", "message"),
    [(("--target-apcer", 0.1, "--target-bpcer", 0.1), "not both")]
    + [(("--target-bpcer", value), "between 0 and 1") for value in (0, 5, "nan")],
)
def test_export_rejects_invalid_target(cli, options, message):
    assert message in cli.fails("export", "run", *options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("dev", "bpcer"), [(make_bona_fide_scores([0.4, 0.9]), 0.5), (make_bona_fide_scores([]), None)]
)
def test_summarize_scores_with_thresholds_accepts_incomplete_dev(dev, bpcer):
    result = summarize_scores(dev, TEST, {"frame": 0.5, "video": 0.5})
    assert (result["dev"]["bpcer"], result["dev"]["apcer"], result["operating_points"]) == (bpcer, None, [])
    assert (result["test"]["apcer"], result["per_frame"]["test"]["apcer"]) == (0, 0.5)
    json.dumps(result, allow_nan=False)
    text = format_metrics(result)
    assert ("\n  dev " in text, "from dev" in text, "Dev APCER" in text) == (bool(len(dev)),) * 3
    assert "±" in format_metrics(aggregate_folds([result | {"fold": 1}, result | {"fold": 2}]))
    write_evaluation_report(Path("report.html"), result, [(dev, TEST)])
    assert "Curves, per video" in Path("report.html").read_text()


def test_metrics_reads_and_writes_remote_paths():
    for directory in (Path(), parse_path("memory://scores")):
        write_scores(directory / "dev.csv", TEST)
        write_scores(directory / "test.csv", TEST)
    result = metrics("memory://scores/dev.csv", "memory://scores/test.csv", report="memory://scores/report.html")
    assert result == metrics("dev.csv", "test.csv")
    assert "Curves" in parse_path("memory://scores/report.html").read_text()
    assert "same file" in metrics("memory://scores/dev.csv", "memory://scores/dev.csv")["notes"][0]
