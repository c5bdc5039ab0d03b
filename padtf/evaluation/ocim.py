"""The metrics of the OCIM protocol: HTER and AUC per video, under each convention for the threshold and the videos."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple, TypedDict

import numpy as np

from padtf.evaluation.metrics import compute_error_rates, compute_mean, compute_std
from padtf.evaluation.roc import compute_roc
from padtf.evaluation.scores import Scores
from padtf.evaluation.storage import Trial

# The reader of each target, by its letter, in the literature's column order.
OCIM_READERS = {"M": "msu_mfsd", "C": "casia_fasd", "I": "replay_attack", "O": "oulu_npu"}

ThresholdSource = Literal["sources", "target"]
TargetVideos = Literal["all", "without_dev"]

# SA-FAS tests on all videos of the target, and SSDG leaves out its official dev split. Both set the threshold on it.
CONVENTIONS: tuple[tuple[ThresholdSource, TargetVideos], ...] = (
    ("sources", "all"),
    ("target", "all"),
    ("target", "without_dev"),
)


class OcimTarget(NamedTuple):
    trials: Sequence[Trial]  # per video, one for each seed
    dev_paths: Collection[str]  # the files of the target's official dev split


class Estimate(TypedDict):
    """A mean over seeds, which is None if a seed's value is undefined. `std` is None for one seed."""

    mean: float | None
    std: float | None


class TargetMetrics(TypedDict):
    hter: Estimate
    auc: Estimate


class OcimRow(TypedDict):
    """The metrics under one convention."""

    threshold_from: ThresholdSource
    videos: TargetVideos
    targets: dict[str, TargetMetrics]  # by the target's letter
    mean_hter: Estimate  # each target counts once


def summarize_ocim(targets: Mapping[str, OcimTarget]) -> list[OcimRow]:
    """Return one row for each of CONVENTIONS. `targets` is keyed by letter, and each has the same seeds."""
    rows: list[OcimRow] = []
    for threshold_from, videos in CONVENTIONS:
        values = np.array(  # [target, seed, (HTER, AUC)]
            [
                [
                    _compute_hter_and_auc(
                        trial.scores if videos == "all" else _drop_paths(trial.scores, target.dev_paths),
                        trial.threshold if threshold_from == "sources" else None,
                    )
                    for trial in target.trials
                ]
                for target in targets.values()
            ],
            float,
        )
        metrics: dict[str, TargetMetrics] = {
            letter: {"hter": _average_seeds(by_seed[:, 0]), "auc": _average_seeds(by_seed[:, 1])}
            for letter, by_seed in zip(targets, values, strict=True)
        }
        mean_hter = _average_seeds(values[..., 0].mean(0))
        rows.append({"threshold_from": threshold_from, "videos": videos, "targets": metrics, "mean_hter": mean_hter})
    return rows


def _drop_paths(scores: Scores, paths: Collection[str]) -> Scores:
    return scores[np.array([path not in paths for path in scores.path.to_list()])]


def _compute_hter_and_auc(scores: Scores, threshold: float | None) -> tuple[float | None, float | None]:
    """Return the HTER at `threshold`, or at the EER of `scores` if it is None, and the AUC."""
    if not scores.has_both_classes:
        return None, None
    curve = compute_roc(*scores.split_by_class())
    rates = compute_error_rates(scores, curve.compute_eer()[0] if threshold is None else threshold)
    return rates["hter"], curve.compute_auc()


def _average_seeds(values: np.ndarray) -> Estimate:
    defined_values = [] if np.isnan(values).any() else values.tolist()
    return {"mean": compute_mean(defined_values), "std": compute_std(defined_values)}
