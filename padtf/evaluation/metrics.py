"""Computes and aggregates the metrics of an evaluation, as the dictionaries that `--json` prints."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast, get_args

import numpy as np

from padtf.evaluation.bootstrap import compute_confidence_intervals
from padtf.evaluation.error_rates import compute_rate_arrays, encode_outcomes
from padtf.evaluation.figures import (
    Curve,
    CurveFigures,
    Details,
    Extras,
    Figures,
    GroupedCurve,
    HeadlineKey,
    Level,
    Measures,
    OnTest,
    OperatingPoint,
    Rates,
    Splits,
)
from padtf.evaluation.roc import compute_roc
from padtf.evaluation.scores import Scores
from padtf.evaluation.thresholds import select_apcer_threshold, select_threshold

INVERTED_SCORES_NOTE = "Attacks score higher than bona fide on {}. Here a high score means bona fide."
CHANCE_AUC = 0.5
APCER_TARGETS = (0.1, 0.05, 0.01)
UNAVERAGED_KEYS = ("counts", "confidence_95", "by_group")
HEADLINE_METRICS: tuple[HeadlineKey, ...] = get_args(HeadlineKey)


def compute_error_rates(scores: Scores, threshold: float, *, fta_as_rejection: bool = False) -> Rates:
    """Return the error rates at `threshold`. Failures to acquire are excluded, unless `fta_as_rejection` is set."""
    is_counted = np.ones(len(scores), bool) if fta_as_rejection else scores.is_acquired
    outcomes = encode_outcomes(scores, threshold)
    rates = compute_rate_arrays(outcomes.count_codes(is_counted))
    species_rates = sorted(zip(outcomes.species, rates.apcer_by_species, strict=True))
    return {
        "apcer": _convert_nan_to_none(rates.apcer),
        "apcer_by_species": {name: _convert_nan_to_none(rate) for name, rate in species_rates},
        "apcer_pooled": _convert_nan_to_none(rates.apcer_pooled),
        "bpcer": _convert_nan_to_none(rates.bpcer),
        "acer": _convert_nan_to_none(rates.acer),
        "hter": _convert_nan_to_none(rates.hter),
    }


def _convert_nan_to_none(rate: np.ndarray) -> float | None:
    return None if np.isnan(rate) else float(rate)


def format_error_rates(scores: Scores, threshold: float) -> str:
    """Return text such as "APCER unknown and BPCER 5.00%"."""
    error_rates = compute_error_rates(scores, threshold)
    apcer, bpcer = (
        "unknown" if rate is None else f"{rate:.2%}" for rate in (error_rates["apcer"], error_rates["bpcer"])
    )
    return f"APCER {apcer} and BPCER {bpcer}"


def compute_metrics(scores: Scores, threshold: float) -> Measures:
    """Return the error rates at `threshold` together with the threshold-free metrics."""
    fta_rejected_rates = compute_error_rates(scores, threshold, fta_as_rejection=True)
    return {
        **compute_error_rates(scores, threshold),
        **compute_curve_metrics(scores),
        "with_refusals": fta_rejected_rates,
        **Details(),
    }


def compute_curve_metrics(scores: Scores) -> Curve:
    """Return EER, AUC, the failure-to-acquire rates, and BPCER at each of `APCER_TARGETS`."""
    attacks, bona_fide = scores.split_by_class()
    curve = compute_roc(attacks, bona_fide) if len(attacks) and len(bona_fide) else None
    is_failed, is_attack, species_scores = ~scores.is_acquired, scores.is_attack, scores.split_by_species().values()
    apnrr_by_species = {name: float(is_failed[rows].mean()) for name, rows in scores.species.get_row_masks().items()}
    return {
        "eer": curve and curve.compute_eer()[1],
        "auc": curve and curve.compute_auc(),
        "fta": _compute_fraction(is_failed),
        "fta_by_class": {
            "bona_fide": _compute_fraction(is_failed[~is_attack]),
            "attack": _compute_fraction(is_failed[is_attack]),
        },
        "apnrr": max(apnrr_by_species.values(), default=None),
        "apnrr_by_species": dict(apnrr_by_species),
        "bpnrr": _compute_fraction(is_failed[~is_attack]),
        "counts": {
            "bona_fide": int((~is_attack).sum()),
            "attack": int(is_attack.sum()),
            "failed": int(is_failed.sum()),
        },
        "bpcer_at_apcer": {
            str(rate): curve and _compute_fraction(bona_fide < select_apcer_threshold(species_scores, rate))
            for rate in APCER_TARGETS
        },
    }


def summarize_curve(test: Scores) -> CurveFigures:
    """Return the threshold-free part of `summarize_scores`, for `test` scores without dev scores."""

    def compute_grouped_metrics(scores: Scores) -> GroupedCurve:
        groups = {name: compute_curve_metrics(scores[rows]) for name, rows in scores.group.get_row_masks().items()}
        return {**compute_curve_metrics(scores), "by_group": groups}

    videos = test.average_by_video()
    result: CurveFigures = {"unit": "sample", "test": compute_grouped_metrics(videos), "about": {}, "notes": []}
    if len(videos) < len(test):
        result["unit"], result["per_frame"] = "video", {"test": compute_grouped_metrics(test)}
    return result


def summarize_scores(
    dev: Scores,
    test: Scores,
    thresholds: Mapping[str, float] | None = None,
    videos: tuple[Scores, Scores] | None = None,
) -> Figures:
    """Return the metrics per video, with those per frame under `per_frame` if any video has several frames.

    `thresholds` defaults to dev's EER thresholds; if it is passed, `dev` may lack a class or be empty. `videos` holds
    the video scores of dev and test, and defaults to the mean of each video's frames.
    """
    dev_videos, test_videos = videos or (dev.average_by_video(), test.average_by_video())
    granularity = "video" if videos or len(test_videos) < len(test) else "frame"
    frame_metrics = _summarize_granularity(dev, test, thresholds["frame"] if thresholds else select_threshold(dev))
    if granularity == "frame":
        return {"unit": "sample", **frame_metrics, **Extras()}
    video_metrics = _summarize_granularity(
        dev_videos, test_videos, thresholds["video"] if thresholds else select_threshold(dev_videos)
    )
    return {"unit": "video", **video_metrics, **Extras(per_frame=frame_metrics)}


def _summarize_granularity(dev: Scores, test: Scores, threshold: float) -> Level:
    """Return the metrics of `dev` and `test` at `threshold`. Their rows are either frames or videos."""
    test_metrics = compute_metrics(test, threshold)
    test_metrics["confidence_95"] = compute_confidence_intervals(test, threshold)
    test_metrics["by_group"] = {
        name: compute_metrics(test[rows], threshold) for name, rows in test.group.get_row_masks().items()
    }
    return {
        "threshold": threshold,
        "dev": compute_metrics(dev, threshold),
        "test": test_metrics,
        "operating_points": [
            _compute_operating_point(dev, test, rate) for rate in APCER_TARGETS if dev.has_both_classes
        ],
        "threshold_on_test": _compute_rates_at_test_eer(test) if test.has_both_classes else None,
    }


def _compute_operating_point(dev: Scores, test: Scores, target_apcer: float) -> OperatingPoint:
    threshold = select_threshold(dev, target_apcer)
    return {"target_apcer": target_apcer, "threshold": threshold, **compute_error_rates(test, threshold)}


def _compute_rates_at_test_eer(test: Scores) -> OnTest:
    curve = compute_roc(*test.split_by_class())
    threshold = curve.compute_eer()[0]
    return {"threshold": threshold, **compute_error_rates(test, threshold), "min_hter": curve.compute_min_hter()[1]}


def aggregate_folds(folds: Sequence[Figures]) -> Figures:
    """Return the mean of `folds`, with the individual results under "folds"."""
    return {**average_metrics(folds), **Extras(folds=list(folds))}


def average_metrics(results: Sequence[Figures]) -> Figures:
    """Return the mean of `results` in the layout of a single result, with sample standard deviations under `std`."""

    def reduce_values(values: Sequence[Any], statistic: Callable[[list[float]], float | None]) -> object:
        defined_values = [value for value in values if value is not None]
        if defined_values and isinstance(defined_values[0], dict):
            keys = dict.fromkeys(key for value in defined_values for key in value)
            return {
                key: reduce_values([value.get(key) for value in defined_values], statistic)
                for key in keys
                if key not in UNAVERAGED_KEYS
            }
        return statistic(defined_values) if defined_values else None

    def average_levels(levels: Sequence[Level]) -> Level:
        splits: list[Splits] = [
            {"dev": item["dev"], "test": item["test"], "threshold_on_test": item["threshold_on_test"]}
            for item in levels
        ]
        mean, std = cast(Splits, reduce_values(splits, compute_mean)), reduce_values(splits, compute_std)
        return {
            "threshold": None,
            "dev": mean["dev"],
            "test": mean["test"],
            "threshold_on_test": mean["threshold_on_test"],
            "std": cast(Splits, std),
        }

    result: Figures = {"unit": results[0]["unit"], **average_levels(results), **Extras()}
    if all("per_frame" in item for item in results):
        result["per_frame"] = average_levels([item["per_frame"] for item in results])
    return result


def compute_mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if values else None


def compute_std(values: Sequence[float]) -> float | None:
    return float(np.std(values, ddof=1)) if len(values) > 1 else None


def _compute_fraction(mask: np.ndarray) -> float | None:
    return np.count_nonzero(mask) / len(mask) if len(mask) else None
