"""Builds the ready model's export in the user's cache directory, from its template and SigLIP 2's vision tensors."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import time
from pathlib import Path

import platformdirs

from padtf.errors import ArtifactError
from padtf.files.atomic import atomic_directory
from padtf.logging_utils import logger
from padtf.runs.ready import READY_NAME
from padtf.runtime.model import MODEL_FILE, ExportedModel
from padtf.version import __version__

DATA_DIRECTORY = Path(__file__).parent / "data"
READY_TEMPLATE_PATH = DATA_DIRECTORY / f"{READY_NAME}.zip"
MAX_UNUSED_SECONDS = 7 * 24 * 3600  # Versions that are installed side by side must not remove each other's entries.
_KEY_LENGTH = 16  # hexadecimal digits
_LOCK_FILE = "lock"  # Release 0.4.0 locks the same file during its build.


def get_ready_export_directory() -> Path:
    """Return the path of the cached export. It is keyed by the version and the template, so it is never stale."""
    cache_key = hashlib.sha256(__version__.encode() + READY_TEMPLATE_PATH.read_bytes()).hexdigest()[:_KEY_LENGTH]
    return platformdirs.user_cache_path("padtf") / f"{READY_NAME}-{cache_key}" / READY_NAME


def load_ready_model(threads: int = 1, threshold: float | None = None) -> ExportedModel:
    """Load the cached export, and build it first if it is missing or corrupt. Concurrent callers share one build."""
    export_directory = get_ready_export_directory()
    entry_directory = export_directory.parent
    with contextlib.suppress(OSError):  # The entry is missing, or the cache is read-only.
        os.utime(entry_directory)
    _remove_unused_entries(entry_directory)
    with contextlib.suppress(ArtifactError, OSError):
        return ExportedModel(export_directory, threads, threshold)

    from filelock import FileLock

    try:
        entry_directory.mkdir(parents=True, exist_ok=True)
        with FileLock(entry_directory / _LOCK_FILE):  # The operating system releases it if this process dies.
            with contextlib.suppress(ArtifactError):  # Another process may have built it while this one waited.
                return ExportedModel(export_directory, threads, threshold)
            _build_export(export_directory)
            return ExportedModel(export_directory, threads, threshold)
    except OSError as error:
        raise ArtifactError(f"cannot build the ready model in {entry_directory}: {error.strerror or error}") from error


def _build_export(export_directory: Path) -> None:
    from padtf.backbones.siglip.checkpoint import get_checkpoint_path
    from padtf.backbones.siglip.folding import iter_quantized_tensors
    from padtf.export.template import fill_template

    checkpoint_path = get_checkpoint_path()
    for directory in filter(Path.is_dir, export_directory.parent.iterdir()):  # corrupt or interrupted builds
        shutil.rmtree(directory)
    logger.info(f"building the ready model in {export_directory}, once")
    with atomic_directory(export_directory) as staging_directory:
        fill_template(READY_TEMPLATE_PATH, iter_quantized_tensors(checkpoint_path), staging_directory)


def _remove_unused_entries(current_directory: Path) -> None:
    """Remove the entries of other versions that no process has loaded for MAX_UNUSED_SECONDS, unless they are locked.

    A process that still runs such a model is not affected: it has read the whole file into memory.
    """
    for directory in current_directory.parent.glob(f"{READY_NAME}-" + "[0-9a-f]" * _KEY_LENGTH):
        with contextlib.suppress(OSError):  # includes filelock.Timeout
            is_candidate = directory != current_directory and directory.is_dir(follow_symlinks=False)
            if is_candidate and time.time() - _get_last_use_time(directory) > MAX_UNUSED_SECONDS:
                from filelock import FileLock

                with FileLock(directory / _LOCK_FILE, blocking=False):
                    shutil.rmtree(directory, ignore_errors=True)
                (directory / _LOCK_FILE).unlink(missing_ok=True)  # Windows cannot delete it while it is open.
                directory.rmdir()


def _get_last_use_time(entry_directory: Path) -> float:
    """Release 0.4.0 does not update the entry's modification time, so the model's access time also counts."""
    access_times = (path.stat().st_atime for path in entry_directory.glob(f"{READY_NAME}/{MODEL_FILE}"))
    return max([entry_directory.stat().st_mtime, *access_times])
