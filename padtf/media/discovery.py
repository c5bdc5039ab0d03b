"""Finds media files in a directory tree, and defines the limits on image size."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from padtf.errors import DatasetError, DataWarning, MediaError
from padtf.logging_utils import emit_warning, format_truncated_list
from padtf.media.sources import VIDEO_SUFFIXES, MediaSource, probe_source

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".bmp", ".webp", ".heic", ".heif", ".avif", ".tif", ".tiff")
MAX_PIXELS = 70_000_000  # a "64 megapixel" phone camera produces 9248x6936, slightly more than 64 million
# Pixels per dimension. Decoders allocate per row and per column, so a thin strip costs far more than its area.
MAX_SIDE = 30_000

_SIMULATOR_MARKER = "SIMULATED.txt"  # defined in `padtf.simulate`, which this layer cannot import
_IGNORED_NAMES = ("__MACOSX", "lost+found")
_MAX_REPORTED_SUFFIXES = 8


def is_video(source: str | MediaSource) -> bool:
    """Return whether `source` is a video: by its content, or by its suffix if the content is unknown or unreadable."""
    return probe_source(Path(source) if isinstance(source, str) else source).is_video


def has_video_suffix(path: str | Path) -> bool:
    """Classify `path` without opening it, as dataset listings do."""
    return str(path).lower().endswith(VIDEO_SUFFIXES)


def has_media_suffix(path: str | Path) -> bool:
    return str(path).lower().endswith(IMAGE_SUFFIXES + VIDEO_SUFFIXES)


def warn_skipped_files(paths: Iterable[str]) -> None:
    """Emit one `DataWarning` that counts, by suffix, the `paths` that have no media suffix."""
    skipped_paths = (Path(path) for path in paths if not has_media_suffix(path))
    suffix_counts = Counter(
        path.suffix.lower() or "without a suffix" for path in skipped_paths if path.name != _SIMULATOR_MARKER
    )
    if suffix_counts:
        descriptions = (f"{count} {suffix}" for suffix, count in suffix_counts.most_common())
        summary = format_truncated_list(descriptions, limit=_MAX_REPORTED_SUFFIXES)
        emit_warning(
            f"skipped {suffix_counts.total()} file(s) not named as an image or a video: {summary}", DataWarning
        )


def validate_image_size(name: str | Path, width: int, height: int) -> None:
    """Raise `MediaError` if the size exceeds `MAX_PIXELS` or `MAX_SIDE`."""
    if width * height > MAX_PIXELS:
        raise MediaError(f"{name}: {width}x{height} is over the limit of {MAX_PIXELS // 10**6} megapixels")
    if max(width, height) > MAX_SIDE:
        raise MediaError(f"{name}: {width}x{height} is over the limit of {MAX_SIDE} pixels in width or height")


def walk_files(root: Path, depth: int = 32, *, strict: bool = True) -> Iterator[str]:
    """Yield the sorted POSIX paths of the files under `root`, relative to it, down to `depth` levels.

    Symbolic links are followed. Hidden files and `_IGNORED_NAMES` are skipped. An unreadable directory raises OSError
    if `strict` is true; otherwise its path is yielded instead of its files.
    """
    if not root.is_dir():
        raise DatasetError(f"{root} is not a directory" if root.exists() else f"the directory {root} does not exist")

    def walk_directory(directory: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[str]:
        real_path = os.path.realpath(directory)
        if real_path in ancestors or len(ancestors) > depth:
            return
        try:
            entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
        except OSError:
            if strict:
                raise
            yield prefix
            return
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _IGNORED_NAMES:
                continue
            # `DirEntry.is_dir` raises on a symbolic link loop.
            is_directory = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
            if is_directory:
                yield from walk_directory(entry.path, f"{prefix}{entry.name}/", (*ancestors, real_path))
            else:
                yield prefix + entry.name

    return walk_directory(str(root), "", ())
