"""The patch-shuffle recipe (pixel-wise supervision on stitched patches), and its baseline, DeepPixBiS."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import keras
import numpy as np
import tensorflow as tf

from padtf.augment.color_jitter import flip_and_jitter
from padtf.augment.photometric import randomize_color_grade
from padtf.augment.stitch import stitch_patches
from padtf.backbones.base import trunk
from padtf.errors import ConfigurationError
from padtf.evaluation.scores import Scores
from padtf.evaluation.thresholds import select_cross_camera_threshold, select_midpoint_threshold
from padtf.geometry import Geometry
from padtf.logging_utils import emit_warning
from padtf.recipes.base import Fitted, Tensors, Training
from padtf.recipes.network import NetworkRecipe
from padtf.recipes.open_photos import PhotoLoader, simulate_frame
from padtf.records.label_leakage import detect_color_leakage
from padtf.records.loader import Loader

LEAKAGE_SAMPLE_COUNT = 256  # training faces that are tested for label leakage through color
PAPER_EPOCH_COUNT = 30
RATE_HALVING_EPOCHS = 10
THRESHOLD_RULES = ("auto", "eer", "midpoint")


@dataclass(frozen=True)
class PatchShuffle(NetworkRecipe):
    """A backbone with a 1x1 convolution that predicts a label map. The score is the mean of the map."""

    binary_head: bool = False  # also predict the face's label from its map
    regrade: bool = False  # random color grading instead of the paper's jitter, also in validation
    open_photos: bool = False  # take unlabelled datasets as bona fide photos, and simulate attacks from them
    threshold: str = "auto"  # one of THRESHOLD_RULES. Without `open_photos`, "auto" is the paper's "eer".

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.threshold not in THRESHOLD_RULES:
            raise ConfigurationError(f"threshold must be one of {', '.join(THRESHOLD_RULES)}, not {self.threshold!r}")
        if self.binary_head and self.stitch != "none":
            raise ConfigurationError(
                f"{self.name} cannot stitch (stitch={self.stitch!r}): its binary head needs one label for each image"
            )

    @property
    def views(self) -> tuple[str, ...]:
        return ("face",)

    @property
    def learns_unlabelled(self) -> bool:
        return self.open_photos

    @property
    def keeps_last_checkpoint(self) -> bool:  # type: ignore[override]
        """Dev has only the recorded cameras, so it cannot tell which checkpoint has learned from the photos."""
        return self.open_photos

    def build(self, geometry: Geometry) -> keras.Model:
        face = keras.Input((geometry.face.size, geometry.face.size, 3), name="face")
        # A random head starts at a loss of about 3, and its gradients disturb the pretrained features.
        head = keras.layers.Conv2D(1, 1, kernel_initializer="zeros", name="head")
        outputs = {"map": head(trunk(self.backbone)(face))[..., 0]}
        if self.binary_head:
            flat_map = keras.layers.Flatten(name="cells")(keras.ops.sigmoid(outputs["map"]))
            outputs["binary"] = keras.layers.Dense(1, name="binary_head")(flat_map)[:, 0]
        return keras.Model({"face": face}, outputs, name="network")

    def learning_rate(self, steps: int) -> keras.optimizers.schedules.LearningRateSchedule:
        """Halve the rate every RATE_HALVING_EPOCHS. A budget in `steps` counts as PAPER_EPOCH_COUNT epochs."""
        epochs = PAPER_EPOCH_COUNT if self.steps or not self.epochs else self.epochs
        return keras.optimizers.schedules.ExponentialDecay(
            self.rate, math.ceil(RATE_HALVING_EPOCHS * steps / epochs), 0.5, staircase=True
        )

    def augment(self, frame: Tensors, seed: tf.Tensor) -> Tensors:
        if self.open_photos:
            frame = simulate_frame(frame, seed)
        transform = _flip_and_regrade if self.regrade else flip_and_jitter
        return frame | {"face": transform(frame["face"], seed)}

    def for_checks(self, dev: Loader) -> Loader:
        return _RegradingLoader(dev.subsets) if self.regrade else dev

    def fit(self, training: Training) -> Fitted:
        """Warn if color alone predicts the training labels, and train. See `Recipe.fit`."""
        if self.open_photos and not (len(training.train) and training.unlabelled):
            raise ConfigurationError(
                "open_photos=true needs a labelled dataset, and photos of bona fide faces as a second --dataset: "
                "prepare their directory with `padtf prepare --dataset folder --unlabelled`"
            )
        batches = list(training.train.subsample(LEAKAGE_SAMPLE_COUNT, np.random.default_rng(0)).batches(("face",)))
        faces, labels = (np.concatenate([batch[name] for batch in batches]) for name in ("face", "label"))
        if leakage_note := detect_color_leakage(faces, labels > 0):
            emit_warning(leakage_note)
        notes = [leakage_note] if leakage_note else []
        if photos := training.unlabelled:
            training = replace(training, train=PhotoLoader(training.train.subsets, photos.subsets))
            notes.append(
                f"{len(photos)} unlabelled frames were taken as bona fide, and attacks were simulated from them."
            )
        return super().fit(training)._replace(notes=tuple(notes))

    def select_dev_threshold(self, dev: Scores) -> tuple[float, str] | None:
        """See `SupportsDevThreshold`."""
        if self.threshold == "midpoint":
            return select_midpoint_threshold(dev), "The threshold is midway between dev's two classes, not at the EER."
        # Dev's EER describes one camera. Training on photos had balanced classes on many.
        return select_cross_camera_threshold(dev) if self.open_photos and self.threshold == "auto" else None

    def combine(self, batch: Tensors, seed: tf.Tensor, geometry: Geometry) -> tuple[Tensors, Tensors]:
        faces, label_maps = stitch_patches(batch["face"], batch["label"], self.stitch, seed)
        return {"face": faces}, {"map": label_maps, "binary": batch["label"]}

    def read_out(self, logits: Tensors) -> Tensors:
        score_map = tf.sigmoid(logits["map"])
        return {"score": tf.reduce_mean(score_map, (1, 2)), "map": score_map}


class _RegradingLoader(Loader):
    """Flips and regrades each face, seeded by its frame index, so that every validation sees the same images."""

    def read(self, frame_index: tf.Tensor, views: Sequence[str]) -> Tensors:
        frame = super().read(frame_index, views)
        return frame | {"face": _flip_and_regrade(frame["face"], frame_index)}


def _flip_and_regrade(face: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(
        tf.numpy_function(_flip_and_regrade_array, [face, seed], tf.uint8, stateful=False), face.shape
    )


def _flip_and_regrade_array(face: np.ndarray, seed: np.ndarray) -> np.ndarray:
    rng = np.random.default_rng(seed.tolist())
    return randomize_color_grade(cv2.flip(face, 1) if rng.integers(2) else face, rng)


PATCH_SHUFFLE = PatchShuffle("patch-shuffle")
DEEPPIXBIS = PatchShuffle("deeppixbis", stitch="none", binary_head=True)
