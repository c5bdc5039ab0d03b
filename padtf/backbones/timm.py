"""Backbones whose layers have timm's names, so that timm's ImageNet checkpoints load into them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import safetensors.numpy

from padtf.backbones.download import APACHE_LICENSE, download_checkpoint
from padtf.backbones.interface import Backbone
from padtf.backbones.layers import BatchNorm
from padtf.errors import ArtifactError

IMAGENET_MEAN, IMAGENET_STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
TORCH_VARIABLE_NAMES = {
    **dict.fromkeys(("kernel", "gamma"), "weight"),
    **dict.fromkeys(("bias", "beta"), "bias"),
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}


@dataclass(frozen=True)
class TimmBackbone(Backbone):
    """A backbone that is pretrained on ImageNet."""

    apply_layers: Callable[[Any], Any]  # from normalized pixels to features
    repository: str  # on the Hugging Face Hub
    early_layer_prefixes: tuple[str, ...]  # of the layers before stride 8

    def __post_init__(self) -> None:
        notice = f"The network started from {self.repository}, trained on ImageNet, under {APACHE_LICENSE}."
        object.__setattr__(self, "notice", notice)

    def features(self, pixels: Any) -> Any:
        scale, offset = (1 / (255 * IMAGENET_STD)).tolist(), (-IMAGENET_MEAN / IMAGENET_STD).tolist()
        return self.apply_layers(keras.layers.Rescaling(scale, offset, name="normalise")(pixels))

    def load(self, model: keras.Model, file: Path | None) -> None:
        """Assign weights from a safetensors file with PyTorch's tensor names and axis order."""
        file = file or download_checkpoint(self.repository)
        try:
            tensors = safetensors.numpy.load(file.read_bytes())
        except safetensors.SafetensorError:
            raise ArtifactError(f"{file} is not a valid safetensors file (pickled .pth files are not read)") from None
        for layer in model.layers:
            for variable in layer.weights:
                name = f"{layer.name}.{TORCH_VARIABLE_NAMES[variable.name]}"
                if (value := tensors.get(name)) is None:
                    raise ArtifactError(f"{file} does not match this backbone: tensor {name!r} is missing")
                if value.ndim == 4:
                    is_depthwise = isinstance(layer, keras.layers.DepthwiseConv2D)
                    value = value.transpose((2, 3, 0, 1) if is_depthwise else (2, 3, 1, 0))
                if value.shape != tuple(variable.shape):
                    raise ArtifactError(
                        f"{file} does not match this backbone: tensor {name!r} has shape {value.shape} "
                        f"in Keras's axis order, expected {tuple(variable.shape)}"
                    )
                variable.assign(value)

    def freeze_early(self, model: keras.Model) -> None:
        """Freeze the layers before stride 8, and the moving statistics of every batch norm."""
        for layer in model.layers:
            layer.trainable = not layer.name.startswith(self.early_layer_prefixes)
            if isinstance(layer, BatchNorm):
                layer.freeze_statistics = True
