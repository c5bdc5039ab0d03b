"""A 3x3 convolution by Winograd's minimal filtering, with a quarter of the direct convolution's multiplications.

The input is split into disjoint 4x4 tiles. The full convolution of a tile with the kernel is a product of polynomials,
so it is computed by evaluating both at 6x6 points, multiplying, and interpolating (Toom-Cook). The 6x6 results overlap,
and are added. This overlap-add form suits DenseNet, whose 3x3 convolutions have fewer outputs than inputs.

Images are in the tile layout [group, y in tile, x in tile, image in group, tile row, tile column, channel], in which
each of the three stages is one matrix product with no transpose.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import tensorflow as tf

KERNEL_SIZE, TILE_SIZE = 3, 4
PATCH_SIZE = TILE_SIZE + KERNEL_SIZE - 1
_FINITE_POINTS = (0, 1, -1, 0.5, -2)  # the sixth point is infinity
_MAX_GROUP_TILE_COUNT = 400  # so that the operands of one matrix product fit in the L2 cache
_SPATIAL_AXES = ((1, 4), (2, 5))  # (pixel axis, tile axis) in the tile layout


def split_into_tiles(images: tf.Tensor) -> tf.Tensor:
    """Convert `images` [n, height, width, channel] to the tile layout. TILE_SIZE must divide height and width."""
    image_count, height, width, channel_count = images.shape
    row_count, column_count = height // TILE_SIZE, width // TILE_SIZE
    max_group_size = max(1, _MAX_GROUP_TILE_COUNT // (row_count * column_count))
    group_size = max(size for size in range(1, max_group_size + 1) if image_count % size == 0)
    shape = [-1, group_size, row_count, TILE_SIZE, column_count, TILE_SIZE, channel_count]
    return tf.transpose(tf.reshape(images, shape), [0, 3, 5, 1, 2, 4, 6])


def pool_tiles(tiles: tf.Tensor) -> tf.Tensor:
    """Apply 2x2 average pooling to `tiles`, and return images [n, height / 2, width / 2, channel]."""
    group_count, _, _, group_size, row_count, column_count, channel_count = tiles.shape
    size = TILE_SIZE // 2
    pooling_matrix = np.eye(size).repeat(2, axis=1) / 2
    pooled = _transform_square(pooling_matrix, tf.reshape(tiles, [group_count, TILE_SIZE**2, -1]))
    pooled = tf.transpose(tf.reshape(pooled, [group_count, size, size, *tiles.shape[3:]]), [0, 3, 4, 1, 5, 2, 6])
    return tf.reshape(pooled, [group_count * group_size, row_count * size, column_count * size, channel_count])


def convolve_tiles(tiles: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Return `conv2d(images, kernel, 1, "SAME")` for a 3x3 `kernel`. The input and the result are tiled."""
    group_count, *_, input_channels = tiles.shape
    point_count, output_channels = PATCH_SIZE**2, kernel.shape[-1]
    # Reversing the columns flips the kernel, because `conv2d` is a cross-correlation.
    kernel_matrix = _build_evaluation_matrix(KERNEL_SIZE)[:, ::-1]
    kernel_values = _transform_square(kernel_matrix, tf.reshape(kernel, [KERNEL_SIZE**2, -1]))
    tile_values = _transform_square(
        _build_evaluation_matrix(TILE_SIZE), tf.reshape(tiles, [group_count, TILE_SIZE**2, -1])
    )
    products = tf.matmul(
        tf.reshape(tile_values, [group_count, point_count, -1, input_channels]),
        tf.reshape(kernel_values, [point_count, input_channels, output_channels]),
    )
    interpolation_matrix = np.linalg.inv(_build_evaluation_matrix(PATCH_SIZE))
    patches = _transform_square(interpolation_matrix, tf.reshape(products, [group_count, point_count, -1]))
    return _overlap_add(tf.reshape(patches, [group_count, PATCH_SIZE, PATCH_SIZE, *tiles.shape[3:-1], output_channels]))


def _build_evaluation_matrix(coefficient_count: int) -> np.ndarray:
    """Return the matrix that evaluates a polynomial with `coefficient_count` coefficients at the six points."""
    return np.vstack([np.vander(_FINITE_POINTS, coefficient_count, increasing=True), np.eye(coefficient_count)[-1]])


def _transform_square(matrix: np.ndarray, values: tf.Tensor) -> tf.Tensor:
    """Apply `matrix` to the rows and the columns of the square that is flattened on axis -2 of `values`."""
    return tf.matmul(tf.constant(np.kron(matrix, matrix), values.dtype), values)


@tf.custom_gradient
def _overlap_add(patches: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    return _fold_borders(patches), _extend_borders


@tf.function(jit_compile=True, autograph=False)
def _fold_borders(patches: tf.Tensor) -> tf.Tensor:
    """Reduce 6x6 `patches` to tiles, by adding the border of each to the adjacent tiles."""
    for pixel_axis, tile_axis in _SPATIAL_AXES:
        before, first, middle, last, after = tf.split(patches, [1, 1, TILE_SIZE - 2, 1, 1], pixel_axis)
        first, last = first + _shift_tiles(after, tile_axis, 1), last + _shift_tiles(before, tile_axis, -1)
        patches = tf.concat([first, middle, last], pixel_axis)
    return patches


@tf.function(jit_compile=True, autograph=False)
def _extend_borders(tiles: tf.Tensor) -> tf.Tensor:
    """Extend `tiles` to 6x6 patches with the pixels of the adjacent tiles. It is the transpose of `_fold_borders`."""
    for pixel_axis, tile_axis in _SPATIAL_AXES:
        first, _, last = tf.split(tiles, [1, TILE_SIZE - 2, 1], pixel_axis)
        tiles = tf.concat([_shift_tiles(last, tile_axis, 1), tiles, _shift_tiles(first, tile_axis, -1)], pixel_axis)
    return tiles


def _shift_tiles(values: tf.Tensor, axis: int, offset: int) -> tf.Tensor:
    """Shift `values` along `axis` by `offset`, which is 1 or -1, and fill with zeros."""
    paddings = [(0, 0)] * values.shape.rank
    paddings[axis] = (1, 0) if offset > 0 else (0, 1)
    return tf.pad(values[(slice(None),) * axis + (slice(-1) if offset > 0 else slice(1, None),)], paddings)
