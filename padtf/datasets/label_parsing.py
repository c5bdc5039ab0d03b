"""Aliases of classes, attack instruments and splits, in the form that `normalize_token` returns."""

from __future__ import annotations

import re
from collections.abc import Iterable

from padtf.datasets.base import ATTACK, BONA_FIDE
from padtf.errors import ConfigurationError
from padtf.files.text import normalize_token

LABEL_ALIASES = {
    **dict.fromkeys(("bonafide", "real", "reals", "live", "genuine"), BONA_FIDE),
    **dict.fromkeys(("attack", "attacks", "fake", "fakes", "spoof", "spoofs", "imposter", "impostor"), ATTACK),
}
SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "devel", "development", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "testing"), "test"),
}
INSTRUMENT_PATTERN = re.compile(
    r"(2d|3d|a4|attack|bent|card|cardboard|cut|cutout|deepfake|digital|display|doll|eye|fake|flat|glossy|image|ipad"
    r"|iphone|laptop|latex|makeup|mannequin|mask|matte?|mobile|monitor|outline|pad|paper|partial|pc|phone|photo"
    r"|picture|poster|print|printed|printout|replay|resin|screen|silicone?|smartphone|spoof|tablet|tv|video|warped"
    r"|wax|wrapped|s)+"
)
UNLABELLED_ALIASES = ("unlabeled", "unlabelled")
NULL_VALUES = frozenset(("", "-", "none", "null", "nan", "na", "n/a", "#n/a"))  # casefolded
_BOOLEAN_VALUES = frozenset(("yes", "no", "y", "n", "true", "false"))
_MEDIA_TYPE_VALUES = frozenset(("video", "image", "photo", "still"))
CAMERA_NAMES = ("left", "right")
NUMERIC_LABEL_HINT = "datasets disagree on 0 and 1, so specify the bona fide label with --bona-fide 1 or --bona-fide 0"


def normalize_integer_text(value: str) -> str:
    """Normalize a spreadsheet's integer format: '+1', '1,0' and '1.00E+00' become '1'."""
    return re.sub(r"^\+|(?<=\d)([.,]0*)?(e[-+]?0+)?$", "", value.replace("\N{MINUS SIGN}", "-").casefold())


def is_flag_column(column_values: Iterable[str], *, numeric: bool) -> bool:
    """Return whether `column_values` are flags or media types, not identifiers. `numeric` adds 0 and 1."""
    values = {normalize_integer_text(value) for value in set(column_values)} - NULL_VALUES
    return bool(values) and (values <= _BOOLEAN_VALUES | _MEDIA_TYPE_VALUES or (numeric and values <= {"0", "1"}))


def get_numeric_labels(bona_fide: int | None) -> dict[str, str]:
    """Map "0" and "1" to labels, given the `bona_fide` number. The result is empty if it is None."""
    if bona_fide is None:
        return {}
    if bona_fide not in (0, 1):
        raise ConfigurationError("--bona-fide must be 0 or 1")
    return {str(number): BONA_FIDE if number == bona_fide else ATTACK for number in (0, 1)}


def parse_label(value: str, numeric_labels: dict[str, str]) -> str | None:
    """Return the label for `value`, an alias or a key of `numeric_labels`, or None if it is unknown."""
    return numeric_labels.get(normalize_integer_text(value)) or LABEL_ALIASES.get(normalize_token(value))
