"""Idiap's Replay-Attack. Enrolment videos are in no protocol."""

from __future__ import annotations

import re
from dataclasses import replace

from padtf.datasets.base import OCIM, Dataset, Protocol, make_layout_scanner, make_sample


def _make_attack_protocol(attack_count: int, pattern: str) -> Protocol:
    """Return the protocol of the `attack_count` attacks that match `pattern`, split 30/30/40%."""
    counts = {
        "train": (60, attack_count * 3 // 10),
        "dev": (60, attack_count * 3 // 10),
        "test": (80, attack_count * 4 // 10),
    }
    name_pattern = re.compile(rf"attack_{pattern}[^/]*$", re.IGNORECASE)
    return Protocol((counts,), lambda sample, fold: not sample.species or bool(name_pattern.search(sample.path)))


DATASET = Dataset(
    make_layout_scanner(
        r"(?P<split>train|devel|test)/(?:"
        r"real/client(?P<live>\d{3})_session\d\d_webcam_authenticate_(\w+)|"
        r"attack/(fixed|hand)/attack_(?P<species>print|mobile|highdef)_client(?P<target>\d{3})_(\w+))\.mov",
        "train/attack/fixed/attack_print_client001_session01_highdef_photo_adverse.mov",
        lambda path, match: make_sample(path, match["species"], match["live"] or match["target"], match["split"]),
    ),
    {
        "grandtest": _make_attack_protocol(1000, ""),
        "print": _make_attack_protocol(200, "print"),
        "mobile": _make_attack_protocol(400, "mobile"),
        "highdef": _make_attack_protocol(400, "highdef"),
        "photo": _make_attack_protocol(600, r"\w+_photo_"),
        "digitalphoto": _make_attack_protocol(400, r"(mobile|highdef)\w+_photo_"),
        "video": _make_attack_protocol(400, r"\w+_video_"),
        OCIM: replace(_make_attack_protocol(1000, ""), is_cross_dataset=True),
    },
)
