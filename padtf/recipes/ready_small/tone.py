"""The tone branch of `ready-small`: the colors of the shadows, midtones and highlights, which a recapture changes.

An ImageNet backbone is trained to ignore them.
"""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
from keras import ops

from padtf.recipes.ready_small.pooling import compute_window_exponents

_CELL_SIZE = 4  # pixels that are averaged along each axis, which suppresses noise
_WINDOW_SIGMAS = (np.inf, 0.4)  # the scene and the face
# Each weights a cell by exp(gain * luminance): from a soft minimum, through the mean, to a soft maximum.
_LUMINANCE_GAINS = (-100.0, -30.0, -10.0, -3.0, 0.0, 3.0, 10.0, 30.0, 100.0)
_LUMINANCE_WEIGHTS = (0.3, 0.59, 0.11)
_LUMINANCE_SCALE, _CHROMA_SCALE = 5.0, 15.0  # give the statistics a standard deviation of about 1
_HIDDEN_SIZES = (64, 64)
STATISTIC_COUNT = 4 * len(_WINDOW_SIGMAS) * len(_LUMINANCE_GAINS)


class ToneStatistics(keras.Layer):
    """Weighted means of the luminance, two color differences and the saturation: [n, STATISTIC_COUNT]."""

    def call(self, scene: Any, box: Any) -> Any:
        cells = ops.average_pool(ops.cast(scene, "float32"), _CELL_SIZE, _CELL_SIZE) / 255
        size = cells.shape[1]
        red, green, blue = channels = ops.unstack(ops.reshape(cells, (-1, size * size, 3)), 3, -1)
        luminance = sum(weight * channel for weight, channel in zip(_LUMINANCE_WEIGHTS, channels, strict=True))
        saturation = ops.maximum(ops.maximum(red, green), blue) - ops.minimum(ops.minimum(red, green), blue)
        chroma = (_CHROMA_SCALE * value for value in (red - green - 0.05, blue - green + 0.02, saturation - 0.1))
        values = ops.stack([_LUMINANCE_SCALE * (luminance - 0.5), *chroma], -1)
        gains = ops.convert_to_tensor(np.reshape(_LUMINANCE_GAINS, (-1, 1)), "float32")
        windows = ops.expand_dims(compute_window_exponents(box, size, _WINDOW_SIGMAS), 2)
        exponents = windows + gains * ops.reshape(luminance, (-1, 1, 1, size * size))
        weights = ops.softmax(ops.reshape(exponents, (-1, STATISTIC_COUNT // 4, size * size)))
        return ops.reshape(ops.matmul(weights, values), (-1, STATISTIC_COUNT))


def build_tone_classifier() -> keras.Model:
    """Build a model from the output of `ToneStatistics` to a logit [n, 1] of bona fide against a recapture."""
    x = statistics = keras.Input((STATISTIC_COUNT,), name="statistics")
    for index, size in enumerate(_HIDDEN_SIZES):
        x = keras.layers.Dense(size, "relu", name=f"hidden{index}")(x)
    return keras.Model(statistics, keras.layers.Dense(1, kernel_initializer="zeros", name="logit")(x), name="tone")
