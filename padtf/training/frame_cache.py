"""Keeps decoded training frames in memory. Decoding a frame's PNG takes most of the input pipeline's time."""

from __future__ import annotations

import math
import os
from collections.abc import Callable

import tensorflow as tf

from padtf.errors import ConfigurationError

Tensors = dict[str, tf.Tensor]
FrameReader = Callable[[tf.Tensor], Tensors]  # from a frame index

CACHE_SIZE_VARIABLE = "PADTF_FRAME_CACHE_MB"
DEFAULT_CACHE_MEGABYTES = 2048  # 14,000 faces


def get_cache_bytes() -> int:
    """Return the size limit of the cache, from the environment variable CACHE_SIZE_VARIABLE."""
    text = os.getenv(CACHE_SIZE_VARIABLE, "").strip() or str(DEFAULT_CACHE_MEGABYTES)
    if not (text.isdecimal() and len(text) <= 9):
        raise ConfigurationError(f"{CACHE_SIZE_VARIABLE} must be an integer from 0 to 999999999, not {text!r}")
    return int(text) * 2**20


def cache_frames(read_frame: FrameReader, max_bytes: int) -> FrameReader:
    """Memoize `read_frame`, a pure function, for as many of the lowest frame indices as fit in `max_bytes`.

    `read_frame` itself is returned if the size of its results is not static.
    """
    traced_read = tf.function(read_frame, autograph=False).get_concrete_function(tf.TensorSpec([], tf.int64))
    specs = {name: tf.TensorSpec.from_tensor(output) for name, output in traced_read.structured_outputs.items()}
    if not all(spec.shape.is_fully_defined() and spec.dtype != tf.string for spec in specs.values()):
        return read_frame
    capacity = max_bytes // sum(math.prod(spec.shape) * spec.dtype.size for spec in specs.values())
    table = tf.lookup.experimental.MutableHashTable(
        tf.int64, tf.string, [""] * len(specs), checkpoint=False, experimental_is_anonymous=True
    )

    def read_and_store(frame_index: tf.Tensor) -> Tensors:
        frame = read_frame(frame_index)
        table.insert(frame_index, tf.stack([tf.io.serialize_tensor(frame[name]) for name in specs]))
        return frame

    def parse_frame(values: tf.Tensor) -> Tensors:
        return {
            name: tf.ensure_shape(tf.io.parse_tensor(values[index], spec.dtype), spec.shape)
            for index, (name, spec) in enumerate(specs.items())
        }

    def read_cached(frame_index: tf.Tensor) -> Tensors:
        values = tf.ensure_shape(table.lookup(frame_index), [len(specs)])
        is_cached = tf.strings.length(values)[0] > 0
        return tf.case(
            [
                (is_cached, lambda: parse_frame(values)),
                (frame_index < capacity, lambda: read_and_store(frame_index)),
            ],
            default=lambda: read_frame(frame_index),
        )

    return read_cached
