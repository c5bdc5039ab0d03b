"""Freezes a Keras model into a function whose weights are constants."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import keras
import numpy as np
import tensorflow as tf

TensorFactory = Callable[[np.ndarray], tf.Tensor]
_large_kernel_factory: ContextVar[TensorFactory] = ContextVar("large_kernel_factory", default=tf.constant)


class LargeDense(keras.layers.Dense):
    """A Dense layer whose kernel is replaced with a placeholder during TFLite conversion.

    It must not directly precede or follow a constant that the converter would fold into the kernel, such as the
    scale and offset of a normalization layer.
    """


def freeze_model(model: keras.Model) -> Callable[[Any], Any]:
    """Return a function that runs `model` in inference mode, with its current weights as constants.

    The TFLite converter does not fold Keras 3 variables: it leaves them uninitialized, and the model returns NaN.
    """
    large_kernel_ids = {id(layer.kernel) for layer in iter_layers(model) if isinstance(layer, LargeDense)}
    with tf.init_scope():  # reads the values eagerly, even during tracing, and without a copy
        value_groups = [
            [(np.asarray(tf.convert_to_tensor(variable.value)), id(variable) in large_kernel_ids) for variable in group]
            for group in (model.trainable_variables, model.non_trainable_variables)
        ]

    def call_frozen_model(inputs: Any) -> Any:
        create_large_kernel = _large_kernel_factory.get()
        trainable, non_trainable = (
            [create_large_kernel(value) if is_large else tf.constant(value) for value, is_large in group]
            for group in value_groups
        )
        outputs, *_ = model.stateless_call(trainable, non_trainable, inputs)
        return outputs

    return call_frozen_model


@contextlib.contextmanager
def override_large_kernels(create_tensor: TensorFactory) -> Iterator[None]:
    """Make frozen models that are traced in this block create their `LargeDense` kernels with `create_tensor`.

    Saving and converting a graph make about 30 copies of each constant in it.
    """
    token = _large_kernel_factory.set(create_tensor)
    try:
        yield
    finally:
        _large_kernel_factory.reset(token)


def iter_layers(model: keras.Model) -> Iterator[keras.Layer]:
    """Yield the layers of `model`, and recursively those of nested models."""
    for layer in model.layers:
        yield from iter_layers(layer) if isinstance(layer, keras.Model) else [layer]
