"""Incremental shard writing: synchronizes a records directory with a list of samples."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import tensorflow as tf

from padtf.datasets.base import Sample
from padtf.errors import PadError
from padtf.files.atomic import fsync_path
from padtf.files.tensorflow_errors import translate_os_errors
from padtf.records.manifest import TEACHER_CACHE_DIRECTORY, RecordSettings
from padtf.records.shard_index import Entry, has_all_views, read_index, remove_shard, write_index
from padtf.records.source_files import SourceFiles

SHARD_FRAMES = 512  # about 90 MB, and the most that an interrupted job loses
_RECORD_OVERHEAD_BYTES = 16  # TFRecord's length and two checksums


@translate_os_errors()
def write_shard(directory: Path, shard: str, items: Sequence[tuple[Entry, list[bytes]]]) -> list[Entry]:
    """Write the records and then their index. Return the entries with their shard and offsets."""
    entries, offset = [], 0
    with tf.io.TFRecordWriter(str(directory / shard)) as file:
        for entry, records in items:
            frames = []
            for frame, record in zip(entry.frames, records, strict=True):
                file.write(record)
                frames.append(frame._replace(offset=offset))
                offset += len(record) + _RECORD_OVERHEAD_BYTES
            entries.append(replace(entry, frames=tuple(frames), shard=shard))
    fsync_path(directory / shard)
    write_index(directory, shard, entries)
    return entries


class ShardWriter:
    """Buffers entries, and writes a shard for every SHARD_FRAMES frames."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.entries: list[Entry] = []  # of finished shards
        self._existing_shards = sorted({f"{file.stem}.tfrecord" for file in directory.glob("shard-*.*")})
        self._next_shard_index = max(
            (int(name.removeprefix("shard-").removesuffix(".tfrecord")) + 1 for name in self._existing_shards),
            default=0,
        )
        self._pending: list[tuple[Entry, list[bytes]]] = []
        self._pending_frames = 0

    def reuse_existing_shards(self, samples: Sequence[Sample], settings: RecordSettings) -> list[Sample]:
        """Keep the records of unchanged `samples`, delete all others, and return the samples to extract."""
        pending_samples = {sample.path: sample for sample in samples}
        for shard in self._existing_shards:
            try:
                entries = list(read_index(self.directory, shard)) if has_all_views(self.directory, shard) else []
            except (PadError, FileNotFoundError):  # incomplete or corrupt
                entries = []
            retained = [
                updated
                for entry in entries
                if (updated := _refresh_entry(entry, pending_samples.get(entry.sample.path), settings))
            ]
            if retained and len(retained) == len(entries):
                self.entries += retained
                if retained != entries:
                    write_index(self.directory, shard, retained)
            else:
                # Clear the cache first, so that an interrupted job leaves no data of a removed face.
                if (teacher_cache := self.directory / TEACHER_CACHE_DIRECTORY).exists():
                    shutil.rmtree(teacher_cache)
                retained = (
                    self._copy_entries(shard, entries, {entry.sample.path: entry for entry in retained})
                    if retained
                    else []
                )
                remove_shard(self.directory, shard)
            for entry in retained:
                del pending_samples[entry.sample.path]
        return list(pending_samples.values())

    def add(self, entry: Entry, records: list[bytes]) -> None:
        self._pending.append((entry, records))
        self._pending_frames += len(records)
        if self._pending_frames >= SHARD_FRAMES:
            self.flush()

    def flush(self) -> None:
        if self._pending:
            self.entries += write_shard(self.directory, self.allocate_shard_name(), self._pending)
        self._pending, self._pending_frames = [], 0

    def allocate_shard_name(self) -> str:
        self._next_shard_index += 1
        return f"shard-{self._next_shard_index - 1:06d}.tfrecord"

    def _copy_entries(self, shard: str, entries: list[Entry], retained: dict[str, Entry]) -> list[Entry]:
        """Copy the `retained` entries to a new shard and return them. Return [] if `shard` is corrupt."""
        try:
            records = iter(list(tf.data.TFRecordDataset(str(self.directory / shard)).as_numpy_iterator()))
        except tf.errors.DataLossError:
            return []
        for entry in entries:
            entry_records = [next(records) for _ in entry.frames]
            if entry.sample.path in retained:
                self.add(retained[entry.sample.path], entry_records)
        self.flush()
        return list(retained.values())


def _refresh_entry(entry: Entry, sample: Sample | None, settings: RecordSettings) -> Entry | None:
    """Return `entry` with its current file signature, or None if the sample changed.

    If only the modification time differs, as after a copy, the digests are compared.
    """
    if sample is None or replace(entry.sample, listed=sample.listed) != sample:  # `listed` affects no record
        return None
    source = SourceFiles(entry.sample, settings)
    signature = source.get_file_signature()
    if signature == entry.file_signature or (
        signature[0] == entry.file_signature[0] and source.compute_digest() == entry.digest
    ):
        return replace(entry, sample=sample, file_signature=signature)
    return None
