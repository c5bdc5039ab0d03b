"""Computes SigLIP 2's middle-layer tokens and its embedding of a scene, and one more with each region masked."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from padtf.backbones.siglip.checkpoint import get_checkpoint_path, load_encoder_weights
from padtf.backbones.siglip.encoders import BASE_CONFIG, SiglipConfig, apply_attention_pooling, apply_vision_encoder
from padtf.geometry import SCENE_SIZE
from padtf.parallel import ordered_map
from padtf.recipes.ready.features import TOKEN_LAYERS
from padtf.runtime.interpreter import InterpreterPool
from padtf.tflite.convert import convert_to_tflite
from padtf.tflite.freeze import freeze_model

REGION_GRID_SIZE = 7  # regions along each axis. Only the pooling is repeated, at 2% of the encoder's cost
MASK_DEPTH_LOGITS = 8
MASK_VARIANCE = 3  # in squared patch widths

_shared_encoders: weakref.WeakValueDictionary[Path, ImageEncoder] = weakref.WeakValueDictionary()


class EncoderOutput(NamedTuple):
    embeddings: np.ndarray  # [1 + REGION_GRID_SIZE ** 2, width] unit vectors. The first has no mask.
    tokens: np.ndarray  # [patches, len(TOKEN_LAYERS) * width], each layer's after its layer norm


class ImageEncoder:
    """SigLIP 2's vision encoder with constant weights, for one scene at a time."""

    def __init__(self, checkpoint_path: Path, config: SiglipConfig = BASE_CONFIG) -> None:
        scene = keras.Input((SCENE_SIZE, SCENE_SIZE, 3), batch_size=1)
        embeddings = apply_attention_pooling(apply_vision_encoder(scene, config), build_region_bias(), config)
        get_layer = keras.Model(scene, embeddings).get_layer
        # The normalized output of n layers is the input of the attention in layer n, counted from 0.
        indices = (min(layer_count, config.layers - 1) for layer_count in TOKEN_LAYERS)
        tokens = [get_layer(f"vision_model.encoder.layers.{index}.self_attn.q_proj").input for index in indices]
        network = keras.Model(scene, [embeddings, keras.ops.concatenate(tokens, axis=-1)])
        load_encoder_weights(network, checkpoint_path)
        self._network = freeze_model(network)

    def serve(self, scene: tf.Tensor) -> dict[str, tf.Tensor]:
        """Return the fields of `EncoderOutput` for a batch of one scene."""
        embeddings, tokens = self._network(scene)
        embeddings *= tf.math.rsqrt(tf.reduce_sum(embeddings * embeddings, -1, keepdims=True))
        return {"embeddings": embeddings, "tokens": tf.reshape(tokens, [1, -1, tokens.shape[-1]])}

    def encode(self, scenes: Iterable[np.ndarray]) -> Iterator[EncoderOutput]:
        """Encode `scenes` on a thread pool in int8, as an export does. That is faster, and shifts scores slightly."""
        interpreters = self._interpreters
        outputs = ordered_map(lambda scene: interpreters.run({"scene": scene[None].astype(np.float32)}), scenes)
        return (EncoderOutput(output["embeddings"][0], output["tokens"][0]) for output in outputs)

    @functools.cached_property
    def _interpreters(self) -> InterpreterPool:
        def build_module() -> tf.Module:
            module, signature = tf.Module(), [tf.TensorSpec([1, SCENE_SIZE, SCENE_SIZE, 3], name="scene")]
            module.serve = tf.function(self.serve, signature, autograph=False)
            return module

        return InterpreterPool(convert_to_tflite(build_module, int8=True))


def get_image_encoder() -> ImageEncoder:
    """Return the encoder. Concurrent callers share one instance, because it uses about 1 GB of memory."""
    checkpoint_path = get_checkpoint_path()
    return _shared_encoders.get(checkpoint_path) or _shared_encoders.setdefault(
        checkpoint_path, ImageEncoder(checkpoint_path)
    )


def build_region_bias() -> np.ndarray:
    """Return offsets to the pooling's logits: a row of zeros, then a negative Gaussian for each region."""
    patches, regions = (
        (np.indices((n, n)).reshape(2, -1).T + 0.5) * BASE_CONFIG.grid / n for n in (BASE_CONFIG.grid, REGION_GRID_SIZE)
    )
    masks = -MASK_DEPTH_LOGITS * np.exp(-np.square(regions[:, None] - patches).sum(-1) / (2 * MASK_VARIANCE))
    return np.concatenate([np.zeros((1, len(patches))), masks]).astype(np.float32)
