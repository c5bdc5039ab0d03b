"""MobileNetV3-Large up to stride 16. Layers have timm's names."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import keras

from padtf.backbones.layers import BatchNorm, apply_conv
from padtf.backbones.timm import TimmBackbone

REPOSITORY = "timm/mobilenetv3_large_100.ra_in1k"
EARLY_LAYER_PREFIXES = ("conv_stem", "bn1", "blocks.0.", "blocks.1.")


class BlockConfig(NamedTuple):
    """The configuration of an inverted residual block."""

    name: str
    expanded_channels: int
    output_channels: int
    kernel_size: int
    stride: int
    squeeze_channels: int  # 0 for no squeeze-and-excitation
    activation: str


BLOCKS = (
    BlockConfig("1.0", 64, 24, 3, 2, 0, "relu"),
    BlockConfig("1.1", 72, 24, 3, 1, 0, "relu"),
    BlockConfig("2.0", 72, 40, 5, 2, 24, "relu"),
    BlockConfig("2.1", 120, 40, 5, 1, 32, "relu"),
    BlockConfig("2.2", 120, 40, 5, 1, 32, "relu"),
    BlockConfig("3.0", 240, 80, 3, 2, 0, "hard_swish"),
    BlockConfig("3.1", 200, 80, 3, 1, 0, "hard_swish"),
    BlockConfig("3.2", 184, 80, 3, 1, 0, "hard_swish"),
    BlockConfig("3.3", 184, 80, 3, 1, 0, "hard_swish"),
    BlockConfig("4.0", 480, 112, 3, 1, 120, "hard_swish"),
    BlockConfig("4.1", 672, 112, 3, 1, 168, "hard_swish"),
)


def apply_mobilenet(x: Any, *, block_count: int) -> Any:
    """Apply the stem and the first `block_count` of BLOCKS to the normalized pixels `x`."""
    x = _apply_norm_activation(apply_conv(x, 16, 3, "conv_stem", stride=2), "bn1", "hard_swish")
    y = _apply_norm_activation(apply_conv(x, None, 3, "blocks.0.0.conv_dw"), "blocks.0.0.bn1", "relu")
    x = keras.layers.Add(name="blocks.0.0")(
        [x, BatchNorm("blocks.0.0.bn2")(apply_conv(y, 16, 1, "blocks.0.0.conv_pw"))]
    )
    for block in BLOCKS[:block_count]:
        x = _apply_inverted_residual(x, block, f"blocks.{block.name}")
    return x


def _apply_norm_activation(x: Any, name: str, activation: str) -> Any:
    return keras.layers.Activation(activation, name=f"{name}.act")(BatchNorm(name)(x))


def _apply_inverted_residual(x: Any, block: BlockConfig, name: str) -> Any:
    y = _apply_norm_activation(
        apply_conv(x, block.expanded_channels, 1, f"{name}.conv_pw"), f"{name}.bn1", block.activation
    )
    y = _apply_norm_activation(
        apply_conv(y, None, block.kernel_size, f"{name}.conv_dw", stride=block.stride), f"{name}.bn2", block.activation
    )
    if block.squeeze_channels:
        y = _apply_squeeze_excitation(y, block.squeeze_channels, f"{name}.se")
    y = BatchNorm(f"{name}.bn3")(apply_conv(y, block.output_channels, 1, f"{name}.conv_pwl"))
    return keras.layers.Add(name=name)([x, y]) if x.shape[-1] == block.output_channels and block.stride == 1 else y


def _apply_squeeze_excitation(x: Any, squeeze_channels: int, name: str) -> Any:
    gate = keras.layers.GlobalAveragePooling2D(keepdims=True, name=f"{name}.pool")(x)
    gate = keras.layers.Conv2D(squeeze_channels, 1, activation="relu", name=f"{name}.conv_reduce")(gate)
    gate = keras.layers.Conv2D(x.shape[-1], 1, activation="hard_sigmoid", name=f"{name}.conv_expand")(gate)
    return keras.layers.Multiply(name=name)([x, gate])


SHORT, MEDIUM, TEN_BLOCKS, LONG = (
    TimmBackbone(functools.partial(apply_mobilenet, block_count=count), REPOSITORY, EARLY_LAYER_PREFIXES)
    for count in (6, 9, 10, 11)
)
