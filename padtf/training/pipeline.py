"""The training input pipeline: class-balanced, deterministic sampling from records, with static shapes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from padtf.records.loader import Loader
from padtf.training.frame_cache import Tensors as Tensors
from padtf.training.frame_cache import cache_frames

_RANDOM_STREAMS = _FRAME_STREAM, _AUGMENT_STREAM, _COMBINE_STREAM = range(3)
_SHUFFLE_SEED_STRIDE = 7919  # separates the shuffle seeds of the groups from those of adjacent run seeds


def build_frame_order(loader: Loader, seed: int) -> tf.data.Dataset:
    """Build an infinite sequence of frame indices, which cycles through the (dataset, class) groups.

    Within a group, videos are sampled without replacement, and each contributes one random frame. A batch is
    therefore mixed for any order of the records, and a video's weight is independent of its length.
    """
    spans_by_group: dict[tuple[int, str], list[tuple[int, int]]] = {}  # (first frame index, frame count) per video
    first_index = 0
    for subset_index, subset in enumerate(loader.subsets):
        for entry, frames in itertools.groupby(entry for entry, _ in subset.iter_single_face_frames()):
            frame_count = len(list(frames))
            spans_by_group.setdefault((subset_index, entry.sample.label), []).append((first_index, frame_count))
            first_index += frame_count
    groups = [
        tf.data.Dataset.from_tensor_slices(np.array(spans, np.int64))
        .shuffle(len(spans), seed=seed + _SHUFFLE_SEED_STRIDE * group_index)
        .repeat()
        for group_index, (_, spans) in enumerate(sorted(spans_by_group.items()))
    ]

    def sample_frame_index(position: tf.Tensor, span: tf.Tensor) -> tf.Tensor:
        frame_seed = _derive_seed(seed, _FRAME_STREAM, position)
        return span[0] + tf.random.stateless_uniform([], frame_seed, 0, span[1], tf.int64)

    round_robin = tf.data.Dataset.range(len(groups)).repeat()
    return tf.data.Dataset.choose_from_datasets(groups, round_robin).enumerate().map(sample_frame_index)


def build_batches(
    loader: Loader,
    order: tf.data.Dataset,
    views: Sequence[str],
    augment: Callable[[Tensors, tf.Tensor], Tensors],
    combine: Callable[[Tensors, tf.Tensor], tuple[Tensors, Tensors]],
    *,
    size: int,
    seed: int,
    start: int = 0,
    worker: int = 0,
    workers: int = 1,
    cache_bytes: int = 0,
) -> tf.data.Dataset:
    """Build (inputs, targets) batches from step `start` on. `augment` maps one frame, and `combine` maps one batch.

    `order` yields frame indices. Batch n depends only on `order`, `seed` and n, so a resumed run gets the same
    batches as an uninterrupted one. Each of the `workers` gets a different shard of the batches. Up to
    `cache_bytes` of decoded frames are kept in memory.
    """
    steps = tf.data.Dataset.counter(start + worker, workers)
    indices = order.enumerate().batch(size).skip(start).shard(workers, worker).unbatch()

    def read_frame(frame_index: tf.Tensor) -> Tensors:
        return loader.read(frame_index, views)

    read_cached_frame = cache_frames(read_frame, cache_bytes) if cache_bytes else read_frame

    def load_frame(position: tf.Tensor, frame_index: tf.Tensor) -> Tensors:
        return augment(read_cached_frame(frame_index), _derive_seed(seed, _AUGMENT_STREAM, position))

    def combine_batch(batch: Tensors, step: tf.Tensor) -> tuple[Tensors, Tensors]:
        return combine(batch, _derive_seed(seed, _COMBINE_STREAM, step))

    batches = indices.map(load_frame, num_parallel_calls=tf.data.AUTOTUNE).batch(size, drop_remainder=True)
    return tf.data.Dataset.zip(batches, steps).map(combine_batch, num_parallel_calls=tf.data.AUTOTUNE)


def _derive_seed(seed: int, stream: int, counter: tf.Tensor) -> tf.Tensor:
    """Return a seed for stateless random ops that is unique to (`seed`, `stream`, `counter`)."""
    return tf.stack([tf.constant(len(_RANDOM_STREAMS) * seed + stream, tf.int64), counter])
