"""Roboflow exports: one label table per split, and augmented copies of each source image."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from padtf.datasets.base import SPLITS, Sample
from padtf.datasets.csv_manifest import read_csv_manifest
from padtf.datasets.label_parsing import SPLIT_ALIASES
from padtf.files.text import normalize_token
from padtf.logging_utils import emit_warning, format_truncated_list

_TABLE_FILE = "_classes.csv"
_AUGMENTED_COPY_PATTERN = re.compile(r"([^/]+?)\.rf\.[0-9A-Za-z][^/]*$")  # ann.jpg -> ann_jpg.rf.HASH.jpg


def read_roboflow_tables(root: Path, tables: list[str], bona_fide: int | None) -> list[Sample] | None:
    """Read the tables in train/, valid/ and test/. Return None for any other layout."""
    directories = [PurePosixPath(table).parent for table in tables if PurePosixPath(table).name == _TABLE_FILE]
    if len({directory.parent for directory in directories}) != 1 or not all(
        normalize_token(directory.name) in SPLIT_ALIASES for directory in directories
    ):
        return None
    return [
        replace(sample, path=(directory / sample.path).as_posix(), split=SPLIT_ALIASES[normalize_token(directory.name)])
        for directory in directories
        for sample in read_csv_manifest(root / directory / _TABLE_FILE, bona_fide)
    ]


def drop_cross_split_duplicates(samples: list[Sample]) -> list[Sample]:
    """Keep the augmented copies of an image only in the last split that has any, matching them by name.

    If dev or test is still to be split from train, train keeps one copy of each image.
    """
    copies_by_source = defaultdict(list)
    for sample in samples:
        if match := _AUGMENTED_COPY_PATTERN.search(sample.path):
            copies_by_source[match[1], sample.species].append(sample)
    has_dev_and_test = {"dev", "test"} <= {sample.split for sample in samples}
    dropped_paths = {
        sample.path
        for copies in copies_by_source.values()
        for sample in set(copies) - set(_select_copies(copies, has_dev_and_test))
    }
    if dropped_paths:
        emit_warning(
            f"skipped {len(dropped_paths)} augmented copies that could leak into another split: "
            f"{format_truncated_list(sorted(dropped_paths))}"
        )
    return [sample for sample in samples if sample.path not in dropped_paths]


def _select_copies(copies: Sequence[Sample], has_dev_and_test: bool) -> list[Sample]:
    """Return the `copies` in the last split, or only one of them if that split may still be divided."""
    last_split = max((sample.split for sample in copies), key=("", *SPLITS).index)
    selected = [sample for sample in copies if sample.split == last_split]
    return selected if has_dev_and_test or last_split in ("dev", "test") else selected[:1]
