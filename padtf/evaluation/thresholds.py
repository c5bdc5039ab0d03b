"""Threshold selection on a dev split: at the EER, at a target error rate, and with a floor if attacks are scarce.

A score at or above the threshold is accepted as bona fide. Thresholds come in pairs, keyed by unit: "frame", "video".
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

import numpy as np

from padtf.errors import ConfigurationError, DatasetError
from padtf.evaluation.roc import compute_roc
from padtf.evaluation.scores import Scores

DEFAULT_TARGET_BPCER = 0.05  # applies if dev has no attacks, and therefore no EER
MIN_ATTACK_COUNT = 20  # videos or photos: the minimum that resolves an APCER of 5%
MAX_ODDS_REDUCTION = 2.0  # the factor by which a threshold's odds may fall with fewer attacks: from 0.5 to 1/3
CROSS_CAMERA_THRESHOLD = 0.5  # of a network that trained on balanced classes under many simulated cameras
MAX_RECORDED_APCER = 0.05  # on the recorded attacks, unless their EER is higher
MAX_MIDPOINT_ERROR_RATE = 0.05  # the dev APCER or BPCER up to which a threshold may leave the EER for the midpoint
_MIN_PROBABILITY = 1e-6  # keeps the logit of a saturated score finite
_RECIPROCAL_TOLERANCE = 1e-9  # absorbs the rounding error of 1 / rate

ScoresByClass = tuple[np.ndarray, np.ndarray]  # attack scores, bona fide scores


def select_far_threshold(attack_scores: np.ndarray, rate: float) -> float:
    """Return the lowest attack score that accepts at most `rate` of the attacks, or the next float above all."""
    sorted_scores = np.sort(attack_scores)
    accepted_counts = len(sorted_scores) - np.searchsorted(sorted_scores, sorted_scores)
    meets_rate = accepted_counts / len(sorted_scores) <= rate
    return float(sorted_scores[meets_rate][0] if meets_rate.any() else np.nextafter(sorted_scores[-1], np.inf))


def select_apcer_threshold(scores_by_species: Iterable[np.ndarray], rate: float) -> float:
    """Return the threshold at which the APCER of every species is at most `rate`."""
    return max(select_far_threshold(scores, rate) for scores in scores_by_species if len(scores))


def select_bpcer_threshold(bona_fide_scores: np.ndarray, rate: float) -> float:
    """Return the highest of `bona_fide_scores` that, as a threshold, rejects at most `rate` of them."""
    sorted_scores = np.sort(bona_fide_scores)
    rejection_rates = np.arange(len(sorted_scores)) / len(sorted_scores)
    return float(sorted_scores[rejection_rates <= rate][-1])


def select_threshold(dev: Scores, target_apcer: float | None = None, *, target_bpcer: float | None = None) -> float:
    """Select a threshold on `dev`. Without a target, it is at the EER with all species pooled.

    `target_apcer` bounds the APCER of the worst species, and lowers the threshold only as far as that accepts more
    bona fide samples. `target_bpcer` selects the highest threshold that meets it, and needs no attacks.
    """
    validate_targets(target_apcer, target_bpcer)
    attack_scores, bona_fide_scores = dev.split_by_class()
    if target_bpcer is None and not len(attack_scores):
        raise DatasetError("the dev split has no attack score, so no threshold can be set")
    if not len(bona_fide_scores):
        raise DatasetError("the dev split has no bona fide score, so no threshold can be set")
    if target_bpcer is not None:
        return select_bpcer_threshold(bona_fide_scores, target_bpcer)
    eer_threshold = _select_eer_threshold((attack_scores, bona_fide_scores))
    if target_apcer is None:
        return eer_threshold
    min_threshold = select_apcer_threshold(dev.split_by_species().values(), target_apcer)
    accepted_scores = bona_fide_scores[bona_fide_scores >= min_threshold]
    return max(min_threshold, float(accepted_scores.min(initial=eer_threshold)))


def select_thresholds(
    dev: Scores, target_apcer: float | None = None, videos: Scores | None = None, *, target_bpcer: float | None = None
) -> dict[str, float]:
    """Select the frame and video thresholds. `videos` has one row per video, and defaults to the frame means."""
    scores_by_unit = {"frame": dev, "video": dev.average_by_video() if videos is None else videos}
    return {
        unit: select_threshold(scores, target_apcer, target_bpcer=target_bpcer)
        for unit, scores in scores_by_unit.items()
    }


def select_float32_thresholds(
    dev: Scores, target_apcer: float | None, videos: Scores, *, target_bpcer: float | None
) -> dict[str, float]:
    """Select thresholds as `select_thresholds` does, rounded to float32 in the direction that keeps the target.

    A BPCER threshold is the score of a bona fide sample that must still be accepted, so it is rounded down.
    """
    thresholds = select_thresholds(dev, target_apcer, videos, target_bpcer=target_bpcer)
    if target_bpcer is None:
        return round_up_to_float32(thresholds)
    negated = round_up_to_float32({unit: -threshold for unit, threshold in thresholds.items()})
    return {unit: -threshold for unit, threshold in negated.items()}


def select_midpoint_threshold(dev: Scores) -> float:
    """Select a threshold for unseen subjects: midway between the mean logits of the two classes in `dev`.

    If `dev` is almost separated, its EER threshold depends on a few extreme frames, and the means do not. The result
    leaves the EER threshold only while BPCER and each species' APCER stay within MAX_MIDPOINT_ERROR_RATE.
    """
    from scipy.special import expit, logit  # slow to import

    eer_threshold, scores_by_class = select_threshold(dev), dev.split_by_class()
    mean_logits = [logit(scores.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)).mean() for scores in scores_by_class]
    # Negated, the attacks are to be accepted, so this is the highest attack score that the threshold must reject.
    species_scores = [scores for scores in dev.split_by_species().values() if len(scores)]
    rejected_score = max(-select_bpcer_threshold(-scores, MAX_MIDPOINT_ERROR_RATE) for scores in species_scores)
    lower_bound = np.nextafter(rejected_score, np.inf)
    upper_bound = select_bpcer_threshold(scores_by_class[1], MAX_MIDPOINT_ERROR_RATE)
    return float(expit(np.mean(mean_logits)).clip(min(lower_bound, eer_threshold), max(upper_bound, eer_threshold)))


def select_cross_camera_threshold(dev: Scores) -> tuple[float, str]:
    """Return CROSS_CAMERA_THRESHOLD, and a sentence on its origin.

    It is raised until the APCER of `dev` is at most MAX_RECORDED_APCER, but not above the EER threshold.
    """
    attack_scores, _ = scores = dev.split_by_class()
    apcer_threshold = select_apcer_threshold([attack_scores], MAX_RECORDED_APCER)
    threshold = max(CROSS_CAMERA_THRESHOLD, min(apcer_threshold, _select_eer_threshold(scores), 1))
    return threshold, f"The threshold is {CROSS_CAMERA_THRESHOLD}, or higher where dev's attacks require it."


def round_up_to_float32(thresholds: Mapping[str, float]) -> dict[str, float]:
    """Round each threshold up to a float32, which changes the decision on no float32 score."""
    nearest = {unit: np.float32(threshold) for unit, threshold in thresholds.items()}
    return {
        unit: float(value if float(value) >= thresholds[unit] else np.nextafter(value, np.float32(np.inf)))
        for unit, value in nearest.items()
    }


def count_attacks(scores: Scores) -> int:
    """Count the scored attack videos and photos. Duplicates of one file have equal scores, and count once."""
    attack_scores, _ = scores.average_by_video().split_by_class()
    return len(np.unique(attack_scores))


def has_too_few_attacks(dev: Scores) -> bool:
    """Return whether a threshold that is refitted on `dev` needs a floor.

    Bona fide scores do not measure the APCER of a lower threshold, and fewer than MIN_ATTACK_COUNT attacks hardly do.
    """
    return count_attacks(dev) < MIN_ATTACK_COUNT


def compute_floors(
    thresholds: Mapping[str, float], inherited_floors: Mapping[str, float] | None = None
) -> dict[str, float]:
    """Divide the odds of each threshold by MAX_ODDS_REDUCTION, but stay at or above `inherited_floors`."""
    floors = {unit: value / (value + MAX_ODDS_REDUCTION * (1 - value)) for unit, value in thresholds.items()}
    return {unit: max(floor, (inherited_floors or {}).get(unit, 0.0)) for unit, floor in floors.items()}


def apply_floor(threshold: float, floor: float, dev: Scores) -> float:
    """Return `threshold`, raised to `floor` if `dev` has too few attacks."""
    return max(threshold, floor) if has_too_few_attacks(dev) else threshold


def validate_targets(target_apcer: float | None, target_bpcer: float | None) -> None:
    """Raise ConfigurationError if both targets are set, or if `target_bpcer` is outside (0, 1)."""
    if target_apcer is not None and target_bpcer is not None:
        raise ConfigurationError("give --target-apcer or --target-bpcer, not both")
    if target_bpcer is not None and not 0 < target_bpcer < 1:
        raise ConfigurationError(f"--target-bpcer is a fraction between 0 and 1, such as 0.05; got {target_bpcer:g}")


def require_enough_bona_fide(dev: Scores, target_bpcer: float) -> None:
    """Raise DatasetError unless `dev` resolves `target_bpcer`. A video counts once, as its frames are correlated."""
    validate_targets(None, target_bpcer)
    _, bona_fide_scores = dev.average_by_video().split_by_class()
    required_count = 1 / target_bpcer - _RECIPROCAL_TOLERANCE
    if len(bona_fide_scores) < required_count:
        raise DatasetError(
            f"a BPCER of {target_bpcer:g} needs {np.ceil(required_count):.0f} bona fide videos or photos in dev, "
            f"and it has {len(bona_fide_scores)}"
        )


def require_enough_attacks(dev: Scores, target_apcer: float) -> None:
    """Raise DatasetError unless each species in `dev` resolves `target_apcer`. A video counts once."""
    if not 0 < target_apcer < 1:
        raise ConfigurationError(f"--target-apcer is a fraction between 0 and 1, such as 0.01; got {target_apcer:g}")
    required_count = math.ceil(1 / target_apcer - _RECIPROCAL_TOLERANCE)
    for species, scores in dev.average_by_video().split_by_species().items():
        if len(scores) < required_count:
            raise DatasetError(
                f"an APCER of {target_apcer:g} needs {required_count} attacks of each species in dev, "
                f"and '{species}' has {len(scores)}"
            )


def _select_eer_threshold(scores: ScoresByClass) -> float:
    return compute_roc(*scores).compute_eer()[0]
