"""Detection and removal of byte-identical files."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from padtf.datasets.base import Sample
from padtf.errors import DatasetError
from padtf.records.shard_index import Entry

_SPLIT_PRIORITY = ("test", "dev", "train", "")  # the first split keeps its copy, so the test split is unchanged


def find_duplicates(entries: Sequence[Entry]) -> list[list[Sample]]:
    """Return each group of identical files, with the sample to retain first."""
    by_digest = defaultdict(list)
    for entry in entries:
        by_digest[entry.digest].append(entry.sample)
    groups = (samples for digest, samples in by_digest.items() if digest and len(samples) > 1)
    return sorted((sorted(group, key=_get_priority) for group in groups), key=lambda group: group[0].path)


def _get_priority(sample: Sample) -> tuple[int, str]:
    return _SPLIT_PRIORITY.index(sample.split), sample.path


def has_conflicting_labels(samples: Sequence[Sample]) -> bool:
    return len({sample.label for sample in samples}) > 1


def spans_splits(samples: Sequence[Sample]) -> bool:
    return len({sample.split for sample in samples}) > 1


def drop_duplicates(name: str, entries: Sequence[Entry], notes: list[str]) -> list[Entry]:
    """Retain one entry of each group of identical files, and append a summary to `notes`."""
    groups = find_duplicates(entries)
    if conflicts := list(filter(has_conflicting_labels, groups)):
        first = conflicts[0][0]
        second = next(sample for sample in conflicts[0] if sample.label != first.label)
        raise DatasetError(
            f"{first.path} and {second.path} are identical, but labelled {first.label} and {second.label}: "
            f"remove one and prepare again. There are {len(conflicts)} such files, which `padtf prepare` lists"
        )
    dropped_paths = {sample.path for _, *duplicates in groups for sample in duplicates}
    if dropped_paths:
        note = f"{len(dropped_paths)} files of {name} are copies of others, and were skipped."
        if cross_split_count := sum(
            sample.split != retained.split for retained, *duplicates in groups for sample in duplicates
        ):
            note += f" {cross_split_count} of them were in another split than the retained copy (test, or else dev)."
        notes.append(note)
    return [entry for entry in entries if entry.sample.path not in dropped_paths]
