"""The recipe `mobile`: fine-tunes the network of `ready-small` on recorded frames and simulated attacks."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import keras
import numpy as np
import tensorflow as tf

from padtf.backbones.base import STRIDE
from padtf.errors import ConfigurationError, DatasetError
from padtf.evaluation.scores import Scores
from padtf.evaluation.thresholds import CROSS_CAMERA_THRESHOLD, select_cross_camera_threshold
from padtf.face.quality import MAX_SELFIE_FACE_FRACTION
from padtf.geometry import SCENE_SIZE, Geometry
from padtf.recipes.base import MAP_SHAPE, Fitted, Shipping, Tensors, Training, Weights
from padtf.recipes.mobile.augmentation import augment_batch
from padtf.recipes.mobile.balanced_loader import MIN_TEACHER_MARGIN, BalancedLoader
from padtf.recipes.mobile.teacher import get_teacher_logits
from padtf.recipes.network import NetworkRecipe
from padtf.recipes.ready_small import BACKBONE, HEAD_OFFSETS, INPUT_SIZE, LANDSCAPE_OFFSET
from padtf.recipes.ready_small.network import HEADS, LABEL_SMOOTHING, build_network
from padtf.recipes.settings import require_in_range
from padtf.recipes.weight_names import iter_named_variables
from padtf.records.loader import Loader
from padtf.runs.ready import READY_SMALL_RUN_DIRECTORY
from padtf.runs.run import Run
from padtf.simulate import HAGRID_NOTICE
from padtf.simulate.framing import FACE_ASPECT_RATIO
from padtf.tflite.quantization import round_kernels
from padtf.training.step import compute_cross_entropy

MIN_TEACHER_FRAMES, MAX_TEACHER_FRAMES = 100, 4000  # per unlabelled dataset, and in total


@dataclass(frozen=True)
class Mobile(NetworkRecipe):
    """One network on the scene. With the default `backbone` and no `--weights`, it starts from `ready-small`."""

    backbone: str = BACKBONE
    stitch: str = "none"
    epochs: int | None = None
    rate: float = 5e-4
    round_kernels: bool = True
    freeze_early: bool = True  # The first layers and all batch norm statistics keep their initial values.
    scene_size: int = INPUT_SIZE
    simulate: bool = True
    # The fraction of the fine-tuning update that is kept. The full update forgets the cameras that the data lacks.
    update_fraction: float = 0.5
    head_offsets: tuple[float, float, float] = HEAD_OFFSETS  # added to the logits of HEADS at inference
    landscape_offset: float = LANDSCAPE_OFFSET  # added to the recapture logit of a frame that is 4:3 or wider
    teacher_frames: int | None = None  # per unlabelled dataset. By default one per step, shared among them.

    # A dev split from the training camera is soon separated, and then selects a checkpoint at random.
    keeps_last_checkpoint: ClassVar[bool] = True
    learns_unlabelled: ClassVar[bool] = True
    max_face_fraction: ClassVar[float] = MAX_SELFIE_FACE_FRACTION

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stitch != "none":
            raise ConfigurationError(
                f"the recipe {self.name} has no face patches: stitch must be 'none', not {self.stitch!r}"
            )
        if self.freeze_early and not self.pretrained:
            raise ConfigurationError("pretrained=False needs freeze_early=False, or the first layers would stay random")
        if self.scene_size not in range(2 * STRIDE, SCENE_SIZE + 1, STRIDE):
            raise ConfigurationError(
                f"scene_size must be a multiple of {STRIDE} from {2 * STRIDE} to {SCENE_SIZE}, not {self.scene_size}"
            )
        require_in_range(self, 0, 1, "update_fraction")
        require_in_range(self, 2, 10**9, "batch", "teacher_frames")

    @property
    def views(self) -> tuple[str, ...]:
        return ("scene",)

    @property
    def averaged_scene_size(self) -> int:
        return self.scene_size

    @property
    def shipping(self) -> Shipping:
        shipping = super().shipping
        return replace(shipping, notices=(*shipping.notices, HAGRID_NOTICE)) if self._extends_ready_small else shipping

    @property
    def _extends_ready_small(self) -> bool:
        return self.pretrained and self.backbone == BACKBONE

    def build(self, geometry: Geometry) -> keras.Model:
        return build_network(self.backbone, self.scene_size, freeze_early=self.freeze_early)

    def learning_rate(self, steps: int) -> keras.optimizers.schedules.LearningRateSchedule:
        """Return a short warm-up and a cosine decay to 0, so that the last batches barely change the weights."""
        warmup_steps = steps // 20
        return keras.optimizers.schedules.CosineDecay(
            self.rate / 10, steps - warmup_steps, warmup_target=self.rate, warmup_steps=warmup_steps
        )

    def fit(self, training: Training) -> Fitted:
        self.validate_training(training)
        initial_weights = training.start
        if not initial_weights and self._extends_ready_small and not training.pretrained:
            initial_weights = Run(READY_SMALL_RUN_DIRECTORY).load_weights()
        loader = self._create_loader(training)
        fitted = super().fit(replace(training, train=loader, start=initial_weights))
        if not training.devices.is_chief:
            return fitted
        if initial_weights:
            fitted = fitted._replace(
                weights=self._interpolate_weights(initial_weights, fitted.weights, loader.geometry)
            )
        if len(training.dev):
            return fitted
        note = f"The threshold is {CROSS_CAMERA_THRESHOLD}: there are no labels to check it on."
        return fitted._replace(threshold=CROSS_CAMERA_THRESHOLD, threshold_from=note)

    def select_dev_threshold(self, dev: Scores) -> tuple[float, str]:
        """See `SupportsDevThreshold`."""
        return select_cross_camera_threshold(dev)

    def _create_loader(self, training: Training) -> BalancedLoader:
        """Return the labelled frames, and the unlabelled ones with pseudo-labels from the ready model."""
        labelled, unlabelled = training.train.subsets, training.unlabelled.subsets if training.unlabelled else []
        step_count = self.plan_schedule(len(training.train) + len(training.unlabelled or ())).steps
        default_count = math.ceil(min(step_count, MAX_TEACHER_FRAMES) / max(1, len(unlabelled)))
        frame_count = self.teacher_frames or max(MIN_TEACHER_FRAMES, default_count)
        logits = [
            get_teacher_logits(subset, frame_count, write_cache=training.devices.is_chief) for subset in unlabelled
        ]
        loader = BalancedLoader([*labelled, *unlabelled], [*[{}] * len(labelled), *logits])
        if not (loader.labels == 1).any():
            raise DatasetError(
                f"no bona fide pseudo-labels: no teacher logit exceeds {MIN_TEACHER_MARGIN}. Add a labelled dataset"
            )
        if not (self.simulate or (loader.labels == 0).any()):
            raise DatasetError("these recordings contain no known attack, so they need simulate=True")
        return loader

    def _interpolate_weights(self, initial: Weights, final: Weights, geometry: Geometry) -> Weights:
        weights = {name: initial[name] + self.update_fraction * (final[name] - initial[name]) for name in final}
        network = self.load(weights, geometry).network
        if self.round_kernels:
            round_kernels(network)
        return {name: variable.numpy() for name, variable in iter_named_variables(network)}

    def drawn(self, loader: Loader, seed: int) -> tuple[Loader, tf.data.Dataset]:
        balanced_loader = loader if isinstance(loader, BalancedLoader) else BalancedLoader(loader.subsets)
        return balanced_loader, balanced_loader.build_order(seed)

    def combine(self, batch: Tensors, seed: tf.Tensor, geometry: Geometry) -> tuple[Tensors, Tensors]:
        def augment(seed_values: np.ndarray, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
            scenes, boxes, labels = arrays
            rng = np.random.default_rng(seed_values)
            return tuple(augment_batch(scenes, boxes, labels, self.scene_size, rng, simulate=self.simulate))

        arguments = [seed, batch["scene"], batch["scene_box"], batch["label"]]
        outputs = tf.numpy_function(augment, arguments, [tf.uint8, *[tf.float32] * 3], stateful=False)
        shapes: list[list[int]] = [[self.scene_size, self.scene_size, 3], [4], [], [len(HEADS)]]
        scenes, boxes, labels, head_labels = (
            tf.ensure_shape(output, [self.batch, *shape]) for output, shape in zip(outputs, shapes, strict=True)
        )
        targets = {"scene": labels, "logits": tf.nn.relu(head_labels)}
        targets = {name: LABEL_SMOOTHING + (1 - 2 * LABEL_SMOOTHING) * value for name, value in targets.items()}
        # A simulated attack trains one head, and a bona fide frame trains all of them.
        head_weights = tf.where(head_labels < 0, 0.0, tf.where(head_labels > 0, 1.0, float(len(HEADS))))
        return {"scene": scenes, "scene_box": boxes}, targets | {"logits_weight": head_weights}

    def loss(self, logits: Tensors, targets: Tensors) -> tf.Tensor:
        """The kind of a recorded attack is unknown, so it only trains `scene`, the minimum over the heads."""
        return compute_cross_entropy({name: logits[name] for name in ("scene", "logits")}, targets)

    def read_in(self, views: Tensors) -> Tensors:
        scenes = views["scene"]
        if scenes.shape[1] != self.scene_size:  # A pretrained model's export samples it at `scene_size`.
            scenes = _reduce_by_area(tf.cast(scenes, tf.float32), self.scene_size)
        return views | {"scene": scenes}

    def read_out(self, logits: Tensors) -> Tensors:
        landscape_offsets = [self.landscape_offset * (head == "recapture") for head in HEADS]
        head_logits = logits["logits"] + self.head_offsets + _estimate_landscape(logits["box"]) * landscape_offsets
        logit = tf.reduce_min(head_logits, 1)
        # The map shows the deciding head. A soft selection keeps it continuous where two heads tie.
        selection = tf.reshape(tf.nn.softmax(-4 * head_logits), [-1, 1, 1, len(HEADS)])
        cells = tf.squeeze(tf.image.resize(tf.reduce_sum(logits["cells"] * selection, -1, True), MAP_SHAPE), -1)
        cells += tf.reshape(logit - tf.reduce_mean(cells, (1, 2)), [-1, 1, 1])
        cues = zip(HEADS, tf.unstack(head_logits, len(HEADS), 1), strict=True)
        outputs = {"score": logit, "map": cells} | {f"cue_{name}": value for name, value in cues}
        return {name: tf.sigmoid(value) for name, value in outputs.items()}


def _estimate_landscape(scene_boxes: tf.Tensor) -> tf.Tensor:
    """Return [n, 1]: 0 for a square or portrait frame, rising to 1 at 4:3.

    The scene is the frame stretched to a square, so the shape of the face's box in it gives the frame's.
    """
    x1, y1, x2, y2 = tf.split(scene_boxes, 4, 1)
    aspect_ratios = (y2 - y1) / (FACE_ASPECT_RATIO * tf.maximum(x2 - x1, 0.01))
    return tf.clip_by_value(3 * (aspect_ratios - 1), 0, 1)


def _reduce_by_area(images: tf.Tensor, size: int) -> tf.Tensor:
    """Resize square `images` to `size` by area averaging, with TFLite built-in ops."""
    source_size = images.shape[1]
    factor = math.ceil(source_size / size)
    if factor * size != source_size:
        images = tf.image.resize(images, (factor * size, factor * size))
    return tf.nn.avg_pool2d(images, factor, factor, "VALID")


MOBILE = Mobile("mobile")
