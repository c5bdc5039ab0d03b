"""Stores labelled clips from the page, with a manifest for `padtf prepare`."""

from __future__ import annotations

import io
import re
import secrets
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from padtf.datasets.base import ATTACK, BONA_FIDE
from padtf.datasets.label_parsing import parse_label
from padtf.errors import ConfigurationError, DatasetError, MediaError
from padtf.files.atomic import write_atomically
from padtf.files.bounded_reads import read_text
from padtf.files.csv_tables import SEPARATORS, parse_table, write_table
from padtf.files.directories import create_gitignored_directory, require_unused_directory
from padtf.files.text import casefold_name, normalize_token
from padtf.media.sources import Upload, detect_media_format, open_source
from padtf.media.video import Video
from padtf.runtime.aggregation import MIN_CLIP_FRAMES

MANIFEST_NAME = "manifest.csv"
COLUMNS = ("path", "label", "subject", "species", "group")
MAX_FIELD_LENGTH = 200
# Zero-width (non-)joiners and direction marks are not "printable", but Persian, Indic and Hebrew names contain them.
_FORMAT_CHARACTERS = re.compile("[\u200c-\u200f]")
_SUFFIX_BY_FORMAT = {"matroska": ".webm", "mov": ".mp4"}  # MediaRecorder's formats


def require_recording_directory(directory: Path) -> None:
    """Raise unless `directory` is unused or contains a recorder's manifest."""
    if (directory / MANIFEST_NAME).is_file():
        _read_manifest_rows(directory / MANIFEST_NAME)
    else:
        require_unused_directory(directory)


class Recorder:
    """A directory of clips. File names are generated, and only the most recently added clip can be deleted."""

    def __init__(self, directory: Path) -> None:
        require_recording_directory(directory)
        create_gitignored_directory(directory)
        self._directory, self._manifest_path, self._lock = directory, directory / MANIFEST_NAME, threading.Lock()
        self._last_clip: dict[str, str] | None = None
        if not self._manifest_path.exists():
            self._write_manifest([])

    def add_clip(
        self, clip: Upload, labels: Mapping[str, str], validate_video: Callable[[Video], None] = lambda _: None
    ) -> None:
        """Validate and store `clip`, and append `labels` (label, subject, species, group) to the manifest."""
        fields = parse_clip_fields(labels)
        if (suffix := _SUFFIX_BY_FORMAT.get(detect_media_format(clip) or "")) is None:
            raise MediaError("a clip must be a WebM or MP4 video")
        if (video := Video(clip)).frame_count < MIN_CLIP_FRAMES:
            raise MediaError(
                f"the clip has {video.frame_count} frames, expected at least {MIN_CLIP_FRAMES}: record for longer"
            )
        next(video.read_frames([0]))  # Raises if the clip cannot be decoded.
        validate_video(video)
        with self._lock, open_source(clip) as file:
            rows = _read_manifest_rows(self._manifest_path)
            name = f"{len(rows) + 1:04d}-{secrets.token_hex(8)}{suffix}"  # never reused
            write_atomically(self._directory / name, file.read())
            self._write_manifest([*rows, [name, *(fields[column] for column in COLUMNS[1:])]])
            self._last_clip = {"path": name, **fields}

    def delete_clip(self, name: str) -> None:
        """Delete the last clip if it is called `name`, so that a repeated or stale request cannot delete another."""
        with self._lock:
            if self._last_clip is None or name != self._last_clip["path"]:
                raise ConfigurationError("only the last clip recorded since the server started can be deleted")
            self._write_manifest([row for row in _read_manifest_rows(self._manifest_path) if row[0] != name])
            (self._directory / self._last_clip["path"]).unlink(missing_ok=True)
            self._last_clip = None

    def get_summary(self) -> dict[str, Any]:
        """Return each subject's clip counts by label, and the last clip's manifest row."""
        with self._lock:
            rows, last_clip = _read_manifest_rows(self._manifest_path), self._last_clip
        names = {casefold_name(subject): subject for _, _, subject, *_ in rows}  # the subject key of `prepare`
        counts = Counter((casefold_name(subject), parse_label(label, {})) for _, label, subject, *_ in rows)
        subjects = [
            {"subject": name, BONA_FIDE: counts[key, BONA_FIDE], ATTACK: counts[key, ATTACK]}
            for key, name in names.items()
        ]
        return {"people": subjects, "last": last_clip}

    def _write_manifest(self, rows: Sequence[Sequence[str]]) -> None:
        write_table(text := io.StringIO(), COLUMNS, rows)
        write_atomically(self._manifest_path, text.getvalue().encode())


def _read_manifest_rows(manifest_path: Path) -> list[Sequence[str]]:
    """Read the manifest, uncached, as the user may edit it. Extra columns are an error: a rewrite would drop them."""
    text = read_text(manifest_path)
    headings = re.split(f"[{SEPARATORS}]", text.lstrip().partition("\n")[0].replace('"', ""))
    has_expected_columns = sorted(map(normalize_token, headings)) == sorted(COLUMNS)
    table = (
        parse_table(manifest_path, text, {column: column for column in COLUMNS}, COLUMNS)
        if has_expected_columns
        else None
    )
    if table is None:
        raise DatasetError(
            f"{manifest_path} must have exactly the columns {', '.join(COLUMNS)}: record into another directory"
        )
    return list(zip(*map(table.get_column, COLUMNS), strict=True))


def parse_clip_fields(labels: Mapping[str, str]) -> dict[str, str]:
    """Return the validated manifest fields of `labels`, with whitespace collapsed."""
    fields = {column: " ".join(labels.get(column, "").split()) for column in COLUMNS[1:]}
    for column, value in fields.items():
        if len(value) > MAX_FIELD_LENGTH or not _FORMAT_CHARACTERS.sub("", value).isprintable():
            raise ConfigurationError(f"{column} must be printable text of at most {MAX_FIELD_LENGTH} characters")
    if not _FORMAT_CHARACTERS.sub("", fields["subject"]).strip():
        raise ConfigurationError("subject is empty: enter the name or code of the person in the clip")
    if fields["label"] != (ATTACK if fields["species"] else BONA_FIDE):
        raise ConfigurationError(
            f"label must be {BONA_FIDE} without a species or {ATTACK} with one, got {fields['label']!r}"
        )
    return fields
