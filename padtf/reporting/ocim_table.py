"""The table of `padtf cross --protocol ocim`: the measured rows, followed by published ones."""

from __future__ import annotations

from collections.abc import Sequence

from padtf.evaluation.ocim import OCIM_READERS, Estimate, OcimRow
from padtf.reporting.published_results import PUBLISHED_OCIM_CITATION, PUBLISHED_OCIM_RESULTS
from padtf.reporting.text_table import TextTable, format_percent

_CAPTION = (
    "Each letter is a target, left out of training: M is MSU-MFSD, C is CASIA-FASD, I is Replay-Attack and O is "
    "OULU-NPU. Only the first row is what a deployed model gets. A threshold from the target is at the target's own "
    "EER: that is the literature's convention, and it is optimistic. The published methods also select their "
    "checkpoint on the target, and ours never do. A video without a score is left out here, and counted as FTA below."
)


def build_ocim_table(rows: Sequence[OcimRow]) -> TextTable:
    """Tabulate `rows` and the published results, with the HTER and AUC of each target."""
    cells = [
        [
            "Ours",
            row["threshold_from"],
            row["videos"].replace("_", " "),
            *(
                _format_estimate(estimate)
                for letter in OCIM_READERS
                for estimate in (row["targets"][letter]["hter"], row["targets"][letter]["auc"])
            ),
            _format_estimate(row["mean_hter"]),
        ]
        for row in rows
    ]
    cells += [[method, "target", *values] for method, values in PUBLISHED_OCIM_RESULTS.items()]
    metric_headings = (f"{letter} {metric} %" for letter in OCIM_READERS for metric in ("HTER", "AUC"))
    header = ["Method", "Threshold from", "Target videos", *metric_headings, "Mean HTER %"]
    return TextTable("OCIM, per video", header, cells, f"{_CAPTION} {PUBLISHED_OCIM_CITATION}")


def _format_estimate(estimate: Estimate) -> str:
    return format_percent(estimate["mean"], estimate["std"])
