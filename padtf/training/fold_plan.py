"""Selects the training and dev data of each fold, and the directory of a new or resumed run."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from padtf.datasets import ProtocolFold, select_folds
from padtf.datasets.base import SPLITS
from padtf.errors import ConfigurationError, DatasetError, PadError
from padtf.files.directories import require_unused_directory
from padtf.files.paths import AnyPath
from padtf.records.dataset import Records
from padtf.records.splits import drop_cross_split_entries, select_training_splits
from padtf.records.subset import Subset, count_nonempty_subsets
from padtf.runs.run import (
    CHECKPOINTS_DIRECTORY,
    DEFAULT_RUNS_DIRECTORY,
    Run,
    find_runs,
    iter_numbered_paths,
    read_seen_digests,
)
from padtf.runs.schema import RunDataset, RunSettings

_FINGERPRINT_LENGTH = 24  # hexadecimal digits


@dataclass(frozen=True)
class FoldPlan:
    """The data of one fold."""

    train: list[Subset]  # one for each labelled dataset
    dev: list[Subset]  # likewise; empty for a dataset that is only trained on
    unlabelled: list[Subset]  # one for each unlabelled dataset
    datasets: list[RunDataset]  # for the run's settings
    seen_digests: dict[str, str]  # the split of each file, including those of parent runs
    notes: list[str]
    is_split_by_subject: bool
    parent_trained_digests: set[str]  # dev files that the parent run had in dev, and also trained on

    @property
    def dev_frame_count(self) -> int:
        return sum(1 for subset in self.dev for _ in subset.iter_single_face_frames())


def plan_folds(
    sources: list[Records],
    protocol: str | None,
    fold: int | None,
    parent_run: Run | None,
    *,
    merge_train_into_dev: bool,
    train_only: Collection[str] = (),
) -> list[FoldPlan]:
    """Plan each fold of `protocol`, which applies to `sources[0]`. For the others, see `select_for_other_dataset`.

    Files that `parent_run` has in its train split are excluded from dev, as are the datasets named in `train_only`.
    """
    selections = select_folds(sources[0].settings.reader, protocol, fold)
    other_selections = [selections[0].select_for_other_dataset(source.settings.reader) for source in sources[1:]]
    parent_splits = read_seen_digests(parent_run.directory) if parent_run else {}
    has_trained_on_dev = parent_run is not None and parent_run.result.get("trained_on_dev", False)
    trained_dev_digests = {digest for digest, split in parent_splits.items() if has_trained_on_dev and split == "dev"}
    return [
        _plan_fold(
            sources,
            [selection, *other_selections],
            parent_splits,
            trained_dev_digests,
            merge_train_into_dev,
            train_only,
        )
        for selection in selections
    ]


def get_default_run_directory(stem: str, fold_settings: list[RunSettings]) -> Path:
    """Return the `stem`-NNN directory in which this job was interrupted, or else the first unused one."""

    def is_usable(directory: Path) -> bool:
        try:
            require_resumable(directory, fold_settings)
        except PadError:
            return False
        # A run with other settings and no checkpoint can belong to a concurrent job that has just started.
        expected_settings = [_normalize_settings(settings) for settings in fold_settings]
        return all(_normalize_settings(run.settings) in expected_settings for run in find_runs(directory))

    return next(filter(is_usable, iter_numbered_paths(DEFAULT_RUNS_DIRECTORY, stem)))


def require_resumable(directory: AnyPath, fold_settings: list[RunSettings]) -> None:
    """Raise ConfigurationError unless `directory` is unused, or contains an unfinished job with `fold_settings`."""
    runs, is_single_fold = find_runs(directory), len(fold_settings) == 1
    if not runs:
        if is_single_fold or not (directory / "fold-1").exists():
            require_unused_directory(directory)
        return
    if len(runs) >= len(fold_settings) and all(run.is_finished for run in runs):
        raise ConfigurationError(f"{directory} already holds a finished run: pass another --out, or remove it")
    # A job that failed before its first checkpoint has no state to lose, so a corrected command may replace it.
    has_progress = any(run.is_finished or (run.directory / CHECKPOINTS_DIRECTORY).exists() for run in runs)
    actual_settings = [_normalize_settings(run.settings) for run in runs]
    expected_settings = [_normalize_settings(settings) for settings in fold_settings[: len(runs)]]
    has_same_layout = (runs[0].directory == directory) == is_single_fold
    if (has_progress and actual_settings != expected_settings) or not has_same_layout:
        raise ConfigurationError(
            f"{directory} holds a run with other settings or data: pass another --out, or remove it"
        )


def _plan_fold(
    sources: list[Records],
    selections: list[ProtocolFold],
    parent_splits: Mapping[str, str],
    trained_dev_digests: set[str],
    merge_train_into_dev: bool,
    train_only: Collection[str],
) -> FoldPlan:
    """Plan one fold. `selections` has the protocol and fold of each of `sources`."""
    source_splits = [
        select_training_splits(source, selection, train_only=source.name in train_only)
        for source, selection in zip(sources, selections, strict=True)
    ]
    notes = [note for splits in source_splits for note in splits.notes]
    subsets = drop_cross_split_entries(
        {split: [splits.subsets[split] for splits in source_splits] for split in SPLITS}, notes
    )
    train_subsets, dev_subsets, unlabelled_subsets, datasets = [], [], [], []
    seen_digests = {**parent_splits, **dict.fromkeys(trained_dev_digests, "train")}
    for source, selection, train, dev in zip(sources, selections, subsets["train"], subsets["dev"], strict=True):
        # A cross-dataset protocol generates no dev split for a benchmark that has none.
        lacks_dev = selection.definition.is_cross_dataset and not dev.entries and not merge_train_into_dev
        if source.unlabelled or source.name in train_only or lacks_dev:
            if not any(train.iter_single_face_frames()):
                raise DatasetError(f"{source.name} has no frame with exactly one face outside dev and test")
        else:
            train, dev = _select_labelled_subsets(train, dev, parent_splits, merge_train_into_dev)
        if source.unlabelled:
            unlabelled_subsets.append(train)
        else:
            train_subsets.append(train)
            dev_subsets.append(dev)
        subsets_by_split = {"train": train, "dev": dev}
        for split, subset in subsets_by_split.items():
            seen_digests |= {entry.digest: split for entry in subset.entries if entry.digest}
        datasets.append(_describe_dataset(source, selection, subsets_by_split))
    if dev_subsets and not count_nonempty_subsets(dev_subsets):
        raise DatasetError(
            f"{', '.join(subset.records.name for subset in dev_subsets)} would only be trained on, which leaves no dev "
            "split for the threshold: add a --dataset that has one"
        )
    parent_trained_digests = {entry.digest for subset in dev_subsets for entry in subset.entries} & trained_dev_digests
    if parent_trained_digests and not merge_train_into_dev:
        notes.append(
            f"The --init run has trained on {len(parent_trained_digests)} of dev's files, "
            "so dev's metrics may be optimistic."
        )
    return FoldPlan(
        train=train_subsets,
        dev=dev_subsets,
        unlabelled=unlabelled_subsets,
        datasets=datasets,
        seen_digests=seen_digests,
        notes=notes,
        is_split_by_subject=all(splits.is_split_by_subject for splits in source_splits),
        parent_trained_digests=parent_trained_digests,
    )


def _select_labelled_subsets(
    train: Subset, dev: Subset, parent_splits: Mapping[str, str], merge_train_into_dev: bool
) -> tuple[Subset, Subset]:
    """Return (train, dev) without the parent run's training files in dev, and check that both have their classes."""
    if merge_train_into_dev:  # no weights are trained, so the train split can contribute to threshold selection
        train, dev = replace(train, entries=[]), replace(dev, entries=[*train.entries, *dev.entries])
    else:
        train.require_classes("train")
    dev = replace(dev, entries=[entry for entry in dev.entries if parent_splits.get(entry.digest) != "train"])
    dev.require_classes(
        "dev", require_attacks=not merge_train_into_dev or any(entry.sample.species for entry in dev.entries)
    )
    return train, dev


def _describe_dataset(source: Records, selection: ProtocolFold, subsets_by_split: Mapping[str, Subset]) -> RunDataset:
    """Build the run.json entry of `source`. The fingerprint covers each file's split, digest, label and frame count."""
    rows = [
        (split, entry.digest, entry.sample.label, len(entry.frames))
        for split, subset in subsets_by_split.items()
        for entry in subset.entries
    ]
    return {
        "name": source.name,
        "reader": selection.reader,
        "protocol": selection.protocol,
        "fold": selection.fold,
        "records": str(source.directory.resolve()),
        "counts": {
            split: dict(Counter(entry.sample.label for entry in subset.entries))
            for split, subset in subsets_by_split.items()
        },
        "fingerprint": hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:_FINGERPRINT_LENGTH],
    }


def _normalize_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Clear the paths of records and plug-ins, which change if a project moves. Fingerprints identify the data."""
    datasets = [dataset | {"records": None} for dataset in settings["datasets"]]
    return {**settings, "plugins": None, "datasets": datasets}
