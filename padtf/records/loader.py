"""Random access to records by byte offset.

A protocol therefore reads only its own frames, and shuffling is exact without a buffer of images.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import tensorflow as tf

from padtf.files.paths import AnyPath
from padtf.geometry import Geometry
from padtf.records.schema import decode_example
from padtf.records.shard_index import make_corrupt_shard_error
from padtf.records.subset import Subset, count_nonempty_subsets


class Loader:
    """The single-face frames of `subsets`, indexed in the order of `Subset.iter_single_face_frames`."""

    def __init__(self, subsets: Sequence[Subset], geometry: Geometry | None = None) -> None:
        """`geometry` is required only if `subsets` is empty."""
        self.subsets = subsets
        self.geometry: Geometry = geometry or subsets[0].records.settings.geometry
        self._shards: list[tuple[Path, AnyPath]] = []  # (local path, source path for error messages)
        locations, dataset_indices = [], list[int]()
        for dataset_index, subset in enumerate(subsets):
            first_shard_index, shard_indices = len(self._shards), dict[str, int]()
            locations += [
                (first_shard_index + shard_indices.setdefault(entry.shard, len(shard_indices)), frame.offset)
                for entry, frame in subset.iter_single_face_frames()
            ]
            dataset_indices += [dataset_index] * (len(locations) - len(dataset_indices))
            source_paths = [subset.records.directory / shard for shard in shard_indices]
            self._shards += zip(subset.records.get_shard_paths(list(shard_indices)), source_paths, strict=True)
        self._files = tf.constant([str(file) for file, _ in self._shards], tf.string)
        self._locations = tf.constant(np.array(locations, np.int64).reshape(-1, 2))
        self._dataset_indices = tf.constant(dataset_indices, tf.int32)

    def __len__(self) -> int:
        return int(self._locations.shape[0])

    @property
    def dataset_names(self) -> list[str]:
        """The name of the dataset that each value of `dataset_index` denotes."""
        return [subset.records.name for subset in self.subsets]

    def subsample(self, count: int, rng: np.random.Generator) -> Loader:
        """Return a loader with at most `count` random frames, stratified by dataset and class."""
        if len(self) <= count:
            return self
        subsets, dataset_count = [], count_nonempty_subsets(self.subsets)
        for subset in self.subsets:
            count_per_class = count // (dataset_count * (1 if subset.records.unlabelled else 2))
            frames, label_counts, entries = list(subset.iter_single_face_frames()), Counter[str](), []
            for entry, frame in (frames[index] for index in rng.permutation(len(frames))):
                label_counts[entry.sample.label] += 1
                if label_counts[entry.sample.label] <= count_per_class:
                    entries.append(replace(entry, frames=(frame,)))
            subsets.append(replace(subset, entries=entries))
        return Loader(subsets)

    def read(self, frame_index: tf.Tensor, views: Sequence[str]) -> dict[str, tf.Tensor]:
        """Return the decoded `views` of frame `frame_index`, its `label`, and its `dataset_index` in `subsets`."""
        frame = decode_example(self.read_serialized(frame_index), views, self.geometry)
        return frame | {"dataset_index": tf.gather(self._dataset_indices, frame_index)}

    def read_serialized(self, frame_index: tf.Tensor | int) -> tf.Tensor:
        """Return the serialized `tf.train.Example` of frame `frame_index`."""
        shard, offset = tf.unstack(tf.gather(self._locations, frame_index))
        records = tf.raw_ops.TFRecordDatasetV2(
            filenames=tf.gather(self._files, shard), compression_type="", buffer_size=0, byte_offsets=offset
        )
        return tf.data.experimental.from_variant(records, tf.TensorSpec([], tf.string)).take(1).get_single_element()

    def batches(self, views: Sequence[str], size: int = 32) -> Iterator[dict[str, tf.Tensor]]:
        """Yield all frames in index order, in batches of `size`."""
        frames = tf.data.Dataset.range(len(self)).map(
            lambda frame_index: self.read(frame_index, views), tf.data.AUTOTUNE
        )
        with self.translate_data_loss_errors():
            yield from frames.batch(size).prefetch(2)

    @contextlib.contextmanager
    def translate_data_loss_errors(self) -> Iterator[None]:
        """Convert `DataLossError`, which names no file, to an `ArtifactError` that names the corrupt shard."""
        try:
            yield
        except tf.errors.DataLossError:
            for file, source_path in self._shards:
                try:
                    tf.data.TFRecordDataset(str(file)).reduce(0, lambda count, _: count + 1)
                except tf.errors.DataLossError:
                    raise make_corrupt_shard_error(source_path) from None
            raise
