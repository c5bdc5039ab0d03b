"""The definitions of APCER, BPCER, ACER and HTER, shared by the point estimates and both bootstraps."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from padtf.evaluation.scores import Scores


class Outcomes(NamedTuple):
    """Each row's class and correctness at one threshold. Class 0 is bona fide, and class i + 1 is `species[i]`."""

    codes: np.ndarray  # per row: 2 * class index, plus 1 if the row is misclassified
    species: list[str]

    @property
    def code_count(self) -> int:
        return 2 * (len(self.species) + 1)

    def count_codes(self, row_weights: np.ndarray) -> np.ndarray:
        """Return the sum of `row_weights` for each code."""
        return np.bincount(self.codes, row_weights, self.code_count)


class RateArrays(NamedTuple):
    """Error rates as fractions. A rate whose class has no rows is NaN."""

    apcer: np.ndarray  # of the worst species
    apcer_by_species: np.ndarray
    apcer_pooled: np.ndarray
    bpcer: np.ndarray
    acer: np.ndarray
    hter: np.ndarray


def encode_outcomes(scores: Scores, threshold: float) -> Outcomes:
    """Classify each row of `scores` at `threshold`. A NaN score is a rejection."""
    is_attack, species = scores.is_attack, scores.species
    attack_codes = np.flatnonzero(np.bincount(species.codes[is_attack]))
    class_indices = np.zeros(len(species.values), np.intp)
    class_indices[attack_codes] = np.arange(1, len(attack_codes) + 1)
    is_misclassified = (scores.score >= threshold) == is_attack
    names = [species.values[code] for code in attack_codes.tolist()]
    return Outcomes(2 * class_indices[species.codes] + is_misclassified, names)


def compute_rate_arrays(outcome_counts: np.ndarray) -> RateArrays:
    """Compute the error rates from `outcome_counts`, whose last axis is indexed by `Outcomes.codes`."""
    error_counts = outcome_counts[..., 1::2]
    row_counts = error_counts + outcome_counts[..., ::2]
    with np.errstate(invalid="ignore"):
        class_rates = error_counts / row_counts
        apcer_pooled = error_counts[..., 1:].sum(-1) / row_counts[..., 1:].sum(-1)
    bpcer, apcer_by_species = class_rates[..., 0], class_rates[..., 1:]
    apcer = np.fmax.reduce(apcer_by_species, axis=-1, initial=np.nan)
    acer, hter = (apcer + bpcer) / 2, (apcer_pooled + bpcer) / 2
    return RateArrays(apcer, apcer_by_species, apcer_pooled, bpcer, acer, hter)
