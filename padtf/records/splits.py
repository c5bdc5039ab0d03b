"""Selects the train, dev and test subsets of records, and prevents leakage between them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from padtf.datasets import DATASETS, ProtocolFold
from padtf.datasets.base import SPLITS
from padtf.datasets.splits import GROUPING_KEYS
from padtf.errors import DatasetError
from padtf.logging_utils import format_truncated_list
from padtf.records.dataset import Records
from padtf.records.duplicates import drop_duplicates
from padtf.records.label_leakage import detect_size_leakage
from padtf.records.subset import Subset

SUBJECT_OVERLAP_NOTE = (
    "has too few or unknown subjects, so it was split by video or image. The same people and locations can then "
    "occur in several splits, and the metrics may be optimistic."
)


class TrainingSplits(NamedTuple):
    subsets: dict[str, Subset]  # train, dev and test
    notes: list[str]  # caveats for the report
    is_split_by_subject: bool  # also True if the dataset defines the splits


def select_training_splits(records: Records, selection: ProtocolFold, *, train_only: bool = False) -> TrainingSplits:
    """Return the train, dev and test subsets of `records` for the fold `selection`. `train_only` leaves dev empty."""
    entries, notes = list(records.entries), list[str]()
    is_custom = not DATASETS[selection.reader].official
    if is_custom:
        entries = drop_duplicates(records.name, entries, notes)
    if records.unlabelled:
        return TrainingSplits(
            {name: Subset(records, entries if name == "train" else []) for name in SPLITS}, notes, True
        )
    by_path = {entry.sample.path: entry for entry in entries}
    samples = [entry.sample for entry in entries]
    samples, grouping_key = (
        (selection.assign_train_only_splits(samples), None) if train_only else selection.assign_splits(samples)
    )
    if not (is_split_by_subject := grouping_key in (None, "subject")):
        notes.append(f"{records.name} {SUBJECT_OVERLAP_NOTE}")
    if mismatch := selection.describe_count_mismatch([entry.sample for entry in records.entries]):
        notes.append(mismatch)
    entries_by_split = {name: [by_path[sample.path] for sample in samples if sample.split == name] for name in SPLITS}
    subsets = {name: Subset(records, entries_by_split[name]) for name in SPLITS}
    subsets["train"] = replace(subsets["train"], first_frames=selection.definition.train_frames)
    if is_custom and (leakage := detect_size_leakage(entries)):
        notes.append(f"In {records.name}, {leakage}")
    return TrainingSplits(subsets, notes, is_split_by_subject)


def drop_cross_split_entries(subsets: Mapping[str, list[Subset]], notes: list[str]) -> dict[str, list[Subset]]:
    """Drop train files that are also in dev or test, and dev files that are also in test.

    This is not an error, because published benchmarks contain such duplicates.
    """
    later_digests: set[str] = set()
    filtered_subsets = {}
    for split in reversed(SPLITS):
        if duplicate_paths := [
            entry.sample.path for subset in subsets[split] for entry in subset.entries if entry.digest in later_digests
        ]:
            notes.append(
                f"{len(duplicate_paths)} files were removed from {split}, as identical files are in a later split: "
                f"{format_truncated_list(duplicate_paths)}"
            )
        filtered_subsets[split] = [
            replace(subset, entries=[entry for entry in subset.entries if entry.digest not in later_digests])
            for subset in subsets[split]
        ]
        later_digests |= {entry.digest for subset in subsets[split] for entry in subset.entries if entry.digest}
    return filtered_subsets


def require_labels(records: Records) -> None:
    if records.unlabelled:
        raise DatasetError(
            f"{records.name} has no labels, so no errors can be counted on it: test on a labelled dataset"
        )


def select_test_subset(
    records: Records, selection: ProtocolFold, seen_digests: Mapping[str, str], *, is_foreign: bool = False
) -> tuple[Subset, list[str]]:
    """Return the test subset and its caveats, for a model that was trained or tuned on `seen_digests`.

    `is_foreign` means that `records` is not among the model's datasets, so all of its files are expected in test.
    """
    require_labels(records)
    entries, notes, is_official = records.entries, list[str](), DATASETS[selection.reader].official
    seen_samples = [entry.sample for entry in entries if entry.digest in seen_digests]
    if not is_official:
        entries = drop_duplicates(records.name, entries, notes)
    if is_official or any(entry.sample.split == "test" for entry in entries):
        test_paths = {sample.path for sample in selection.select_test_samples([entry.sample for entry in entries])}
        test_entries = [entry for entry in entries if entry.sample.path in test_paths]
        if leaked_paths := [entry.sample.path for entry in test_entries if entry.digest in seen_digests]:
            raise DatasetError(
                f"the model was trained or tuned on test files of {records.name}: {format_truncated_list(leaked_paths)}"
            )
        if mismatch := selection.describe_count_mismatch([entry.sample for entry in entries]):
            notes.append(mismatch)
    else:
        # Without an explicit test split, use all unseen groups, so that added files cause no leakage.
        unseen_entries = [entry for entry in entries if entry.digest not in seen_digests]
        for get_key in GROUPING_KEYS.values():
            seen_keys = {get_key(sample) for sample in seen_samples}
            test_entries = [entry for entry in unseen_entries if get_key(entry.sample) not in seen_keys]
            if "" not in seen_keys and len({entry.sample.label for entry in test_entries}) == 2:
                break
        if is_foreign and len(test_entries) < len(entries):
            notes.append(
                f"Only {len(test_entries)} of {len(entries)} files of {records.name} are tested: "
                f"the model was trained or tuned on copies of {len(entries) - len(unseen_entries)}, and "
                f"{len(unseen_entries) - len(test_entries)} more share a subject "
                "or clip with those."
            )
    if not test_entries:
        raise DatasetError(f"{records.name}, {selection.title}, has no test files that the model has not seen")
    if shared_subjects := {entry.sample.subject for entry in test_entries} & {
        sample.subject for sample in seen_samples
    } - {""}:
        notes.append(
            f"{len(shared_subjects)} of the test subjects were also in train or dev, so the metrics may be optimistic."
        )
    return Subset(records, test_entries), notes
