"""TensorFlow's file systems for fsspec, so that gs:// needs no further install. `files.paths` registers them."""

from __future__ import annotations

import errno
import os
from typing import Any

import tensorflow as tf
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from padtf.files.tensorflow_errors import translate_file_errors

gfile = tf.io.gfile


class _GFileSystem(AbstractFileSystem):
    def _get_uri(self, path: str) -> str:
        return f"{self.protocol}://{self._strip_protocol(path)}"

    # fsspec's default `exists` and `isdir` would report an authentication failure as a missing file.
    @translate_file_errors()
    def exists(self, path: str, **_: Any) -> bool:
        return gfile.exists(self._get_uri(path))

    @translate_file_errors()
    def isdir(self, path: str) -> bool:
        return gfile.isdir(self._get_uri(path))

    @translate_file_errors()
    def info(self, path: str, **_: Any) -> dict[str, Any]:
        name = self._strip_protocol(path)
        if self.isdir(name):
            return {"name": name, "type": "directory", "size": 0}
        if not self.exists(name):  # TensorFlow's error may omit the path.
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self._get_uri(name))
        statistics = gfile.stat(self._get_uri(name))
        return {"name": name, "type": "file", "size": statistics.length, "mtime": statistics.mtime_nsec / 1e9}

    @translate_file_errors()
    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        names = [f"{self._strip_protocol(path)}/{name.strip('/')}" for name in gfile.listdir(self._get_uri(path))]
        return [self.info(name) for name in names] if detail else names

    @translate_file_errors()
    def mkdir(self, path: str, create_parents: bool = True, **_: Any) -> None:
        gfile.makedirs(self._get_uri(path))

    @translate_file_errors()
    def rm(self, path: str, recursive: bool = False, maxdepth: int | None = None) -> None:
        (gfile.rmtree if recursive and self.isdir(path) else gfile.remove)(self._get_uri(path))

    @translate_file_errors()
    def get_file(self, rpath: str, lpath: str, **_: Any) -> None:
        gfile.copy(self._get_uri(rpath), lpath, overwrite=True)

    def _open(self, path: str, mode: str = "rb", **_: Any) -> AbstractBufferedFile:
        return _FullyBufferedFile(self, path, mode, cache_type="all")


class _FullyBufferedFile(AbstractBufferedFile):
    """A file that is read or written in one operation, as each open of a gs:// file transfers up to 64 MiB."""

    @translate_file_errors()
    def _fetch_range(self, start: int, end: int) -> bytes:
        with gfile.GFile(self.fs._get_uri(self.path), "rb") as file:
            return file.read()[start:end]

    @translate_file_errors()
    def _upload_chunk(self, final: bool = False) -> bool:
        if final:
            with gfile.GFile(self.fs._get_uri(self.path), "wb") as file:
                file.write(self.buffer.getvalue())
        return final


class GoogleStorageFileSystem(_GFileSystem):
    protocol = "gs"


class RamFileSystem(_GFileSystem):
    protocol = "ram"
