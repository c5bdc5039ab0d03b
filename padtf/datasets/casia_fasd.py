"""CASIA Face Anti-Spoofing Database."""

from __future__ import annotations

import re

from padtf.datasets.base import OCIM, Dataset, Protocol, Sample, make_layout_scanner, make_sample

_TOTAL_COUNTS = {"train": (60, 180), "test": (90, 270)}
_SPECIES = (None, "warped_photo", "cut_photo", "video_replay")
_VIDEOS_BY_QUALITY = {
    "normal": ("1", "3", "5", "7"),
    "low": ("2", "4", "6", "8"),
    "high": ("HR_1", "HR_2", "HR_3", "HR_4"),
}
_SPECIES_AND_QUALITY_BY_VIDEO = {
    name: (species, quality)
    for quality, names in _VIDEOS_BY_QUALITY.items()
    for name, species in zip(names, _SPECIES, strict=True)
}


def _build_sample(path: str, match: re.Match[str]) -> Sample:
    species, quality = _SPECIES_AND_QUALITY_BY_VIDEO[match["video"].upper()]
    # Directory numbers restart in the test split, which has different subjects.
    subject = int(match["directory"]) + (20 if match["split"].lower() == "test" else 0)
    return make_sample(path, species, f"{subject:02d}", match["split"], quality)


def _make_quality_protocol(name: str) -> Protocol:
    return Protocol(({"train": (20, 60), "test": (30, 90)},), lambda sample, fold: sample.group == name)


def _make_species_protocol(name: str) -> Protocol:
    return Protocol(({"train": (60, 60), "test": (90, 90)},), lambda sample, fold: sample.species in ("", name))


DATASET = Dataset(
    make_layout_scanner(
        r"(?P<split>train|test)_release/(?P<directory>\d+)/(?P<video>[1-8]|HR_[1-4])\.avi",
        "train_release/1/HR_1.avi",
        _build_sample,
    ),
    {
        "grandtest": Protocol((_TOTAL_COUNTS,)),
        **{name: _make_quality_protocol(name) for name in _VIDEOS_BY_QUALITY},
        **{name: _make_species_protocol(name) for name in _SPECIES if name},
        OCIM: Protocol((_TOTAL_COUNTS,), is_cross_dataset=True),
    },
)
