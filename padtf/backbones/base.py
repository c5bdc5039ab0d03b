"""The backbone API for recipes and plug-ins: `Backbone`, and `trunk`, which builds a registered one as a layer."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras

from padtf.backbones import BACKBONES
from padtf.backbones.interface import Backbone as Backbone
from padtf.backbones.interface import SupportsCpuTraining
from padtf.errors import ConfigurationError

STRIDE = 16


class BackboneModel(keras.Model):
    """A registered backbone as one layer of a recipe's network."""

    is_training_on_cpu = False  # selects the faster pass of a backbone with SupportsCpuTraining

    def __init__(self, backbone_name: str, name: str) -> None:
        backbone = BACKBONES.get_required(backbone_name)
        pixels = keras.Input((backbone.side, backbone.side, 3), name=f"{name}.pixels")
        super().__init__(pixels, backbone.features(pixels), name=name)
        self.backbone_name = backbone_name

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        backbone = BACKBONES[self.backbone_name] if training and self.is_training_on_cpu else None
        features = backbone.run_cpu_training_pass(self, inputs) if isinstance(backbone, SupportsCpuTraining) else None
        return super().call(inputs, training=training, mask=mask) if features is None else features

    def load_pretrained(self, weights_path: Path | None = None) -> None:
        """Assign the weights in `weights_path`, or else those of the backbone's default download."""
        BACKBONES[self.backbone_name].load(self, weights_path)


def trunk(backbone: str, name: str = "trunk", *, side: int = 224, freeze_early: bool = False) -> BackboneModel:
    """Build a registered backbone as a Keras layer.

    Args:
        backbone: A name in BACKBONES.
        name: The layer name, which prefixes the names of its stored weights.
        side: The size of the training images, in pixels.
        freeze_early: Whether to call the backbone's `freeze_early`.

    Returns:
        The layer, with random weights.

    Raises:
        ConfigurationError: The backbone is unknown, does not accept `side`, or has a stride other than 16.
    """
    definition = BACKBONES.get_required(backbone)
    if definition.side not in (None, side):
        raise ConfigurationError(f"the backbone {backbone} requires {definition.side} px inputs, got {side} px")
    model = BackboneModel(backbone, name)
    output_shape = model.compute_output_spec(keras.KerasTensor((None, side, side, 3))).shape
    grid_size = side // STRIDE
    if output_shape[1:-1] != (grid_size, grid_size):
        raise ConfigurationError(
            f"the backbone {backbone} returns shape {output_shape} for {side} px inputs, "
            f"expected {grid_size}x{grid_size} features"
        )
    if freeze_early:
        definition.freeze_early(model)
    return model


def iter_backbone_models(model: keras.Model) -> Iterator[BackboneModel]:
    """Yield each BackboneModel in `model`, including those in nested models."""
    for layer in model.layers:
        if isinstance(layer, BackboneModel):
            yield layer
        elif isinstance(layer, keras.Model):
            yield from iter_backbone_models(layer)
