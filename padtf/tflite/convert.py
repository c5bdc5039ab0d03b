"""Converts a `tf.Module` to a TFLite flatbuffer, by way of a SavedModel."""

from __future__ import annotations

import contextlib
import io
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from padtf.files.tensorflow_errors import translate_os_errors
from padtf.tflite.freeze import override_large_kernels
from padtf.tflite.weight_placeholders import WeightPlaceholders

_INITIAL_CHANNEL_COUNT = 4  # RGBA


@translate_os_errors()
def convert_to_tflite(
    build_module: Callable[[], tf.Module],
    *,
    int8: bool = False,
    saved_model: Path | None = None,
    tensor_order: Sequence[str] = (),
) -> bytes:
    """Convert `build_module().serve` to a TFLite flatbuffer of built-in ops.

    Args:
        build_module: Returns a new module. It is called twice if a SavedModel with `LargeDense` kernels is written.
        int8: Quantize the `LargeDense` kernels, for which `quantize_model` would need too much memory.
        saved_model: A directory in which to keep the float32 SavedModel.
        tensor_order: If not empty, these inputs and outputs come first, and the others follow sorted by name.
    """
    placeholders = WeightPlaceholders()
    with tempfile.TemporaryDirectory() as temporary_directory, contextlib.redirect_stdout(io.StringIO()):
        saved_model_directory = saved_model or temporary_directory
        with override_large_kernels(placeholders):
            _save_module(build_module(), saved_model_directory)
        converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model_directory))
        converter.exclude_conversion_metadata = True  # adding it copies the flatbuffer twice
        content = placeholders.restore_kernels(converter.convert(), int8=int8)
        if placeholders.kernels and saved_model:
            _save_module_with_variables(build_module(), saved_model)
    if tensor_order:
        content = _reorder_signature(content, tensor_order)
    # A dynamic dimension is initially 1, and one channel is not a valid frame. Android's Interpreter allocates
    # tensors before an input can be resized, so it would fail to load the file.
    graph = schema.Model.GetRootAs(content).Subgraphs(0)
    for tensor in map(graph.Tensors, graph.InputsAsNumpy()):
        if tensor.Name().endswith(b"pixels:0"):
            tensor.ShapeAsNumpy()[1] = _INITIAL_CHANNEL_COUNT
    # For two outputs with one tensor, Java's runSignature fills one buffer and leaves zeros in the other.
    tensor_count = len(set(graph.OutputsAsNumpy()))
    if tensor_count < graph.OutputsLength():
        raise RuntimeError(f"{graph.OutputsLength()} outputs share {tensor_count} tensors, expected one tensor each")
    return bytes(content)


def _reorder_signature(content: bytearray, tensor_order: Sequence[str]) -> bytearray:
    """Sort the inputs and outputs by `tensor_order`, then by name. The converter's order is not deterministic."""

    def get_sort_key(entry: schema.TensorMapT) -> tuple[int, str]:
        name = entry.name.decode()
        return tensor_order.index(name) if name in tensor_order else len(tensor_order), name

    model = flatbuffer_utils.read_model_from_bytearray(content)
    (signature,), graph = model.signatureDefs, model.subgraphs[0]
    signature.inputs.sort(key=get_sort_key)
    signature.outputs.sort(key=get_sort_key)
    graph.inputs = [entry.tensorIndex for entry in signature.inputs]
    graph.outputs = [entry.tensorIndex for entry in signature.outputs]
    return flatbuffer_utils.convert_object_to_bytearray(model)


def _save_module(module: tf.Module, directory: str | Path) -> None:
    tf.saved_model.save(module, str(directory), signatures=module.serve)


def _save_module_with_variables(module: tf.Module, directory: Path) -> None:
    """Save `module` with its `LargeDense` kernels as variables, which are written once and outside the graph."""
    variables: dict[int, tf.Variable] = {}

    def read_as_variable(kernel: np.ndarray) -> tf.Tensor:
        with tf.init_scope():
            if id(kernel) not in variables:
                variables[id(kernel)] = tf.Variable(kernel, trainable=False)
        return tf.convert_to_tensor(variables[id(kernel)])

    with override_large_kernels(read_as_variable):
        module.serve.get_concrete_function()
        module.kernels = list(variables.values())
        _save_module(module, directory)
