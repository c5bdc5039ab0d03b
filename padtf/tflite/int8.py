"""Per-channel int8 quantization in NumPy. The exporter and the export templates share it."""

from __future__ import annotations

import numpy as np

INT8_MAX = 127


def compute_int8_scales(kernel: np.ndarray, input_axes: int | tuple[int, ...]) -> np.ndarray:
    """Return the symmetric int8 scale of each output channel of `kernel`, by reducing over `input_axes`."""
    return np.maximum(np.abs(kernel).max(input_axes) / INT8_MAX, np.finfo(np.float32).tiny)


def quantize_dense_kernel(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the int8 values, and one float32 scale per row, of a `kernel` of shape [outputs, inputs]."""
    scales = compute_int8_scales(kernel, 1)
    return np.round(kernel / scales[:, None]).astype(np.int8), scales
