"""DenseNet's training pass for CPUs. It uses the variables of the Keras layers, and differs from them only in rounding.

It is faster in three ways. The 3x3 convolutions use Winograd's algorithm. The 1x1 convolutions are matrix products,
whose kernel gradient oneDNN computes faster. And each feature map is standardized once, instead of once for each layer
that reads it: all those batch norms compute the same mean and variance.
"""

from __future__ import annotations

from collections.abc import Sequence

import keras
import tensorflow as tf

from padtf.backbones.densenet.fused_norm import concatenate_scale_relu, normalize_relu, standardize
from padtf.backbones.densenet.winograd import TILE_SIZE, convolve_tiles, pool_tiles, split_into_tiles
from padtf.backbones.layers import BatchNorm

LAST_BLOCK_STRIDE = 8


def is_supported(model: keras.Model, pixels: tf.Tensor) -> bool:
    """Return whether `pixels` has a static shape that splits into tiles, and `model` is float32 and fully trainable."""
    norms = [layer for layer in model.layers if isinstance(layer, BatchNorm)]
    return (
        pixels.shape.is_fully_defined()
        and all(size % (LAST_BLOCK_STRIDE * TILE_SIZE) == 0 for size in pixels.shape[1:3])
        and model.compute_dtype == "float32"
        and all(norm.trainable and not norm.freeze_statistics and not norm.synchronized for norm in norms)
        and tf.test.is_built_with_xla()
    )


def run_training_pass(model: keras.Model, pixels: tf.Tensor, block_layer_counts: Sequence[int]) -> tf.Tensor:
    """Return the features of `pixels`, and update the moving statistics of `model`."""
    x = pixels
    for name in ("normalise", "features.conv0.pad", "features.conv0"):
        x = model.get_layer(name)(x)
    x = _apply_norm_relu(model.get_layer("features.norm0"), x)
    x = model.get_layer("features.pool0")(model.get_layer("features.pool0.pad")(x))
    for block, layer_count in enumerate(block_layer_counts, 1):
        features = _BlockFeatures()
        new_features = split_into_tiles(x)
        for layer in range(1, layer_count + 1):
            norm1, conv1, norm2, conv2 = (
                model.get_layer(f"features.denseblock{block}.denselayer{layer}.{name}")
                for name in ("norm1", "conv1", "norm2", "conv2")
            )
            bottleneck = _apply_pointwise_conv(conv1, features.append_and_activate(new_features, norm1))
            new_features = convolve_tiles(_apply_norm_relu(norm2, bottleneck), conv2.kernel)
        x = pool_tiles(features.append_and_activate(new_features, model.get_layer(f"features.transition{block}.norm")))
        x = _apply_pointwise_conv(model.get_layer(f"features.transition{block}.conv"), x)
    return x


class _BlockFeatures:
    """The standardized feature maps of a dense block so far, with their statistics."""

    def __init__(self) -> None:
        self._standardized: tf.Tensor | None = None
        self._means: list[tf.Tensor] = []
        self._variances: list[tf.Tensor] = []

    def append_and_activate(self, new_features: tf.Tensor, norm: BatchNorm) -> tf.Tensor:
        """Append `new_features`, and return the result of `norm` and ReLU on all feature maps."""
        new_rows, mean, variance = standardize(_flatten_pixels(new_features), norm.epsilon)
        self._means.append(mean)
        self._variances.append(variance)
        norm.update_statistics(tf.concat(self._means, 0), tf.concat(self._variances, 0))
        rows = tf.zeros([new_rows.shape[0], 0]) if self._standardized is None else self._standardized
        self._standardized, outputs = concatenate_scale_relu(rows, new_rows, norm.gamma, norm.beta)
        return _restore_pixels(outputs, new_features)


def _apply_norm_relu(norm: BatchNorm, x: tf.Tensor) -> tf.Tensor:
    outputs, mean, variance = normalize_relu(_flatten_pixels(x), norm.gamma, norm.beta, norm.epsilon)
    norm.update_statistics(mean, variance)
    return _restore_pixels(outputs, x)


def _apply_pointwise_conv(conv: keras.layers.Conv2D, x: tf.Tensor) -> tf.Tensor:
    return _restore_pixels(tf.matmul(_flatten_pixels(x), _flatten_pixels(conv.kernel)), x)


def _flatten_pixels(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [-1, x.shape[-1]])


def _restore_pixels(rows: tf.Tensor, template: tf.Tensor) -> tf.Tensor:
    return tf.reshape(rows, [*template.shape[:-1], rows.shape[-1]])
