"""`padtf predict`: classifies images and videos, individually or by directory."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from padtf.errors import ConfigurationError, MediaError, PadError
from padtf.files.directories import create_gitignored_directory, require_unused_directory
from padtf.files.paths import require_local_path
from padtf.logging_utils import logger
from padtf.media.discovery import has_media_suffix, walk_files, warn_skipped_files
from padtf.media.sources import (
    DEFAULT_UPLOAD_NAME,
    MAX_FILENAME_BYTES,
    ProbedSource,
    detect_media_format,
    get_display_name,
    is_data_url,
    probe_source,
    require_path,
    resolve_source,
)
from padtf.model_loader import load_export
from padtf.parallel import ordered_map
from padtf.runtime.model import ExportedModel
from padtf.runtime.prediction_records import PredictionRecord, make_error_record, make_prediction_record
from padtf.runtime.results import Result

_PathOrDataUrl = Path | str
_MAX_THREADS_PER_INPUT = 4
_WEIGHTS_BUDGET_BYTES = 10**9  # each concurrent prediction holds a copy of the model's weights


def predict(
    model: str | Path | None = None,
    paths: Iterable[str | Path] | str | Path = (),
    *,
    left: str | Path | None = None,
    right: str | Path | None = None,
    overlay: str | Path | None = None,
    threshold: float | None = None,
) -> Iterator[PredictionRecord]:
    """Classify images and videos in parallel.

    Args:
        model: An export directory, its model.tflite, or "ready-small". None selects the ready model.
        paths: Files, directories or data URLs. For a stereo model, their frames are side by side.
        left: For a stereo model, the left camera's file or directory, instead of `paths`.
        right: The right camera's file or directory. Files are paired with those of `left` in sorted order.
        overlay: A new directory for copies of the inputs that show the box, the verdict and the score map. If
            a call leaves it incomplete, as on a full disk, a call with the same inputs may reuse it.
        threshold: Overrides the model's thresholds.

    Returns:
        An iterator with one record per file, in input order. An unreadable file gets the verdict `error`, and does not
        stop the iteration.

    Raises:
        ConfigurationError: The arguments are inconsistent, or `overlay` is not empty.
        ArtifactError: `model` is missing or corrupt.
    """
    paths = [paths] if isinstance(paths, str | Path) else list(paths or ())
    if (left is None) != (right is None) or bool(paths) == (left is not None):
        raise ConfigurationError("specify either input files or directories, or both --left and --right")
    for path in filter(None, (model, overlay)):
        require_path(path)
    model = model and require_local_path(model, "--model")
    overlay_path = require_local_path(overlay, "--overlay") if overlay else None
    input_pairs = _list_input_pairs(paths, left, right)
    # With fewer inputs than CPUs, each inference uses several threads.
    threads = min(_MAX_THREADS_PER_INPUT, max(1, (os.process_cpu_count() or 1) // len(input_pairs)))
    exported_model = load_export(model, threads=threads, threshold=threshold)
    if left and not exported_model.geometry.rig:
        raise ConfigurationError("--left and --right require a stereo model")
    if overlay_path and exported_model.geometry.rig:
        raise ConfigurationError("--overlay requires a single-camera model")
    if warning := exported_model.info["warning"]:
        logger.warning(warning)
    overlay_directory = _OverlayDirectory(overlay_path, [file for file, _ in input_pairs]) if overlay_path else None
    digit_count = len(str(len(input_pairs)))

    def predict_index(index: int) -> PredictionRecord:
        overlay_prefix = str(index + 1).zfill(digit_count)
        return _predict_input(exported_model, *input_pairs[index], overlay_directory, overlay_prefix)

    max_workers = 1 + _WEIGHTS_BUDGET_BYTES // exported_model.size
    records = ordered_map(predict_index, range(len(input_pairs)), max_workers)
    return overlay_directory.finish_after(records) if overlay_directory else records


class _OverlayDirectory:
    """A new directory for the overlays of `files`, or one that an earlier call with the same `files` left incomplete.

    The marker file is created first and removed last, because it could not be created once the disk is full.
    """

    def __init__(self, path: Path, files: Sequence[_PathOrDataUrl]) -> None:
        digest = hashlib.sha256(repr([os.path.abspath(file) for file in files]).encode()).hexdigest()
        self._path, self._marker_path, self._has_failed = path, path / f".{digest}.partial", False
        if not self._marker_path.exists():
            require_unused_directory(path)
        create_gitignored_directory(path)
        self._marker_path.touch()

    def write(self, model: ExportedModel, source: ProbedSource, result: Result, prefix: str) -> None:
        from padtf.runtime.overlay import write_overlay

        try:
            write_overlay(model, source, result, self._path / _build_overlay_filename(prefix, source))
        except BaseException:
            self._has_failed = True
            raise

    def finish_after(self, records: Iterator[PredictionRecord]) -> Iterator[PredictionRecord]:
        """Yield `records`, and then remove the marker unless an overlay failed."""
        yield from records
        if not self._has_failed:
            self._marker_path.unlink(missing_ok=True)


def _predict_input(
    model: ExportedModel,
    file: _PathOrDataUrl,
    left_file: _PathOrDataUrl | None,
    overlay_directory: _OverlayDirectory | None,
    overlay_prefix: str,
) -> PredictionRecord:
    """Probe `file` once, classify it and write its overlay. An expected failure becomes an error record."""
    name = get_display_name(file) if isinstance(file, Path) else DEFAULT_UPLOAD_NAME
    try:
        source = probe_source(file)
        if isinstance(source.origin, Path) and os.path.isdir(source.origin):
            os.scandir(source.origin).close()  # raises OSError with the cause if the directory is unreadable
            raise MediaError(f"{name}: contains no images or videos")
        result = model.predict(source, left=left_file)
        if overlay_directory:
            overlay_directory.write(model, source, result, overlay_prefix)
    except PadError as error:
        return make_error_record(model, name, str(error))
    except OSError as error:
        return make_error_record(model, name, f"{name}: {error.strerror or error}")
    return make_prediction_record(model, name, result)


def _list_input_pairs(
    paths: Sequence[str | Path], left: str | Path | None, right: str | Path | None
) -> Sequence[tuple[_PathOrDataUrl, _PathOrDataUrl | None]]:
    """Return (file, None) for each file in `paths`, or (right file, left file) for each stereo pair."""
    if left is None or right is None:
        return [(file, None) for path in paths for file in _list_inputs(path, strict=False)]
    # Files are paired by index, so skipping an unreadable directory would misalign all later pairs.
    right_files, left_files = _list_inputs(right, strict=True), _list_inputs(left, strict=True)
    if len(left_files) != len(right_files):
        raise ConfigurationError(f"--left has {len(left_files)} files and --right has {len(right_files)}")
    return list(zip(right_files, left_files, strict=True))


def _list_inputs(argument: str | Path, *, strict: bool) -> Sequence[_PathOrDataUrl]:
    """Return the media files under `argument`, or `argument` itself if it is not a directory that has any."""
    if is_data_url(argument):
        return [argument]
    if not isinstance(path := resolve_source(argument), Path):
        raise ConfigurationError("expected paths or data URLs: for bytes and open files, use `padtf.load().predict`")
    names = walk_files(path, strict=strict) if os.path.isdir(path) else ()  # `Path.is_dir` raises on an overlong name
    is_input_by_name = {name: _is_input(path / name) for name in names}
    warn_skipped_files(name for name, is_input in is_input_by_name.items() if not is_input)
    return [path / name for name, is_input in is_input_by_name.items() if is_input] or [path]


def _is_input(path: Path) -> bool:
    """Return whether a path from `walk_files` gets a record.

    A file without a suffix is classified by content, because servers store uploads that way. A directory is one that
    could not be listed, and gets an error record.
    """
    return has_media_suffix(path) or os.path.isdir(path) or (not path.suffix and detect_media_format(path) is not None)


def _build_overlay_filename(prefix: str, source: ProbedSource) -> str:
    """Return a name of at most `MAX_FILENAME_BYTES`. `prefix` distinguishes inputs that have the same stem."""
    stem = f"{prefix}-{source.origin.stem if isinstance(source.origin, Path) else 'upload'}"[:MAX_FILENAME_BYTES]
    suffix = ".mp4" if source.is_video else ".jpg"
    while len(os.fsencode(stem + suffix)) > MAX_FILENAME_BYTES:
        stem = stem[:-1]
    return stem + suffix
