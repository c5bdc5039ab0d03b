"""MSU Mobile Face Spoofing Database, on its official subject split."""

from __future__ import annotations

import re

from padtf.datasets.base import OCIM, Dataset, Protocol, Sample, make_layout_scanner, make_sample

_TOTAL_COUNTS = {"train": (30, 90), "test": (40, 120)}
_TRAIN_SUBJECTS = {2, 3, 5, 6, 7, 8, 9, 11, 12, 21, 22, 34, 53, 54, 55}


def _build_sample(path: str, match: re.Match[str]) -> Sample:
    split = "train" if int(match["client"]) in _TRAIN_SUBJECTS else "test"
    return make_sample(path, match["species"] or match["attack"], match["client"], split, match["camera"])


DATASET = Dataset(
    make_layout_scanner(
        r"(?:scene01/)?(?:real/real|attack/(?P<attack>attack))_client(?P<client>\d{3})_(?P<camera>android|laptop)_SD_"
        r"(?:(?P<species>ipad_video|iphone_video|printed_photo)_)?scene01\.(?:mp4|mov)",
        "scene01/real/real_client001_android_SD_scene01.mp4",
        _build_sample,
    ),
    {"grandtest": Protocol((_TOTAL_COUNTS,)), OCIM: Protocol((_TOTAL_COUNTS,), is_cross_dataset=True)},
)
