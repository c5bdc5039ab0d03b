"""The patch-shuffle paper's flip and color jitter, as a stateless TensorFlow op."""

from __future__ import annotations

import cv2
import numpy as np
import tensorflow as tf

JITTER = 0.15  # each factor is sampled from 1 - JITTER to 1 + JITTER
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])


def flip_and_jitter(image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Mirror the uint8 `image` with probability 0.5, and scale its brightness, contrast and saturation."""
    factors = tf.random.stateless_uniform([4], seed, 1 - JITTER, 1 + JITTER)
    # OpenCV transforms uint8 pixels in one pass. TensorFlow's ops need five, in float32.
    return tf.ensure_shape(tf.numpy_function(_apply_factors, [image, factors], tf.uint8, stateful=False), image.shape)


def _apply_factors(image: np.ndarray, factors: np.ndarray) -> np.ndarray:
    flip, brightness, contrast, saturation = factors.tolist()
    if flip < 1:
        image = cv2.flip(image, 1)
    # All three changes are affine, so one color matrix with an offset column applies them.
    matrix = np.empty((3, 4))
    matrix[:, :3] = brightness * contrast * (saturation * np.eye(3) + (1 - saturation) * LUMA_WEIGHTS)
    matrix[:, 3] = brightness * (1 - contrast) * (LUMA_WEIGHTS @ cv2.mean(image[::8, ::8])[:3])
    return cv2.transform(image, matrix)
