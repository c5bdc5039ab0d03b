"""Sub-pixel matching along the rows of a rectified pair, in TFLite built-in ops.

The prior and the fallback are a plane, never a face shape, so that uncertain matches cannot resemble a live face.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from padtf.stereo.mean_shape import MEAN_SHAPE

PATCH_RADIUS = 7  # pixels
SEARCH_RADIUS = 14  # pixels
REFINEMENT_ITERATIONS = 3
MIN_CORRELATION = 0.6
MAX_REFINEMENT_SHIFT = 2.0  # pixels; a match that moves further from its integer disparity has diverged
INDEPENDENT_PIXEL_COUNT = 20  # the approximate number in one patch
NEIGHBOR_SCORE_WEIGHT = 0.5  # relative to a point's own correlation
SMOOTHING_ITERATIONS = 4
NOISE_SIGMA = 0.3  # gray levels; a patch with less contrast cannot be matched
SMOOTHNESS_SIGMA = 0.35  # the expected disparity difference between neighboring points, in pixels

_OFFSETS = np.arange(-PATCH_RADIUS, PATCH_RADIUS + 1)
_WINDOW = np.exp(-(_OFFSETS[:, None] ** 2 + _OFFSETS**2) / (2 * (0.6 * PATCH_RADIUS) ** 2)).ravel()
_WINDOW = (_WINDOW / _WINDOW.sum()).astype(np.float32)
_AFFINITY = np.exp(-np.square(MEAN_SHAPE[:, None] - MEAN_SHAPE).sum(-1) / (2 * 0.2**2)) - np.eye(len(MEAN_SHAPE))
_NEIGHBOR_WEIGHTS = (_AFFINITY / _AFFINITY.sum(1, keepdims=True)).astype(np.float32)


class Matches(NamedTuple):
    disparity: tf.Tensor  # [68]: the left column minus the right one
    is_matched: tf.Tensor  # [68] bool


def match_points(left: tf.Tensor, right: tf.Tensor, points: tf.Tensor, max_disparity: tf.Tensor) -> Matches:
    """Find the `right` image's integer [68, 2] `points` in `left`, within `max_disparity` pixels."""
    x, y = tf.unstack(points, axis=1)
    template, contrast = _standardize_patches(_gather_patches(right, x, y))
    gradient_x, gradient_y = (
        _subtract_mean(_gather_patches(right, x + dx, y + dy) - _gather_patches(right, x - dx, y - dy)) / (2 * contrast)
        for dx, dy in ((1.0, 0.0), (0.0, 1.0))
    )
    hessian_xx, hessian_xy, hessian_yy = (
        _compute_weighted_dot(gradient_x, gradient_x) + 1e-6,
        _compute_weighted_dot(gradient_x, gradient_y),
        _compute_weighted_dot(gradient_y, gradient_y),
    )
    initial_disparity = disparity = _search_integer_disparity(left, template, x, y, max_disparity)
    row_offset = tf.constant(0.0)  # a vertical shift shared by all points, for calibration error
    for _ in range(REFINEMENT_ITERATIONS):
        patches, _ = _standardize_patches(_interpolate_patches(left, x + disparity, y + row_offset))
        error, correlation = template - patches, _compute_weighted_dot(template, patches)
        weights = tf.nn.relu(correlation - MIN_CORRELATION) / (_compute_weighted_dot(error, error) + 0.02)
        residual_x, residual_y = _compute_weighted_dot(gradient_x, error), _compute_weighted_dot(gradient_y, error)
        row_step = tf.reduce_sum(weights * (residual_y - hessian_xy * residual_x / hessian_xx))
        row_step /= tf.reduce_sum(weights * (hessian_yy - hessian_xy * hessian_xy / hessian_xx)) + 1e-6
        row_offset += tf.clip_by_value(row_step, -1.0, 1.0)
        disparity += tf.clip_by_value((residual_x - hessian_xy * row_step) / hessian_xx, -1.0, 1.0)
    is_matched = (correlation > MIN_CORRELATION) & (tf.abs(disparity - initial_disparity) < MAX_REFINEMENT_SHIFT)
    # Approximates the inverse variance of the disparity.
    precision = tf.where(
        is_matched, INDEPENDENT_PIXEL_COUNT * hessian_xx / (_compute_weighted_dot(error, error) + 0.01), 0.0
    )
    return Matches(_smooth_disparity(disparity, precision), is_matched)


def _search_integer_disparity(
    left: tf.Tensor, template: tf.Tensor, x: tf.Tensor, y: tf.Tensor, max_disparity: tf.Tensor
) -> tf.Tensor:
    """Return the integer disparity that maximizes each point's correlation, aggregated with its neighbors'."""
    shifts = np.arange(-SEARCH_RADIUS, SEARCH_RADIUS + 1)
    patch_size, width = len(_OFFSETS), len(_OFFSETS) + 2 * SEARCH_RADIUS
    strips = tf.reshape(_gather_patches(left, x, y, extra_columns=SEARCH_RADIUS), [-1, patch_size, width])
    strips -= tf.reduce_mean(strips, (1, 2), keepdims=True)
    # Sliding a patch along its strip sums diagonals of their product, which constant matrices do.
    shift_matrix = (np.arange(patch_size)[:, None, None] + np.arange(len(shifts)) == np.arange(width)[:, None]).astype(
        np.float32
    )
    window = np.einsum("rc,cws->rws", _WINDOW.reshape(patch_size, patch_size), shift_matrix).reshape(-1, len(shifts))
    product = tf.matmul(tf.reshape(template * _WINDOW, [-1, patch_size, patch_size]), strips, transpose_a=True)
    covariance = tf.matmul(tf.reshape(product, [-1, patch_size * width]), shift_matrix.reshape(-1, len(shifts)))
    flat = tf.reshape(strips, [-1, patch_size * width])
    variance = tf.matmul(flat * flat, window) - tf.square(tf.matmul(flat, window))
    correlation = covariance * tf.math.rsqrt(tf.nn.relu(variance) + NOISE_SIGMA**2)
    scores = (
        correlation
        + NEIGHBOR_SCORE_WEIGHT * tf.matmul(_NEIGHBOR_WEIGHTS, correlation)
        - tf.nn.relu(np.abs(shifts) - max_disparity)
    )
    return tf.cast(tf.argmax(scores, 1, tf.int32), tf.float32) - SEARCH_RADIUS


def _smooth_disparity(disparity: tf.Tensor, precision: tf.Tensor) -> tf.Tensor:
    """Interpolate low-`precision` disparities from their neighbors, falling back to the best-fit plane."""
    weights = tf.minimum(precision, 1 / SMOOTHNESS_SIGMA**2) + 1e-6
    weights /= tf.reduce_sum(weights)
    plane = tf.zeros_like(disparity)
    basis: list[tf.Tensor] = []
    for column in (np.ones(len(MEAN_SHAPE), np.float32), *MEAN_SHAPE.T):  # Gram-Schmidt, as TFLite has no solver
        direction = column - sum(other * tf.reduce_sum(weights * other * column) for other in basis)
        basis.append(direction * tf.math.rsqrt(tf.reduce_sum(weights * direction * direction) + 1e-9))
        plane += basis[-1] * tf.reduce_sum(weights * basis[-1] * disparity)
    data_weights = precision / (precision + 1 / SMOOTHNESS_SIGMA**2)
    relief = measured = data_weights * (disparity - plane)
    for _ in range(SMOOTHING_ITERATIONS):
        relief = measured + (1 - data_weights) * tf.matmul(_NEIGHBOR_WEIGHTS, relief[:, None])[:, 0]
    return plane + relief


def _gather_patches(image: tf.Tensor, x: tf.Tensor, y: tf.Tensor, extra_columns: int = 0) -> tf.Tensor:
    """Return the flattened patches around the integer points (`x`, `y`), clamped to lie inside `image`."""
    height, width = image.shape
    columns = np.arange(-PATCH_RADIUS - extra_columns, PATCH_RADIUS + extra_columns + 1)
    x = tf.clip_by_value(x, PATCH_RADIUS + extra_columns, width - 1.0 - PATCH_RADIUS - extra_columns)
    centers = tf.cast(tf.clip_by_value(y, PATCH_RADIUS, height - 1.0 - PATCH_RADIUS) * width + x, tf.int32)
    pixel_offsets = (_OFFSETS[:, None] * width + columns).ravel().astype(np.int32)
    return tf.gather(tf.reshape(image, [-1]), centers[:, None] + pixel_offsets)


def _interpolate_patches(image: tf.Tensor, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """Return the bilinearly interpolated patches around the fractional points (`x`, `y`)."""
    left, top = tf.floor(x), tf.floor(y)
    fraction_x, fraction_y = (x - left)[:, None], (y - top)[:, None]
    upper, lower = (
        (1 - fraction_x) * _gather_patches(image, left, row) + fraction_x * _gather_patches(image, left + 1, row)
        for row in (top, top + 1)
    )
    return upper + fraction_y * (lower - upper)


def _compute_weighted_dot(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    return tf.matmul(a * b, _WINDOW[:, None])[:, 0]


def _subtract_mean(patches: tf.Tensor) -> tf.Tensor:
    return patches - tf.matmul(patches, _WINDOW[:, None])


def _standardize_patches(patches: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return zero-mean, unit-variance `patches` and their contrast, for invariance to exposure."""
    centered = _subtract_mean(patches)
    contrast = tf.sqrt(_compute_weighted_dot(centered, centered) + NOISE_SIGMA**2)[:, None]
    return centered / contrast, contrast
