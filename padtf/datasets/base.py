"""The data types of the reader plug-in API, and helpers for the built-in readers."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from padtf.errors import DatasetError
from padtf.media.discovery import walk_files
from padtf.media.sampling import Sampling

BONA_FIDE, ATTACK = "bona_fide", "attack"
UNLABELLED = "unlabelled"  # the label of every sample of a dataset that is used only for distillation
SPLITS = ("train", "dev", "test")

OCIM = "ocim"  # the cross-dataset protocol of OULU-NPU, CASIA-FASD, Idiap's Replay-Attack and MSU-MFSD

MAX_WRAPPER_DEPTH = 3  # directory levels between --root and a benchmark's layout

SplitCounts = Mapping[str, tuple[int, int]]  # split -> (bona fide, attacks)


@dataclass(frozen=True, slots=True)
class Sample:
    """One image or video of a dataset.

    Args:
        path: The file, relative to the dataset's root, with forward slashes.
        label: `BONA_FIDE` or `ATTACK`. `UNLABELLED` is reserved for `--unlabelled`.
        species: The attack type. It is cleared for other labels, and defaults to "attack".
        subject: The person's ID. Generated splits keep subjects disjoint if possible.
        split: One of `SPLITS`, or empty if the dataset assigns none.
        group: An attribute for per-group metrics. The benchmarks use the camera.
        clip: An ID shared by the images that were extracted from one video.
        left: The left camera's file of a two-file stereo pair; `path` is the right camera's.
        listed: The split in each protocol list that contains the sample, as in "a=train b=test".

    Raises:
        DatasetError: If `label` is invalid.
    """

    path: str
    label: str
    species: str = ""
    subject: str = ""
    split: str = ""
    group: str = ""
    clip: str = ""
    left: str = ""
    listed: str = ""

    def __post_init__(self) -> None:
        """Validate `label` and make `species` consistent with it: scores derive the class from the species."""
        if self.label not in (BONA_FIDE, ATTACK, UNLABELLED):
            raise DatasetError(f"the label of {self.path} is neither {BONA_FIDE} nor {ATTACK}")
        if bool(self.species) != (self.label == ATTACK):
            object.__setattr__(self, "species", ATTACK if self.label == ATTACK else "")


@dataclass(frozen=True)
class Protocol:
    """A benchmark's rule for selecting the samples of each fold."""

    counts: tuple[SplitCounts, ...] = ({},)  # the official sample counts of each fold
    keeps: Callable[[Sample, int], bool] = lambda sample, fold: True  # (sample, 1-based fold) filter
    train_frames: int | None = None  # train only on this many frames from the start of each video
    lists: tuple[str, ...] = ()  # for each fold, the name in `Sample.listed` that assigns the splits
    # As a source, the dataset trains on train and test, and has only an official dev. As the target, all of it is test.
    is_cross_dataset: bool = False

    @property
    def folds(self) -> range:
        return range(1, len(self.counts) + 1)


@dataclass(frozen=True)
class Dataset:
    """A reader: a scan function, its protocols, and the default frame sampling.

    Args:
        scan: Maps `--root` to the dataset's root directory and its samples.
        protocols: The protocols by name. The first is the default.
        sampling: The frames that `prepare` extracts from each video, unless `--frames` is given.
        official: Whether the dataset's authors define the test split.
    """

    scan: Callable[[Path], tuple[Path, list[Sample]]]
    protocols: Mapping[str, Protocol] = field(default_factory=lambda: {"default": Protocol()})
    sampling: Sampling = field(default_factory=Sampling)
    official: bool = True


def make_sample(path: str, species: str | None, subject: str, split: str, group: str = "") -> Sample:
    """Return an attack sample of `species`, or a bona fide sample if `species` is None."""
    split = split.lower().replace("devel", "dev")
    return Sample(
        path, BONA_FIDE if species is None else ATTACK, (species or "").lower(), subject, split, group.lower()
    )


def make_layout_scanner(
    pattern: str, example: str, build_sample: Callable[[str, re.Match[str]], Sample]
) -> Callable[[Path], tuple[Path, list[Sample]]]:
    """Return a scan function for a dataset whose paths encode all metadata.

    `pattern` matches a path's suffix, case-insensitively. Wrapper directories, such as those from an extracted archive,
    become part of the returned root.
    """
    suffix_pattern = re.compile(rf"(?:^|(?<=/))(?:{pattern})$", re.IGNORECASE)

    max_depth = example.count("/") + 1 + MAX_WRAPPER_DEPTH

    def scan_layout(root: Path) -> tuple[Path, list[Sample]]:
        matches = [match for path in walk_files(root, depth=max_depth) if (match := suffix_pattern.search(path))]
        if not matches:
            raise DatasetError(f"{root} contains no files of this dataset, whose paths look like {example}")
        path_by_groups: dict[tuple[str, ...], str] = {}
        for match in matches:
            if (duplicate := path_by_groups.setdefault(match.groups(), match.string)) != match.string:
                raise DatasetError(
                    f"{root} contains the dataset twice ({duplicate} and {match.string}): pass one copy as --root"
                )
        prefix = posixpath.commonpath([match.string[: match.start()] for match in matches])
        return root / prefix, [build_sample(match.string[len(prefix) :].lstrip("/"), match) for match in matches]

    return scan_layout
