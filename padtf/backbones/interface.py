"""The base class of backbones. It does not import the registry, because the registry imports its subclasses."""

from __future__ import annotations

import abc
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import keras

from padtf.errors import ConfigurationError


class Backbone(abc.ABC):
    """A feature extractor with an output stride of 16.

    Attributes:
        side: The input size in pixels, if the backbone accepts only one size.
        notice: The source and license of the pretrained weights, which exports include.
    """

    side: int | None = None
    notice: str = ""

    @abc.abstractmethod
    def features(self, pixels: Any) -> Any:
        """Apply the backbone's Keras layers, with random weights. It must not download anything.

        Args:
            pixels: A symbolic tensor [n, height, width, 3] of RGB values from 0 to 255.

        Returns:
            A symbolic tensor [n, height / 16, width / 16, channels].
        """

    def load(self, model: keras.Model, file: Path | None) -> None:
        """Assign pretrained weights. The default implementation keeps the random ones.

        Args:
            model: The model that was built from `features`.
            file: The path from --weights, or None for the backbone's default download.

        Raises:
            PadError: The weights cannot be obtained, or do not match `model`.
        """
        if file:
            raise ConfigurationError(f"this backbone trains from scratch and takes no --weights, got {file}")

    def freeze_early(self, model: keras.Model) -> None:  # noqa: B027
        """Make the first layers non-trainable. The default implementation freezes nothing.

        Args:
            model: The model that was built from `features`.
        """


@runtime_checkable
class SupportsCpuTraining(Protocol):
    """A backbone with a second implementation of its training pass, which is faster on a CPU."""

    def run_cpu_training_pass(self, model: keras.Model, pixels: Any) -> Any | None:
        """Return `model(pixels, training=True)` up to rounding, or None if `model` or `pixels` is not supported."""
