"""Scores unlabelled frames with the ready model. The logits are cached beside the records."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import logit

from padtf.files.atomic import write_atomically
from padtf.files.digest import compute_file_digest
from padtf.files.paths import AnyPath
from padtf.logging_utils import emit_warning, track_progress
from padtf.recipes.ready.recipe import READY
from padtf.records.loader import Loader
from padtf.records.manifest import TEACHER_CACHE_DIRECTORY
from padtf.records.subset import Subset
from padtf.runs.ready import READY_RUN_DIRECTORY
from padtf.runs.run import WEIGHTS_FILE, Run


def get_teacher_logits(subset: Subset, max_frame_count: int, *, write_cache: bool = True) -> dict[int, float]:
    """Return the ready model's logits, relative to its threshold, by index among the single-face frames of `subset`.

    The frames are selected by their content, so other seeds and splits of the same records mostly hit the cache.
    """
    frames = list(subset.iter_single_face_frames())
    keys = [hashlib.sha256(f"{entry.digest} {frame.frame_index}".encode()).hexdigest()[:24] for entry, frame in frames]
    teacher_key = compute_file_digest(READY_RUN_DIRECTORY / WEIGHTS_FILE)[:8]
    paths = {
        index: subset.records.directory / TEACHER_CACHE_DIRECTORY / f"{teacher_key}-{keys[index]}.txt"
        for index in sorted(range(len(frames)), key=keys.__getitem__)[:max_frame_count]
    }
    logits = {index: value for index, path in paths.items() if (value := _read_logit(path)) is not None}
    if missing_indices := sorted(paths.keys() - logits.keys()):
        entries = [replace(frames[index][0], frames=(frames[index][1],)) for index in missing_indices]
        values = _compute_logits(Loader([replace(subset, entries=entries)]))
        values = iter(track_progress(values, "pseudo-label", total=len(entries), unit="frame"))
        for index, value in zip(missing_indices, values, strict=True):
            logits[index] = value
            write_cache = write_cache and _write_logit(paths[index], value)
    return logits


def _compute_logits(loader: Loader) -> Iterator[float]:
    run = Run(READY_RUN_DIRECTORY)
    model = READY.load(run.load_weights(), run.geometry)
    for batch in loader.batches(model.views, model.batch):
        scores = np.asarray(model.score(batch)["score"], float)
        yield from (logit(scores) - logit(run.result["thresholds"]["frame"])).tolist()


def _read_logit(path: AnyPath) -> float | None:
    with contextlib.suppress(FileNotFoundError, ValueError):
        return float(path.read_bytes())
    return None


def _write_logit(path: AnyPath, value: float) -> bool:
    """Return whether `path` was written. Records may be read-only."""
    try:
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, repr(value).encode())
    except OSError as error:
        emit_warning(f"the ready model's pseudo-labels are not cached for the next run: {error}")
        return False
    return True
