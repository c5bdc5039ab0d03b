"""A bucket in memory, at counted://, that counts the bytes read from it."""

import fsspec
from fsspec.implementations.memory import MemoryFileSystem

from padtf.files.paths import parse_path


class CountingFileSystem(MemoryFileSystem):
    protocol = "counted"
    store, pseudo_dirs, fetched, written = {}, [""], [], []

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("counted://"))

    def _open(self, path, mode="rb", **options):
        """Count the entire file size for each open, as gs:// transfers all of a small file."""
        if mode == "rb":
            self.fetched.append(self.size(path))
        else:
            self.written.append(path)
        return super()._open(path, mode, **options)

    def cat_file(self, path, start=None, end=None, **options):
        self.fetched.append(self.size(path))
        return super().cat_file(path, start, end, **options)


fsspec.register_implementation("counted", CountingFileSystem)


def upload_directory(directory, uri):
    for file in directory.iterdir():
        if file.is_file():
            (parse_path(uri) / file.name).write_bytes(file.read_bytes())
    CountingFileSystem.fetched.clear()
    return parse_path(uri)
