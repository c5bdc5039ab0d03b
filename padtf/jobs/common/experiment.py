"""A directory of runs that one command trains. Repeating the command trains only the missing runs."""

from __future__ import annotations

import contextlib
import hashlib
import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypedDict

from padtf.datasets import select_folds
from padtf.errors import ConfigurationError, PadError
from padtf.evaluation.figures import Figures
from padtf.evaluation.storage import get_seed_directory
from padtf.files.digest import compute_file_digest
from padtf.files.directories import create_gitignored_directory, lock_directory, require_unused_directory
from padtf.files.paths import AnyPath, parse_path
from padtf.files.versioned_json import VersionedFormat
from padtf.jobs.common.model_discovery import find_seed_directories
from padtf.jobs.evaluate import plan_evaluation, run_evaluation
from padtf.jobs.evaluate_all import OVERVIEW_FILE
from padtf.jobs.train import train
from padtf.logging_utils import logger
from padtf.recipes import DEFAULT_RECIPE, configure_recipe, load_recipe
from padtf.records.dataset import Records
from padtf.runs.ready import open_run
from padtf.runs.run import DEFAULT_RUNS_DIRECTORY, WEIGHTS_FILE, Run, find_runs, iter_numbered_paths

EXPERIMENT_FORMAT = VersionedFormat("padtf-experiment", 1)
EXPERIMENT_FILE = "experiment.json"
MAX_SEED = 2**31 - 1


class _StoredExperiment(TypedDict):
    command: str
    models: dict[str, dict[str, Any]]  # `TrainingSpec.compute_identity()` by subdirectory name


@dataclass(frozen=True)
class TrainingSpec:
    """The arguments of `train`, except the seed and the output directory.

    `implied_options` are defaults for `options` that the command fixes, so they are not part of the identity.
    """

    sources: Sequence[Records]
    options: Mapping[str, Any]
    implied_options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def fold_count(self) -> int:
        return len(
            select_folds(self.sources[0].settings.reader, self.options.get("protocol"), self.options.get("fold"))
        )

    def is_trained(self, directory: AnyPath) -> bool:
        return sum(run.is_finished for run in find_runs(directory)) >= self.fold_count

    def inherit_recipe(self, directories: Iterable[AnyPath]) -> TrainingSpec:
        """Return this spec with the recipe of a finished run in `directories`, whose defaults may be older."""
        run = next((run for directory in directories for run in _iter_finished_runs(directory)), None)
        if run is None or self.options.get("init") or not isinstance(self.options.get("recipe") or "", str):
            return self
        return replace(self, options={**self.options, "recipe": load_recipe(run)})

    def compute_identity(self) -> dict[str, Any]:
        """Return a JSON value that identifies the training, apart from its seed.

        Data and weights are identified by content, so a moved project resumes and a modified one does not.
        """
        specified_options = {key: value for key, value in self.options.items() if value is not None and value != ()}
        options = {key: value for key, value in specified_options.items() if key not in ("records", "strategy")}
        if init := options.get("init"):
            options["init"] = compute_file_digest(open_run(init).directory / WEIGHTS_FILE)
        if (weights := options.get("weights")) and Path(weights).is_file():
            options["weights"] = compute_file_digest(Path(weights))
        data = [[source.name, _compute_dataset_fingerprint(source)] for source in self.sources]
        return dict(json.loads(json.dumps({"datasets": data, "options": options}, default=repr)))


def find_records(datasets: str | Sequence[str], records: str | AnyPath | None) -> list[Records]:
    """Open the prepared records of each distinct name in `datasets`."""
    names = [datasets] if isinstance(datasets, str) else datasets
    sources = (Records.find(name, None if records is None else parse_path(records)) for name in names)
    return list({source.name: source for source in sources}.values())


def validate_seeds(seeds: Sequence[int]) -> list[int]:
    """Return `seeds` as a list. An invalid seed raises here, before hours of training on the preceding ones."""
    if not seeds or not all(0 <= seed <= MAX_SEED for seed in seeds):
        raise ConfigurationError(f"--seed must be from 0 to {MAX_SEED}, got {list(seeds)}")
    if len(set(seeds)) < len(seeds):
        raise ConfigurationError(f"--seed has duplicate values, which would train identical runs: got {list(seeds)}")
    return list(seeds)


def get_recipe_name(options: Mapping[str, Any]) -> str:
    """Return the name of the recipe that `options` select, for use in a directory name."""
    if init := options.get("init"):
        return str(open_run(init).settings["recipe"]["name"])
    recipe = options.get("recipe") or DEFAULT_RECIPE
    return configure_recipe(recipe).name if isinstance(recipe, str) else str(recipe.name)


@contextlib.contextmanager
def open_experiment(
    command: str,
    specs: Mapping[str, TrainingSpec],
    out: str | AnyPath | None,
    stem: str,
    is_complete: Callable[[AnyPath], bool],
) -> Iterator[AnyPath]:
    """Yield the locked experiment directory: `out`, or else that of the same interrupted job, or else a new one.

    `specs` is keyed by subdirectory name. A later command may add specs and seeds, but not change a finished one.
    """
    if any(spec.options.get("strategy") == "multi-worker" for spec in specs.values()):
        raise ConfigurationError(
            "--strategy multi-worker trains one run: use a separate `padtf train` command for each"
        )
    identities = {name: spec.compute_identity() for name, spec in specs.items()}

    def read_experiment(directory: AnyPath) -> _StoredExperiment | None:
        path = directory / EXPERIMENT_FILE
        return EXPERIMENT_FORMAT.load(path, _StoredExperiment) if path.exists() else None

    def is_usable(directory: AnyPath) -> bool:
        with contextlib.suppress(PadError):
            return not directory.exists() or (
                read_experiment(directory) == {"command": command, "models": identities} and not is_complete(directory)
            )
        return False

    directory = parse_path(out) if out else next(filter(is_usable, iter_numbered_paths(DEFAULT_RUNS_DIRECTORY, stem)))
    if read_experiment(directory) is None:
        require_unused_directory(directory)
    is_new = not directory.exists()
    try:
        with lock_directory(directory):
            previous = read_experiment(directory) or {"command": command, "models": {}}
            # For a subdirectory without a finished run, `train` decides whether it can resume.
            finished = {
                name: identity
                for name, identity in previous["models"].items()
                if any(_iter_finished_runs(directory / name))
            }
            if previous["command"] != command or any(
                identities.get(name, identity) != identity for name, identity in finished.items()
            ):
                raise ConfigurationError(
                    f"{directory} contains runs with other settings or data: pass another --out, or remove it"
                )
            create_gitignored_directory(directory)
            EXPERIMENT_FORMAT.write(
                directory / EXPERIMENT_FILE, {"command": command, "models": previous["models"] | identities}
            )
            yield directory
    except PadError:
        if is_new and isinstance(directory, Path) and not any(map(Path.is_dir, directory.iterdir())):
            shutil.rmtree(directory)  # An option was rejected before any run started.
        raise


def train_missing_seeds(spec: TrainingSpec, seeds: Sequence[int], directory: AnyPath) -> list[Run]:
    """Train those of `seeds` that have not finished in `directory`, and return the runs of all `seeds`."""
    seed_directories = [get_seed_directory(directory, seed) for seed in seeds]
    for seed, seed_directory in zip(seeds, seed_directories, strict=True):
        if spec.is_trained(seed_directory):
            logger.info(f"{seed_directory} is already trained")
        else:
            options = {**spec.implied_options, **spec.options}
            train([source.name for source in spec.sources], seed=seed, out=str(seed_directory), **options)
    return [run for seed_directory in seed_directories for run in find_runs(seed_directory)]


def train_and_evaluate(spec: TrainingSpec, seeds: Sequence[int], directory: AnyPath, test: Records) -> Figures:
    """Train the missing `seeds`, and evaluate all of them on `test` as one model."""
    train_missing_seeds(spec, seeds, directory)
    seed_directories = [get_seed_directory(directory, seed) for seed in seeds]
    plan = plan_evaluation(test.name, test.directory, spec.options.get("protocol"), None, directory, seed_directories)
    return run_evaluation(plan._replace(model_label=directory.name), directory / "evaluations" / test.name)


def has_overview(directory: AnyPath) -> bool:
    return (directory / OVERVIEW_FILE).exists()


def _iter_finished_runs(directory: AnyPath) -> Iterator[Run]:
    return (run for seed in find_seed_directories(directory) for run in find_runs(seed) if run.is_finished)


def _compute_dataset_fingerprint(source: Records) -> str:
    """Hash the content, labels, splits and frame counts of the entries of `source`."""
    rows = [
        (
            entry.digest,
            entry.sample.species,
            entry.sample.label,
            entry.sample.subject,
            entry.sample.split,
            len(entry.frames),
        )
        for entry in source.entries
    ]
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:24]
