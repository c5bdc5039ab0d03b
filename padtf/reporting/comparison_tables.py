"""Formats the result of `padtf compare` as tables."""

from __future__ import annotations

from collections.abc import Sequence

from padtf.evaluation.bootstrap import COMPARED_METRICS, Difference
from padtf.evaluation.comparison import FTA_REJECTED_METRICS, SYSTEM_METRICS, Comparison, Row
from padtf.reporting.text_table import Report, TextTable, format_percent

METRIC_HEADINGS = {key: f"{key.upper()} %" for key in SYSTEM_METRICS} | {"hter_with_refusals": "HTER %, FTA rejected"}
ROUNDING_TOLERANCE = 1e-12


def build_comparison_report(comparison: Comparison) -> Report:
    """Build a table of all systems, followed by one table per paired difference."""
    systems = comparison["systems"]
    rows = [
        [
            system["name"],
            system["unit"],
            *(format_percent(system["test"][key], system["std"][key]) for key in METRIC_HEADINGS),
        ]
        for system in systems
    ]
    caption = (
        "Each system has its own threshold. FTA is the share that got no score, which only the last column counts."
    )
    if any(system["test"]["bpcer"] is None for system in systems):
        caption += " A score file has no threshold until `padtf metrics --dev FILE --test FILE --out DIR` sets one."
    if any(system["trials"] > 1 for system in systems):
        caption += " ± is the deviation over seeds and folds, which the intervals below do not cover."
    tables = [TextTable("Test", ["System", "Per", *METRIC_HEADINGS.values()], rows, caption)]
    if any(system["test"]["fta"] for system in systems):
        tables.append(_build_fta_rejected_table(systems))
    return Report({}, comparison["notes"], [*tables, *map(_build_difference_table, comparison["differences"])])


def _build_fta_rejected_table(systems: Sequence[Row]) -> TextTable:
    """Tabulate each system's metrics with failures to acquire counted as rejections."""
    header = ["System", *(METRIC_HEADINGS[key] for key in FTA_REJECTED_METRICS)]
    rows = [
        [system["name"], *(format_percent(system["with_refusals"][key]) for key in FTA_REJECTED_METRICS)]
        for system in systems
    ]
    caption = "Refusing hard presentations improves the first table, so the differences and curves use this one."
    return TextTable("Test, with FTA rejected", header, rows, caption)


def _build_difference_table(difference: Difference) -> TextTable:
    """Tabulate each metric's difference, its interval and the better system."""
    title, paired = f"{difference['first']} minus {difference['second']}", difference["paired"]
    if paired is None:
        return TextTable(
            title, [], [], f"These two cannot be paired, as {difference['why_unpaired']}. So there is no interval."
        )
    metrics = {key: paired["figures"][key] for key in COMPARED_METRICS if key in paired["figures"]}
    intervals = [metric["confidence_95"] for metric in metrics.values()]
    rows = [
        ["difference", *(_format_signed_percent(metric["difference"]) for metric in metrics.values())],
        ["95% interval", *(" to ".join(map(_format_signed_percent, interval)) for interval in intervals)],
        [
            "better",
            *(
                _select_better_system(*interval, higher_is_better=key == "auc")
                for key, interval in zip(metrics, intervals, strict=True)
            ),
        ],
    ]
    caption = f"Paired on {paired['rows']} {paired['unit']}s, resampling {paired['units']} {paired['resampled']}."
    if paired["resampled"] != "subjects":
        caption += " The subjects are unknown, or only one. If people recur, the interval is too narrow."
    if any(paired["left_out"]):
        caption += " Left out, as the other lacks them: {} of the first's and {} of the second's.".format(
            *paired["left_out"]
        )
    return TextTable(title, ["", *(METRIC_HEADINGS[key] for key in metrics)], rows, caption)


def _format_signed_percent(value: float) -> str:
    return f"{100 * value:+z.2f}"


def _select_better_system(low: float, high: float, *, higher_is_better: bool) -> str:
    """Return "first" or "second", or "unclear" if the interval from `low` to `high` includes zero."""
    if low <= ROUNDING_TOLERANCE and high >= -ROUNDING_TOLERANCE:
        return "unclear"
    return "first" if (low > 0) == higher_is_better else "second"
