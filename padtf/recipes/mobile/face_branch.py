"""The face branch of the `mobile` runs up to 0.4.0, and the fusion of its logit with that of the context branch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

import keras
import tensorflow as tf

from padtf.backbones.base import trunk
from padtf.errors import ConfigurationError
from padtf.recipes.base import MAP_SHAPE, Tensors
from padtf.recipes.network import NetworkRecipe
from padtf.recipes.settings import require_in_range

FACE_CROP_SIZE = 96  # in training; the branch is fully convolutional, so scoring can use another size


@dataclass(frozen=True)
class TwoBranchRecipe(NetworkRecipe):
    """The settings and the face branch that the legacy recipes share. They score and export, and cannot train."""

    backbone: str = "mobilenet-long"  # of the context branch
    round_kernels: bool = True
    # Stored runs record these four augmentations, which have no effect on scores.
    simulate: bool = True
    trade_colours: bool = True
    trade_light: bool = True
    other_cameras: bool = True
    freeze_early: bool = True  # freeze the first layers and the batch-norm statistics
    face_against: float = 2.0  # the weight of a negative face logit
    face_for: float = 0.5  # the weight of a positive one: it generalizes to other cameras less than the context
    screen_margin: float = 1.0  # subtracted from the screen logit: real screens have weaker artifacts than simulated
    face_size: int = 80  # in scoring

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.freeze_early and not self.pretrained:
            raise ConfigurationError("pretrained=False needs freeze_early=False, or the first layers would stay random")
        require_in_range(self, 0, 100, "face_against", "face_for")
        require_in_range(self, -100, 100, "screen_margin")
        require_in_range(self, 32, 1024, "face_size")

    def fit(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ConfigurationError(
            "a `mobile` run from 0.4.0 or earlier cannot be trained further: retrain with --recipe mobile, "
            "or keep its weights with --threshold-only"
        )

    learning_rate = combine = fit

    def build_face_branch(self, face: Any) -> dict[str, Any]:
        """Return the logit maps of `face`: `map` for recorded attacks, and `screen` for simulated screens."""
        backbone = "mobilenet-short" if self.backbone in ("mobilenet", "mobilenet-long") else self.backbone
        features = trunk(backbone, "face_trunk", side=FACE_CROP_SIZE, freeze_early=self.freeze_early)(face)
        # A print is less saturated than a face, and a simulated screen more: one linear head cannot separate both.
        return {
            name: keras.ops.squeeze(keras.layers.Conv2D(1, 1, kernel_initializer="zeros", name=head)(features), -1)
            for name, head in {"map": "face_head", "screen": "screen_head"}.items()
        }

    def compute_face_logit(self, logits: Tensors) -> tf.Tensor:
        """Return the lower of the two heads' mean logits."""
        recorded_logit, screen_logit = (tf.reduce_mean(logits[name], (1, 2)) for name in ("map", "screen"))
        return tf.minimum(recorded_logit, screen_logit - self.screen_margin)

    def fuse_logits(self, context_logit: tf.Tensor, face_logit: tf.Tensor) -> tf.Tensor:
        return (
            context_logit
            + self.face_against * tf.minimum(face_logit, 0.0)
            + self.face_for * tf.maximum(face_logit, 0.0)
        )

    def build_outputs(self, logits: Tensors, logit: tf.Tensor, context_logit: tf.Tensor) -> Tensors:
        """Return the score, the branch scores, and the face map shifted so that its mean logit equals `logit`."""
        logit_map = tf.expand_dims(tf.minimum(logits["map"], logits["screen"] - self.screen_margin), -1)
        logit_map = tf.squeeze(tf.image.resize(logit_map, MAP_SHAPE), -1)
        logit_map += tf.reshape(logit - tf.reduce_mean(logit_map, (1, 2)), [-1, 1, 1])
        output_logits = {
            "score": logit,
            "map": logit_map,
            "cue_face": self.compute_face_logit(logits),
            "cue_context": context_logit,
        }
        return {name: tf.sigmoid(value) for name, value in output_logits.items()}
