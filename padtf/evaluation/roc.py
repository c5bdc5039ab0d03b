"""The ROC curve of score arrays without NaN. A presentation is accepted if score >= threshold."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class RocCurve(NamedTuple):
    """Error counts at every candidate threshold: the lowest score, and the midpoints of adjacent scores."""

    thresholds: np.ndarray
    accepted_attacks: np.ndarray
    rejected_bona_fide: np.ndarray
    attack_count: int
    bona_fide_count: int

    @property
    def far(self) -> np.ndarray:
        return self.accepted_attacks / self.attack_count

    @property
    def frr(self) -> np.ndarray:
        return self.rejected_bona_fide / self.bona_fide_count

    def compute_eer(self) -> tuple[float, float]:
        """Return (threshold, rate) where FAR and FRR are closest. A tie resolves to the higher threshold."""
        return self._minimize_cost(
            np.abs(self.accepted_attacks * self.bona_fide_count - self.rejected_bona_fide * self.attack_count)
        )

    def compute_min_hter(self) -> tuple[float, float]:
        """Return (threshold, rate) where the mean of FAR and FRR is lowest."""
        return self._minimize_cost(
            self.accepted_attacks * self.bona_fide_count + self.rejected_bona_fide * self.attack_count
        )

    def compute_auc(self) -> float:
        """Return the probability that a bona fide score exceeds an attack score, with ties counting half."""
        far, frr = np.append(self.far, 0.0), np.append(self.frr, 1.0)
        return float(np.sum(-np.diff(far) * (1 - (frr[1:] + frr[:-1]) / 2)))

    def _minimize_cost(self, cost: np.ndarray) -> tuple[float, float]:
        # Costs are integers, so rounding never decides a tie.
        index = len(cost) - 1 - int(np.argmin(cost[::-1]))
        rate = (
            self.accepted_attacks[index] / self.attack_count + self.rejected_bona_fide[index] / self.bona_fide_count
        ) / 2
        return float(self.thresholds[index]), float(rate)


def compute_roc(attacks: np.ndarray, bona_fide: np.ndarray) -> RocCurve:
    """Sweep the threshold over the scores `attacks` and `bona_fide`. Neither may be empty."""
    distinct_scores = np.unique(np.concatenate([attacks, bona_fide]).astype(float))
    midpoints = distinct_scores[:-1] / 2 + distinct_scores[1:] / 2
    thresholds = np.concatenate(
        [distinct_scores[:1], np.where(midpoints > distinct_scores[:-1], midpoints, distinct_scores[1:])]
    )
    accepted = len(attacks) - np.searchsorted(np.sort(attacks), distinct_scores)
    return RocCurve(
        thresholds, accepted, np.searchsorted(np.sort(bona_fide), distinct_scores), len(attacks), len(bona_fide)
    )
