"""Defines the input of the ready model's head: SigLIP 2's embedding, and two averages of its middle-layer tokens."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np

TOKEN_LAYERS = (6, 8, 10)  # numbers of transformer layers after which the tokens are read
PATCH_GRID_SIZE = 14
_EPSILON = 1e-7  # gives a box outside the scene uniform weights


def compute_pooling_weights(scene_boxes: Any, backend: ModuleType = np) -> Any:
    """Return [n, 2, patches] unnormalized weights: uniform, and each patch's overlap with the face box.

    Args:
        scene_boxes: [n, 4] face boxes, in fractions of the scene's size.
        backend: `numpy` for arrays, or `tensorflow` for tensors.
    """
    rows, columns = (np.indices((PATCH_GRID_SIZE,) * 2, np.float32) / PATCH_GRID_SIZE).reshape(2, -1)

    def compute_overlap(starts: np.ndarray, low: Any, high: Any) -> Any:
        return backend.maximum(backend.minimum(high, starts + 1 / PATCH_GRID_SIZE) - backend.maximum(low, starts), 0.0)

    x1, y1, x2, y2 = (scene_boxes[:, index : index + 1] for index in range(4))
    face_weights = compute_overlap(columns, x1, x2) * compute_overlap(rows, y1, y2) + _EPSILON
    return backend.stack([backend.ones_like(face_weights), face_weights], 1)


def pool_features(embedding: np.ndarray, tokens: np.ndarray, scene_box: np.ndarray) -> np.ndarray:
    """Concatenate `embedding`, the mean of `tokens` [patches, channels], and their mean over the face."""
    weights = compute_pooling_weights(scene_box[None])[0]
    return np.concatenate([embedding, (weights @ tokens / weights.sum(1, keepdims=True)).ravel()])
