"""The tables of `padtf reproduce`: published results, followed by the reproduced ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from padtf.evaluation.figures import Figures, Level, Published, PublishedKey, Rates, get_trials
from padtf.evaluation.metrics import compute_mean, compute_std
from padtf.reporting.text_table import TextTable, format_percent

_TEST_THRESHOLD_LABEL = "per frame, threshold set on test"


class PaperTable(NamedTuple):
    title: str
    published: Published
    reproduced: Mapping[str, Figures]  # keyed by the method name of the published row
    backbone: str | None = None  # of the reproduced rows, if they have one


def build_paper_table(table: PaperTable) -> TextTable:
    """Tabulate the published and the reproduced rows.

    A table with ACER repeats the reproduced rows per frame with the threshold set on test, which appears to be the
    convention of Kantarci et al.
    """
    columns, metrics = table.published["columns"], table.published["metrics"]
    rows = [[f"{name}, published", *values] for name, values in table.published["rows"].items()]
    label = ", ".join(filter(None, ["here", table.backbone]))
    rows += [
        [f"{name}, {label}", *_format_metric_cells(result, metrics, threshold_on_test=False)]
        for name, result in table.reproduced.items()
    ]
    has_test_threshold_rows = "acer" in metrics
    if has_test_threshold_rows:
        rows += [
            [
                f"{name}, {label}, {_TEST_THRESHOLD_LABEL}",
                *_format_metric_cells(result, metrics, threshold_on_test=True),
            ]
            for name, result in table.reproduced.items()
        ]
    units = " or ".join(dict.fromkeys(result["unit"] for result in table.reproduced.values()))
    exception = ", unless a row says otherwise" if has_test_threshold_rows else ""
    method_text = f"Ours are per {units}, at a threshold set before test{exception}." if units else "Not run."
    caption = " ".join(filter(None, [method_text, table.published["caveat"]]))
    return TextTable(
        f"{table.title} ({table.published['source']})", ["Method", *(f"{name} %" for name in columns)], rows, caption
    )


def _format_metric_cells(result: Figures, metrics: Sequence[PublishedKey], *, threshold_on_test: bool) -> list[str]:
    """Format mean ± standard deviation over folds, as in the paper, or over the per-seed means if there are seeds."""

    def collect_values(result: Figures, metric: PublishedKey) -> list[float]:
        trial_values = (_get_metric(trial, metric, threshold_on_test) for trial in get_trials(result).values())
        return [value for value in trial_values if value is not None]

    cells = []
    for metric in metrics:
        seed_means = [
            mean for seed in result.get("seeds", ()) if (mean := compute_mean(collect_values(seed, metric))) is not None
        ]
        samples = seed_means or collect_values(result, metric)
        cells.append(format_percent(compute_mean(samples), compute_std(samples)))
    return cells


def _get_metric(trial: Figures, metric: PublishedKey, threshold_on_test: bool) -> float | None:
    """Return `metric` of `trial`. With `threshold_on_test`, it is per frame at test's EER threshold."""
    level: Level = trial.get("per_frame", trial) if threshold_on_test else trial
    test = level["test"]
    rates: Rates | None = level["threshold_on_test"] if threshold_on_test else test
    if rates is None:
        return None
    match metric:
        case "accuracy":
            return _compute_accuracy(trial)
        case "eer" | "auc":
            return test[metric]
        case _:
            return rates[metric]


def _compute_accuracy(trial: Figures) -> float | None:
    """Return the test accuracy over the presentations that have a score."""
    test = trial["test"]
    apcer, bpcer, fta_by_class = test["apcer_pooled"], test["bpcer"], test["fta_by_class"]
    if apcer is None or bpcer is None:
        return None
    attack_count = test["counts"]["attack"] * (1 - (fta_by_class["attack"] or 0))
    bona_fide_count = test["counts"]["bona_fide"] * (1 - (fta_by_class["bona_fide"] or 0))
    return 1 - (apcer * attack_count + bpcer * bona_fide_count) / (attack_count + bona_fide_count)
