"""Keeps a transformer's kernels out of the TFLite converter, which would need 12 GB of memory for 370 MB of them."""

from __future__ import annotations

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from padtf.tflite.int8 import quantize_dense_kernel

_FIRST_PLACEHOLDER_VALUE = 1000  # far from any real weight, and from a multiple of another placeholder value


class WeightPlaceholders:
    """Replaces each kernel with a constant of one repeated value, which a graph stores as a scalar."""

    def __init__(self) -> None:
        self.kernels: list[np.ndarray] = []

    def __call__(self, kernel: np.ndarray) -> tf.Tensor:
        self.kernels.append(kernel)
        return tf.constant(_FIRST_PLACEHOLDER_VALUE + len(self.kernels) - 1, tf.float32, kernel.shape)

    def restore_kernels(self, content: bytes, *, int8: bool) -> bytearray:
        """Replace the placeholders in the flatbuffer `content` with their kernels.

        With `int8`, the kernels are quantized per output channel, and activations are quantized at run time.
        """
        if not self.kernels:
            return bytearray(content)
        model = flatbuffer_utils.read_model_from_bytearray(content)
        pending_kernels = dict(enumerate(self.kernels, _FIRST_PLACEHOLDER_VALUE))
        for graph in model.subgraphs:
            for op in graph.operators:
                if not isinstance(op.builtinOptions, schema.FullyConnectedOptionsT):
                    continue
                tensor = graph.tensors[op.inputs[1]]
                buffer = model.buffers[tensor.buffer]
                values = np.frombuffer(b"" if buffer.data is None else buffer.data, np.float32)
                if len(values) and values[0] in pending_kernels and not np.ptp(values):
                    kernel = pending_kernels.pop(int(values[0])).T.reshape(tensor.shape)
                    op.builtinOptions.asymmetricQuantizeInputs = int8
                    kernel = _quantize_kernel(kernel, tensor) if int8 else kernel
                    buffer.data = np.ascontiguousarray(kernel).view(np.uint8).ravel()
        if pending_kernels:
            raise RuntimeError(f"the converter has changed {len(pending_kernels)} placeholders for large kernels")
        return flatbuffer_utils.convert_object_to_bytearray(model)


def _quantize_kernel(kernel: np.ndarray, tensor: schema.TensorT) -> np.ndarray:
    """Return `kernel` [outputs, inputs] as int8, and set the type and the quantization parameters of `tensor`."""
    values, scales = quantize_dense_kernel(kernel)
    tensor.type, tensor.quantization = schema.TensorType.INT8, schema.QuantizationParametersT()
    tensor.quantization.scale, tensor.quantization.zeroPoint = scales, np.zeros(len(scales), np.int64)
    return values
