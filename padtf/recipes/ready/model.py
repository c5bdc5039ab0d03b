"""Computes the ready model's score and map from a scene's features, and optionally from stereo depth."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from padtf.face.quality import MAX_FACE_FRACTION, MAX_SELFIE_FACE_FRACTION
from padtf.geometry import Geometry
from padtf.recipes.base import MAP_SHAPE, Tensors
from padtf.recipes.close_up_penalty import compute_close_up_penalty
from padtf.recipes.ready.features import compute_pooling_weights
from padtf.recipes.ready.image_encoder import REGION_GRID_SIZE, ImageEncoder, build_region_bias
from padtf.stereo.cameras import get_camera_images
from padtf.stereo.depth_score import compute_depth_score
from padtf.stereo.reconstruction import reconstruct_surface

DEPTH_THRESHOLD, DEPTH_SLOPE = 0.05, 100.0  # the depth score at logit 0, and logits per unit of it
MAP_CONTRAST = 10.0  # the gain on each region's contribution to the logit


class ReadyModel:
    """The TrainedModel of the `ready` recipe. With a rig, the score is the lower of the scene and depth scores."""

    def __init__(
        self, encoder: ImageEncoder, weights: Mapping[str, np.ndarray], views: tuple[str, ...], geometry: Geometry
    ) -> None:
        self.views, self._encoder, self._rig = views, encoder, geometry.rig
        self._direction, self._bias = weights["head/direction"], weights["head/bias"]
        self._reads_tokens = has_token_weights(weights)
        self.max_face_fraction = MAX_SELFIE_FACE_FRACTION if self._reads_tokens else MAX_FACE_FRACTION
        self.batch = 1 if self._rig else 16  # stereo crops differ in size

    def score(self, batch: Tensors) -> Tensors:
        embeddings, tokens = map(tf.stack, zip(*self._encoder.encode(batch["scene"].numpy()), strict=True))
        return self._compute_outputs(embeddings, tokens, batch)

    def serve(self, batch: Tensors) -> Tensors:
        encoded = self._encoder.serve(batch["scene"])
        return self._compute_outputs(encoded["embeddings"], encoded["tokens"], batch)

    def _compute_logits(self, embeddings: tf.Tensor, tokens: tf.Tensor, boxes: tf.Tensor) -> tf.Tensor:
        """Return [n, 1 + regions]: the head's logit without a mask, and with each region masked."""
        width = embeddings.shape[-1]
        logits = tf.reduce_sum(embeddings * self._direction[:width], -1) + self._bias
        if not self._reads_tokens:
            return logits - compute_close_up_penalty(boxes)[:, None]
        # The head is linear, so the tokens are projected once, and only their logits are pooled for each mask.
        masks = np.exp(build_region_bias())
        pooling_weights = tf.unstack(compute_pooling_weights(boxes, tf), axis=1)
        for direction, weights in zip(np.split(self._direction[width:], 2), pooling_weights, strict=True):
            masked_weights = tf.expand_dims(weights, 1) * masks
            token_logits = tf.expand_dims(tf.reduce_sum(tokens * direction, -1), 1)
            logits += tf.reduce_sum(masked_weights * token_logits, -1) / tf.reduce_sum(masked_weights, -1)
        return logits

    def _compute_outputs(self, embeddings: tf.Tensor, tokens: tf.Tensor, batch: Tensors) -> Tensors:
        logits = self._compute_logits(embeddings, tokens, batch["scene_box"])
        logit = logits[:, 0]
        outputs = {"cue_scene": tf.sigmoid(logit)}
        if self._rig:
            points, reason = reconstruct_surface(*get_camera_images(batch), self._rig)
            depth_logit = DEPTH_SLOPE * (compute_depth_score(points)[None] - DEPTH_THRESHOLD)
            outputs |= {"cue_depth": tf.sigmoid(depth_logit), "reason": reason[None]}
            logit = tf.minimum(logit, depth_logit)
        # The regions' contributions are centered on the logit, so that the mean of the map agrees with the verdict.
        contributions = tf.reshape(logits[:, :1] - logits[:, 1:], [-1, REGION_GRID_SIZE, REGION_GRID_SIZE, 1])
        contributions = tf.image.resize(
            contributions - tf.reduce_mean(contributions, (1, 2), keepdims=True), MAP_SHAPE
        )[..., 0]
        score_map = tf.sigmoid((logit[:, None, None] + MAP_CONTRAST * contributions) / 2)
        return outputs | {"score": tf.sigmoid(logit), "map": score_map}


def has_token_weights(weights: Mapping[str, np.ndarray]) -> bool:
    """Return False for a head from 0.4.0 or earlier: it reads the embedding alone, with a close-up penalty."""
    return "head/feature_scale" in weights
