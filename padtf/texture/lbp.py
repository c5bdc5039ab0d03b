"""The three LBP maps of a grayscale crop, computed with TFLite built-in ops or with scikit-image."""

from __future__ import annotations

import functools
import warnings

import numpy as np
import tensorflow as tf
from skimage.feature import local_binary_pattern

from padtf.texture.grayscale_crop import CROP_HEIGHT, CROP_MARGIN, CROP_WIDTH

warnings.filterwarnings("ignore", "Applying `local_binary_pattern` to floating-point")  # coarse crops have no ties

OPERATORS = ((8, 1), (8, 2), (16, 2))  # (neighbor count, radius)
LABEL_COUNTS = tuple(neighbor_count * (neighbor_count - 1) + 3 for neighbor_count, _ in OPERATORS)
_TIE_TOLERANCE = 1e-4  # gray levels: a neighbor equal to the center is brighter, despite rounding errors


def compute_lbp(gray: tf.Tensor) -> tf.Tensor:
    """Return the [n, 72, 64, 3] `nri_uniform` labels of scikit-image for `gray`, as floats.

    It uses no convolution, because an export may quantize convolutions, which would change the result of ties.
    """
    shifted = [
        gray[:, y : y + CROP_HEIGHT, x : x + CROP_WIDTH]
        for y, x in np.ndindex(2 * CROP_MARGIN + 1, 2 * CROP_MARGIN + 1)
    ]
    neighborhoods = tf.reshape(tf.concat(shifted, 0), [len(shifted), -1])  # pixels last: long rows are much faster
    differences = tf.transpose(neighborhoods - tf.reshape(shifted[len(shifted) // 2], [1, -1]))
    maps = []
    for neighbor_count, radius in OPERATORS:
        bits = tf.cast(
            tf.matmul(differences, _build_neighbor_weights(neighbor_count, radius)) >= -_TIE_TOLERANCE, tf.float32
        )
        patterns = tf.matmul(bits, 2 ** np.arange(neighbor_count, dtype=np.float32)[:, None])
        maps.append(tf.cast(tf.gather(_build_label_table(neighbor_count), tf.cast(patterns, tf.int32)), tf.float32))
    return tf.reshape(tf.concat(maps, 1), [-1, CROP_HEIGHT, CROP_WIDTH, len(OPERATORS)])


def compute_lbp_with_scikit_image(gray: tf.Tensor) -> tf.Tensor:
    """Return the same labels as `compute_lbp` where there are no ties. This version cannot be exported."""
    return tf.ensure_shape(
        tf.numpy_function(_compute_numpy_maps, [gray], tf.float32, stateful=False),
        [gray.shape[0], CROP_HEIGHT, CROP_WIDTH, 3],
    )


def compute_label_bits(neighbor_count: int) -> np.ndarray:
    """Return the [label count, neighbor_count] mean bits of each label's patterns: 0.5 for the non-uniform label."""
    labels = _build_label_table(neighbor_count)
    bits = np.arange(len(labels))[:, None] >> np.arange(neighbor_count) & 1
    return np.column_stack([np.bincount(labels, column) for column in bits.T]) / np.bincount(labels)[:, None]


def _compute_numpy_maps(faces: np.ndarray) -> np.ndarray:
    labels = [[local_binary_pattern(face, *operator, "nri_uniform") for operator in OPERATORS] for face in faces]
    return np.moveaxis(np.array(labels, np.float32), 1, -1)[:, CROP_MARGIN:-CROP_MARGIN, CROP_MARGIN:-CROP_MARGIN]


def _build_neighbor_weights(neighbor_count: int, radius: int) -> np.ndarray:
    """Return [25, neighbor_count] bilinear weights that sample a circle of `radius` from a 5x5 neighborhood."""
    angles = 2 * np.pi * np.arange(neighbor_count) / neighbor_count
    offsets = np.arange(-CROP_MARGIN, CROP_MARGIN + 1)[:, None]
    rows, columns = (
        np.maximum(0, 1 - np.abs(offsets - radius * direction)) for direction in (-np.sin(angles), np.cos(angles))
    )
    return (rows[:, None] * columns[None]).reshape(-1, neighbor_count).astype(np.float32)


@functools.cache
def _build_label_table(neighbor_count: int) -> np.ndarray:
    """Return the label of each bit pattern. A single run of ones is numbered by length and start; others share one."""
    table = np.full(2**neighbor_count, neighbor_count * (neighbor_count - 1) + 2, np.uint8)
    table[0], table[-1] = 0, neighbor_count * (neighbor_count - 1) + 1
    for length in range(1, neighbor_count):
        for start in range(neighbor_count):
            pattern = sum(1 << (start + bit) % neighbor_count for bit in range(length))
            table[pattern] = 1 + (length - 1) * neighbor_count + -start % neighbor_count
    return table
