"""Reads pixels from a camera buffer of any size and rotation.

Everything is a gather at a fixed number of positions. So all later shapes are static, which keeps
XNNPACK on, and a large frame costs about as much as a small one.

Indexing, even `x[0]` or `x[None]`, becomes a STRIDED_SLICE, which LiteRT copies value by value outside XNNPACK. So
large tensors go through `reshape`, `split`, and `slice` with explicit sizes.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from padtf.geometry import picked

FRAME_SIGNATURE = (
    tf.TensorSpec([None, None], tf.uint8, "pixels"),  # [rows * row_stride, 3 or 4]: RGB or RGBA
    tf.TensorSpec([], tf.int32, "width"),
    tf.TensorSpec([], tf.int32, "height"),
    tf.TensorSpec([], tf.int32, "row_stride"),  # in pixels
    tf.TensorSpec([], tf.int32, "rotation"),  # clockwise degrees that make the buffer upright
)
_LATTICE_ROWS = (1, 4, 2, 0, 3)  # the row of the tap in each column of a 5 x 5 grid inside a pixel


def build_frame_signature(size: Sequence[int] | None = None) -> tuple[tf.TensorSpec, ...]:
    """Return the input signature. With `size` (width, height), `pixels` has a static RGBA shape."""
    return (
        (tf.TensorSpec([size[0] * size[1], 4], tf.uint8, "pixels"), *FRAME_SIGNATURE[1:]) if size else FRAME_SIGNATURE
    )


def _compute_tap_positions(size: int, taps: int, output_size: int | None) -> np.ndarray:
    """Return [taps, output_size or size] evenly spaced positions inside each sampled pixel."""
    return (picked(size, output_size or size) + (np.arange(taps)[:, None] + 0.5) / taps - 0.5).astype(np.float32)


class FrameSampler:
    """Samples the upright image in a camera buffer. Coordinates are upright pixels, with centers on integers.

    With `output_size`, a method returns only the rows and columns `picked(size, output_size)`.
    """

    def __init__(
        self, pixels: tf.Tensor, width: tf.Tensor, height: tf.Tensor, row_stride: tf.Tensor, rotation: tf.Tensor
    ) -> None:
        right, bottom = width - 1, (height - 1) * row_stride
        layouts_by_rotation = [
            [width, height, 0, 1, row_stride],
            [height, width, bottom, -row_stride, 1],
            [width, height, bottom + right, -1, -row_stride],
            [height, width, right, row_stride, -1],
        ]
        layout = tf.gather(tf.stack([tf.stack(row) for row in layouts_by_rotation]), rotation // 90)
        self._pixels = pixels
        self.width, self.height = tf.unstack(tf.cast(layout[:2], tf.float32))
        self._origin, self._x_step, self._y_step = tf.unstack(layout[2:])

    def sample_crops(self, boxes: tf.Tensor, size: int, taps: int, output_size: int | None = None) -> tf.Tensor:
        """Return [n, size, size, 3] crops of `boxes` (x1, y1, x2, y2), averaging taps x taps. Borders replicate."""
        positions = (_compute_tap_positions(size, taps, output_size)[:, None] + 0.5) / size
        box_count, output_size = boxes.shape[0], output_size or size
        x1, y1, x2, y2 = tf.split(boxes, 4, axis=1)
        columns, rows = (
            self._compute_column_offsets(x1 + (x2 - x1) * positions + 0.5),
            self._compute_row_offsets(y1 + (y2 - y1) * positions + 0.5),
        )
        index = tf.reshape(rows, [taps, 1, box_count, output_size, 1]) + tf.reshape(
            columns, [1, taps, box_count, 1, output_size]
        )
        return tf.reshape(self._average_taps(index, taps**2), [box_count, output_size, output_size, 3])

    def sample_lattice(self, box: tf.Tensor, size: int) -> tf.Tensor:
        """Return a [size, size, 3] crop of `box`, averaging five taps of which no two share a row or a column.

        It aliases about as little as 3 x 3 taps, which cover only three rows and three columns of each pixel.
        """
        tap_count = len(_LATTICE_ROWS)
        positions = (_compute_tap_positions(size, tap_count, None) + 0.5) / size
        x1, y1, x2, y2 = tf.unstack(box)
        columns = self._compute_column_offsets(x1 + 0.5 + (x2 - x1) * positions)
        rows = self._compute_row_offsets(y1 + 0.5 + (y2 - y1) * positions[_LATTICE_ROWS, :])
        index = tf.reshape(rows, [tap_count, size, 1]) + tf.reshape(columns, [tap_count, 1, size])
        return tf.reshape(self._average_taps(index, tap_count), [size, size, 3])

    def sample_nearest(self, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        """Return [rows, columns, 3]: the pixels that contain (x, y), measured from the frame's top left corner."""
        index = self._compute_row_offsets(y) + self._compute_column_offsets(x)
        colors = tf.slice(self._gather_pixels(index), [0, 0], [index.shape.num_elements(), 3])
        return tf.reshape(colors, [*index.shape, 3])

    def warp_mean(self, matrix: tf.Tensor, size: int, taps: int, output_size: int | None = None) -> tf.Tensor:
        """Return [size, size, 3] under the 2x3 view-to-frame `matrix`, averaging taps x taps for each pixel.

        Borders are replicated: black padding would resemble the bezel of a phone.
        """
        positions = _compute_tap_positions(size, taps, output_size)
        x, y = _transform_grid(matrix, positions[None, :, None, :], positions[:, None, :, None])
        return tf.reshape(
            self._average_taps(self._compute_row_offsets(y + 0.5) + self._compute_column_offsets(x + 0.5), taps**2),
            [*x.shape[2:], 3],
        )

    def warp_bilinear(self, matrix: tf.Tensor, size: int, output_size: int | None = None) -> tf.Tensor:
        """Return [size, size, 3] under the 2x3 view-to-frame `matrix`, with black outside the frame."""
        positions = _compute_tap_positions(size, 1, output_size)
        x, y = _transform_grid(matrix, positions, positions.T)
        return tf.transpose(
            self.sample_bilinear(x, y, compute_norm(matrix[:, 0])) * self._compute_inside_mask(x, y), [1, 2, 0]
        )

    def sample_bilinear(self, x: tf.Tensor, y: tf.Tensor, spacing: tf.Tensor) -> tf.Tensor:
        """Return [3, rows, columns] at the grid (x, y), whose step is about `spacing` pixels. Borders are replicated.

        From a `spacing` of 3, the distance between the four taps grows with it, so that noise and aliasing do not
        increase with the frame's resolution.
        """
        tap_distance = tf.maximum(1.0, tf.round(spacing / 2))
        left, top = tf.floor(x - (tap_distance - 1) / 2), tf.floor(y - (tap_distance - 1) / 2)
        x_weight, y_weight = (x - left) / tap_distance, (y - top) / tap_distance
        tap_offsets = tap_distance * np.arange(2, dtype=np.float32).reshape(2, 1, 1)
        rows, columns = self._compute_row_offsets(top + tap_offsets), self._compute_column_offsets(left + tap_offsets)
        index = tf.reshape(columns, [2, 1, -1]) + tf.reshape(rows, [1, 2, -1])
        # Channels first, so that the weights broadcast over long rows and not over three values.
        planes = tf.slice(tf.transpose(self._gather_pixels(index)), [0, 0], [3, index.shape.num_elements()])
        left_taps, right_taps = tf.split(tf.reshape(planes, [3, 4, *x.shape]), 2, axis=1)
        upper, lower = tf.split(left_taps + (right_taps - left_taps) * x_weight, 2, axis=1)
        return tf.reshape(upper + (lower - upper) * y_weight, [3, *x.shape])

    def _compute_column_offsets(self, x: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.minimum(tf.maximum(x, 0.0), self.width - 1), tf.int32) * self._x_step

    def _compute_row_offsets(self, y: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.minimum(tf.maximum(y, 0.0), self.height - 1), tf.int32) * self._y_step + self._origin

    def _compute_inside_mask(self, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        margin = tf.minimum(tf.minimum(x + 1, self.width - x), tf.minimum(y + 1, self.height - y))
        return tf.clip_by_value(margin, 0.0, 1.0)

    def _gather_pixels(self, index: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(self._pixels, tf.reshape(index, [-1])), tf.float32)

    def _average_taps(self, index: tf.Tensor, tap_count: int) -> tf.Tensor:
        """Return [pixels, 3]. With the taps on the leading axes this sums long rows, which is faster than pooling."""
        pixel_count = index.shape.num_elements() // tap_count
        means = tf.reduce_mean(tf.reshape(self._gather_pixels(index), [tap_count, pixel_count, -1]), 0)
        return tf.slice(means, [0, 0], [pixel_count, 3])


def compute_norm(vector: tf.Tensor) -> tf.Tensor:
    """Return the Euclidean norm, with half as many ops as `tf.norm`."""
    return tf.sqrt(tf.reduce_sum(vector * vector))


def _transform_grid(matrix: tf.Tensor, view_x: np.ndarray, view_y: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
    """Map view coordinates to frame coordinates with the 2x3 `matrix`."""
    a, b, x, c, d, y = tf.unstack(tf.reshape(matrix, [6]))
    return (a * view_x + x) + b * view_y, (c * view_x + y) + d * view_y
