"""The base class of the recipes that train a Keras network, and the model that scores with one."""

from __future__ import annotations

import abc
import contextlib
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

import keras
import numpy as np
import tensorflow as tf

from padtf.augment.stitch import STITCH_MODES
from padtf.backbones import BACKBONES
from padtf.backbones.base import iter_backbone_models
from padtf.datasets.base import BONA_FIDE
from padtf.errors import ConfigurationError
from padtf.evaluation.roc import compute_roc
from padtf.face.quality import MAX_FACE_FRACTION
from padtf.geometry import Geometry
from padtf.recipes.base import Fitted, Shipping, Tensors, Training, score_frames
from padtf.recipes.settings import require_in_range
from padtf.recipes.weight_names import assign_weights, iter_named_variables
from padtf.records.loader import Loader
from padtf.records.schema import get_auxiliary_shapes
from padtf.tflite.freeze import freeze_model
from padtf.tflite.quantization import round_kernels
from padtf.training import loop
from padtf.training.frame_cache import get_cache_bytes
from padtf.training.loop import run_training_loop
from padtf.training.pipeline import build_batches, build_frame_order
from padtf.training.step import compute_cross_entropy
from padtf.training.strategy import DeviceConfig

MAX_BATCH_SIZE = 8192
MIN_PROBABILITY = 1e-7  # bounds the validation loss
MIN_CACHED_EPOCH_COUNT = 3  # a shorter run rereads too few frames to benefit from a cache


@dataclass(frozen=True)
class NetworkRecipe(abc.ABC):
    """A recipe that trains with the shared loop. Subclasses override the hooks that docs/extending.md lists."""

    name: str
    backbone: str = "densenet121"
    stitch: str = "random"
    epochs: int | None = 30
    steps: int | None = None  # overrides epochs. If both are None, the step count depends on the frame count
    batch: int = 32
    rate: float = 1e-3
    round_kernels: bool = False  # to 8 bits after training, so that an export quantizes them without loss
    pretrained: bool = True  # if False, the backbone starts from random weights

    stereo: ClassVar[bool] = False
    max_face_fraction: ClassVar[float] = MAX_FACE_FRACTION  # see SupportsCloseUps
    keeps_last_checkpoint: ClassVar[bool] = False  # instead of the best checkpoint on dev

    def __post_init__(self) -> None:
        if self.stitch not in STITCH_MODES:
            raise ConfigurationError(f"--stitch must be one of {', '.join(STITCH_MODES)}, not {self.stitch!r}")
        require_in_range(self, 1, 10**9, "epochs", "steps")
        require_in_range(self, 1, MAX_BATCH_SIZE, "batch")
        if self.rate <= 0:
            raise ConfigurationError(f"rate must be above 0, not {self.rate}")

    @property
    def shipping(self) -> Shipping:
        notice = BACKBONES.get_required(self.backbone).notice
        return Shipping(rounded=self.round_kernels, notices=(notice,) if notice and self.pretrained else ())

    @property
    @abc.abstractmethod
    def views(self) -> tuple[str, ...]:
        """The names of the views that the recipe reads."""

    @property
    def sides(self) -> dict[str, int]:
        """The input size of each view that `read_in` subsamples at the rows and columns of `geometry.picked`."""
        return {}

    @property
    def averaged_scene_size(self) -> int | None:
        """The size to which `read_in` reduces the scene by area averaging, if it does."""
        return None

    @abc.abstractmethod
    def build(self, geometry: Geometry) -> keras.Model:
        """Build the network with random weights. `fit` loads pretrained weights into each `trunk` layer.

        Args:
            geometry: The sizes of the views.

        Returns:
            A Keras model from named inputs to named logits.
        """

    @abc.abstractmethod
    def learning_rate(self, steps: int) -> keras.optimizers.schedules.LearningRateSchedule:
        """Create the learning-rate schedule.

        Args:
            steps: The total number of training steps.

        Returns:
            The schedule that `optimizer` receives.
        """

    def optimizer(self, rate: keras.optimizers.schedules.LearningRateSchedule) -> keras.Optimizer:
        """Create the optimizer.

        Args:
            rate: The result of `learning_rate`.

        Returns:
            A Keras optimizer; Adam by default.
        """
        return keras.optimizers.Adam(rate)

    def loss(self, logits: Tensors, targets: Tensors) -> tf.Tensor:
        """Compute the training loss.

        Args:
            logits: The network's outputs, in float32.
            targets: The targets from `combine`.

        Returns:
            A scalar mean over the batch; binary cross-entropy by default.
        """
        return compute_cross_entropy(logits, targets)

    def augment(self, frame: Tensors, seed: tf.Tensor) -> Tensors:
        """Augment one frame, before batching.

        Args:
            frame: The views and the `label`.
            seed: The seed for stateless random ops.

        Returns:
            The augmented frame; `frame` itself by default.
        """
        return frame

    @abc.abstractmethod
    def combine(self, batch: Tensors, seed: tf.Tensor, geometry: Geometry) -> tuple[Tensors, Tensors]:
        """Convert a batch of augmented frames to a training batch.

        Args:
            batch: The stacked results of `augment`.
            seed: The seed for stateless random ops.
            geometry: The sizes of the views.

        Returns:
            The network's inputs, and a target for each output (1 is bona fide). `NAME_weight` weights the loss of NAME.
        """

    def read_in(self, views: Tensors) -> Tensors:
        """Preprocess a batch for scoring.

        Args:
            views: The views by name, with values from 0 to 255.

        Returns:
            The network's inputs; `views` itself by default.
        """
        return views

    @abc.abstractmethod
    def read_out(self, logits: Tensors) -> Tensors:
        """Postprocess the network's outputs for scoring.

        Args:
            logits: The network's outputs.

        Returns:
            `score` [n] from 0 to 1, and its `map`.
        """

    def batches(
        self, loader: Loader, seed: int, start_step: int = 0, worker_index: int = 0, worker_count: int = 1
    ) -> tf.data.Dataset:
        """Return one worker's (inputs, targets) batches, from `start_step` on."""
        loader, order = self.drawn(loader, seed)
        combine = functools.partial(self.combine, geometry=loader.geometry)
        is_cached = self.plan_schedule(len(loader)).steps * self.batch >= MIN_CACHED_EPOCH_COUNT * len(loader)
        return build_batches(
            loader,
            order,
            self.views,
            self.augment,
            combine,
            size=self.batch,
            seed=seed,
            start=start_step,
            worker=worker_index,
            workers=worker_count,
            cache_bytes=get_cache_bytes() if is_cached else 0,
        )

    def drawn(self, loader: Loader, seed: int) -> tuple[Loader, tf.data.Dataset]:
        """Define the sampling of training frames.

        Args:
            loader: The frames of the train split.
            seed: The seed of the run.

        Returns:
            The loader that reads the frames, and a dataset of frame indices in training order.
        """
        return loader, build_frame_order(loader, seed)

    def for_checks(self, dev: Loader) -> Loader:
        """Define the validation frames, by which the best checkpoint is selected.

        Args:
            dev: The frames of the dev split.

        Returns:
            A loader of the same frames in the same order; `dev` itself by default.
        """
        return dev

    def plan_schedule(self, frame_count: int) -> loop.Schedule:
        return loop.Schedule.from_settings(frame_count, batch=self.batch, epochs=self.epochs, steps=self.steps)

    def validate_training(self, training: Training) -> None:
        """Raise ConfigurationError if the settings conflict with the devices or the weights in `training`."""
        replica_count = training.devices.strategy.num_replicas_in_sync
        if self.batch % replica_count:
            raise ConfigurationError(f"batch={self.batch} is not divisible by the number of devices, {replica_count}")
        if training.pretrained and not self.pretrained:
            raise ConfigurationError("pretrained=False trains from scratch, and takes no --weights")

    def build_for_training(self, geometry: Geometry, devices: DeviceConfig) -> keras.Model:
        """Call `build` under the strategy and the dtype policy of `devices`."""
        with devices.strategy.scope(), _dtype_policy_scope(devices.policy):
            network = self.build(geometry)
        for backbone_model in iter_backbone_models(network):
            backbone_model.is_training_on_cpu = devices.kind == "CPU"
        return network

    def fit(self, training: Training) -> Fitted:
        """Train the network, and return the weights of the best or the last checkpoint. See `Recipe.fit`."""
        self.validate_training(training)
        keras.utils.set_random_seed(training.seed)
        network = self.build_for_training(training.train.geometry, training.devices)
        with training.devices.strategy.scope():
            if training.start:
                assign_weights(network, training.start)
            elif self.pretrained:
                for backbone_model in iter_backbone_models(network):
                    backbone_model.load_pretrained(training.pretrained)
        # Dev is scored by a float32 copy on one device, as an export would score it.
        scoring_network = self.build(training.train.geometry)
        is_bona_fide = np.array(
            [
                entry.sample.label == BONA_FIDE
                for subset in training.dev.subsets
                for entry, _ in subset.iter_single_face_frames()
            ]
        )
        validation_loader = self.for_checks(training.dev)
        validation_model = UnfrozenNetworkModel(self, scoring_network, training.train.geometry)

        def validate_weights(weights: list[np.ndarray]) -> tuple[float, float]:
            """Return the EER and the cross-entropy on dev."""
            scoring_network.set_weights(weights)
            scores = score_frames(validation_model, validation_loader)
            true_class_probabilities = np.where(is_bona_fide, scores, 1 - scores)
            loss = -np.log(np.maximum(true_class_probabilities, MIN_PROBABILITY)).mean()
            return compute_roc(scores[~is_bona_fide], scores[is_bona_fide]).compute_eer()[1], float(loss)

        schedule = self.plan_schedule(len(training.train))
        with training.train.translate_data_loss_errors():
            best_weights, summary = run_training_loop(
                network,
                functools.partial(self.batches, training.train, training.seed),
                None if self.keeps_last_checkpoint else validate_weights,
                schedule,
                loop.Objective(self.loss, self.optimizer, self.learning_rate(schedule.steps)),
                training.devices,
                training.folder,
                len(training.dev),
            )
        scoring_network.set_weights(best_weights)
        if self.round_kernels:
            round_kernels(scoring_network)
        return Fitted({name: variable.numpy() for name, variable in iter_named_variables(scoring_network)}, summary)

    def load(self, weights: Mapping[str, np.ndarray], geometry: Geometry) -> NetworkModel:
        network = self.build(geometry)
        assign_weights(network, weights)
        return NetworkModel(self, network, geometry)


class NetworkModel:
    """The TrainedModel of a NetworkRecipe."""

    batch = 8  # larger batches exceed a CPU's cache

    def __init__(self, recipe: NetworkRecipe, network: keras.Model, geometry: Geometry) -> None:
        self.views, self.sides, self.network = recipe.views, recipe.sides, network
        self.averaged_scene_size, self.max_face_fraction = recipe.averaged_scene_size, recipe.max_face_fraction
        self.read_in, self.read_out = recipe.read_in, recipe.read_out
        # With constants for weights, TensorFlow folds batch norm into the kernels.
        input_specs = {view: tf.TensorSpec([None, *[geometry.sizes[view]] * 2, 3], tf.uint8) for view in self.views}
        input_specs |= {name: tf.TensorSpec([None, *shape]) for name, shape in get_auxiliary_shapes(self.views).items()}
        self._input_names = tuple(input_specs)
        self._forward = tf.function(self.serve, input_signature=[input_specs], autograph=False)

    def score(self, batch: Tensors) -> Tensors:
        return dict(self._forward({name: batch[name] for name in self._input_names}))

    def serve(self, batch: Tensors) -> Tensors:
        return self.read_out(self._call_network(self.read_in({name: batch[name] for name in self._input_names})))

    def _call_network(self, inputs: Tensors) -> Tensors:
        return freeze_model(self.network)(inputs)


class UnfrozenNetworkModel(NetworkModel):
    """Scores with the current values of the network's variables, so that one graph serves every validation."""

    def _call_network(self, inputs: Tensors) -> Tensors:
        return self.network(inputs, training=False)


@contextlib.contextmanager
def _dtype_policy_scope(name: str) -> Iterator[None]:
    previous_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous_policy)
