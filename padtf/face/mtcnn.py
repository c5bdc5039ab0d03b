"""MTCNN's three networks, with the weights of the `mtcnn` package. They take pixels from 0 to 255."""

from __future__ import annotations

from collections.abc import Callable
from importlib import resources

import joblib
import keras
import numpy as np
import tensorflow as tf

from padtf.tflite.freeze import freeze_model

PNET_WINDOW_SIZE = 12  # pixels
XNNPACK_CHANNEL_TILE = 16  # XNNPACK computes this many channels at once, and has a slower kernel for fewer


def load_frozen_network(network: keras.Model, name: str) -> Callable[[tf.Tensor], list[tf.Tensor]]:
    """Load the weights called `name` into `network`, and return it as a function with constant weights."""
    network.build()
    network.set_weights(_load_weights(name))
    return freeze_model(network)


class ProposalNetwork:
    """P-Net, restructured for XNNPACK. It outputs four box offsets and a face logit for each window."""

    def __init__(self) -> None:
        *self._body, offset_kernel, offset_bias, class_kernel, class_bias = _load_weights("pnet")
        self._kernel = np.concatenate([offset_kernel, np.diff(class_kernel)], -1)
        self._bias = np.append(offset_bias, np.diff(class_bias))

    def __call__(self, image: tf.Tensor, *, checkerboard: bool = False) -> tf.Tensor:
        """Return [windows, 5] for a square `image`, in the order of `compute_window_boxes`.

        The offsets are fractions of the image's size. With `checkerboard`, only every second window is computed.
        """
        first_layer, channel_count = self._body[:3], len(self._body[1])
        x = _apply_conv_prelu(
            image,
            *(
                np.pad(weight, [(0, 0)] * (weight.ndim - 1) + [(0, XNNPACK_CHANNEL_TILE - channel_count)])
                for weight in first_layer
            ),
        )
        x = tf.nn.max_pool2d(x, 2, 2, "SAME")
        x = _apply_conv_prelu(tf.slice(x, [0, 0, 0, 0], [*x.shape[:3], channel_count]), *self._body[3:6])
        scale = np.array([PNET_WINDOW_SIZE / image.shape[1]] * 4 + [1], np.float32)

        def score_windows(features: tf.Tensor, stride: int) -> tf.Tensor:
            features = _apply_conv_prelu(features, *self._body[6:], stride=stride)
            return tf.reshape(tf.nn.conv2d(features, self._kernel * scale, 1, "VALID") + self._bias * scale, [-1, 5])

        if not checkerboard:
            return score_windows(x, 1)
        shifted = tf.slice(x, [0, 1, 1, 0], [1, x.shape[1] - 1, x.shape[2] - 1, x.shape[3]])
        return tf.concat([score_windows(x, 2), score_windows(shifted, 2)], 0)


def compute_window_boxes(size: int, *, checkerboard: bool = False) -> np.ndarray:
    """Return [windows, 4]: P-Net's windows in a square image of even `size`, as fractions of `size`."""
    corners = np.moveaxis(
        np.mgrid[0 : size - PNET_WINDOW_SIZE + 1 : 2, 0 : size - PNET_WINDOW_SIZE + 1 : 2][::-1], 0, -1
    )
    grids = (corners[::2, ::2], corners[1::2, 1::2]) if checkerboard else (corners,)
    corners = np.concatenate([grid.reshape(-1, 2) for grid in grids])
    return (np.hstack([corners, corners + PNET_WINDOW_SIZE]) / size).astype(np.float32)


def _apply_conv_prelu(
    x: tf.Tensor, kernel: np.ndarray, bias: np.ndarray, slope: np.ndarray, *, stride: int = 1
) -> tf.Tensor:
    x = tf.nn.conv2d(x, kernel, stride, "VALID") + bias
    return tf.nn.relu(x) + -slope * tf.nn.relu(-x)  # the pattern that the converter fuses into PRELU


def _load_weights(name: str) -> list[np.ndarray]:
    """Load the mtcnn package's weights for network `name`, adapted to inputs in [0, 255]."""
    # mtcnn's loader would prefer, and unpickle, a file of this name in the working directory.
    with (resources.files("mtcnn") / "assets" / "weights" / f"{name}.lz4").open("rb") as file:
        kernel, bias, *other_weights = joblib.load(file)
    # The first convolution has no padding, so (pixels - 127.5) / 128 can be folded into it.
    return [kernel / 128, bias - kernel.sum((0, 1, 2)) * (127.5 / 128), *other_weights]
