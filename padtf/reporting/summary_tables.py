"""Tables with one row per evaluation, for `evaluate` on several models or datasets and for `cross`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NotRequired, TypedDict

from padtf.evaluation.comparison import merge_system_notes
from padtf.evaluation.figures import Figures, HeadlineKey, Setup, get_trials
from padtf.evaluation.metrics import compute_mean
from padtf.evaluation.ocim import OCIM_READERS, OcimRow
from padtf.reporting.metric_tables import describe_aggregation, format_dataset_names, format_test_set
from padtf.reporting.ocim_table import build_ocim_table
from padtf.reporting.text_table import Report, TextTable, format_percent

SUMMARY_METRICS: tuple[HeadlineKey, ...] = ("eer", "auc", "apcer", "bpcer", "acer", "hter", "fta")

SetupColumns = Mapping[str, Callable[[Setup], str]]  # a heading, and the formatter of its cells


class Overview(TypedDict):
    """The result of several evaluations, as `--json` prints it."""

    evaluations: list[Figures]
    folder: str
    mean: NotRequired[dict[str, float | None]]  # only from `cross`: the mean over the held-out datasets
    ocim: NotRequired[list[OcimRow]]  # only from `cross --protocol ocim`


def average_evaluations(evaluations: Sequence[Figures]) -> dict[str, float | None]:
    """Return the unweighted mean of each test metric, or None if it is undefined in any of `evaluations`."""
    columns = {
        key: [value for result in evaluations if (value := result["test"][key]) is not None] for key in SUMMARY_METRICS
    }
    return {key: compute_mean(values) if len(values) == len(evaluations) else None for key, values in columns.items()}


def format_evaluation_title(result: Figures) -> str:
    return f"{result['setup']['model']} on {format_test_set(result['setup'])}"


def collect_notes(evaluations: Sequence[Figures]) -> list[str]:
    """Merge the notes of `evaluations`, except each `cross_dataset_note`, which repeats a table column."""
    notes_by_title = []
    for result in evaluations:
        notes = [note for note in result["notes"] if note != result["setup"]["cross_dataset_note"]]
        notes_by_title.append((format_evaluation_title(result), notes))
    return merge_system_notes(notes_by_title)


def build_overview_report(overview: Overview) -> Report:
    """Build the report of `evaluate_all`: one row per model and dataset."""
    evaluations = overview["evaluations"]
    columns: SetupColumns = {
        "Model": lambda setup: setup["model"],
        "Dev from": lambda setup: format_dataset_names(setup["dev_datasets"]),
        "Tested on": format_test_set,
    }
    return Report({}, collect_notes(evaluations), [_build_summary_table("Test", evaluations, columns)])


def build_cross_dataset_report(overview: Overview) -> Report:
    """Build the report of `cross`: one row per held-out dataset and their mean, after any OCIM table."""
    evaluations = overview["evaluations"]
    columns: SetupColumns = {
        "Left out": format_test_set,
        "Trained on": lambda setup: format_dataset_names(setup["training_datasets"]),
    }
    table = _build_summary_table("Each dataset left out in turn", evaluations, columns)
    mean_row = ["mean", "", "", *(format_percent(overview["mean"][key]) for key in SUMMARY_METRICS)]
    recipes = "; ".join(dict.fromkeys(result["setup"]["recipe"] for result in evaluations))
    metadata, tables = {"Recipe": recipes}, [table._replace(rows=[*table.rows, mean_row])]
    if "ocim" in overview:
        counts = (next(iter(get_trials(result).values()))["test"]["counts"] for result in evaluations)
        metadata["Target videos, bona fide + attacks"] = ", ".join(
            f"{letter} {count['bona_fide']} + {count['attack']}"
            for letter, count in zip(OCIM_READERS, counts, strict=True)
        )
        tables.insert(0, build_ocim_table(overview["ocim"]))
    return Report(metadata, collect_notes(evaluations), tables)


def _build_summary_table(title: str, evaluations: Sequence[Figures], columns: SetupColumns) -> TextTable:
    """Tabulate `columns`, the granularity and the `SUMMARY_METRICS` of each evaluation."""
    rows = []
    for result in evaluations:
        std = result["std"]["test"] if "std" in result else None
        setup_cells = (format_cell(result["setup"]) for format_cell in columns.values())
        metric_cells = (format_percent(result["test"][key], std[key] if std else None) for key in SUMMARY_METRICS)
        rows.append([*setup_cells, result["unit"], *metric_cells])
    caption = "Each threshold is the model's own. FTA is the share that got no score, which the other rates leave out."
    if aggregations := dict.fromkeys(filter(None, map(describe_aggregation, evaluations))):
        caption += f" ± is the deviation over {' or '.join(aggregations)}."
    return TextTable(title, [*columns, "Per", *(f"{key.upper()} %" for key in SUMMARY_METRICS)], rows, caption)
