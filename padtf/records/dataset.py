"""Locates and opens the records of a prepared dataset."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from padtf.datasets import DATASETS, get_dataset
from padtf.datasets.base import Sample
from padtf.errors import ArtifactError
from padtf.files.paths import AnyPath, parse_path
from padtf.files.text import normalize_nfc
from padtf.files.versioned_json import convert_json
from padtf.records.manifest import (
    DEFAULT_RECORDS_DIRECTORY,
    MANIFEST_FILE,
    MANIFEST_FORMAT,
    Manifest,
    ManifestHeader,
    RecordSettings,
    get_dataset_directory,
    get_file_signature,
    get_sample_paths,
)
from padtf.records.relocation import iter_relocated_paths
from padtf.records.shard_cache import ShardCache
from padtf.records.shard_index import (
    Entry,
    get_missing_sample_fields,
    read_index,
    read_index_with_size,
)
from padtf.runs.run import Run
from padtf.runs.schema import RunDataset

RELOCATION_PROBE_COUNT = 20  # files whose sizes are compared to recognize a moved root


class Records:
    """The finished records of one dataset, in a local or remote directory."""

    def __init__(self, directory: AnyPath) -> None:
        self.directory, file = directory, directory / MANIFEST_FILE
        content = MANIFEST_FORMAT.read(file)
        if not convert_json(content, ManifestHeader, file)["finished"]:
            raise ArtifactError(
                f"the records in {directory} are unfinished: run the same `padtf prepare` command again"
            )
        self.manifest = convert_json(content, Manifest, file)
        get_dataset(self.manifest["settings"].reader)  # raises if the reader's plug-in is not loaded
        self.name, self._version = self.manifest["name"], content["version"]
        self.unlabelled = self.manifest.get("unlabelled", False)
        unreadable = (item["sample"] | get_missing_sample_fields(self._version) for item in self.manifest["unreadable"])
        self._unreadable_entries = [Entry(convert_json(sample, Sample, file)) for sample in unreadable]
        self._shard_sizes: dict[str, int] = {}  # in bytes, at the time when each index was read
        self._shard_cache: ShardCache | None = None

    @classmethod
    def find(cls, name: str, directory: AnyPath | None) -> Records:
        """Open the records of `name`. `directory` is their directory, its parent, or None for the default."""
        parent_directory = DEFAULT_RECORDS_DIRECTORY if directory is None else directory
        for candidate in (get_dataset_directory(name, parent_directory), parent_directory):
            if (candidate / MANIFEST_FILE).exists():
                records = cls(candidate)
                if normalize_nfc(name) not in (normalize_nfc(records.name), records.settings.reader):
                    raise ArtifactError(f"{candidate} contains the records of '{records.name}', not of '{name}'")
                return records
        custom_names = (
            [
                file.name
                for file in parent_directory.iterdir()
                if file.name not in DATASETS and (file / MANIFEST_FILE).exists()
            ]
            if parent_directory.is_dir()
            else []
        )
        if name == "folder" and custom_names:
            raise ArtifactError(
                f"a custom dataset is selected by name: use --dataset {' or '.join(sorted(custom_names))}"
            )
        command = f"--dataset {name}" if name in DATASETS else f"--dataset folder --name {name}"
        records_option = f" --records {directory}" if isinstance(directory, Path) else ""
        copy_hint = "" if isinstance(parent_directory, Path) else ", and copy the records there"
        hint = f"run `padtf prepare {command} --root DIR{records_option}`{copy_hint}"
        raise ArtifactError(f"there are no records of '{name}' in {parent_directory}: {hint}")

    @classmethod
    def find_for_run(cls, run: Run, dataset: RunDataset, directory: AnyPath | None) -> Records:
        """Open the records of a run's `dataset`: in `directory`, at the stored path, or relocated with the run."""
        if directory is None:
            relocated_paths = (
                iter_relocated_paths(dataset["records"], run.directory) if isinstance(run.directory, Path) else ()
            )
            candidates: list[AnyPath] = [parse_path(dataset["records"]), *relocated_paths]
            directory = next((candidate for candidate in candidates if (candidate / MANIFEST_FILE).exists()), None)
        return cls.find(dataset["name"], directory)

    def require_views(self, views: Collection[str]) -> None:
        """Raise if the records' format version lacks one of `views`."""
        if "scene" in views and self._version < 2:
            raise ArtifactError(
                f"the records in {self.directory} are from an earlier padtf, and lack the 'scene' view that "
                "this model needs: run the same `padtf prepare` command again"
            )

    @functools.cached_property
    def settings(self) -> RecordSettings:
        """The stored settings, with `root` updated if the dataset was moved together with the records."""
        stored, shards = self.manifest["settings"], self.manifest["shards"]
        if not isinstance(self.directory, Path) or os.path.isdir(stored.root) or not shards:
            return stored
        probes = list(itertools.islice(read_index(self.directory, shards[0]), RELOCATION_PROBE_COUNT))
        for candidate in iter_relocated_paths(stored.root, self.directory):
            if 2 * sum(
                get_file_signature(get_sample_paths(entry.sample, candidate))[0] == entry.file_signature[0]
                for entry in probes
            ) > len(probes):
                return replace(stored, root=str(candidate))
        return stored

    @functools.cached_property
    def entries(self) -> list[Entry]:
        """All entries, including unreadable samples, sorted by path."""
        entries = list(self._unreadable_entries)
        for shard in self.manifest["shards"]:
            self._shard_sizes[shard], shard_entries = read_index_with_size(self.directory, shard)
            entries += shard_entries
        return sorted(entries, key=lambda entry: entry.sample.path)

    def get_shard_paths(self, shards: Sequence[str]) -> list[Path]:
        """Return local paths of `shards`, which must come from `entries`. Remote shards are downloaded once."""
        if isinstance(self.directory, Path):
            return [self.directory / shard for shard in shards]
        self._shard_cache = self._shard_cache or ShardCache(self.directory)
        return self._shard_cache.fetch_shards({shard: self._shard_sizes[shard] for shard in shards})
