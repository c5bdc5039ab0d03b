"""CelebA-Spoof. Labels come from its JSON files or, without them, from its directory names."""

from __future__ import annotations

import json
import re
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from padtf.datasets.base import (
    BONA_FIDE,
    MAX_WRAPPER_DEPTH,
    Dataset,
    Protocol,
    Sample,
    make_layout_scanner,
    make_sample,
)
from padtf.errors import DatasetError
from padtf.files.bounded_reads import read_json_bytes, read_text
from padtf.logging_utils import emit_warning

_LABEL_FILE_TEMPLATE = "metas/intra_test/{}_label.json"
_CROSS_MEDIUM_LISTS = ("metas/protocol1",)
_CROSS_CAMERA_LISTS = tuple(
    f"metas/protocol2/test_on_{quality}_quality_device" for quality in ("low", "middle", "high")
)
_SPOOF_TYPE_INDEX, _IS_SPOOF_INDEX = 40, 43  # indices into an image's 44 attributes
_SPECIES = (
    *("unknown", "photo", "poster", "a4", "face_mask", "upper_body_mask", "region_mask"),
    *("pc", "pad", "phone", "3d_mask"),
)


def _scan_celeba_spoof(root: Path) -> tuple[Path, list[Sample]]:
    """Return the root and the samples, without those whose directory contradicts their label."""
    roots = [
        file.parents[2]
        for depth in range(MAX_WRAPPER_DEPTH + 1)
        for file in root.glob("*/" * depth + _LABEL_FILE_TEMPLATE.format("train"))
    ]
    if len(roots) > 1:
        raise DatasetError(f"{root} contains {_LABEL_FILE_TEMPLATE.format('train')} {len(roots)} times: expected once")
    if roots:
        root = roots[0]
        samples = [
            sample
            for split in ("train", "test")
            for sample in _read_label_file(root / _LABEL_FILE_TEMPLATE.format(split), split)
        ]
        consistent_samples = [sample for sample in samples if ("/live/" in sample.path) == (sample.label == BONA_FIDE)]
    else:
        root, samples = _scan_directories(root)
        spoof_keys = _read_spoof_keys(root)
        consistent_samples = [
            sample for sample in samples if sample.label != BONA_FIDE or _get_image_key(sample.path) not in spoof_keys
        ]
    if len(consistent_samples) < len(samples):
        emit_warning(f"skipped {len(samples) - len(consistent_samples)} images whose directory contradicts their label")
    listed = _read_protocol_lists(root)
    if unknown_keys := listed.keys() - {_get_image_key(sample.path) for sample in samples}:
        emit_warning(f"protocols 1 and 2 list {len(unknown_keys)} images that intra-test lacks, which are skipped")
    return root, [replace(sample, listed=listed.get(_get_image_key(sample.path), "")) for sample in consistent_samples]


def _read_protocol_lists(root: Path) -> dict[str, str]:
    """Return `Sample.listed` by image key. A list's test images may be in Data/train, so paths do not suffice."""
    assignments_by_key = defaultdict(list)
    for directory in (*_CROSS_MEDIUM_LISTS, *_CROSS_CAMERA_LISTS):
        files = {split: root / directory / f"{split}_label.json" for split in ("train", "test")}
        if all(file.exists() for file in files.values()):
            # An image in both lists is assigned to test.
            splits = {
                _get_image_key(sample.path): split
                for split, file in files.items()
                for sample in _read_label_file(file, split)
            }
            for path, split in splits.items():
                assignments_by_key[path].append(sys.intern(f"{directory}={split}"))
    return {path: sys.intern(" ".join(assignments)) for path, assignments in assignments_by_key.items()}


def _read_label_file(file: Path, split: str) -> list[Sample]:
    """Return the samples of `split` in `file`, a JSON object that maps paths to attribute lists."""
    try:
        return [
            make_sample(
                path,
                _SPECIES[attributes[_SPOOF_TYPE_INDEX]] if attributes[_IS_SPOOF_INDEX] else None,
                path.split("/")[-3],
                split,
            )
            for path, attributes in sorted(json.loads(read_json_bytes(file)).items())
        ]
    except (ValueError, IndexError, TypeError, AttributeError) as error:
        raise DatasetError(f"{file} should map each image's path to 44 integers ({error})") from None


_scan_directories = make_layout_scanner(
    r"(?:Data/)?(?P<split>train|test)/(?P<subject>\d+)/(?:live|(?P<spoof>spoof))/([^/]+\.(?:jpe?g|png))",
    "Data/train/1/live/000001.jpg",
    lambda path, match: make_sample(path, match["spoof"] and _SPECIES[0], match["subject"], match["split"]),
)


def _read_spoof_keys(root: Path) -> set[str]:
    """Return the keys of the spoofs in the `path label` text file that some copies have instead of JSON."""
    file = (root / _LABEL_FILE_TEMPLATE.format("train")).with_suffix(".txt")
    if not file.exists():
        emit_warning(
            f"without {_LABEL_FILE_TEMPLATE.format('train')} the directory names are the labels. The public copy "
            "has 2,022 spoofs in the live/ directories of train, which only that file identifies"
        )
        return set()
    return set(map(_get_image_key, re.findall(r"^(\S+)[ \t]+1[ \t]*$", read_text(file), re.MULTILINE)))


def _get_image_key(path: str) -> str:
    """Return split/subject/class/name. Uses string operations, as it runs for each of 600,000 images."""
    return "/".join(path.split("/")[-4:])


# The counts are those of the public copy, minus the 2,022 skipped train images.
DATASET = Dataset(
    _scan_celeba_spoof,
    {
        "intra-test": Protocol(({"train": (162462, 329921), "test": (19923, 47247)},)),
        "1": Protocol(lists=_CROSS_MEDIUM_LISTS),
        "2": Protocol(({},) * len(_CROSS_CAMERA_LISTS), lists=_CROSS_CAMERA_LISTS),
    },
)
