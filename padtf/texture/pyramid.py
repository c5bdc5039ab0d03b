"""Converts visual words to the SPMT features, and LBP maps to the baseline's multi-scale histograms."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from padtf.texture.codebook import CODEBOOK_SIZE
from padtf.texture.grayscale_crop import CROP_HEIGHT, CROP_WIDTH
from padtf.texture.lbp import LABEL_COUNTS

_QUADRANTS = np.add.outer(
    2 * (np.arange(CROP_HEIGHT) >= CROP_HEIGHT // 2), np.arange(CROP_WIDTH) >= CROP_WIDTH // 2
).astype(np.int32)
_EPSILON = 1e-9


def count_words_by_quadrant(codes: tf.Tensor) -> tf.Tensor:
    """Return the [n, 4, 256] histograms of `codes` in each quadrant."""
    return tf.reshape(
        _compute_histograms(codes + _QUADRANTS * CODEBOOK_SIZE, 4 * CODEBOOK_SIZE), [-1, 4, CODEBOOK_SIZE]
    )


def compute_class_average(codes: np.ndarray, *, literal: bool) -> np.ndarray:
    """Return the [4, 256] mean histograms of one class.

    With `literal`, average the word indices first, as equation 5 is written, although they have no order.
    """
    word_maps = np.round(codes.mean(0, keepdims=True)).astype(np.int32) if literal else codes
    return count_words_by_quadrant(tf.constant(word_maps)).numpy().mean(0)


def compute_pyramid_histograms(counts: tf.Tensor) -> tf.Tensor:
    """Return [n, 5 * 256] features from the quadrants' `counts`: the histograms of the crop and of each quadrant."""
    histograms = [0.5 * _normalize_histograms(tf.reduce_sum(counts, 1, keepdims=True)), _normalize_histograms(counts)]
    return tf.reshape(tf.concat(histograms, 1), [counts.shape[0], -1])


def compute_spmt_features(counts: tf.Tensor, averages: np.ndarray, pseudocount: float = 0) -> tf.Tensor:
    """Concatenate the 5 pyramid histograms and each quadrant's match with the [2, 4, 256] `averages` (equation 6).

    `pseudocount` is added to both sides of a match. With 0, as in the paper, one pixel can move it from 0 to 1.
    """
    features = [compute_pyramid_histograms(counts)]
    for average in averages:
        low, high = tf.minimum(counts, average) + pseudocount, tf.maximum(counts, average) + pseudocount
        matches = _normalize_histograms(tf.where(high > 0, low / tf.maximum(high, _EPSILON), 1.0))
        features.append(tf.reshape(matches, [counts.shape[0], -1]))
    return tf.concat(features, 1)


def compute_multi_scale_histograms(maps: tf.Tensor) -> tf.Tensor:
    """Return the baseline's 833 features: 3x3 overlapping regions of the finest map, and the other two maps."""
    labels = tf.unstack(tf.cast(maps, tf.int32), axis=-1)
    rows, columns = (
        [slice(i * size // 4, (i + 2) * size // 4) for i in range(3)] for size in (CROP_HEIGHT, CROP_WIDTH)
    )
    regions = [(labels[0][:, y, x], LABEL_COUNTS[0]) for y in rows for x in columns] + list(
        zip(labels[1:], LABEL_COUNTS[1:], strict=True)
    )
    return tf.concat([_normalize_histograms(_compute_histograms(region, bins)) for region, bins in regions], 1)


def _compute_histograms(values: tf.Tensor, bins: int) -> tf.Tensor:
    """Return the [n, bins] histogram of each image in `values`."""
    batch_size = values.shape[0]
    segment_ids = tf.reshape(values + np.arange(batch_size, dtype=np.int32)[:, None, None] * bins, [-1])
    return tf.reshape(
        tf.math.unsorted_segment_sum(tf.ones(segment_ids.shape), segment_ids, batch_size * bins), [batch_size, bins]
    )


def _normalize_histograms(counts: tf.Tensor) -> tf.Tensor:
    return counts / tf.maximum(tf.reduce_sum(counts, -1, keepdims=True), _EPSILON)
