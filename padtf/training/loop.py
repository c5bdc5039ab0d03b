"""The training loop, with checkpoints, TensorBoard logs, and selection of the best weights on dev."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from padtf.errors import ConfigurationError
from padtf.files.tensorflow_errors import translate_os_errors
from padtf.logging_utils import logger, track_progress
from padtf.runs.run import CHECKPOINTS_DIRECTORY
from padtf.runs.schema import TrainingSummary
from padtf.training.step import LossFunction, build_training_step
from padtf.training.strategy import DeviceConfig

# Intervals in steps.
CHECKPOINT_INTERVAL = 200
LOG_INTERVAL = 10
MIN_VALIDATION_INTERVAL = 25
VALIDATION_COUNT = 6  # per run, unless `epochs` is set
# Frames are correlated, so the default number of training examples grows with the square root of the frame count.
EXAMPLES_PER_SQRT_FRAME, MIN_EXAMPLE_COUNT = 224, 12_800
PREFETCH_BATCH_COUNT = 4
WARMUP_STEPS, TIMED_STEPS = 2, 2  # for the estimate of the remaining time
INFERENCE_SPEEDUP = 2.5  # scoring a frame is about this many times faster than training on it
MIN_EXAMPLES_PER_DEV_FRAME = 6  # trained on between validations, which keeps those below a tenth of the run's time


@dataclass(frozen=True)
class Schedule:
    """The number of steps, the batch size, and the minimum number of steps between validations on dev."""

    steps: int
    batch: int
    validation_interval: int

    @classmethod
    def from_settings(cls, frame_count: int, *, batch: int, epochs: int | None, steps: int | None) -> Schedule:
        """Compute the schedule from `steps`, or else from `epochs`, or else from `frame_count` alone."""
        if steps is None and epochs is not None:
            steps_per_epoch = math.ceil(frame_count / batch)
            return cls(epochs * steps_per_epoch, batch, steps_per_epoch)
        example_count = max(MIN_EXAMPLE_COUNT, EXAMPLES_PER_SQRT_FRAME * math.sqrt(frame_count))
        steps = steps or math.ceil(example_count / batch)
        return cls(steps, batch, max(MIN_VALIDATION_INTERVAL, math.ceil(steps / VALIDATION_COUNT)))

    def get_validation_steps(self, dev_frame_count: int) -> set[int]:
        """Return the last step, and the multiples of `validation_interval` that MIN_EXAMPLES_PER_DEV_FRAME permits."""
        min_gap = max(1, math.ceil(MIN_EXAMPLES_PER_DEV_FRAME * dev_frame_count / self.batch))
        interval = self.validation_interval * math.ceil(min_gap / self.validation_interval)
        return {*range(interval, self.steps - min_gap + 1, interval), self.steps}


@dataclass(frozen=True)
class Objective:
    """The loss function, the optimizer factory and the learning-rate schedule."""

    loss: LossFunction
    create_optimizer: Callable[[keras.optimizers.schedules.LearningRateSchedule], keras.Optimizer]
    learning_rate: keras.optimizers.schedules.LearningRateSchedule


@translate_os_errors()
def run_training_loop(
    model: keras.Model,
    build_dataset: Callable[[int, int, int], tf.data.Dataset],
    validate_weights: Callable[[list[np.ndarray]], tuple[float, float]] | None,
    schedule: Schedule,
    objective: Objective,
    devices: DeviceConfig,
    run_directory: str,
    dev_frame_count: int,
) -> tuple[list[np.ndarray], TrainingSummary]:
    """Train `model`, from the checkpoint in `run_directory` if there is one. Return the best weights and a summary.

    `build_dataset(start_step, worker_index, worker_count)` returns the batches. `validate_weights(weights)` returns
    the dev EER and the dev loss, which are minimized in that order. If it is None, the final weights are returned.
    """
    scheme, is_uri, _ = run_directory.partition("://")
    if is_uri and scheme not in tf.io.gfile.get_registered_schemes():
        raise ConfigurationError(
            f"TensorFlow cannot write checkpoints to {scheme}://: pass a local directory to --out, and copy the run"
        )
    with devices.strategy.scope():
        optimizer = objective.create_optimizer(objective.learning_rate)
        optimizer.build(model.trainable_variables)
    best_weights = [tf.Variable(value) for value in model.get_weights()]
    best_metrics = tf.Variable([math.inf, math.inf, 0.0], dtype=tf.float64)  # EER, loss, step
    state = [variable.value for variable in (*model.weights, *optimizer.variables)]
    checkpoint = tf.train.Checkpoint(state=state, best_weights=best_weights, best=best_metrics)
    checkpoints = tf.train.CheckpointManager(checkpoint, f"{run_directory}/{CHECKPOINTS_DIRECTORY}", max_to_keep=1)
    if checkpoints.latest_checkpoint:
        checkpoint.restore(checkpoints.latest_checkpoint).assert_consumed()
    start_step = int(optimizer.iterations.numpy())
    resume_note = f", resuming at {start_step}" if start_step else ""
    logger.info(f"training on {devices}: {schedule.steps} steps of {schedule.batch}{resume_note}")

    def build_worker_dataset(context: tf.distribute.InputContext) -> tf.data.Dataset:
        global_batches = build_dataset(start_step, context.input_pipeline_id, context.num_input_pipelines)
        replica_batch_size = context.get_per_replica_batch_size(schedule.batch)
        return global_batches.rebatch(replica_batch_size, drop_remainder=True).prefetch(PREFETCH_BATCH_COUNT)

    batches = iter(devices.strategy.distribute_datasets_from_function(build_worker_dataset))
    run_step = build_training_step(model, optimizer, devices, objective.loss)
    log_directory = f"{run_directory}/logs"
    writer = tf.summary.create_file_writer(log_directory) if devices.is_chief else tf.summary.create_noop_writer()
    validation_steps = schedule.get_validation_steps(dev_frame_count) if validate_weights else set()
    timing_start_step = start_step + WARMUP_STEPS
    timing_end_step = timing_start_step + TIMED_STEPS
    start_time = time.monotonic()
    steps = range(start_step + 1, schedule.steps + 1)
    for step in track_progress(steps, "train", total=schedule.steps - start_step, unit="step"):
        loss = run_step(next(batches))
        is_interval_end = step % schedule.validation_interval == 0 or step == schedule.steps
        if step in (timing_start_step, timing_end_step) or step % LOG_INTERVAL == 0 or is_interval_end:
            if not math.isfinite(loss):  # reading the loss synchronizes with the device
                raise ConfigurationError(f"training diverged: the loss at step {step} is {float(loss)}")
            _write_scalars(writer, step, {"train/loss": loss, "train/rate": objective.learning_rate(step - 1)})
        if step == timing_start_step:
            start_time = time.monotonic()
        if step == timing_end_step:
            step_seconds = (time.monotonic() - start_time) / TIMED_STEPS
            dev_pass_count = sum(validation_step >= step for validation_step in validation_steps) + 1
            logger.info(_format_time_estimate(schedule, step, step_seconds, dev_pass_count * dev_frame_count))
        if not devices.is_chief:
            continue
        if validate_weights and step in validation_steps:
            weights = model.get_weights()
            dev_eer, dev_loss = validate_weights(weights)
            _write_scalars(writer, step, {"dev/eer": dev_eer, "dev/loss": dev_loss})
            logger.info(f"step {step}: loss {float(loss):.4f}, dev EER {dev_eer:.2%}, dev loss {dev_loss:.4f}")
            if [dev_eer, dev_loss] < best_metrics.numpy()[:2].tolist():
                best_metrics.assign([dev_eer, dev_loss, step])
                for variable, value in zip(best_weights, weights, strict=True):
                    variable.assign(value)
        if is_interval_end or step % CHECKPOINT_INTERVAL == 0:
            checkpoints.save(step)
    writer.close()
    summary: TrainingSummary = {"steps": schedule.steps, "chosen_step": schedule.steps, "devices": str(devices)}
    if not validate_weights:
        return model.get_weights(), summary
    dev_eer, dev_loss, best_step = best_metrics.numpy().tolist()
    summary |= {"chosen_step": int(best_step), "dev_eer": dev_eer, "dev_loss": dev_loss}
    return [variable.numpy() for variable in best_weights], summary


def _write_scalars(writer: tf.summary.SummaryWriter, step: int, scalars: dict[str, Any]) -> None:
    with writer.as_default(step):
        for name, value in scalars.items():
            tf.summary.scalar(name, value)


def _format_time_estimate(schedule: Schedule, step: int, step_seconds: float, scored_frame_count: int) -> str:
    """Format the throughput and the time that remains after `step`, including scoring `scored_frame_count` frames."""
    remaining_steps = schedule.steps - step
    dev_cost_in_steps = scored_frame_count / schedule.batch / INFERENCE_SPEEDUP
    remaining_minutes = math.ceil((remaining_steps + dev_cost_in_steps) * step_seconds / 60)
    return f"{schedule.batch / step_seconds:.0f} images/s: about {remaining_minutes} min to go"
