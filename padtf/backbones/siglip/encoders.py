"""SigLIP 2's two transformers (Tschannen and others, 2025). Layers have the names in Google's checkpoint."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from padtf.tflite.freeze import LargeDense

PATCH_SIZE = 16


@dataclass(frozen=True)
class SiglipConfig:
    """The dimensions of both encoders. The defaults are those of the base model."""

    width: int = 768
    layers: int = 12
    heads: int = 12
    grid: int = 14  # patches along each axis of an image
    text: int = 64  # tokens in a prompt


BASE_CONFIG = SiglipConfig()


def apply_vision_encoder(pixels: Any, config: SiglipConfig = BASE_CONFIG) -> Any:
    """Encode RGB `pixels` from 0 to 255 as one token for each patch: [n, rows, columns, width]."""
    x = keras.layers.Rescaling(1 / 127.5, -1.0, name="normalise")(pixels)
    x = LargeDense(config.width, name="vision_model.embeddings.patch_embedding")(Patches(name="patches")(x))
    x = Positions((config.grid, config.grid), name="vision_model.embeddings.position_embedding")(x)
    return LayerNorm()(_apply_transformer(x, config, "vision_model"))


def apply_attention_pooling(tokens: Any, bias: Any, config: SiglipConfig = BASE_CONFIG) -> Any:
    """Pool `tokens` to [n, k, width], once for each row of `bias` [k, tokens], an offset to the attention logits."""
    name = "vision_model.head"
    keys, values = (LargeDense(config.width, name=f"{name}.attention.{role}_proj")(tokens) for role in "kv")
    x = Probe(config.heads, name=f"{name}.probe")(keys, values, bias)
    x = LargeDense(config.width, name=f"{name}.attention.out_proj")(x)
    return x + _apply_mlp(LayerNorm()(x), config, name)


def apply_text_encoder(token_embeddings: Any, config: SiglipConfig = BASE_CONFIG) -> Any:
    """Encode the token embeddings [n, text, width] of each prompt as one embedding."""
    x = Positions((1, config.text), name="text_model.embeddings.position_embedding")(token_embeddings[:, None])
    x = LayerNorm()(_apply_transformer(x, config, "text_model"))
    return LargeDense(config.width, name="text_model.head")(x[:, 0, -1])


def _apply_transformer(x: Any, config: SiglipConfig, prefix: str) -> Any:
    for name in (f"{prefix}.encoder.layers.{index}" for index in range(config.layers)):
        y = LayerNorm()(x)
        projections = (LargeDense(config.width, name=f"{name}.self_attn.{role}_proj")(y) for role in "qkv")
        y = Attention(config.heads, name=f"{name}.self_attn")(*projections)
        x += LargeDense(config.width, name=f"{name}.self_attn.out_proj")(y)
        x += _apply_mlp(LayerNorm()(x), config, name)
    return x


def _apply_mlp(x: Any, config: SiglipConfig, name: str) -> Any:
    x = LargeDense(4 * config.width, name=f"{name}.mlp.fc1")(x)
    x = keras.layers.Activation(lambda y: tf.nn.gelu(y, approximate=True), name=f"{name}.mlp.gelu")(x)
    return LargeDense(config.width, name=f"{name}.mlp.fc2")(x)


def _get_shape(x: tf.Tensor) -> list[Any]:
    """Return the shape of `x`, static where possible: XNNPACK stops delegating at the first dynamic shape."""
    return [tf.shape(x)[axis] if length is None else length for axis, length in enumerate(x.shape)]


def _split_heads(x: tf.Tensor, heads: int) -> tf.Tensor:
    """Reshape [n, rows, columns, width] to [n, heads, tokens, width / heads]."""
    batch_size, rows, columns, width = _get_shape(x)
    return tf.transpose(tf.reshape(x, [batch_size, rows * columns, heads, width // heads]), [0, 2, 1, 3])


class LayerNorm(keras.Layer):
    """Layer norm without its scale and offset, which loading folds into the next layer."""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        x_float32 = tf.cast(x, tf.float32)
        centered = x_float32 - tf.reduce_mean(x_float32, -1, keepdims=True)
        return tf.cast(centered * tf.math.rsqrt(tf.reduce_mean(centered * centered, -1, keepdims=True) + 1e-6), x.dtype)


class Patches(keras.Layer):
    """Flattens each patch, so that the patch embedding is a dense layer and is quantized like the others."""

    def call(self, pixels: tf.Tensor) -> tf.Tensor:
        batch_size, height, width, _ = _get_shape(pixels)
        strips = tf.reshape(
            pixels, [batch_size * (height // PATCH_SIZE), PATCH_SIZE, width // PATCH_SIZE, 3 * PATCH_SIZE]
        )
        return tf.reshape(
            tf.transpose(strips, [0, 2, 1, 3]),
            [batch_size, height // PATCH_SIZE, width // PATCH_SIZE, 3 * PATCH_SIZE**2],
        )


class Positions(keras.Layer):
    """Adds position embeddings, which are interpolated if the input has another grid size."""

    def __init__(self, grid: tuple[int, int], name: str) -> None:
        super().__init__(name=name)
        self.grid = grid

    def build(self, shape: tuple[int, ...]) -> None:
        self.table = self.add_weight((*self.grid, shape[-1]), "random_normal", name="table")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        matches_grid = tuple(x.shape[1:3]) == self.grid
        return x + (self.table if matches_grid else tf.cast(tf.image.resize(self.table, _get_shape(x)[1:3]), x.dtype))


class Attention(keras.Layer):
    """Multi-head attention. The query scale is folded into the query projection when weights are loaded."""

    def __init__(self, heads: int, name: str) -> None:
        super().__init__(name=name)
        self.heads = heads

    def call(self, queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        q, k, v = (_split_heads(x, self.heads) for x in (queries, keys, values))
        attended = tf.matmul(tf.nn.softmax(tf.matmul(q, k, transpose_b=True)), v)
        return tf.reshape(tf.transpose(attended, [0, 2, 1, 3]), _get_shape(queries))


class Probe(keras.Layer):
    """Attention from one learned query, which is stored already projected and scaled."""

    def __init__(self, heads: int, name: str) -> None:
        super().__init__(name=name)
        self.heads = heads

    def build(self, keys_shape: tuple[int, ...]) -> None:
        self.query = self.add_weight((self.heads, 1, keys_shape[-1] // self.heads), "random_normal", name="query")

    def call(self, keys: tf.Tensor, values: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        k, v = _split_heads(keys, self.heads), _split_heads(values, self.heads)
        logits = tf.reduce_sum(k * self.query, -1)
        attended = tf.matmul(tf.nn.softmax(logits[:, :, None] + bias), v)
        return tf.reshape(tf.transpose(attended, [0, 2, 1, 3]), [_get_shape(keys)[0], bias.shape[0], keys.shape[-1]])
