"""One optimizer step under any `tf.distribute` strategy.

Keras 3's `fit` fails under MultiWorkerMirroredStrategy, so the step calls `strategy.run` directly.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from padtf.training.pipeline import Tensors
from padtf.training.strategy import DeviceConfig

LossFunction = Callable[[Tensors, Tensors], tf.Tensor]  # (logits, targets) -> the mean loss of the batch


def compute_cross_entropy(logits: Tensors, targets: Tensors) -> tf.Tensor:
    """Return the binary cross-entropy, averaged over outputs. The target `NAME_weight` weights the output `NAME`."""
    losses = [
        tf.reduce_mean(
            tf.nn.sigmoid_cross_entropy_with_logits(targets[name], values) * targets.get(f"{name}_weight", 1.0)
        )
        for name, values in logits.items()
    ]
    return tf.add_n(losses) / len(losses)


def build_training_step(
    model: keras.Model,
    optimizer: keras.Optimizer,
    devices: DeviceConfig,
    compute_loss: LossFunction = compute_cross_entropy,
) -> Callable[[Any], tf.Tensor]:
    """Build a function that applies one optimizer step to a distributed (inputs, targets), and returns the loss."""

    def run_replica_step(inputs: Any, targets: Any) -> tf.Tensor:
        with tf.GradientTape() as tape:
            logits = {name: tf.cast(values, tf.float32) for name, values in model(inputs, training=True).items()}
            # The gradient would sum a per-example loss, and so scale with the batch size.
            loss = tf.reduce_mean(compute_loss(logits, targets)) / devices.strategy.num_replicas_in_sync
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    @tf.function(jit_compile=devices.xla, autograph=False)
    def run_step(batch: Any) -> tf.Tensor:
        return devices.strategy.reduce("SUM", devices.strategy.run(run_replica_step, batch), axis=None)

    return run_step
