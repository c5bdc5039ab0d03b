"""Spoof in the Wild (not SiW-M). Species and dev subjects are Bob's."""

from __future__ import annotations

import re

from padtf.datasets.base import Dataset, Protocol, Sample, SplitCounts, make_layout_scanner, make_sample
from padtf.media.sampling import Sampling

FIRST_FRAMES = 60
_DEV_SUBJECTS = {"003", "006", "007", "011", "014", "016", "017", "022", "028", "030"}
_PRINT_COUNTS = 339, 314  # train, test
_REPLAY_COUNTS = (360, 360, 358, 285), (300, 300, 298, 250)  # by medium


def _build_sample(path: str, match: re.Match[str]) -> Sample:
    attack_type = {"1": None, "2": "print", "3": "replay"}[match["type"]]
    species = f"{attack_type}-{match['medium']}" if attack_type else match["spoof"]
    split = "dev" if match["split"].lower() == "train" and match["subject"] in _DEV_SUBJECTS else match["split"]
    return make_sample(path, species, match["subject"], split, f"sensor {match['sensor']}")


def _make_split_counts(train_attacks: int, test_attacks: int) -> SplitCounts:
    return {"train": (714, train_attacks), "test": (599, test_attacks)}


def _is_in_cross_medium_fold(sample: Sample, fold: int) -> bool:
    """Protocol 2: test on replay medium number `fold`, and train on the other media."""
    if not sample.species.startswith("replay"):
        return not sample.species
    return (sample.species == f"replay-{fold}") == (sample.split == "test")


def _is_in_cross_attack_fold(sample: Sample, fold: int) -> bool:
    """Protocol 3: fold 1 trains on prints and tests on replays, and fold 2 does the reverse."""
    test_attack_type = "replay" if fold == 1 else "print"
    return not sample.species or sample.species.startswith(test_attack_type) == (sample.split == "test")


DATASET = Dataset(
    make_layout_scanner(
        r"(?P<split>Train|Test)/(?:live|(?P<spoof>spoof))/\d{3}/(?P<subject>\d{3})[-_](?P<sensor>\d)[-_](?P<type>[123])"
        r"[-_](?P<medium>\d)[-_](\d)(\.m)?\.(?:mov|mp4)",
        "Train/live/003/003-1-1-1-1.mov",
        _build_sample,
    ),
    {
        "1": Protocol((_make_split_counts(1702, 1462),), train_frames=FIRST_FRAMES),
        "2": Protocol(
            tuple(
                _make_split_counts(sum(_REPLAY_COUNTS[0]) - train, test)
                for train, test in zip(*_REPLAY_COUNTS, strict=True)
            ),
            _is_in_cross_medium_fold,
        ),
        "3": Protocol(
            (
                _make_split_counts(_PRINT_COUNTS[0], sum(_REPLAY_COUNTS[1])),
                _make_split_counts(sum(_REPLAY_COUNTS[0]), _PRINT_COUNTS[1]),
            ),
            _is_in_cross_attack_fold,
        ),
    },
    Sampling(first=FIRST_FRAMES),
)
