"""Atomic creation of files and directories: a reader never sees partial content."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from padtf.files.directories import private_temporary_directory, require_empty_directory
from padtf.files.paths import AnyPath

if TYPE_CHECKING:
    from upath import UPath

MAX_FILE_NAME_BYTES = 255


@contextlib.contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds, and is removed otherwise.

    A reader sees the old file or the new one, even after a crash or a power failure.
    """
    temporary_path = get_temporary_path(path)
    try:
        yield temporary_path
        fsync_path(temporary_path)
        temporary_path.replace(path)
    except BaseException:
        with contextlib.suppress(OSError):
            temporary_path.unlink()
        raise
    fsync_path(path.parent)


def write_atomically(path: AnyPath, content: bytes) -> None:
    """Create or replace `path`, local or remote, with `content` in one step."""
    if not isinstance(path, Path):  # An object store publishes an object only when its upload is complete.
        path.write_bytes(content)
        return
    try:
        with atomic_file(path) as temporary_path:
            temporary_path.write_bytes(content)
    except OSError as error:
        error.filename = error.filename or str(path)  # ENOSPC from write() has no file name.
        raise


def fsync_path(path: Path) -> None:
    """Flush a file's content or a directory's entries to disk, so that a later rename cannot be persisted first."""
    is_windows = os.name == "nt"  # Windows cannot open a directory, and syncs only writable descriptors.
    if is_windows and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if is_windows else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network mounts do not support fsync.
            raise
    finally:
        os.close(descriptor)


def get_temporary_path(path: Path) -> Path:
    """Return the hidden sibling that is written before `path`. It is deterministic, so a rerun replaces a stale one."""
    name = f".{path.name}.partial"
    if len(os.fsencode(name)) > MAX_FILE_NAME_BYTES:
        name = f".{hashlib.sha256(os.fsencode(path.name)).hexdigest()}.partial"
    return path.parent / name


@contextlib.contextmanager
def atomic_directory(directory: AnyPath, marker_name: str = "") -> Iterator[Path]:
    """Yield a temporary directory that becomes `directory` in one step if the block succeeds.

    An object store cannot rename a directory. There, the file named `marker_name` is uploaded last.
    """
    require_empty_directory(directory)
    if not isinstance(directory, Path):
        with private_temporary_directory() as staging_directory:
            yield staging_directory
            _upload_directory(staging_directory, directory, marker_name)
        return
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory.parent, prefix=".partial-") as temporary_directory:
        staging_directory = Path(temporary_directory) / "content"
        staging_directory.mkdir()
        yield staging_directory
        for path in (*staging_directory.rglob("*"), staging_directory):
            fsync_path(path)
        require_empty_directory(directory)
        if directory.exists():
            directory.rmdir()
        staging_directory.rename(directory)
    fsync_path(directory.parent)


def _upload_directory(source: Path, destination: UPath, marker_name: str) -> None:
    """Copy `source` to `destination`, `marker_name` last. A failure is rolled back, so the command can be rerun."""
    require_empty_directory(destination)
    names = [path.relative_to(source).as_posix() for path in source.rglob("*")]
    try:
        destination.mkdir(parents=True, exist_ok=True)
        for name in sorted(names, key=lambda name: (name == marker_name, name)):
            if (source / name).is_dir():
                (destination / name).mkdir(exist_ok=True)
            else:
                (destination / name).write_bytes((source / name).read_bytes())
    except BaseException:
        for path in source.iterdir():
            with contextlib.suppress(OSError):
                destination.fs.rm((destination / path.name).path, recursive=True)
        raise
