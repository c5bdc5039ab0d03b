"""A logit penalty for scenes in which the face leaves little background that could reveal an attack."""

from __future__ import annotations

import tensorflow as tf

from padtf.face.quality import MAX_FACE_FRACTION

WIDE_FACE_FRACTION, CLOSE_FACE_FRACTION = 0.28, 0.38  # the face's size as a fraction of the scene's
PENALTY_LOGITS = 1.3  # for each of the two terms


def compute_close_up_penalty(boxes: tf.Tensor) -> tf.Tensor:
    """Return the amount to subtract from the scene logit, for face `boxes` [n, 4] in fractions of the scene.

    One term grows with the face's width, and one as the face fills both axes. Resizing a portrait frame to a square
    already lowers the logit, so the first term is reduced for such frames.
    """
    width, height = tf.unstack(boxes[:, 2:] - boxes[:, :2], axis=1)
    min_extent = tf.minimum(width, height)
    width_term = _apply_ramp(width, WIDE_FACE_FRACTION, CLOSE_FACE_FRACTION) * (min_extent / width) ** 2
    return PENALTY_LOGITS * (width_term + _apply_ramp(min_extent, CLOSE_FACE_FRACTION, MAX_FACE_FRACTION))


def _apply_ramp(x: tf.Tensor, start: float, end: float) -> tf.Tensor:
    return tf.clip_by_value((x - start) / (end - start), 0.0, 1.0)
