"""Trains the network on simulated frames, on any Keras backend, with a checkpoint after each epoch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from padtf.backbones.base import iter_backbone_models
from padtf.recipes.ready_small.network import build_network, compute_loss, get_head_labels
from padtf.recipes.weight_names import iter_named_variables
from tools.ready_small.config import Config
from tools.ready_small.frames import SHARD_SIZE, STORED_SIZE
from tools.ready_small.tone import compute_statistics, fit_tone_classifier


class RandomView(keras.Layer):
    """Crops, mirrors, resizes and recolors frames on the accelerator, as the uniform numbers in `noise` determine."""

    NOISE_COUNT = 12

    def __init__(self, config: Config) -> None:
        super().__init__()
        self._config = config

    def call(self, scene: Any, box: Any, noise: Any) -> dict[str, Any]:
        config, size = self._config, self._config.scene_size
        extent = 1 - config.max_crop * noise[:, 0:2]
        start = (1 - extent) * noise[:, 2:4]
        is_mirrored = ops.cast(noise[:, 4:5] < 0.5, "float32") * ops.convert_to_tensor([1.0, 0.0])
        start, extent = start + is_mirrored * extent, extent * (1 - 2 * is_mirrored)
        # A Gaussian resampling matrix for each axis: [n, 2, size, STORED_SIZE]
        centers = start[..., None] + extent[..., None] * ((ops.arange(size, dtype="float32") + 0.5) / size)
        distances = STORED_SIZE * centers[..., None] - (ops.arange(STORED_SIZE, dtype="float32") + 0.5)
        sigma = ops.reshape(0.3 + 0.3 * noise[:, 5] ** 2, (-1, 1, 1, 1))
        matrices = ops.softmax(-0.5 * ops.square(distances / sigma))
        rgb = ops.einsum("nyh,nhwc->nywc", matrices[:, 1], ops.cast(scene, "float32") / 255)
        rgb = ops.einsum("nxw,nywc->nyxc", matrices[:, 0], rgb)
        jitter = ops.reshape(config.color_jitter * (2 * noise[:, 6:] - 1), (-1, 1, 1, 6))
        saturation, gamma, exposure, white_balance = ops.split(jitter, [1, 2, 3], -1)
        gray = ops.mean(rgb, -1, keepdims=True)
        rgb = ops.clip(gray + (rgb - gray) * ops.exp(0.2 * saturation), 1e-4, 1) ** ops.exp(0.15 * gamma)
        rgb = ops.clip(rgb * ops.exp(0.15 * exposure + 0.04 * white_balance), 0, 1)
        first, second = ((corner - start) / extent for corner in (box[:, :2], box[:, 2:]))
        box = ops.concatenate([ops.minimum(first, second), ops.maximum(first, second)], 1)
        return {"scene": 255 * rgb, "scene_box": box}


class CyclicSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """A warm-up and a cosine decay to 0, repeated in every cycle."""

    def __init__(self, config: Config) -> None:
        self._step_count = config.epochs_per_cycle * config.steps_per_epoch
        warmup_steps = self._step_count // 20
        self._schedule = keras.optimizers.schedules.CosineDecay(
            config.learning_rate / 10,
            self._step_count - warmup_steps,
            warmup_target=config.learning_rate,
            warmup_steps=warmup_steps,
        )

    def __call__(self, step: Any) -> Any:
        return self._schedule(ops.mod(step, self._step_count))


def iterate_batches(shards: Sequence[np.ndarray], config: Config, epoch: int) -> Iterator[tuple[Any, np.ndarray]]:
    rng = np.random.default_rng((config.seed, epoch))
    for _ in range(config.steps_per_epoch):
        locations = rng.integers((len(shards), SHARD_SIZE // 2), size=(config.batch_size // 2, 2))
        pairs = [np.asarray(shards[shard])[2 * pair : 2 * pair + 2] for shard, pair in locations]
        scenes, boxes, kinds = (np.concatenate([pair[field] for pair in pairs]) for field in ("scene", "box", "kind"))
        boxes += np.tile(boxes[:, 2:] - boxes[:, :2], 2) * rng.normal(0, 0.05, boxes.shape)  # the detector's error
        noise = rng.random((len(scenes), RandomView.NOISE_COUNT), "float32")
        yield (scenes, boxes, noise), np.stack([get_head_labels(kind) for kind in kinds])


def _allow_dots_in_layer_names() -> None:
    """Keras registers variables with PyTorch by path. PyTorch rejects the dots that timm's layer names contain."""
    import torch

    def track_variables(layer: keras.Layer) -> None:
        parameters = {variable.path.replace(".", "_"): variable.value for variable in layer.variables}
        layer._torch_params = torch.nn.ParameterDict(parameters)

    keras.Layer._track_variables = track_variables


def create_trainer(config: Config, backbone_weights: Path | None) -> tuple[keras.Model, keras.Model]:
    """Return the network, and the compiled model that feeds it random views."""
    if keras.backend.backend() == "torch":
        _allow_dots_in_layer_names()
    keras.utils.set_random_seed(config.seed)
    network = build_network(config.backbone, config.scene_size, freeze_early=config.freeze_early)
    for backbone in iter_backbone_models(network):
        backbone.load_pretrained(backbone_weights)
    inputs = (
        keras.Input((STORED_SIZE, STORED_SIZE, 3), dtype="uint8"),
        keras.Input((4,)),
        keras.Input((RandomView.NOISE_COUNT,)),
    )
    heads = keras.Model(network.input, network.get_layer("heads").output[0])  # without the tone branch
    trainer = keras.Model(inputs, heads(RandomView(config)(*inputs)))
    trainer.compile(keras.optimizers.Adam(CyclicSchedule(config)), compute_loss)
    return network, trainer


def train_network(
    shards: Sequence[np.ndarray], config: Config, directory: Path, backbone_weights: Path | None
) -> dict[str, np.ndarray]:
    """Return the trained weights by name. Training resumes from the last checkpoint in `directory`."""
    network, trainer = create_trainer(config, backbone_weights)
    trainer.optimizer.build(trainer.trainable_variables)
    variables, checkpoint_path = [*trainer.weights, *trainer.optimizer.variables], directory / "checkpoint.npz"
    if checkpoint_path.exists():
        with np.load(checkpoint_path) as checkpoint:
            for variable, value in zip(variables, checkpoint.values(), strict=True):
                variable.assign(value)
    epoch_count = config.cycle_count * config.epochs_per_cycle
    for epoch in range(int(trainer.optimizer.iterations.numpy()) // config.steps_per_epoch, epoch_count):
        losses = [trainer.train_on_batch(*batch) for batch in iterate_batches(shards, config, epoch)]
        np.savez(partial_path := directory / "checkpoint.partial.npz", *(variable.numpy() for variable in variables))
        partial_path.replace(checkpoint_path)
        print(f"epoch {epoch + 1} of {epoch_count}: loss {np.mean(losses):.4f}", flush=True)
    tone_classifier = fit_tone_classifier(*compute_statistics(shards, config.scene_size), config)
    network.get_layer("tone").set_weights(tone_classifier.get_weights())
    return {name: variable.numpy() for name, variable in iter_named_variables(network)}
