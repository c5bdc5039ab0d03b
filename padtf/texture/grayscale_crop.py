"""Resamples the aligned views to the grayscale face crop that LBP reads."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from padtf.geometry import Geometry, View

CROP_WIDTH, CROP_HEIGHT = 64, 72
CROP_MARGIN = 2  # image pixels around the crop, so that LBP needs no padding
CENTER_OFFSET = 0.5  # of the crop below the eyes, in eye distances: approximately that of a Viola-Jones box
COARSE_CENTER_OFFSET = 0.3
_ROUNDING_OFFSET = 0.5005  # Luma is a multiple of 0.001, so exact halves are common, and runtimes differ on them.
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)


def crop_grayscale_face(face: tf.Tensor, context: tf.Tensor, geometry: Geometry, eye_distances: float) -> tf.Tensor:
    """Return [n, 76, 68] integer gray levels: a crop that is `eye_distances` wide, plus `CROP_MARGIN`.

    Each pixel is an area mean of the `face` view, which has more detail, or of `context` where `face` ends.
    """
    step = eye_distances / CROP_WIDTH
    (fine, coverage), (coarse, _) = (
        _resample_view(face, geometry.face, step),
        _resample_view(context, geometry.context, step),
    )
    return tf.floor(fine * coverage + coarse * (1 - coverage) + _ROUNDING_OFFSET)


def crop_coarse_face(context: tf.Tensor, view: View, eye_distances: float) -> tf.Tensor:
    """Return the crop for the setting `coarse`: from `context` only, smoother, centered higher and not rounded."""
    step = eye_distances * view.eye_distance / CROP_WIDTH

    def build_axis_weights(length: int, center: float) -> np.ndarray:
        return _build_resampling_matrix(center + step * _get_pixel_offsets(length), view.size, radius=max(1, step))

    gray = tf.reduce_sum((tf.cast(context, tf.float32) - 128) * _LUMA_WEIGHTS, -1)
    rows, columns = (
        build_axis_weights(CROP_HEIGHT, view.eye_y + COARSE_CENTER_OFFSET * view.eye_distance),
        build_axis_weights(CROP_WIDTH, view.eye_x),
    )
    # A ramp of far less than one gray level per pixel breaks ties that scikit-image leaves to rounding errors.
    ramp = np.add.outer(
        0.0012 * np.arange(CROP_HEIGHT + 2 * CROP_MARGIN), 0.006 * np.arange(CROP_WIDTH + 2 * CROP_MARGIN)
    )
    return tf.matmul(rows, tf.matmul(gray, columns.T)) + ramp.astype(np.float32)


def _resample_view(pixels: tf.Tensor, view: View, pixel_size: float) -> tuple[tf.Tensor, np.ndarray]:
    """Return the crop at `pixel_size` eye distances per pixel, and a mask of the pixels entirely inside `view`."""
    step = pixel_size * view.eye_distance
    coordinates = (
        view.eye_y + CENTER_OFFSET * view.eye_distance + step * _get_pixel_offsets(CROP_HEIGHT),
        view.eye_x + step * _get_pixel_offsets(CROP_WIDTH),
    )
    rows, columns = (
        _build_resampling_matrix(axis, view.size, radius=(max(1, step) + 1) / 2, max_weight=1) for axis in coordinates
    )
    is_inside = np.outer(*(np.abs(axis - (view.size - 1) / 2) <= (view.size - step) / 2 for axis in coordinates))
    resampled_rows = tf.matmul(rows, tf.reshape(tf.cast(pixels, tf.float32), [-1, view.size, 3 * view.size]))
    return tf.matmul(resampled_rows, np.kron(columns, np.array(_LUMA_WEIGHTS, np.float32)).T), is_inside.astype(
        np.float32
    )


def _get_pixel_offsets(length: int) -> np.ndarray:
    return np.arange(length + 2 * CROP_MARGIN) - (length + 2 * CROP_MARGIN - 1) / 2


def _build_resampling_matrix(
    coordinates: np.ndarray, size: int, *, radius: float, max_weight: float | None = None
) -> np.ndarray:
    """Return [len(coordinates), size] weights of a triangle filter, or of a box filter if `max_weight` is 1.

    Coordinates outside the image are clamped to its edge.
    """
    weights = (radius - np.abs(coordinates.clip(0, size - 1)[:, None] - np.arange(size))).clip(0, max_weight)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)
