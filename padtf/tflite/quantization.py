"""Quantizes the weights of the network. The face detector is excluded: quantization moves landmarks by many pixels."""

from __future__ import annotations

import contextlib
import io

import keras
import numpy as np

from padtf.tflite.freeze import iter_layers
from padtf.tflite.int8 import compute_int8_scales

NETWORK_SCOPE = "padtf_network"  # only ops in this name scope are quantized


def quantize_model(content: bytes, precision: str, *, pack_kernels: bool) -> bytes:
    """Quantize the convolutions in NETWORK_SCOPE to `precision`.

    int8 is dynamic-range quantization: static activation ranges change far more verdicts. `pack_kernels` stores
    kernels that `round_kernels` has rounded as int8, and the convolutions still run in float32.
    """
    from litert_quantizer import qtyping, quantizer  # slow to import

    model_quantizer = quantizer.Quantizer(bytearray(content))
    scope_pattern, operation = f".*{NETWORK_SCOPE}.*", qtyping.TFLOperationName.CONV_2D
    if precision == "int8":
        model_quantizer.add_dynamic_config(scope_pattern, operation, num_bits=8)
    elif pack_kernels:
        model_quantizer.add_weight_only_config(scope_pattern, operation, num_bits=8)
    elif precision == "float16":
        model_quantizer.add_weight_only_config(scope_pattern, operation, num_bits=16, algorithm_key="float_casting")
    else:
        return content
    with contextlib.redirect_stderr(io.StringIO()):  # one of the quantizer's progress bars cannot be disabled
        return bytes(model_quantizer.quantize(enable_progress_report=False).quantized_model)


def round_kernels(model: keras.Model) -> None:
    """Round the Conv2D kernels of `model` in place, to values that per-channel int8 represents exactly."""
    for layer in iter_layers(model):
        if isinstance(layer, keras.layers.Conv2D):
            kernel = layer.kernel.numpy()
            scales = compute_int8_scales(kernel, (0, 1, 2))
            layer.kernel.assign(np.round(kernel / scales) * scales)
