"""Idiap's Replay-Mobile. Enrolment videos are in no protocol."""

from __future__ import annotations

from padtf.datasets.base import Dataset, Protocol, make_layout_scanner, make_sample


def _make_species_protocol(species: str) -> Protocol:
    counts = {"train": (120, 96), "dev": (160, 128), "test": (110, 96)}
    return Protocol((counts,), lambda sample, fold: sample.species in ("", species))


DATASET = Dataset(
    make_layout_scanner(
        r"(?P<split>train|devel|test)/(?:"
        r"real/client(?P<live>\d{3})_session\d\d_authenticate_(?P<camera>mobile|tablet)_(\w+)|"
        r"attack/attack_client(?P<target>\d{3})_session\d\d_(?P<species>mattescreen|print)_(fixed|hand)"
        r"_(?P<device>mobile|tablet)_(\w+))\.mov",
        "train/real/client001_session02_authenticate_mobile_adverse.mov",
        lambda path, match: make_sample(
            path, match["species"], match["live"] or match["target"], match["split"], match["camera"] or match["device"]
        ),
    ),
    {
        "grandtest": Protocol(({"train": (120, 192), "dev": (160, 256), "test": (110, 192)},)),
        "print": _make_species_protocol("print"),
        "mattescreen": _make_species_protocol("mattescreen"),
    },
)
