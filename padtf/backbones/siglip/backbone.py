"""SigLIP 2's vision encoder as a backbone: its patch tokens are the features."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import keras

from padtf.backbones.interface import Backbone
from padtf.backbones.siglip.checkpoint import SIGLIP_NOTICE, get_checkpoint_path, load_encoder_weights
from padtf.backbones.siglip.encoders import BASE_CONFIG, SiglipConfig, apply_vision_encoder

TRAINABLE_LAYER_COUNT = 2  # the last ones: the recipes' learning rates are too high for the full encoder


class SiglipBackbone(Backbone):
    notice = SIGLIP_NOTICE

    def __init__(self, config: SiglipConfig = BASE_CONFIG) -> None:
        self._config = config

    def features(self, pixels: Any) -> Any:
        tokens = apply_vision_encoder(pixels, self._config)
        trainable_indices = range(self._config.layers - TRAINABLE_LAYER_COUNT, self._config.layers)
        trainable_prefixes = tuple(f"vision_model.encoder.layers.{index}." for index in trainable_indices)
        for layer in keras.Model(pixels, tokens).layers:
            layer.trainable = layer.name.startswith(trainable_prefixes)
        return tokens

    def load(self, model: keras.Model, file: Path | None) -> None:
        load_encoder_weights(model, file or get_checkpoint_path())


SIGLIP = SiglipBackbone()
