"""The protocols that every recipe and trained model implement. No higher layer branches on a recipe's name."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import numpy as np

from padtf.geometry import Geometry
from padtf.logging_utils import track_progress
from padtf.records.loader import Loader
from padtf.runs.schema import TrainingSummary
from padtf.runtime.aggregation import DEFAULT_CLIP_FRAMES
from padtf.training.pipeline import Tensors as Tensors
from padtf.training.strategy import DeviceConfig

MAP_SHAPE = (14, 14)  # of the `map` output of the built-in recipes

Weights = dict[str, np.ndarray]


@dataclass(frozen=True)
class Training:
    """The inputs of `Recipe.fit`.

    Attributes:
        train: The frames of the train split. Each has a `dataset_index` in `train.dataset_names`.
        dev: The frames of the dev split, with the same dataset indices. A dataset can have no frames here.
        folder: The run directory, for checkpoints and logs.
        seed: The seed of all random draws.
        devices: The distribution strategy and the dtype policy.
        pretrained: A local file of backbone weights, used instead of the download.
        start: The weights of the parent run, to fine-tune.
        unlabelled: Frames without labels, only if the recipe `learns_unlabelled`. `train` and `dev` can then be empty.
    """

    train: Loader
    dev: Loader
    folder: str
    seed: int
    devices: DeviceConfig
    pretrained: Path | None = None
    start: Weights | None = None
    unlabelled: Loader | None = None


class Fitted(NamedTuple):
    """The result of `Recipe.fit`.

    Attributes:
        weights: The arrays that `Recipe.load` receives.
        summary: Training statistics, stored in run.json.
        threshold: The frame and video threshold, used instead of the EER threshold on dev.
        threshold_from: A sentence for reports that says how `threshold` was selected.
        dev_scores: Out-of-fold scores of the dev frames, if `weights` were trained on dev.
        notes: Further sentences for reports.
    """

    weights: Weights
    summary: TrainingSummary
    threshold: float | None = None
    threshold_from: str = ""
    dev_scores: np.ndarray | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Shipping:
    """The export configuration of a recipe.

    Attributes:
        precisions: The supported values of --precision. Runs are scored in the first.
        rounded: Whether the convolution kernels quantize to 8 bits without loss.
        clip_frames: The number of frames that a video verdict is computed from.
        notices: The sources and licenses of third-party weights.
    """

    precisions: tuple[str, ...] = ("float32", "float16", "int8")
    rounded: bool = False
    clip_frames: int = DEFAULT_CLIP_FRAMES
    notices: tuple[str, ...] = ()


class TrainedModel(Protocol):
    """A model that scores frames. It can also implement `SupportsSides` and `SupportsCloseUps`."""

    batch: int  # the maximum batch size of `score`

    @property
    def views(self) -> tuple[str, ...]:
        """The names of the views that the model reads."""

    def score(self, batch: Tensors) -> Tensors:
        """Score a batch of frames.

        Args:
            batch: The views by name, with values from 0 to 255.

        Returns:
            `score` [n], and optionally `map`, the score of each cue as `cue_NAME`, and `reason`: an index in REASONS
            that is nonzero where the score is invalid.
        """

    def serve(self, batch: Tensors) -> Tensors:
        """Compute the outputs of `score` for an export, using only constants and TFLite built-in ops."""


@runtime_checkable
class SupportsSides(Protocol):
    """The optional member of `TrainedModel`, for models that subsample their views."""

    @property
    def sides(self) -> Mapping[str, int]:
        """The input size by view. An export samples only the rows and columns that `geometry.picked` returns."""


@runtime_checkable
class SupportsCloseUps(Protocol):
    """The optional member of `TrainedModel`, for models with their own limit for `too_close`."""

    @property
    def max_face_fraction(self) -> float:
        """A face that exceeds this fraction of both the scene's width and its height is not scored."""


@runtime_checkable
class SupportsAveragedScene(Protocol):
    """The optional member of `TrainedModel`, for models that reduce the scene by area averaging."""

    @property
    def averaged_scene_size(self) -> int | None:
        """The size to which the model reduces the scene, or None. An export may pass the scene at that size."""


class Recipe(Protocol):
    """A training method, as a frozen dataclass of settings. It can also implement `SupportsUnlabelled`."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def name(self) -> str:
        """The key of the recipe in RECIPES."""

    @property
    def views(self) -> tuple[str, ...]:
        """The names of the views that the recipe reads."""

    @property
    def stereo(self) -> bool:
        """Whether it needs two cameras. Only then does its run store the rig of the records."""

    @property
    def shipping(self) -> Shipping:
        """The export configuration."""

    def fit(self, training: Training) -> Fitted:
        """Train a model.

        Args:
            training: The data, the seed, the devices and any initial weights.

        Returns:
            The weights and a summary, optionally with a threshold.

        Raises:
            PadError: The settings or the data do not permit training.
        """

    def load(self, weights: Mapping[str, np.ndarray], geometry: Geometry) -> TrainedModel:
        """Build a model from stored weights.

        Args:
            weights: The `weights` that `fit` returned.
            geometry: The view sizes and the rig of the run.

        Returns:
            The model, for scoring and export.
        """


@runtime_checkable
class SupportsUnlabelled(Protocol):
    """The optional member of `Recipe`, for recipes that can train without labels."""

    @property
    def learns_unlabelled(self) -> bool:
        """Whether `fit` uses `Training.unlabelled`."""


def has_scene_map(model: TrainedModel) -> bool:
    """Return whether the `map` of `model` covers the scene. Otherwise it covers the face."""
    return "scene" in model.views and "face" not in model.views


def score_frames(model: TrainedModel, loader: Loader, description: str | None = None) -> np.ndarray:
    """Return the score of each frame of `loader`, NaN where `reason` is set. `description` labels a progress bar."""
    batches: Iterable[Tensors] = loader.batches(model.views, model.batch)
    if description:
        batches = track_progress(batches, description, total=math.ceil(len(loader) / model.batch), unit="batch")
    scores = [np.where(outputs.get("reason", 0), np.nan, outputs["score"]) for outputs in map(model.score, batches)]
    return np.concatenate([np.zeros(0), *scores])
