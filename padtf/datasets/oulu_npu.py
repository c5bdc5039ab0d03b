"""OULU-NPU. The protocols follow from the file names, so its list files are not needed."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import PurePosixPath

from padtf.datasets.base import OCIM, Dataset, Protocol, Sample, make_layout_scanner, make_sample

_SPECIES_BY_ACCESS_TYPE = {"1": None, "2": "print", "3": "print", "4": "replay", "5": "replay"}


def _make_sample_filter(*unseen_conditions: str) -> Callable[[Sample, int], bool]:
    """Return a filter that restricts the held-out value of each of `unseen_conditions` to the test split."""

    def is_in_fold(sample: Sample, fold: int) -> bool:
        phone, session, _, access_type = PurePosixPath(sample.path).stem.split("_")
        is_test = sample.split == "test"
        rules = {
            "session": (session == "3") == is_test,
            "instrument": access_type == "1" or (access_type in "35") == is_test,
            "phone": (int(phone) == fold) == is_test,
        }
        return all(rules[name] for name in unseen_conditions)

    return is_in_fold


DATASET = Dataset(
    make_layout_scanner(
        r"(?P<split>Train|Dev|Test)_files/(?:(?P=split)_files/)?"
        r"(?P<phone>[1-6])_([1-3])_(?P<user>\d\d)_(?P<access>[1-5])\.avi",
        "Train_files/1_1_01_1.avi",
        lambda path, match: make_sample(
            path, _SPECIES_BY_ACCESS_TYPE[match["access"]], match["user"], match["split"], f"phone {match['phone']}"
        ),
    ),
    {
        "1": Protocol(({"train": (240, 960), "dev": (180, 720), "test": (120, 480)},), _make_sample_filter("session")),
        "2": Protocol(
            ({"train": (360, 720), "dev": (270, 540), "test": (360, 720)},), _make_sample_filter("instrument")
        ),
        "3": Protocol(
            ({"train": (300, 1200), "dev": (225, 900), "test": (60, 240)},) * 6, _make_sample_filter("phone")
        ),
        "4": Protocol(
            ({"train": (200, 400), "dev": (150, 300), "test": (20, 40)},) * 6,
            _make_sample_filter("session", "instrument", "phone"),
        ),
        OCIM: Protocol(({"train": (360, 1440), "dev": (270, 1080), "test": (360, 1440)},), is_cross_dataset=True),
    },
)
