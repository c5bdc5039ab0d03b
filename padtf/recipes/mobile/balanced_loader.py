"""The frames that `mobile` trains on, with their labels or pseudo-labels, and their sampling weights."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from padtf.datasets.base import BONA_FIDE
from padtf.recipes.base import Tensors
from padtf.records.loader import Loader
from padtf.records.subset import Subset

MIN_TEACHER_MARGIN = 1.0  # A teacher logit gives a pseudo-label only if its magnitude exceeds this.
# A class with fewer frames, or with a smaller fraction of its dataset, is sampled proportionally less often.
MIN_CLASS_SIZE, MIN_CLASS_FRACTION = 30, 0.2
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class BalancedLoader(Loader):
    """Samples classes, datasets and videos evenly.

    Args:
        subsets: The labelled and unlabelled frames.
        teacher_logits: For each subset, the ready model's logits by frame index. An unlabelled frame without a
            pseudo-label is never sampled.
    """

    def __init__(self, subsets: Sequence[Subset], teacher_logits: Sequence[Mapping[int, float]] = ()) -> None:
        super().__init__(subsets)
        labels = [_get_labels(*pair) for pair in zip(subsets, teacher_logits or [{}] * len(subsets), strict=True)]
        self.labels = np.concatenate(labels)  # NaN where it is unknown
        weights = np.concatenate([_compute_sampling_weights(*pair) for pair in zip(subsets, labels, strict=True)])
        for label in (0, 1):
            weights[self.labels == label] /= max(1, weights[self.labels == label].sum())
        self.sampling_weights = weights
        self._labels = tf.constant(self.labels, tf.float32)

    def read(self, frame_index: tf.Tensor, views: Sequence[str]) -> Tensors:
        return super().read(frame_index, views) | {"label": tf.gather(self._labels, frame_index)}

    def build_order(self, seed: int) -> tf.data.Dataset:
        """Return an infinite low-discrepancy sequence of frame indices, so every batch has its part of each class."""
        rng = np.random.default_rng(seed)
        indices = rng.permutation(np.flatnonzero(self.sampling_weights))
        indices = indices[np.argsort(self.labels[indices], kind="stable")]
        cumulative_weights = np.cumsum(self.sampling_weights[indices]) / self.sampling_weights.sum()
        offset = rng.random()

        def sample_indices(positions: tf.Tensor) -> tf.Tensor:
            quantiles = (offset + _GOLDEN_RATIO * tf.cast(positions, tf.float64)) % 1
            return tf.gather(indices, tf.searchsorted(cumulative_weights[:-1], quantiles))

        return tf.data.Dataset.counter().batch(1024).map(sample_indices).unbatch()


def _get_labels(subset: Subset, teacher_logits: Mapping[int, float]) -> np.ndarray:
    labels = np.array([entry.sample.label == BONA_FIDE for entry, _ in subset.iter_single_face_frames()], float)
    if subset.records.unlabelled:
        labels[:] = np.nan
        for index, logit in teacher_logits.items():
            labels[index] = logit > 0 if abs(logit) > MIN_TEACHER_MARGIN else np.nan
    return labels


def _compute_sampling_weights(subset: Subset, labels: np.ndarray) -> np.ndarray:
    """Return weights that sum to at most 1 for each class, and are independent of a video's length."""
    paths = [entry.sample.path for entry, _ in subset.iter_single_face_frames()]
    frame_counts, weights = Counter(paths), np.zeros(len(paths))
    video_weights = np.array([1 / frame_counts[path] for path in paths])
    for mask in (mask for mask in (labels == 0, labels == 1) if mask.any()):
        class_weight = min(1, mask.sum() / max(MIN_CLASS_SIZE, MIN_CLASS_FRACTION * np.isfinite(labels).sum()))
        weights[mask] = class_weight * video_weights[mask] / video_weights[mask].sum()
    return weights
