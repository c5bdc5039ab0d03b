"""Output and temporary directories: validation, locking, rollback and cleanup."""

from __future__ import annotations

import contextlib
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from padtf.errors import ConfigurationError
from padtf.files.paths import AnyPath

_TEMPORARY_PREFIX = "padtf-scratch-"
_LOCK_NAME = "lock"
_CONTENT_NAME = "content"


def require_unused_directory(directory: AnyPath) -> None:
    """Raise unless `directory` is absent, empty, or contains only the stale files of a job killed at startup."""
    if not directory.is_dir() or not all(map(_is_stale_entry, directory.iterdir())):
        require_empty_directory(directory)


def require_empty_directory(directory: AnyPath) -> None:
    """Raise unless `directory` is absent or empty."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise ConfigurationError(f"{directory} already exists and is not empty: choose another directory, or remove it")


def _is_bookkeeping_file(name: str) -> bool:
    return name in (".lock", ".gitignore") or (name.startswith(".") and name.endswith(".partial"))


def _is_stale_entry(path: AnyPath) -> bool:
    """Return whether `path` is a bookkeeping file, or a seed or fold directory that contains nothing else."""
    if re.fullmatch(r"(seed|fold)-\d+", path.name) and path.is_dir():
        return all(map(_is_stale_entry, path.iterdir()))
    return _is_bookkeeping_file(path.name)


@contextlib.contextmanager
def roll_back_on_error(output_directory: AnyPath) -> Iterator[None]:
    """Require an unused `output_directory`, and empty it if the block raises, so that the command can be rerun."""
    require_unused_directory(output_directory)
    already_existed = output_directory.exists()
    initial_names = {path.name for path in output_directory.iterdir()} if already_existed else set()
    try:
        yield
    except BaseException:
        with contextlib.suppress(OSError):  # Do not mask the block's exception.
            for name in {path.name for path in output_directory.iterdir()} - initial_names:
                _remove_tree(output_directory / name)
            if not already_existed:
                output_directory.rmdir()
        raise


def _remove_tree(path: AnyPath) -> None:
    if not isinstance(path, Path):
        path.fs.rm(path.path, recursive=True)
    elif path.is_dir(follow_symlinks=False):
        shutil.rmtree(path)
    else:
        path.unlink()


def create_gitignored_directory(directory: AnyPath) -> None:
    """Create `directory` with a .gitignore, so that face data and weights cannot be committed by accident."""
    directory.mkdir(parents=True, exist_ok=True)
    gitignore_path = directory / ".gitignore"
    if not gitignore_path.exists() or (
        isinstance(gitignore_path, Path) and not gitignore_path.stat().st_size
    ):  # a full disk leaves it empty
        gitignore_path.write_bytes(b"*\n")


@contextlib.contextmanager
def lock_directory(directory: AnyPath) -> Iterator[None]:
    """Hold an exclusive lock on a local `directory`. The OS releases it if the process dies. Buckets are not locked."""
    from filelock import FileLock, Timeout

    if not isinstance(directory, Path):
        yield
        return
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / ".lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise ConfigurationError(
            f"another job is writing to {directory}: wait for it, or choose another directory"
        ) from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def private_temporary_directory() -> Iterator[Path]:
    """Yield a directory that only this user can read, as it may contain faces. A later call removes a killed job's."""
    from filelock import FileLock

    _remove_stale_temporary_directories()
    # The lock is not tied to a thread, since the garbage collector may end this block from any.
    with (
        tempfile.TemporaryDirectory(prefix=_TEMPORARY_PREFIX) as root,
        FileLock(Path(root, _LOCK_NAME), thread_local=False),
    ):
        (content := Path(root, _CONTENT_NAME)).mkdir()
        yield content


def _remove_stale_temporary_directories() -> None:
    """Remove the temporary directories of dead processes.

    The content directory is created only while the lock is held, so content with a free lock is stale.
    """
    from filelock import FileLock, Timeout

    for directory in Path(tempfile.gettempdir()).glob(f"{_TEMPORARY_PREFIX}*"):
        with contextlib.suppress(Timeout, OSError):  # It belongs to a running job or to another user.
            if not directory.is_symlink() and (directory / _CONTENT_NAME).is_dir():
                with FileLock(directory / _LOCK_NAME, blocking=False):
                    shutil.rmtree(directory / _CONTENT_NAME)
                shutil.rmtree(directory)
