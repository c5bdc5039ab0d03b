"""Layers that are numerically equivalent to PyTorch's, so that its ImageNet weights apply unchanged."""

from __future__ import annotations

from typing import Any

import keras

_IS_TENSORFLOW = keras.backend.backend() == "tensorflow"  # tools/ready_small also trains on the other backends
if _IS_TENSORFLOW:
    import tensorflow as tf


class BatchNorm(keras.layers.BatchNormalization):
    """Batch norm over the global batch, synchronized across replicas."""

    freeze_statistics = False  # normalize by the moving mean and variance, in training too

    def __init__(self, name: str) -> None:
        # With Keras's default momentum of 0.99, the moving statistics do not converge in a short run.
        replica_count = tf.distribute.get_strategy().num_replicas_in_sync if _IS_TENSORFLOW else 1
        super().__init__(momentum=0.9, epsilon=1e-5, synchronized=replica_count > 1, name=name)

    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if not _IS_TENSORFLOW:
            return super().call(inputs, training=training and not self.freeze_statistics)
        if training and self.freeze_statistics:
            moments = self.moving_mean, self.moving_variance
            return tf.compat.v1.nn.fused_batch_norm(
                inputs, self.gamma, self.beta, *moments, self.epsilon, is_training=False
            )[0]
        if not training or self.synchronized:
            return super().call(inputs, training=training)
        # The fused kernel is three times as fast on a CPU as Keras's separate ops.
        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(inputs, self.gamma, self.beta, epsilon=self.epsilon)
        self.update_statistics(mean, variance)
        return outputs

    def update_statistics(self, mean: tf.Tensor, variance: tf.Tensor) -> None:
        """Update the moving averages with the `mean` and the unbiased `variance` of a batch."""
        for moving_average, value in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving_average.assign(self.momentum * moving_average + (1 - self.momentum) * value)


def apply_conv(x: Any, filters: int | None, kernel_size: int, name: str, *, stride: int = 1) -> Any:
    """Apply a convolution, depthwise if `filters` is None. Padding is symmetric, unlike "same" at stride 2."""
    if stride > 1:
        x = keras.layers.ZeroPadding2D(kernel_size // 2, name=f"{name}.pad")(x)
    options = {"strides": stride, "padding": "valid" if stride > 1 else "same", "use_bias": False, "name": name}
    if filters is None:
        return keras.layers.DepthwiseConv2D(kernel_size, **options)(x)
    return keras.layers.Conv2D(filters, kernel_size, **options)(x)
