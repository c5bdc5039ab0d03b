"""The manifest of a records directory."""

from __future__ import annotations

import unicodedata
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NotRequired, TypedDict

from padtf.datasets.base import Sample
from padtf.files.paths import AnyPath
from padtf.files.versioned_json import VersionedFormat
from padtf.geometry import Geometry
from padtf.media.sampling import Sampling

MANIFEST_FORMAT = VersionedFormat("padtf-records", 3)
MANIFEST_FILE = "manifest.json"
TEACHER_CACHE_DIRECTORY = "teacher"  # in a records directory: cached teacher outputs
DEFAULT_RECORDS_DIRECTORY = Path("records")


@dataclass(frozen=True)
class RecordSettings:
    """The settings that determine the content of the records."""

    reader: str
    root: str
    sampling: Sampling
    geometry: Geometry
    simulated: bool


class UnreadableSample(TypedDict):
    sample: dict[str, str]
    reason: str


class ManifestHeader(TypedDict):
    """The manifest's only fields while the records are being written."""

    name: str
    finished: bool
    unlabelled: NotRequired[bool]
    settings: RecordSettings


class ManifestContents(TypedDict):
    counts: dict[str, int]
    unreadable: list[UnreadableSample]
    no_face: list[str]
    copies: NotRequired[list[list[str]]]
    shards: list[str]


class Manifest(ManifestHeader, ManifestContents):
    pass


def get_dataset_directory[PathType: (Path, AnyPath)](name: str, parent_directory: PathType) -> PathType:
    """Return the directory of the dataset `name`, in the Unicode normalization form that exists."""
    variants = name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)
    return parent_directory / next((variant for variant in variants if (parent_directory / variant).exists()), name)


def get_sample_paths(sample: Sample, root: Path) -> list[Path]:
    return [root / name for name in (sample.path, sample.left) if name]


def get_file_signature(files: list[Path]) -> tuple[int, int]:
    """Return the total size and modification time of `files`, or (0, 0) if one is inaccessible."""
    try:
        stats = [file.stat() for file in files]
    except OSError:
        return 0, 0
    return sum(stat.st_size for stat in stats), sum(stat.st_mtime_ns for stat in stats)


def write_manifest(
    directory: Path, name: str, settings: RecordSettings, contents: ManifestContents | None, *, unlabelled: bool = False
) -> None:
    """Write the manifest. If `contents` is None, it marks the records as unfinished."""
    header = {"name": name, "finished": contents is not None, "unlabelled": unlabelled, "settings": asdict(settings)}
    MANIFEST_FORMAT.write(directory / MANIFEST_FILE, {**header, **(contents or {})})
