"""The comparison of several systems, as the dictionary that `compare --json` prints."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import TypedDict

from padtf.evaluation.bootstrap import Difference, compute_paired_difference
from padtf.evaluation.metrics import (
    CHANCE_AUC,
    INVERTED_SCORES_NOTE,
    compute_curve_metrics,
    compute_error_rates,
    compute_mean,
    compute_std,
)
from padtf.evaluation.storage import System, Trial

FTA_REJECTED_METRICS = ("eer", "auc", "apcer", "bpcer", "acer", "hter")
SYSTEM_METRICS = (*FTA_REJECTED_METRICS, "fta", "hter_with_refusals")


class Row(TypedDict):
    """One system's test metrics."""

    name: str
    unit: str
    trials: int  # seed count times fold count
    test: dict[str, float | None]  # means over the trials
    std: dict[str, float | None]
    with_refusals: dict[str, float | None]  # means, with each failure to acquire counted as a rejection


class Comparison(TypedDict):
    systems: list[Row]
    differences: list[Difference]
    notes: list[str]


def compare_systems(systems: Sequence[System]) -> Comparison:
    """Summarize each of `systems`, and compute the paired difference of every two."""
    rows = list(map(_summarize_system, systems))
    notes = [
        (system.name, [*system.notes, *_get_inversion_notes(row)]) for system, row in zip(systems, rows, strict=True)
    ]
    differences = [compute_paired_difference(*pair) for pair in itertools.combinations(systems, 2)]
    return {"systems": rows, "differences": differences, "notes": merge_system_notes(notes)}


def merge_system_notes(notes_by_system: Sequence[tuple[str, Sequence[str]]]) -> list[str]:
    """List each note once, prefixed with the names of the systems that have it unless all of them do."""
    names_by_note: dict[str, list[str]] = {}
    for name, notes in notes_by_system:
        for note in notes:
            names_by_note.setdefault(note, []).append(name)
    return [
        note if len(names) == len(notes_by_system) else f"{'; '.join(names)}: {note}"
        for note, names in names_by_note.items()
    ]


def _get_inversion_notes(row: Row) -> list[str]:
    auc = row["test"]["auc"]
    return [INVERTED_SCORES_NOTE.format("test")] if auc is not None and auc < CHANCE_AUC else []


def _summarize_system(system: System) -> Row:
    """Aggregate the metrics of the trials of `system`, skipping undefined values."""
    metrics = list(map(_compute_trial_metrics, system.trials))
    fta_rejected_metrics = [_compute_trial_metrics(trial.reject_failures_to_acquire()) for trial in system.trials]
    return {
        "name": system.name,
        "unit": system.unit,
        "trials": len(metrics),
        "test": {key: compute_mean(_collect_values(metrics, key)) for key in SYSTEM_METRICS},
        "std": {key: compute_std(_collect_values(metrics, key)) for key in SYSTEM_METRICS},
        "with_refusals": {
            key: compute_mean(_collect_values(fta_rejected_metrics, key)) for key in FTA_REJECTED_METRICS
        },
    }


def _collect_values(trial_metrics: Sequence[Mapping[str, float | None]], key: str) -> list[float]:
    return [value for metrics in trial_metrics if (value := metrics.get(key)) is not None]


def _compute_trial_metrics(trial: Trial) -> dict[str, float | None]:
    """Return the `SYSTEM_METRICS` of `trial`. Without a threshold, these are only EER, AUC and FTA."""
    curve = compute_curve_metrics(trial.scores)
    metrics = {"eer": curve["eer"], "auc": curve["auc"], "fta": curve["fta"]}
    if trial.threshold is not None:
        rates = compute_error_rates(trial.scores, trial.threshold)
        fta_rejected_rates = compute_error_rates(trial.scores, trial.threshold, fta_as_rejection=True)
        metrics |= {"apcer": rates["apcer"], "bpcer": rates["bpcer"], "acer": rates["acer"], "hter": rates["hter"]}
        metrics["hter_with_refusals"] = fta_rejected_rates["hter"]
    return metrics
