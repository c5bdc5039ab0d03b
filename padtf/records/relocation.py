"""Maps a dataset to its records directory. Datasets are identified by content, so they can be moved."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from padtf.datasets import DATASETS
from padtf.datasets.base import UNLABELLED, Sample
from padtf.errors import ConfigurationError, PadError
from padtf.files.text import normalize_nfc
from padtf.logging_utils import emit_warning
from padtf.records.manifest import MANIFEST_FILE, MANIFEST_FORMAT, ManifestHeader, RecordSettings, get_dataset_directory
from padtf.records.shard_index import Entry, read_index
from padtf.records.source_files import SourceFiles

DIGEST_PROBE_COUNT = 50  # files whose digests are compared to recognize a moved dataset


def validate_dataset_name(name: str, reader: str) -> str:
    """Return `name` if it is a valid directory name and not the name of another reader."""
    if not re.fullmatch(r"\w[^/\\]*", name):
        raise ConfigurationError(f"'{name}' cannot name a dataset: pass a word without slashes as --name")
    if name in DATASETS and name != reader:
        raise ConfigurationError(f"'{name}' is the name of a benchmark: use --dataset {name}, or choose another --name")
    return name


def get_default_dataset_name(
    root: Path, parent_directory: Path, samples: Sequence[Sample], settings: RecordSettings
) -> str:
    """Return the reader's name for a benchmark, or else the name of `root`, numbered if it is in use."""
    if DATASETS[settings.reader].official:
        return settings.reader
    stem = validate_dataset_name(_derive_dataset_name(root.resolve()), settings.reader)
    if (parent_directory / MANIFEST_FILE).exists():
        stored = MANIFEST_FORMAT.load(parent_directory / MANIFEST_FILE, ManifestHeader)["name"]
        return stored if re.fullmatch(rf"{re.escape(stem)}-\d+", stored) else stem

    def is_available(name: str) -> bool:
        file = get_dataset_directory(name, parent_directory) / MANIFEST_FILE
        return not file.exists() or _has_same_files(
            file.parent, MANIFEST_FORMAT.load(file, ManifestHeader)["settings"], samples, settings
        )

    name = next(filter(is_available, itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))))
    if name != stem:
        emit_warning(
            f"'{stem}' names other files in {parent_directory}, so this dataset is '{name}'. Use --name to override it"
        )
    return name


def keep_stored_scene_sampling(directory: Path, settings: RecordSettings) -> RecordSettings:
    """Return `settings` with the `averages_scene` of the records in `directory`, so that their shards stay valid."""
    if not (directory / MANIFEST_FILE).exists():
        return settings
    stored_geometry = MANIFEST_FORMAT.load(directory / MANIFEST_FILE, ManifestHeader)["settings"].geometry
    return replace(settings, geometry=replace(settings.geometry, averages_scene=stored_geometry.averages_scene))


def claim_records_directory(directory: Path, name: str, samples: Sequence[Sample], settings: RecordSettings) -> str:
    """Raise if `directory` contains different records. Return the stored form of `name`, which runs refer to."""
    if not (directory / MANIFEST_FILE).exists():
        return name
    header = MANIFEST_FORMAT.load(directory / MANIFEST_FILE, ManifestHeader)
    if (unlabelled := header.get("unlabelled", False)) != (samples[0].label == UNLABELLED):
        preposition = "with" if unlabelled else "without"
        raise ConfigurationError(
            f"{directory} was made {preposition} --unlabelled: choose another --name or --records, or remove it"
        )
    stored_values = {"name": normalize_nfc(header["name"]), **vars(header["settings"])}
    requested_values = {"name": normalize_nfc(name), **vars(settings)}
    if _has_same_files(directory, header["settings"], samples, settings):
        del requested_values["root"]
    if changed_key := next((key for key in requested_values if stored_values[key] != requested_values[key]), None):
        description = (
            "geometry or rig" if changed_key == "geometry" else f"{changed_key} ({stored_values[changed_key]})"
        )
        raise ConfigurationError(
            f"{directory} was made with another {description}: choose another --name or --records, or remove it"
        )
    return header["name"]


def _derive_dataset_name(root: Path) -> str:
    """Return the name of a directory, or the stem of a file. A generically named file uses its directory's."""
    if root.is_dir():
        return root.name
    has_generic_name = root.name.lower() in ("data.yaml", "data.yml") or root.stem.lower() == "manifest"
    return root.parent.name if has_generic_name else root.stem


def _has_same_files(
    directory: Path, stored_settings: RecordSettings, samples: Sequence[Sample], settings: RecordSettings
) -> bool:
    """Return whether `samples` are the files that the records in `directory` were made from.

    If the stored root still exists, all recorded files must match. If it was moved, a majority of the probes suffices.
    """
    if stored_settings.root == settings.root:
        return True
    entries = _read_complete_entries(directory)
    by_path = {normalize_nfc(sample.path): sample for sample in samples}

    def is_unchanged(entry: Entry, *, compare_digest: bool) -> bool:
        if (sample := by_path.get(normalize_nfc(entry.sample.path))) is None:
            return False
        source = SourceFiles(sample, settings)
        return source.get_file_signature()[0] == entry.file_signature[0] and (
            not compare_digest or source.compute_digest() == entry.digest
        )

    probes = [is_unchanged(entry, compare_digest=True) for entry in entries[:: len(entries) // DIGEST_PROBE_COUNT + 1]]
    if Path(stored_settings.root).exists():
        return all(probes) and all(is_unchanged(entry, compare_digest=False) for entry in entries)
    return all(probes) or 2 * sum(probes) > len(probes)


def _read_complete_entries(directory: Path) -> list[Entry]:
    """Return the entries of all complete shards, even if the records are unfinished."""
    entries: list[Entry] = []
    for shard in sorted(directory.glob("shard-*.tfrecord")):
        with contextlib.suppress(PadError):
            entries += read_index(directory, shard.name)
    return entries


def iter_relocated_paths(old_path: str, anchor: Path) -> Iterator[Path]:
    """Yield candidate locations of `old_path`, assuming that it was moved together with `anchor`.

    Each is a suffix of `old_path` under an ancestor of `anchor`, nearest ancestor and longest suffix first. The caller
    validates the content.
    """
    names = [name for name in old_path.replace("\\", "/").split("/")[1:] if name]  # may be a Windows path
    for ancestor in anchor.resolve().parents:
        for start in range(len(names) + 1):
            if os.path.isdir(candidate := ancestor.joinpath(*names[start:])):
                yield candidate
