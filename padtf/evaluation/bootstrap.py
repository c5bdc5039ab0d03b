"""Percentile bootstrap intervals: for one system's error rates, and for the paired difference of two systems."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, TypedDict, get_args

import numpy as np

from padtf.evaluation.error_rates import compute_rate_arrays, encode_outcomes
from padtf.evaluation.figures import Intervals, ResamplingUnit
from padtf.evaluation.roc import RocCurve
from padtf.evaluation.row_matching import MatchedTrials, RowMatch, RowMatchError, match_rows
from padtf.evaluation.scores import Scores
from padtf.evaluation.storage import System, Trial

RESAMPLE_COUNT = 1000
INTERVAL_PERCENTILES = (2.5, 97.5)

ComparedMetric = Literal["eer", "auc", "acer", "hter", "hter_with_refusals"]
COMPARED_METRICS: tuple[ComparedMetric, ...] = get_args(ComparedMetric)


class MetricDifference(TypedDict):
    difference: float
    confidence_95: list[float]


class Paired(TypedDict):
    """The paired bootstrap of two systems over their common rows."""

    unit: str
    rows: int
    left_out: list[int]  # unmatched row counts of the first and of the second system
    resampled: ResamplingUnit
    units: int
    figures: dict[ComparedMetric, MetricDifference]  # only the metrics that are defined for both systems


class Difference(TypedDict):
    """The metrics of `first` minus those of `second`. Exactly one of `paired` and `why_unpaired` is None."""

    first: str
    second: str
    paired: Paired | None
    why_unpaired: str | None


def compute_confidence_intervals(scores: Scores, threshold: float) -> Intervals | None:
    """Return 95% intervals of the error rates at `threshold`, or None without both classes and two units.

    The resampling unit is the subject, or the video if a subject is unknown. Errors within a subject are
    correlated, so resampling frames would make the intervals far too narrow.
    """
    scores = scores[scores.is_acquired]
    if scores.is_attack.all() or not scores.is_attack.any():
        return None
    has_subjects = bool(scores.subject.is_present.all())
    unit_indices = (
        np.unique(scores.subject.codes, return_inverse=True)[1] if has_subjects else scores.get_video_indices()[1]
    )
    unit_count = int(unit_indices.max()) + 1
    if unit_count < 2:
        return None
    outcomes = encode_outcomes(scores, threshold)
    histograms, probabilities = _find_distinct_histograms(unit_indices, outcomes.codes, outcomes.code_count)
    rng = np.random.default_rng(0)
    resampled_counts = [rng.multinomial(unit_count, probabilities) @ histograms for _ in range(RESAMPLE_COUNT)]
    rates = compute_rate_arrays(np.stack(resampled_counts))
    return {
        "resampled": "subjects" if has_subjects else "videos",
        "units": unit_count,
        "apcer": _compute_interval(rates.apcer),
        "bpcer": _compute_interval(rates.bpcer),
        "acer": _compute_interval(rates.acer),
        "hter": _compute_interval(rates.hter),
    }


def _compute_interval(resampled_values: np.ndarray) -> list[float]:
    return np.nanpercentile(resampled_values, INTERVAL_PERCENTILES).tolist()


def _find_distinct_histograms(
    unit_indices: np.ndarray, codes: np.ndarray, code_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct per-unit histograms of `codes`, and the fraction of the units that has each.

    A million units typically have only a few distinct histograms.
    """
    # A sum of random 64-bit integers hashes a unit's histogram without materializing it.
    code_hashes = np.random.default_rng(0).integers(2**63, size=code_count, dtype=np.uint64)
    unit_hashes = np.zeros(int(unit_indices.max()) + 1, np.uint64)
    np.add.at(unit_hashes, unit_indices, code_hashes[codes])
    _, representatives, multiplicities = np.unique(unit_hashes, return_index=True, return_counts=True)
    histogram_indices = np.full(len(unit_hashes), -1)
    histogram_indices[representatives] = np.arange(len(representatives))
    is_representative = histogram_indices[unit_indices] >= 0
    bin_indices = histogram_indices[unit_indices[is_representative]] * code_count + codes[is_representative]
    histograms = np.bincount(bin_indices, minlength=len(representatives) * code_count)
    return histograms.reshape(-1, code_count).astype(float), multiplicities / multiplicities.sum()


def compute_paired_difference(first: System, second: System) -> Difference:
    """Return `first` minus `second` with 95% intervals, or the reason why their rows cannot be matched."""
    try:
        paired, reason = _run_paired_bootstrap(match_rows(first, second)), None
    except RowMatchError as error:
        paired, reason = None, str(error)
    return {"first": first.name, "second": second.name, "paired": paired, "why_unpaired": reason}


def _run_paired_bootstrap(match: RowMatch) -> Paired:
    """Evaluate both systems on the same resamples, so that the variance they have in common cancels."""
    compute_first, compute_second = map(_make_metric_function, match.systems)
    unit_count, rng = match.unit_count, np.random.default_rng(0)
    resamples = (
        np.bincount(rng.integers(unit_count, size=unit_count), minlength=unit_count) for _ in range(RESAMPLE_COUNT)
    )
    with np.errstate(invalid="ignore"):
        observed = compute_first(np.ones(unit_count)) - compute_second(np.ones(unit_count))
        resampled = np.array([compute_first(weights) - compute_second(weights) for weights in resamples])
    return {
        "unit": match.granularity,
        "rows": match.row_count,
        "left_out": [system.unmatched_count for system in match.systems],
        "resampled": match.resampling_unit,
        "units": unit_count,
        "figures": {
            key: {"difference": float(difference), "confidence_95": _compute_interval(resampled_values)}
            for key, difference, resampled_values in zip(COMPARED_METRICS, observed, resampled.T, strict=True)
            if not np.isnan(difference)
        },
    }


def _make_metric_function(system: MatchedTrials) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from unit weights to the `COMPARED_METRICS`, averaged over the trials of `system`."""
    trials = [
        _WeightedTrial(trial, unit_indices)
        for trial, unit_indices in zip(system.trials, system.unit_indices, strict=True)
        if len(unit_indices)
    ]
    return lambda unit_weights: np.mean([trial.compute_metrics(unit_weights) for trial in trials], axis=0)


class _WeightedTrial:
    """A trial whose resampling units can be reweighted without sorting its scores again."""

    def __init__(self, trial: Trial, unit_indices: np.ndarray) -> None:
        scores, threshold = trial.reject_failures_to_acquire()
        self._unit_indices = unit_indices
        self._distinct_scores, ranks = np.unique(scores.score, return_inverse=True)
        self._rank_codes = 2 * ranks + scores.is_attack
        self._outcomes = None if threshold is None else encode_outcomes(scores, threshold)

    def compute_metrics(self, unit_weights: np.ndarray) -> list[float]:
        """Return the values of `COMPARED_METRICS`, with NaN for an undefined one."""
        row_weights = unit_weights[self._unit_indices]
        return [*self._compute_eer_and_auc(row_weights), *self._compute_threshold_metrics(row_weights)]

    def _compute_eer_and_auc(self, row_weights: np.ndarray) -> tuple[float, float]:
        counts = np.bincount(self._rank_codes, row_weights, 2 * len(self._distinct_scores))
        bona_fide, attacks = counts.reshape(-1, 2).T
        if not (bona_fide.any() and attacks.any()):
            return np.nan, np.nan
        ranks = np.flatnonzero(bona_fide + attacks)
        bona_fide, attacks = bona_fide[ranks], attacks[ranks]
        accepted, rejected = np.cumsum(attacks[::-1])[::-1], np.cumsum(bona_fide) - bona_fide
        curve = RocCurve(self._distinct_scores[ranks], accepted, rejected, int(accepted[0]), int(bona_fide.sum()))
        return curve.compute_eer()[1], curve.compute_auc()

    def _compute_threshold_metrics(self, row_weights: np.ndarray) -> tuple[float, float, float]:
        """Return ACER and HTER twice: failures to acquire are already rejections, so both HTERs are equal."""
        if self._outcomes is None:
            return np.nan, np.nan, np.nan
        rates = compute_rate_arrays(self._outcomes.count_codes(row_weights))
        return float(rates.acer), float(rates.hter), float(rates.hter)
