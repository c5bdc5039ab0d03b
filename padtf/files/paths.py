"""Local paths and URIs such as gs://bucket/records.

A function that accepts both is annotated with `AnyPath`. `isinstance(path, Path)` is true for a local one.
"""

from __future__ import annotations

import functools
import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from padtf.errors import ConfigurationError

if TYPE_CHECKING:
    from upath import UPath  # slow to import, and most commands receive no URI

type AnyPath = Path | UPath

_SCHEME_PATTERN = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
# Import paths, not classes: fsspec imports a file system on first use.
_TENSORFLOW_FILE_SYSTEMS = {"gs": "padtf.files.gfile.GoogleStorageFileSystem", "ram": "padtf.files.gfile.RamFileSystem"}


def parse_path(path: str | AnyPath) -> AnyPath:
    """Return a `Path` for a local path or a file:// URI, and a `UPath` for other URIs, whose `//` `Path` would drop."""
    if not isinstance(path, str):
        return path
    if not (match := _SCHEME_PATTERN.match(path)):
        return Path(path)
    scheme, remainder = match[1].lower(), path[match.end() :]
    if scheme == "file":
        return Path(remainder)
    if not remainder.strip("/"):
        raise ConfigurationError(f"{path} names no bucket or directory")

    from upath import UPath

    try:
        _load_file_system(scheme)
        return UPath(f"{scheme}://{remainder.rstrip('/')}")
    except (ImportError, ValueError) as error:
        raise ConfigurationError(f"cannot open {path}: {error}") from None


def require_local_path(path: str | AnyPath, option: str, remedy: str = "copy the files here") -> Path:
    """Return `path` as a `Path`. For a remote URI, raise an error that names `option` and `remedy`."""
    if isinstance(path, str) and not _SCHEME_PATTERN.match(path.removeprefix("file://")):
        path = parse_path(path)
    if not isinstance(path, Path):
        raise ConfigurationError(f"{option} must be a local or mounted path, not {path}: {remedy}, or mount the bucket")
    return path


def is_same_file(first: AnyPath, second: AnyPath) -> bool:
    """Return whether both paths name one file. `UPath.samefile` only compares sizes and modification times."""
    return first.samefile(second) if isinstance(first, Path) and isinstance(second, Path) else first == second


@functools.cache
def _load_file_system(scheme: str) -> None:
    """Register `scheme` with fsspec and UPath. TensorFlow's implementation is used if no other is installed."""
    import fsspec
    from upath import UPath, registry

    has_implementation = scheme in fsspec.registry or (scheme == "gs" and find_spec("gcsfs"))
    if scheme in _TENSORFLOW_FILE_SYSTEMS and not has_implementation and find_spec("tensorflow"):
        fsspec.register_implementation(scheme, _TENSORFLOW_FILE_SYSTEMS[scheme], clobber=True)
    fsspec.get_filesystem_class(scheme)
    if scheme not in registry.available_implementations():  # UPath's default is the same, with a warning.
        registry.register_implementation(scheme, type("RemotePath", (UPath,), {}))
