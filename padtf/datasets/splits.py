"""Deterministic generation of the splits that a dataset lacks."""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from padtf.datasets.base import ATTACK, BONA_FIDE, Sample
from padtf.errors import DatasetError

HOLDOUT_FRACTION = 0.2  # of each class, for each generated split

# Samples with equal keys share a split. The keys are in order of preference.
GROUPING_KEYS: dict[str, Callable[[Sample], str]] = {
    "subject": lambda sample: sample.subject,
    "clip": lambda sample: sample.clip or sample.path,
}


def assign_missing_splits(
    samples: Sequence[Sample], *, required_splits: Sequence[str]
) -> tuple[list[Sample], str | None]:
    """Generate each missing split in `required_splits` from train.

    Returns the samples and the name of the grouping key, which is None if no split was generated.
    """
    existing_splits = {sample.split for sample in samples} - {""}
    if existing_splits and (unassigned := next((sample for sample in samples if not sample.split), None)):
        raise DatasetError(f"{unassigned.path} has no split, while other files do: give every file a split, or none")
    missing_splits = [split for split in required_splits if split not in existing_splits]
    candidates = [sample for sample in samples if sample.split in ("", "train")]
    if not missing_splits or not candidates:
        return list(samples), None
    if all(sample.label == BONA_FIDE for sample in samples):  # threshold-only data needs no holdout
        return [replace(sample, split=sample.split or "train") for sample in samples], None
    for key_name, get_key in GROUPING_KEYS.items():
        if all(map(get_key, candidates)) and (split_by_group := _assign_groups(candidates, get_key, missing_splits)):
            return [
                replace(s, split=split_by_group[get_key(s)]) if s.split in ("", "train") else s for s in samples
            ], key_name
    counts = Counter(label for label, _ in {(sample.label, GROUPING_KEYS["clip"](sample)) for sample in candidates})
    raise DatasetError(
        f"too few recordings to have both classes in train, {' and '.join(missing_splits)}: "
        f"there are {counts[BONA_FIDE]} bona fide and {counts[ATTACK]} attacks. "
        f"Record at least {len(missing_splits) + 1} separate videos of each "
        "class, of different people if you can. The images in one subdirectory count as one recording"
    )


def _assign_groups(
    candidates: list[Sample], get_key: Callable[[Sample], str], missing_splits: list[str]
) -> dict[str, str] | None:
    """Return the split of each group, or None if a split would lack a class. Independent of sample order."""
    counts_by_group: dict[str, Counter[str]] = defaultdict(Counter)
    for sample in candidates:
        counts_by_group[get_key(sample)][sample.label] += 1
    total_counts = Counter(sample.label for sample in candidates)
    groups = sorted(counts_by_group, key=lambda group: hashlib.sha256(group.encode(errors="surrogateescape")).digest())
    split_by_group: dict[str, str] = {}
    counts_by_split: dict[str, Counter[str]] = {split: Counter() for split in ("train", *missing_splits)}

    def assign_group(group: str, split: str) -> None:
        split_by_group[group] = split
        counts_by_split[split] += counts_by_group[group]

    # Groups with both classes come first, so that each split gets both classes from the fewest groups.
    for split in counts_by_split:
        for group in sorted(groups, key=lambda group: -len(counts_by_group[group])):
            if group not in split_by_group and not counts_by_group[group].keys() & counts_by_split[split].keys():
                assign_group(group, split)
        if len(counts_by_split[split]) < 2:
            return None

    def has_capacity(group: str, split: str) -> bool:
        return all(
            counts_by_split[split][label] + count / 2 <= HOLDOUT_FRACTION * total_counts[label]
            for label, count in counts_by_group[group].items()
        )

    for group in groups:
        if group not in split_by_group:
            assign_group(group, next((split for split in missing_splits if has_capacity(group, split)), "train"))
    return split_by_group
