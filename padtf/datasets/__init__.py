"""The reader registry, dataset scanning, and the selection of protocols and folds."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

from padtf.datasets.base import ATTACK, BONA_FIDE, SPLITS, UNLABELLED, Dataset, Protocol, Sample
from padtf.datasets.image_folder import scan_image_folder, scan_unlabelled
from padtf.datasets.splits import assign_missing_splits
from padtf.errors import ConfigurationError, DatasetError
from padtf.registry import Registry

DATASETS: Registry[Dataset] = Registry(
    "reader",
    "padtf.datasets",
    "scan",
    {
        "replay_mobile": "padtf.datasets.replay_mobile:DATASET",
        "oulu_npu": "padtf.datasets.oulu_npu:DATASET",
        "siw": "padtf.datasets.siw:DATASET",
        "casia_fasd": "padtf.datasets.casia_fasd:DATASET",
        "nuaa": "padtf.datasets.nuaa:DATASET",
        "replay_attack": "padtf.datasets.replay_attack:DATASET",
        "msu_mfsd": "padtf.datasets.msu_mfsd:DATASET",
        "celeba_spoof": "padtf.datasets.celeba_spoof:DATASET",
        "folder": "padtf.datasets.image_folder:DATASET",
    },
)


def get_dataset(name: str) -> Dataset:
    """Return the reader that is registered as `name`."""
    return DATASETS.get_required(name)


def scan_dataset(
    reader: str, root: Path, bona_fide: int | None = None, *, unlabelled: bool = False
) -> tuple[Path, list[Sample]]:
    """Return the dataset's root directory and the samples of all protocols, without opening any media.

    `bona_fide` is the numeric label (0 or 1) of the bona fide class in a manifest or a YOLO dataset.
    """
    dataset = get_dataset(reader)
    if not root.exists():
        raise DatasetError(f"{root} does not exist")
    if unlabelled:
        if reader != "folder" or bona_fide is not None:
            raise ConfigurationError("--unlabelled requires --dataset folder, and excludes --bona-fide")
        return root, scan_unlabelled(root)
    if bona_fide is None:
        root, samples = dataset.scan(root)
    elif reader == "folder":
        root, samples = scan_image_folder(root, bona_fide)
    else:
        raise ConfigurationError(f"--bona-fide requires --dataset folder: the reader {reader} defines its own labels")
    if invalid := next((sample for sample in samples if sample.split not in ("", *SPLITS)), None):
        raise DatasetError(
            f"the reader {reader} assigns {invalid.path} to the split '{invalid.split}': "
            f"the splits are {', '.join(SPLITS)}"
        )
    if invalid := next((sample for sample in samples if sample.label == UNLABELLED), None):
        raise DatasetError(f"the label of {invalid.path} is neither {BONA_FIDE} nor {ATTACK}")
    samples = _deduplicate_samples(reader, samples)
    for label in (BONA_FIDE, ATTACK) if dataset.official else (BONA_FIDE,):  # a threshold needs no attacks
        if not any(sample.label == label for sample in samples):
            raise DatasetError(f"{root} contains no images or videos of the class {label}")
    return root, samples


def _deduplicate_samples(reader: str, samples: Sequence[Sample]) -> list[Sample]:
    """Drop identical repeats, and reject a path with conflicting fields: records are keyed by path."""
    by_path: dict[str, Sample] = {}
    for sample in samples:
        first = by_path.setdefault(posixpath.normpath(sample.path), sample)
        for name in () if first is sample else (field.name for field in fields(Sample) if field.name != "path"):
            if getattr(first, name) != getattr(sample, name):
                raise DatasetError(
                    f"the reader {reader} lists {sample.path} twice, with {name} '{getattr(first, name)}' and "
                    f"'{getattr(sample, name)}': return one Sample for each file"
                )
    return list(by_path.values())


@dataclass(frozen=True)
class ProtocolFold:
    """One fold of one protocol."""

    reader: str
    protocol: str
    fold: int

    @property
    def definition(self) -> Protocol:
        return get_dataset(self.reader).protocols[self.protocol]

    @property
    def title(self) -> str:
        return f"protocol {self.protocol}" + (f", fold {self.fold}" if len(self.definition.folds) > 1 else "")

    def filter_samples(self, samples: Sequence[Sample]) -> list[Sample]:
        """Return the samples that belong to this fold."""
        if self.definition.lists:
            return self._select_listed_samples(samples, self.definition.lists[self.fold - 1])
        predicate = self.definition.keeps
        return [sample for sample in samples if predicate(sample, self.fold)]

    def _select_listed_samples(self, samples: Sequence[Sample], name: str) -> list[Sample]:
        """Return the samples in the protocol list `name`, each with the split that the list assigns."""
        splits = ((s, dict(item.split("=") for item in s.listed.split()).get(name)) for s in samples)
        if not (selected := [replace(sample, split=split) for sample, split in splits if split]):
            raise DatasetError(
                f"{self.reader}, {self.title}, needs the dataset's lists in {name}/: check that they exist, "
                "and run `padtf prepare` again"
            )
        return selected

    def assign_splits(self, samples: Sequence[Sample]) -> tuple[list[Sample], str | None]:
        """Return this fold's samples with splits, and the grouping key of the generated splits, or None."""
        if self.definition.is_cross_dataset:
            selected = self.filter_samples(samples)
            return [replace(sample, split="train") if sample.split == "test" else sample for sample in selected], None
        if self.definition.lists:
            return assign_missing_splits(self.filter_samples(samples), required_splits=("dev",))
        if get_dataset(self.reader).official:
            # Split before filtering, so that all protocols share the same dev subjects.
            samples, unit = assign_missing_splits(samples, required_splits=("dev",))
            return self.filter_samples(samples), unit
        return assign_missing_splits(samples, required_splits=("dev", "test"))

    def assign_train_only_splits(self, samples: Sequence[Sample]) -> list[Sample]:
        """Return this fold's samples, all in train except those of the dataset's own test split."""
        keeps_test = not self.definition.is_cross_dataset
        return [
            sample if keeps_test and sample.split == "test" else replace(sample, split="train")
            for sample in self.filter_samples(samples)
        ]

    def select_test_samples(self, samples: Sequence[Sample]) -> list[Sample]:
        """Return the samples of this fold's official test split, or all of them for a cross-dataset target."""
        is_target = self.definition.is_cross_dataset
        return [sample for sample in self.filter_samples(samples) if is_target or sample.split == "test"]

    def select_for_other_dataset(self, reader: str) -> ProtocolFold:
        """Return the fold of a dataset of `reader` that is trained together with this fold.

        That is its default protocol, unless both readers share this cross-dataset protocol.
        """
        is_shared = self.definition.is_cross_dataset and self.protocol in get_dataset(reader).protocols
        return select_folds(reader, self.protocol if is_shared else None)[0]

    def describe_count_mismatch(self, samples: Sequence[Sample]) -> str | None:
        """Describe how the sample counts differ from the official ones. Return None if they match."""
        expected_counts = self.definition.counts[self.fold - 1]
        actual_counts = Counter(
            (s.split if s.split in expected_counts else "train", s.label) for s in self.filter_samples(samples)
        )
        mismatches = [
            f"{split} has {actual_counts[split, label]} {label} instead of {count}"
            for split, counts in expected_counts.items()
            for label, count in zip((BONA_FIDE, ATTACK), counts, strict=True)
            if actual_counts[split, label] != count
        ]
        return (
            f"{self.reader}, {self.title}, differs from the official counts: {'; '.join(mismatches)}"
            if mismatches
            else None
        )


def select_folds(reader: str, protocol: str | None = None, fold: int | None = None) -> list[ProtocolFold]:
    """Return `fold`, or all folds if it is None, of `protocol` or of the reader's default protocol."""
    protocols = get_dataset(reader).protocols
    name_by_lowercase = {name.lower(): name for name in protocols}
    protocol = next(iter(protocols)) if protocol is None else name_by_lowercase.get(str(protocol).lower(), protocol)
    if protocol not in protocols:
        raise ConfigurationError(f"{reader} has no protocol '{protocol}': choose from {', '.join(protocols)}")
    folds = protocols[protocol].folds
    if fold is not None and fold not in folds:
        raise ConfigurationError(
            f"{reader}, protocol {protocol}, has no fold {fold}: it has {len(folds)}, counted from 1"
        )
    return [ProtocolFold(reader, protocol, fold_number) for fold_number in folds if fold in (None, fold_number)]
