"""DenseNet as Keras layers, which have torchvision's names."""

from __future__ import annotations

import functools
from typing import Any

import keras

from padtf.backbones.densenet import cpu_training
from padtf.backbones.layers import BatchNorm, apply_conv
from padtf.backbones.timm import TimmBackbone

BLOCK_LAYER_COUNTS = (6, 12)
EARLY_LAYER_PREFIXES = ("features.conv0", "features.norm0", "features.denseblock1.")


def apply_densenet(x: Any, *, stem_channels: int, growth_rate: int) -> Any:
    """Apply the stem, and the first two dense blocks with their transitions, to the normalized pixels `x`."""
    x = _apply_norm_relu(apply_conv(x, stem_channels, 7, "features.conv0", stride=2), "features.norm0")
    x = keras.layers.ZeroPadding2D(1, name="features.pool0.pad")(x)
    x = keras.layers.MaxPooling2D(3, strides=2, name="features.pool0")(x)
    for block, layer_count in enumerate(BLOCK_LAYER_COUNTS, 1):
        for layer in range(1, layer_count + 1):
            x = _apply_dense_layer(x, growth_rate, f"features.denseblock{block}.denselayer{layer}")
        x = _apply_transition(x, f"features.transition{block}")
    return x


def _apply_norm_relu(x: Any, name: str) -> Any:
    return keras.layers.Activation("relu", name=f"{name}.relu")(BatchNorm(name)(x))


def _apply_dense_layer(x: Any, growth_rate: int, name: str) -> Any:
    y = apply_conv(_apply_norm_relu(x, f"{name}.norm1"), 4 * growth_rate, 1, f"{name}.conv1")
    y = apply_conv(_apply_norm_relu(y, f"{name}.norm2"), growth_rate, 3, f"{name}.conv2")
    return keras.layers.Concatenate(name=name)([x, y])


def _apply_transition(x: Any, name: str) -> Any:
    # Pooling and a 1x1 convolution commute, and pooling first needs a quarter of the operations.
    y = keras.layers.AveragePooling2D(2, name=f"{name}.pool")(_apply_norm_relu(x, f"{name}.norm"))
    return apply_conv(y, x.shape[-1] // 2, 1, f"{name}.conv")


class DenseNetBackbone(TimmBackbone):
    """A DenseNet. See `SupportsCpuTraining`."""

    def run_cpu_training_pass(self, model: keras.Model, pixels: Any) -> Any | None:
        if not cpu_training.is_supported(model, pixels):
            return None
        return cpu_training.run_training_pass(model, pixels, BLOCK_LAYER_COUNTS)


DENSENET121 = DenseNetBackbone(
    functools.partial(apply_densenet, stem_channels=64, growth_rate=32),
    "timm/densenet121.tv_in1k",
    EARLY_LAYER_PREFIXES,
)
DENSENET161 = DenseNetBackbone(
    functools.partial(apply_densenet, stem_channels=96, growth_rate=48),
    "timm/densenet161.tv_in1k",
    EARLY_LAYER_PREFIXES,
)
