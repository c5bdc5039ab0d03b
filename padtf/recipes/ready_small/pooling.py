"""Gaussian pooling windows that are centered on the face."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops


def compute_window_exponents(box: Any, size: int, sigmas: Sequence[float]) -> Any:
    """Return the log-weights [n, windows, size * size] of a square grid's cells.

    Args:
        box: The faces [n, 4], in fractions of the grid's sides.
        size: The number of cells along each side.
        sigmas: Each window's standard deviation, in sizes of the box. Infinity gives uniform weights.
    """
    centers = ops.convert_to_tensor((np.indices((size, size), "float32")[::-1].reshape(2, 1, -1) + 0.5) / size)
    start, end = ops.split(ops.reshape(ops.cast(box, "float32"), (-1, 4, 1, 1)), 2, 1)
    squared_distances = ops.sum(ops.square((centers - (start + end) / 2) / ops.maximum(end - start, 0.01)), 1)
    return squared_distances * ops.convert_to_tensor([[-0.5 / sigma**2] for sigma in sigmas], "float32")
