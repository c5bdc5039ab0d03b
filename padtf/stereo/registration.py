"""Similarity registration by Horn's unit quaternions, in TFLite built-in ops."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

SQUARING_COUNT = 14


def _build_quaternion_forms() -> np.ndarray:
    """[9, 16]: each entry of a rotation matrix is a quadratic form in its quaternion (w, x, y, z)."""
    forms = np.zeros((3, 3, 4, 4), np.float32)
    for i in range(3):
        for j in range(3):
            forms[i, j, i + 1, j + 1] += 1
            forms[i, j, j + 1, i + 1] += 1
            forms[i, j] += (i == j) * np.diag([1, -1, -1, -1])
            forms[i, j, 0, 1:] = forms[i, j, 1:, 0] = -np.cross(np.eye(3)[i], np.eye(3)[j])
    return forms.reshape(9, 16)


def register_points(
    points: tf.Tensor, template: tf.Tensor, *, iteration_count: int = 1, inlier_count: int = 20
) -> tf.Tensor:
    """Register [n, 3] `points` to `template`. Each further round refits on the `inlier_count` nearest points."""
    registered = _apply_similarity_fit(points, points, template)
    for _ in range(iteration_count - 1):
        inlier_indices = tf.math.top_k(-tf.reduce_sum(tf.square(registered - template), 1), inlier_count).indices
        registered = _apply_similarity_fit(
            points, tf.gather(points, inlier_indices), tf.gather(template, inlier_indices)
        )
    return registered


def _apply_similarity_fit(points: tf.Tensor, source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Transform `points` by the least-squares similarity from `source` to `target`."""
    source_mean, target_mean = tf.reduce_mean(source, 0), tf.reduce_mean(target, 0)
    source -= source_mean
    covariance = tf.reshape(tf.matmul(target - target_mean, source, transpose_a=True), [1, 9])
    forms = _build_quaternion_forms()
    horn_matrix = tf.reshape(tf.matmul(covariance, forms), [4, 4])
    # TFLite has no eigensolver. Shifted to be positive definite and squared repeatedly, the matrix becomes q q^T.
    outer_product = horn_matrix / (tf.norm(horn_matrix) + 1e-20) + np.eye(4, dtype=np.float32)
    for _ in range(SQUARING_COUNT):
        outer_product = tf.matmul(outer_product, outer_product)
        outer_product /= tf.norm(outer_product)
    rotation = tf.matmul(tf.reshape(outer_product, [1, 16]), forms.T)
    scale = tf.reduce_sum(rotation * covariance) / (tf.reduce_sum(source * source) + 1e-20)
    return scale * tf.matmul(points - source_mean, tf.reshape(rotation, [3, 3]), transpose_b=True) + target_mean
