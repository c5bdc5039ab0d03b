"""Reads, writes and finds run directories. A run is one trained model, with its provenance and thresholds."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import safetensors.numpy

from padtf.errors import ArtifactError, PadError
from padtf.evaluation.score_files import read_scores, write_scores
from padtf.evaluation.scores import Scores
from padtf.files.atomic import write_atomically
from padtf.files.paths import AnyPath
from padtf.files.versioned_json import VersionedFormat, convert_json
from padtf.geometry import Geometry
from padtf.logging_utils import emit_warning
from padtf.runs.migrations import migrate_recipe_settings, migrate_weights
from padtf.runs.schema import (
    DatasetSummary,
    NamedRecipe,
    RunFile,
    RunOutcome,
    RunResult,
    RunSettings,
    RunThresholds,
    SeenFile,
    has_dev_split,
)
from padtf.runs.schema import Provenance as Provenance
from padtf.runs.schema import RunDataset as RunDataset

RUN_FORMAT = VersionedFormat("padtf-run", 4)
SEEN_FORMAT = VersionedFormat("padtf-seen", 1)
RUN_FILE, WEIGHTS_FILE = "run.json", "weights.safetensors"
SEEN_FILE, DEV_SCORES_FILE = "seen.json", "scores-dev.csv"  # exports also contain these two
CHECKPOINTS_DIRECTORY = "checkpoints"
DEFAULT_RUNS_DIRECTORY = Path("runs")
TRAINED_ON_DEV_NOTE = "The model has also trained on dev, so dev's scores are from models that had not."


class Run:
    """A run directory. `settings` is written when training starts, and `result` when it finishes."""

    def __init__(self, directory: AnyPath) -> None:
        self.directory = directory
        path = directory / RUN_FILE
        content = RUN_FORMAT.read(path)
        run_file = convert_json(content, RunFile, path)
        convert_json(run_file["settings"]["recipe"], NamedRecipe, path)
        if run_file["result"]:
            convert_json(run_file["result"]["thresholds"], RunThresholds, path)
        self._version: int = content["version"]
        self._result = run_file["result"]
        self.settings = run_file["settings"]
        self.settings["recipe"] = migrate_recipe_settings(self.settings["recipe"], self._version)
        self.geometry = convert_json(self.settings["geometry"], Geometry, path)
        for field in fields(Geometry):  # A resumed run's settings must be equal, also in fields that were added later.
            self.settings["geometry"].setdefault(field.name, getattr(self.geometry, field.name))

    @classmethod
    def start(cls, directory: AnyPath, settings: RunSettings) -> Run:
        """Create an unfinished run with `settings` in `directory`."""
        RUN_FORMAT.write(directory / RUN_FILE, {"settings": settings, "result": None})
        return cls(directory)

    def finish(
        self, weights: dict[str, np.ndarray], dev: Scores | None, seen_digests: Mapping[str, str], outcome: RunOutcome
    ) -> None:
        """Write the results. run.json is written last, so that an interrupted call leaves the run unfinished."""
        write_atomically(self.directory / WEIGHTS_FILE, safetensors.numpy.save(weights))
        if dev is not None:
            write_scores(self.directory / DEV_SCORES_FILE, dev)
        SEEN_FORMAT.write(self.directory / SEEN_FILE, {"digests": seen_digests}, indent=None)
        self._result = {"finished_at": datetime.now(UTC).isoformat(), **outcome}
        RUN_FORMAT.write(self.directory / RUN_FILE, {"settings": self.settings, "result": self._result})

    @property
    def is_finished(self) -> bool:
        return self._result is not None

    @property
    def result(self) -> RunResult:
        if self._result is None:
            raise ArtifactError(f"the run {self.directory} has not finished: run the same `padtf train` command again")
        return self._result

    def require_geometry(self, geometry: Geometry) -> None:
        """Raise ArtifactError unless the run was trained on `geometry`. A monocular run ignores its rig."""
        if not any(map(self.geometry.is_compatible, (geometry, replace(geometry, rig=None)))):
            raise ArtifactError(
                f"these records have another geometry or rig than the run {self.directory} was trained on"
            )

    @property
    def provenance(self) -> Provenance:
        parent = self.settings.get("init")
        return {
            "datasets": convert_json(self.settings["datasets"], list[DatasetSummary], self.directory / RUN_FILE),
            "recipe": self.settings["recipe"],
            "seed": self.settings["seed"],
            "steps": self.result["training"].get("steps"),
            "init": parent["provenance"] if parent else None,
            "simulated": self.settings["simulated"],
            "split_by_subject": self.result["split_by_subject"],
        }

    @property
    def dev_datasets(self) -> list[RunDataset]:
        """The datasets with files in dev. Empty for the ready model, and for a run without labels."""
        return [dataset for dataset in self.settings["datasets"] if has_dev_split(dataset)]

    @functools.cached_property
    def dev(self) -> Scores:
        return read_scores(self.directory / DEV_SCORES_FILE) if self.dev_datasets else Scores.from_columns([], [])

    def load_weights(self) -> dict[str, np.ndarray]:
        """Load the weights, migrated to the current format version."""
        try:
            weights = safetensors.numpy.load((self.directory / WEIGHTS_FILE).read_bytes())
        except safetensors.SafetensorError as error:
            raise ArtifactError(f"{self.directory / WEIGHTS_FILE} is corrupt: {error}") from None
        return migrate_weights(weights, self._version)


def read_seen_digests(directory: AnyPath) -> dict[str, str]:
    """Return the split of each file that the run or export in `directory` was trained or tuned on, by digest."""
    return SEEN_FORMAT.load(directory / SEEN_FILE, SeenFile)["digests"]


def find_runs(directory: AnyPath) -> list[Run]:
    """Return the run in `directory`, or else the runs in its fold-N subdirectories."""
    if (directory / RUN_FILE).exists():
        return [Run(directory)]
    folds = sorted(path for path in directory.iterdir() if path.name.startswith("fold-")) if directory.is_dir() else []
    return [Run(fold) for fold in folds if (fold / RUN_FILE).exists()]


def get_run_title(directory: AnyPath) -> str:
    """Return the name of `directory`. A seed-N or fold-N name is ambiguous, so it is prefixed with its parent's."""
    directory = directory.resolve()
    if re.fullmatch(r"(seed|fold)-\d+", directory.name):
        return f"{get_run_title(directory.parent)}/{directory.name}"
    return directory.name


def open_single_run(directory: AnyPath) -> Run:
    """Open the run in `directory`. Raises ArtifactError if it contains none, or several folds."""
    runs = find_runs(directory)
    if not runs:
        raise ArtifactError(f"there is no run at {directory}")
    if len(runs) > 1:
        raise ArtifactError(f"{directory} holds {len(runs)} folds: name one, such as {runs[0].directory}")
    return runs[0]


def iter_all_runs() -> Iterator[Run]:
    """Yield the runs in DEFAULT_RUNS_DIRECTORY. An unreadable run is skipped with a warning."""
    for directory in sorted(DEFAULT_RUNS_DIRECTORY.glob("*")):
        try:
            yield from find_runs(directory)
        except (PadError, OSError) as error:
            emit_warning(f"skipped a run: {error}")


def iter_numbered_paths(parent_directory: Path, stem: str) -> Iterator[Path]:
    """Yield `stem`-001, `stem`-002 and so on in `parent_directory`, without end."""
    return (parent_directory / f"{stem}-{number:03d}" for number in itertools.count(1))
