"""The JSON index of each shard: its samples, and the byte offset of each frame."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import NamedTuple, TypedDict

from padtf.datasets.base import Sample
from padtf.errors import ArtifactError
from padtf.files.atomic import get_temporary_path
from padtf.files.paths import AnyPath
from padtf.files.versioned_json import VersionedFormat, convert_json

INDEX_FORMAT = VersionedFormat("padtf-shard-index", 3)
_SAMPLE_FIELDS = [field.name for field in fields(Sample)]


class StoredFrame(NamedTuple):
    frame_index: int  # in its video
    faces: int
    is_extra: bool  # stored only for a protocol that trains on a video's first frames
    offset: int  # of its record in the shard


@dataclass(frozen=True, slots=True)
class Entry:
    """A sample and the location of its records. An unreadable sample has no frames."""

    sample: Sample
    digest: str = ""  # of the file's bytes
    file_signature: tuple[int, int] = (0, 0)  # the file's size and modification time
    size: tuple[int, int] = (0, 0)  # upright width and height
    frames: tuple[StoredFrame, ...] = ()
    shard: str = ""


class _ShardIndex(TypedDict):
    version: int
    bytes: int
    sample: list[str]
    entries: list[tuple[list[str], str, tuple[int, int], tuple[int, int], tuple[StoredFrame, ...]]]


def _get_index_path[PathType: (Path, AnyPath)](directory: PathType, shard: str) -> PathType:
    return directory / shard.replace(".tfrecord", ".json")


def write_index(directory: Path, shard: str, entries: list[Entry]) -> None:
    """Write the index of `shard`, which marks the shard as complete."""
    rows = [[astuple(entry.sample), entry.digest, entry.file_signature, entry.size, entry.frames] for entry in entries]
    content = {"bytes": (directory / shard).stat().st_size, "sample": _SAMPLE_FIELDS, "entries": rows}
    INDEX_FORMAT.write(_get_index_path(directory, shard), content, indent=None)


def read_index(directory: AnyPath, shard: str) -> Iterator[Entry]:
    yield from read_index_with_size(directory, shard)[1]


def read_index_with_size(directory: AnyPath, shard: str) -> tuple[int, list[Entry]]:
    """Return the size in bytes and the entries of `shard`. Raise if it does not match its index."""
    file, index_file = directory / shard, _get_index_path(directory, shard)
    index = INDEX_FORMAT.load(index_file, _ShardIndex) if index_file.exists() else None
    if index is None or not file.exists() or file.stat().st_size != index["bytes"]:
        raise make_corrupt_shard_error(file)
    field_names, default_fields = index["sample"], get_missing_sample_fields(index["version"])
    if {*field_names, *default_fields} != set(_SAMPLE_FIELDS) or any(
        len(row[0]) != len(field_names) for row in index["entries"]
    ):
        raise make_corrupt_shard_error(file)
    # Labels and subjects repeat, so interning them reduces the memory use of large datasets.
    rows = [dict(zip(field_names, map(sys.intern, row[0]), strict=True)) | default_fields for row in index["entries"]]
    samples = zip(convert_json(rows, list[Sample], index_file), index["entries"], strict=True)
    return index["bytes"], [Entry(sample, *row[1:], shard) for sample, row in samples]


def get_missing_sample_fields(version: int) -> dict[str, str]:
    """Return defaults for the `Sample` fields that format `version` lacks."""
    return {"listed": ""} if version < 3 else {}


def has_all_views(directory: Path, shard: str) -> bool:
    """Return whether the format version of `shard` includes every view."""
    return bool(INDEX_FORMAT.read(_get_index_path(directory, shard))["version"] >= 2)


def remove_shard(directory: Path, shard: str) -> None:
    index = _get_index_path(directory, shard)
    for file in (index, get_temporary_path(index), directory / shard):
        file.unlink(missing_ok=True)


def make_corrupt_shard_error(shard: AnyPath) -> ArtifactError:
    return ArtifactError(f"the shard {shard} is corrupt or missing: delete it and run `padtf prepare` again")
