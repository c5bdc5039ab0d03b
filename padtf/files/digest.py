"""SHA-256 digests of files, and of the installed package for the cache keys of generated files."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable
from typing import IO

from padtf.files.paths import AnyPath
from padtf.parallel import raise_if_cancelled
from padtf.version import __version__

FILE_DIGEST_LENGTH = 24  # hexadecimal digits
HASH_BLOCK_BYTES = 2**18


@functools.cache
def compute_package_digest() -> str:
    """Return the SHA-256 of the version and of the path and content of every file in the package.

    No module is named here, so moving or renaming one cannot remove it from the digest.
    """
    digest = hashlib.sha256(__version__.encode())
    for relative_path, content in _read_files(resources.files(__name__.partition(".")[0])):
        digest.update(repr((relative_path, len(content))).encode())
        digest.update(content)
    return digest.hexdigest()


def _read_files(directory: Traversable, prefix: str = "") -> Iterator[tuple[str, bytes]]:
    """Yield (relative path, content) in sorted order, without hidden files and bytecode caches."""
    for entry in sorted(directory.iterdir(), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name == "__pycache__":
            continue
        if entry.is_dir():
            yield from _read_files(entry, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry.read_bytes()


def compute_file_digest(path: AnyPath) -> str:
    """Return the truncated hexadecimal SHA-256 of the content of `path`."""
    with path.open("rb") as file:
        return hash_file(file).hex()[:FILE_DIGEST_LENGTH]


def hash_file(file: IO[bytes]) -> bytes:
    """Return the SHA-256 of the rest of `file`. Unlike `hashlib.file_digest`, it can be cancelled."""
    digest = hashlib.sha256()
    while block := file.read(HASH_BLOCK_BYTES):
        raise_if_cancelled()
        digest.update(block)
    return digest.digest()
