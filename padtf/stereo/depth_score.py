"""A training-free, rig-independent score of how far a surface is from any flat or bent sheet."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from padtf.stereo.mean_shape import MEAN_SHAPE, NOSE_TIP_INDEX

RELIEF_SIGMA = 0.2  # the width of a facial feature, in eye distances
SECONDARY_RELIEF_WEIGHT = 0.4  # of the nose bridge and the eye sockets, relative to the nose tip


def compute_depth_score(points: tf.Tensor) -> tf.Tensor:
    """Score [68, 3] centered `points`, in eye distances: about 0 for a print or a screen, and 0.12 for a face.

    The score is the mean of two terms: the relief of the nose and eyes relative to the best-fit quadric, and that
    quadric's minimum principal curvature, which is zero for bent paper.
    """
    depth = points[:, 2] * float(np.linalg.norm(MEAN_SHAPE - MEAN_SHAPE.mean(0))) / (tf.norm(points[:, :2]) + 1e-9)
    x, y = MEAN_SHAPE.T
    quadric_basis = [x * x, x * y, y * y, x, y, np.ones_like(x)]
    nose = MEAN_SHAPE[NOSE_TIP_INDEX]
    relief_template = _compute_gaussian_weights(nose) + SECONDARY_RELIEF_WEIGHT * (
        _compute_gaussian_weights(nose / 2)
        - _compute_gaussian_weights(np.array([-0.5, 0]))
        - _compute_gaussian_weights(np.array([0.5, 0]))
    )
    estimators = np.vstack(
        [
            np.linalg.pinv(np.column_stack([-relief_template, *quadric_basis]))[0],
            np.linalg.pinv(np.array(quadric_basis).T)[:3],
        ]
    )
    feature_relief, coefficient_xx, coefficient_xy, coefficient_yy = tf.unstack(
        tf.reduce_sum(depth * estimators.astype(np.float32), 1)
    )
    min_curvature = (
        coefficient_xx + coefficient_yy - tf.sqrt((coefficient_xx - coefficient_yy) ** 2 + coefficient_xy**2)
    ) / 2
    return (feature_relief + min_curvature) / 2


def _compute_gaussian_weights(center: np.ndarray) -> np.ndarray:
    return np.exp(-np.square(MEAN_SHAPE - center).sum(1) / (2 * RELIEF_SIGMA**2))
