"""The 2D face template whose points are matched. It contains no depth prior."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

# In eye distances from the point between the eyes, for the image's left half; the rest is mirrored.
_JAW = [
    (-0.84, 0.1),
    (-0.83, 0.34),
    (-0.8, 0.57),
    (-0.75, 0.79),
    (-0.67, 1.0),
    (-0.55, 1.19),
    (-0.4, 1.35),
    (-0.21, 1.46),
]
_BROW = [(-0.8, -0.24), (-0.68, -0.33), (-0.52, -0.36), (-0.35, -0.33), (-0.19, -0.27)]
_EYE = [(-0.7, 0.0), (-0.58, -0.07), (-0.43, -0.07), (-0.3, 0.02), (-0.43, 0.09), (-0.58, 0.09)]
_NOSE_WING = [(-0.26, 0.64), (-0.13, 0.68)]
_LIPS = [
    (-0.43, 1.05),
    (-0.27, 0.95),
    (-0.11, 0.91),
    (-0.12, 1.24),
    (-0.28, 1.18),
    (-0.34, 1.05),
    (-0.12, 1.0),
    (-0.12, 1.11),
]
_MIDLINE = [(0, y) for y in (0.0, 0.18, 0.36, 0.54, 0.7, 0.92, 1.01, 1.12, 1.25, 1.5)]
_LEFT_HALF = np.array([*_JAW, *_BROW, *_EYE, *_NOSE_WING, *_LIPS])

# 68 points on the features of the usual 68 landmarks. The jaw line lies inside the cheeks, since a patch on the
# outline would match the background.
MEAN_SHAPE = np.concatenate([_LEFT_HALF, _LEFT_HALF * (-1, 1), _MIDLINE]).astype(np.float32)
NOSE_TIP_INDEX = 2 * len(_LEFT_HALF) + 3
# MTCNN's five landmarks, in the same coordinates.
MEAN_LANDMARKS = np.array([(-0.5, 0), (0.5, 0), (0, 0.54), (-0.43, 1.05), (0.43, 1.05)], np.float32)


def _build_warp_matrix() -> np.ndarray:
    """Return the [68, 5] matrix of a least-squares affine fit plus local residuals, which follow head yaw."""
    landmarks, points = (np.column_stack([xy, np.ones(len(xy))]) for xy in (MEAN_LANDMARKS, MEAN_SHAPE))
    pseudo_inverse = np.linalg.pinv(landmarks)
    local_weights = np.exp(-np.square(MEAN_SHAPE[:, None] - MEAN_LANDMARKS).sum(-1) / (2 * 0.25**2))
    return (points @ pseudo_inverse + local_weights @ (np.eye(5) - landmarks @ pseudo_inverse)).astype(np.float32)


def fit_mean_shape(landmarks: tf.Tensor) -> tf.Tensor:
    """Warp MEAN_SHAPE to [5, 2] `landmarks`, and return [68, 2] points."""
    return tf.matmul(_build_warp_matrix(), landmarks)
