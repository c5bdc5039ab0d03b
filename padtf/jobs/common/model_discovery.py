"""Finds the models that `evaluate` scores, and assigns each one to a fold of the test protocol."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence

from padtf.datasets import ProtocolFold, select_folds
from padtf.errors import ArtifactError, ConfigurationError, PadError
from padtf.files.paths import AnyPath
from padtf.jobs.common.scorers import RunScorer, Scorer, open_scorers
from padtf.logging_utils import emit_warning
from padtf.records.dataset import Records
from padtf.runs.run import DEFAULT_RUNS_DIRECTORY, Run, find_runs, iter_all_runs

FoldAssignments = list[tuple[Scorer, ProtocolFold]]  # one seed's scorer for each fold


def find_seed_directories(directory: AnyPath) -> list[AnyPath]:
    """Return the `seed-N` subdirectories of `directory` that contain runs, sorted by seed."""
    if not directory.is_dir():
        return []
    candidates = [path for path in directory.iterdir() if re.fullmatch(r"seed-\d+", path.name)]
    return sorted(filter(find_runs, candidates), key=lambda path: int(path.name.removeprefix("seed-")))


def find_latest_model(
    dataset: Records, protocol: str | None, fold: int | None, records_option: str | AnyPath | None
) -> list[FoldAssignments]:
    """Return the latest finished run on `dataset` for each requested fold; if it is one of several seeds, all of them.

    `records_option` is only used in the command that the error message suggests.
    """
    sibling_seed_directories = dict(_iter_seed_runs())
    finished_runs = [run for run in (*iter_all_runs(), *sibling_seed_directories) if run.is_finished]
    finished_runs.sort(key=lambda run: run.result["finished_at"], reverse=True)
    scorers = [RunScorer(run) for run in finished_runs if len(run.settings["datasets"]) == 1]
    requested_folds = select_folds(dataset.settings.reader, protocol, fold)
    candidates = [scorer for scorer in scorers if _get_training_fold(scorer, dataset) in requested_folds]
    if candidates and (directories := sibling_seed_directories.get(candidates[0].run)):
        return [assign_folds(open_scorers(path), dataset, requested_folds[0].protocol, fold) for path in directories]
    # Folds are averaged only if they have the recipe and the seed of the latest run.
    compatible_scorers = [
        scorer
        for scorer in candidates
        if all(scorer.provenance[key] == candidates[0].provenance[key] for key in ("recipe", "seed"))
    ]
    assignments: FoldAssignments = []
    for selection in requested_folds:
        match = next(
            (scorer for scorer in compatible_scorers if _get_training_fold(scorer, dataset) == selection), None
        )
        if match is None:
            options = {"dataset": dataset.name, "records": records_option, "protocol": protocol, "fold": fold}
            arguments = " ".join(
                f"--{name} {shlex.quote(str(value))}" for name, value in options.items() if value is not None
            )
            raise ArtifactError(
                f"{DEFAULT_RUNS_DIRECTORY}/ contains no finished run on {dataset.name}, {selection.title}: "
                f"run `padtf train {arguments}`, or specify one with --model"
            )
        assignments.append((match, selection))
    return [assignments]


def assign_folds(scorers: list[Scorer], dataset: Records, protocol: str | None, fold: int | None) -> FoldAssignments:
    """Assign `scorers` to folds: their training folds if they were trained on `dataset`, else each requested fold."""
    trained_folds = [(scorer, selection) for scorer in scorers if (selection := _get_training_fold(scorer, dataset))]
    if not trained_folds:
        requested_folds = select_folds(dataset.settings.reader, protocol, fold)
        if len(scorers) > 1 and len(requested_folds) > 1:
            raise ConfigurationError(
                f"both the model ({len(scorers)}) and the protocol ({len(requested_folds)}) have folds: "
                "pass one fold's directory as --model, or pass --fold"
            )
        return [(scorer, selection) for scorer in scorers for selection in requested_folds]
    first_fold = trained_folds[0][1]
    requested_folds = select_folds(dataset.settings.reader, protocol or first_fold.protocol, fold)
    assignments = [(scorer, selection) for scorer, selection in trained_folds if selection in requested_folds]
    if not assignments:
        raise ConfigurationError(f"the model was trained for {first_fold.title}, not for {requested_folds[0].title}")
    if len(scorers) > 1 and len(assignments) < len(requested_folds):
        raise ArtifactError(
            f"only {len(assignments)} of {len(requested_folds)} folds are trained: "
            "run the same `padtf train` command again"
        )
    return assignments


def has_uniform_training(seeds: Sequence[FoldAssignments]) -> bool:
    """Return whether `seeds` have the same folds and provenance, apart from the seed and the step count."""
    signatures = {
        repr([(scorer.provenance | {"seed": None, "steps": None}, selection) for scorer, selection in assignments])
        for assignments in seeds
    }
    return len(signatures) <= 1


def _get_training_fold(scorer: Scorer, dataset: Records) -> ProtocolFold | None:
    """Return the fold of `dataset` that `scorer` was trained on, or None."""
    for item in scorer.provenance["datasets"]:
        if item["name"] == dataset.name and item["reader"] == dataset.settings.reader:
            return ProtocolFold(item["reader"], item["protocol"], item["fold"])
    return None


def _iter_seed_runs() -> Iterator[tuple[Run, list[AnyPath]]]:
    """Yield each run of a multi-seed model in the default directory, with all seed directories of that model."""
    for directory in sorted(DEFAULT_RUNS_DIRECTORY.glob("*")):
        try:
            seed_directories = find_seed_directories(directory)
            yield from ((run, seed_directories) for path in seed_directories for run in find_runs(path))
        except (PadError, OSError) as error:
            emit_warning(f"skipped a run: {error}")
