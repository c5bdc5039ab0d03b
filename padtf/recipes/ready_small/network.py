"""The network of `ready-small` and `mobile`. It uses only Keras operations, so it trains on any Keras backend."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
from keras import ops

from padtf.backbones.base import trunk
from padtf.recipes.ready_small.pooling import compute_window_exponents
from padtf.recipes.ready_small.tone import ToneStatistics, build_tone_classifier

# One output for each group of attacks, against bona fide. A shared output learns the weak tone cues of recaptures
# at the expense of the edges of held-up instruments.
HEADS = ("instrument", "mask", "recapture")
HEAD_INDEX_BY_KIND = {"screen": 0, "print": 0, "cutout": 0, "mask": 1, "recapture": 2}
LABEL_SMOOTHING = 0.02  # Bounds the logits, so that scores do not saturate.
_POOLING_SIGMAS = (np.inf, 0.5, 1.1)  # the whole scene, the face, and around the face
# A row for each output, and a column for each of HEADS and the tone branch. The heads are trained apart, but a real
# instrument is also a recapture: faint edges and a faint tone together are an attack.
_MIXING_WEIGHTS = ((0.5, 0.0, 0.25, 0.25), (0.0, 1.0, 0.0, 0.0), (0.0, 0.0, 0.5, 0.5))
_FEATURE_COUNT = 128


def build_network(backbone: str, scene_size: int, *, freeze_early: bool) -> keras.Model:
    """Build a model from `scene` (RGB, 0 to 255) and `scene_box` to `logits`, `cells`, `scene` and the same `box`.

    `logits` is the mean of `cells`, and `scene` is the lowest of `logits`.
    `freeze_early` freezes the tone branch too.
    """
    scene, box = keras.Input((scene_size, scene_size, 3), name="scene"), keras.Input((4,), name="scene_box")
    features = trunk(backbone, "scene_trunk", side=scene_size, freeze_early=freeze_early)(scene)
    features = keras.layers.Conv2D(_FEATURE_COUNT, 1, activation="relu", name="scene_mix")(features)
    logits, cells = PooledHeads(name="heads")(features, box)
    tone_classifier = build_tone_classifier()
    tone_classifier.trainable = not freeze_early
    tone_logit = tone_classifier(ToneStatistics(name="tone_statistics", dtype="float32")(scene, box))
    logits, cells = HeadMixer(name="mixer")(logits, cells, tone_logit)
    outputs = {
        "scene": ops.min(logits, 1),
        "logits": logits,
        "cells": cells,
        "box": keras.layers.Identity(name="box")(box),
    }
    return keras.Model({"scene": scene, "scene_box": box}, outputs, name="network")


class PooledHeads(keras.Layer):
    """Linear heads on three means of the features: over the whole scene, on the face, and around the face."""

    def build(self, features_shape: tuple[int, ...]) -> None:
        shape = features_shape[-1], len(_POOLING_SIGMAS) * len(HEADS)
        self.kernel = self.add_weight(shape=shape, initializer="zeros", name="kernel")
        self.bias = self.add_weight(shape=(len(HEADS),), initializer="zeros", name="bias")

    def call(self, features: Any, box: Any) -> tuple[Any, Any]:
        """Return the logits [n, heads], and the cells' contributions [n, size, size, heads], whose mean they are."""
        _, size, _, feature_count = features.shape
        exponents = compute_window_exponents(box, size, _POOLING_SIGMAS)
        weights = ops.cast(ops.transpose(ops.softmax(exponents), (0, 2, 1)), features.dtype)
        responses = ops.matmul(ops.reshape(features, (-1, feature_count)), self.kernel)
        responses = ops.reshape(responses, (-1, size * size, len(_POOLING_SIGMAS), len(HEADS)))
        cells = size * size * ops.sum(responses * ops.expand_dims(weights, -1), 2) + ops.convert_to_tensor(self.bias)
        return ops.mean(cells, 1), ops.reshape(cells, (-1, size, size, len(HEADS)))


class HeadMixer(keras.Layer):
    """Averages the outputs of `PooledHeads` and the tone branch's logit, with the weights in `_MIXING_WEIGHTS`."""

    def call(self, logits: Any, cells: Any, tone_logit: Any) -> tuple[Any, Any]:
        weights = np.transpose(_MIXING_WEIGHTS)
        head_weights, tone_weights = (ops.convert_to_tensor(rows, logits.dtype) for rows in (weights[:-1], weights[-1]))
        tone_logits = tone_logit * tone_weights
        mixed_cells = ops.reshape(
            ops.matmul(ops.reshape(cells, (-1, len(HEADS))), head_weights), (-1, *cells.shape[1:])
        )
        mixed_cells += ops.reshape(tone_logits, (-1, 1, 1, len(HEADS)))
        return ops.matmul(logits, head_weights) + tone_logits, mixed_cells


def get_head_labels(kind: str) -> np.ndarray:
    """Return each head's label for a simulated frame: 1 for bona fide, 0 for an attack, and -1 to ignore the frame."""
    if kind not in HEAD_INDEX_BY_KIND:
        return np.ones(len(HEADS), "float32")
    return np.where(np.arange(len(HEADS)) == HEAD_INDEX_BY_KIND[kind], 0, -1).astype("float32")


def compute_loss(targets: Any, logits: Any) -> Any:
    """Return a weighted sum of the heads' cross-entropies, with both classes of each head weighted equally.

    A head's weight is the square root of its share of the attacks. With equal weights, the few attacks of a rare head
    would dominate the gradient.
    """
    labels = LABEL_SMOOTHING + (1 - 2 * LABEL_SMOOTHING) * ops.relu(targets)
    losses = ops.binary_crossentropy(labels, logits, from_logits=True)
    is_attack, _ = masks = [ops.cast(ops.equal(targets, label), "float32") for label in (0, 1)]
    head_losses = sum(ops.sum(losses * mask, 0) / ops.maximum(ops.sum(mask, 0), 1) for mask in masks) / 2
    return ops.sum(head_losses * ops.sqrt(ops.sum(is_attack, 0) / ops.maximum(ops.sum(is_attack), 1)))
