"""Opens the `mobile` runs of 0.4.0 and earlier, which have a face network and a second one for the surroundings."""

from __future__ import annotations

from dataclasses import dataclass, replace

import keras
import numpy as np
import tensorflow as tf

from padtf.backbones.base import STRIDE, trunk
from padtf.backbones.siglip.checkpoint import SIGLIP_DISTILLATION_NOTICE
from padtf.errors import ConfigurationError
from padtf.geometry import SCENE_SIZE, Geometry, picked
from padtf.recipes.base import Shipping, Tensors
from padtf.recipes.close_up_penalty import compute_close_up_penalty
from padtf.recipes.mobile.face_branch import TwoBranchRecipe
from padtf.recipes.settings import require_in_range

TEACHER_FEATURE_COUNT = 64
POOLING_SIGMAS = (0.5, 1.1)  # of the two Gaussian windows, in face box sizes
FACE_ONLY_WEIGHT = 2.0  # the weight of the face logit if the frame shows no context


@dataclass(frozen=True)
class MobileContext(TwoBranchRecipe):
    """The runs of format versions 1 to 3, whose second network scores the `context` view."""

    @property
    def views(self) -> tuple[str, ...]:
        return "face", "context"

    def build(self, geometry: Geometry) -> keras.Model:
        face = keras.Input((None, None, 3), name="face")
        context = keras.Input((geometry.context.size, geometry.context.size, 3), name="context")
        features = trunk(self.backbone, "context_trunk", side=geometry.context.size)(context)
        features = keras.layers.Conv2D(128, 1, activation="relu", name="context_mix")(features)
        logits = keras.layers.Dense(2, name="context_head")(keras.layers.GlobalAveragePooling2D()(features))
        outputs = self.build_face_branch(face) | {"context": logits[:, 0], "hidden": logits[:, 1]}
        return keras.Model({"face": face, "context": context}, outputs, name="network")

    def read_in(self, views: Tensors) -> Tensors:
        return views | {"face": tf.image.resize(views["face"], (self.face_size, self.face_size))}

    def read_out(self, logits: Tensors) -> Tensors:
        face_logit = self.compute_face_logit(logits)
        fused_logit = self.fuse_logits(logits["context"], face_logit)
        no_context_probability = tf.sigmoid(logits["hidden"])
        logit = fused_logit + no_context_probability * (FACE_ONLY_WEIGHT * face_logit - fused_logit)
        return self.build_outputs(logits, logit, logits["context"])


@dataclass(frozen=True)
class MobileTwoBranch(TwoBranchRecipe):
    """The runs of 0.4.0, whose second network scores subsampled pixels of the `scene` view."""

    epochs: int | None = None
    rate: float = 5e-4
    scene_size: int = 112
    teacher: bool = True
    teacher_frames: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scene_size not in range(2 * STRIDE, SCENE_SIZE + 1, STRIDE):
            raise ConfigurationError(
                f"scene_size must be a multiple of {STRIDE} from {2 * STRIDE} to {SCENE_SIZE}, not {self.scene_size}"
            )
        require_in_range(self, 32, 224, "face_size")

    @property
    def views(self) -> tuple[str, ...]:
        return "face", "scene"

    @property
    def sides(self) -> dict[str, int]:
        return {"face": self.face_size, "scene": self.scene_size}

    @property
    def shipping(self) -> Shipping:
        shipping = super().shipping
        return replace(shipping, notices=shipping.notices + (SIGLIP_DISTILLATION_NOTICE,) * self.teacher)

    def build(self, geometry: Geometry) -> keras.Model:
        face, box = keras.Input((None, None, 3), name="face"), keras.Input((4,), name="scene_box")
        scene = keras.Input((self.scene_size, self.scene_size, 3), name="scene")
        features = trunk(self.backbone, "scene_trunk", side=self.scene_size, freeze_early=self.freeze_early)(scene)
        features = keras.layers.Conv2D(128, 1, activation="relu", name="scene_mix")(features)
        logit = keras.layers.Dense(1, kernel_initializer="zeros", name="scene_head")(
            GaussianPooling(name="looks")(features, box)
        )
        outputs = self.build_face_branch(face) | {
            "scene": keras.ops.squeeze(logit, -1),
            "patches": keras.layers.Conv2D(TEACHER_FEATURE_COUNT, 1, kernel_initializer="zeros", name="patches")(
                features
            ),
            "box": keras.layers.Identity(name="box")(box),
        }
        return keras.Model({"face": face, "scene": scene, "scene_box": box}, outputs, name="network")

    def read_in(self, views: Tensors) -> Tensors:
        return views | {name: _subsample_view(views[name], size) for name, size in self.sides.items()}

    def read_out(self, logits: Tensors) -> Tensors:
        scene_logit = logits["scene"] - compute_close_up_penalty(logits["box"])
        return self.build_outputs(logits, self.fuse_logits(scene_logit, self.compute_face_logit(logits)), scene_logit)


class GaussianPooling(keras.Layer):
    """Averages features over the scene and in two Gaussian windows on the face: only a screen around it matters."""

    def call(self, features: tf.Tensor, box: tf.Tensor) -> tf.Tensor:
        _, grid_size, _, width = features.shape
        coordinates = (np.indices((grid_size, grid_size), np.float32)[::-1].reshape(2, -1) + 0.5) / grid_size
        start, end = tf.split(tf.reshape(tf.cast(box, tf.float32), [-1, 4, 1]), 2, 1)
        offsets = (coordinates - (start + end) / 2) / tf.maximum(end - start, 0.01)
        squared_distances = tf.reduce_sum(tf.square(offsets), 1, True)
        exponents = np.array([[0], *([-0.5 / sigma**2] for sigma in POOLING_SIGMAS)], np.float32)
        weights = tf.nn.softmax(squared_distances * exponents)
        means = tf.matmul(tf.cast(weights, features.dtype), tf.reshape(features, [-1, grid_size * grid_size, width]))
        return tf.reshape(means, [-1, (1 + len(POOLING_SIGMAS)) * width])


def _subsample_view(view: tf.Tensor, size: int) -> tf.Tensor:
    """Select `size` rows and columns of `view`. In an export, only those were sampled, so this does nothing."""
    if view.shape[1] == size:
        return view
    indices = picked(view.shape[1], size)
    return tf.gather(tf.gather(view, indices, axis=1), indices, axis=2)


MOBILE_TWO_BRANCH = MobileTwoBranch("mobile-two-branch")
MOBILE_CONTEXT = MobileContext("mobile-context")
