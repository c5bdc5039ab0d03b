"""The parts of batch norm in training mode, on matrices [pixel, channel]. XLA fuses them into few passes over memory.

The gradients are written out, because automatic differentiation would store every intermediate matrix. The returned
mean and unbiased variance are for the moving averages, and have no gradient.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

_compile = tf.function(jit_compile=True, autograph=False)
_OutputsAndGradient = tuple[Any, Callable[..., Any]]


def normalize_relu(rows: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, epsilon: float) -> tuple[tf.Tensor, ...]:
    """Return the result of batch norm and ReLU, the mean and the variance."""

    @tf.custom_gradient
    def apply(rows: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor) -> _OutputsAndGradient:
        mean, inverse_deviation, variance = _compute_statistics(rows, epsilon)
        outputs = _normalize_relu(rows, mean, inverse_deviation, gamma, beta)

        def backpropagate(gradient: tf.Tensor, *_: tf.Tensor) -> tuple[tf.Tensor, ...]:
            gradient = tf.raw_ops.ReluGrad(gradients=gradient, features=outputs)
            return _backpropagate_norm(gradient, rows, mean, inverse_deviation, gamma)

        return (outputs, mean, variance), backpropagate

    return tuple(apply(rows, tf.convert_to_tensor(gamma), tf.convert_to_tensor(beta)))


def standardize(rows: tf.Tensor, epsilon: float) -> tuple[tf.Tensor, ...]:
    """Return the result of batch norm without scale and offset, the mean and the variance."""

    @tf.custom_gradient
    def apply(rows: tf.Tensor) -> _OutputsAndGradient:
        mean, inverse_deviation, variance = _compute_statistics(rows, epsilon)

        def backpropagate(gradient: tf.Tensor, *_: tf.Tensor) -> tf.Tensor:
            return _backpropagate_norm(gradient, rows, mean, inverse_deviation, tf.ones_like(mean))[0]

        return (_standardize(rows, mean, inverse_deviation), mean, variance), backpropagate

    return tuple(apply(rows))


def concatenate_scale_relu(
    rows: tf.Tensor, new_rows: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor
) -> tuple[tf.Tensor, ...]:
    """Return the concatenation `x` of the channels of `rows` and `new_rows`, and `relu(x * gamma + beta)`."""

    @tf.custom_gradient
    def apply(rows: tf.Tensor, new_rows: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor) -> _OutputsAndGradient:
        all_rows = tf.concat([rows, new_rows], 1)
        outputs = _scale_relu(all_rows, gamma, beta)

        def backpropagate(row_gradient: tf.Tensor, gradient: tf.Tensor) -> tuple[tf.Tensor, ...]:
            gradient = tf.raw_ops.ReluGrad(gradients=gradient, features=outputs)
            return _backpropagate_scale(row_gradient, gradient, all_rows, gamma, rows.shape[1])

        return (all_rows, outputs), backpropagate

    return tuple(apply(rows, new_rows, tf.convert_to_tensor(gamma), tf.convert_to_tensor(beta)))


@_compile
def _compute_statistics(rows: tf.Tensor, epsilon: float) -> tuple[tf.Tensor, ...]:
    """Return the mean, the inverse standard deviation and the unbiased variance."""
    row_count = rows.shape[0]
    mean = tf.reduce_mean(rows, 0)
    variance = tf.reduce_mean(tf.square(rows - mean), 0)
    return mean, tf.math.rsqrt(variance + epsilon), variance * (row_count / (row_count - 1))


@_compile
def _standardize(rows: tf.Tensor, mean: tf.Tensor, inverse_deviation: tf.Tensor) -> tf.Tensor:
    return (rows - mean) * inverse_deviation


@_compile
def _scale_relu(rows: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor) -> tf.Tensor:
    return tf.nn.relu(rows * gamma + beta)


@_compile
def _normalize_relu(
    rows: tf.Tensor, mean: tf.Tensor, inverse_deviation: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor
) -> tf.Tensor:
    return _scale_relu(_standardize(rows, mean, inverse_deviation), gamma, beta)


@_compile
def _backpropagate_norm(
    gradient: tf.Tensor, rows: tf.Tensor, mean: tf.Tensor, inverse_deviation: tf.Tensor, gamma: tf.Tensor
) -> tuple[tf.Tensor, ...]:
    """Return the gradients of `rows`, gamma and beta, from the `gradient` of batch norm's output."""
    row_count = rows.shape[0]
    beta_gradient = tf.reduce_sum(gradient, 0)
    gamma_gradient = tf.reduce_sum(gradient * (rows - mean), 0) * inverse_deviation
    # XLA would store `rows - mean` if it occurred twice.
    slope = gamma_gradient * inverse_deviation / row_count
    row_gradient = (gradient - beta_gradient / row_count + (mean - rows) * slope) * (gamma * inverse_deviation)
    return row_gradient, gamma_gradient, beta_gradient


@_compile
def _backpropagate_scale(
    row_gradient: tf.Tensor, gradient: tf.Tensor, rows: tf.Tensor, gamma: tf.Tensor, split_index: int
) -> tuple[tf.Tensor, ...]:
    """Return the gradients of the channels of `rows` before and from `split_index`, and those of gamma and beta.

    `gradient` is that of `rows * gamma + beta`, and `row_gradient` is from the other uses of `rows`.
    """
    total = row_gradient + gradient * gamma
    return total[:, :split_index], total[:, split_index:], tf.reduce_sum(gradient * rows, 0), tf.reduce_sum(gradient, 0)
