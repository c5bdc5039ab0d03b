"""NUAA Photograph Imposter Database, in its `raw` version."""

from __future__ import annotations

import re

from padtf.datasets.base import Dataset, Protocol, Sample, make_layout_scanner, make_sample

# As in the official lists. Dev is split from train by subject: a split by session would leave one room for training.
_SPLIT_BY_SESSION = {"01": "train", "02": "train", "03": "test"}


def _build_sample(path: str, match: re.Match[str]) -> Sample:
    return make_sample(
        path, "print" if match["kind"].lower() == "imposter" else None, match["id"], _SPLIT_BY_SESSION[match["session"]]
    )


DATASET = Dataset(
    make_layout_scanner(
        r"(?P<kind>Client|Imposter)Raw/(?P<id>\d{4})/(\d{4}_\d\d_\d\d)_(?P<session>0[123])_(\d+)\.jpg",
        "ClientRaw/0001/0001_00_00_01_0.jpg",
        _build_sample,
    ),
    {"default": Protocol(({"train": (1743, 1748), "test": (3362, 5761)},))},
)
