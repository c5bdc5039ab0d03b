"""Versioned JSON files, read as declared types."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import msgspec

from padtf.errors import ArtifactError, PadError
from padtf.files.atomic import write_atomically
from padtf.files.bounded_reads import read_json_bytes
from padtf.files.paths import AnyPath


@dataclass(frozen=True)
class VersionedFormat:
    """A JSON format. Files are written at `version`; older ones are readable, and keep their version for migration."""

    name: str
    version: int
    has_headerless_files: bool = False  # earlier releases wrote version 1 without the keys "format" and "version"

    def add_header(self, data: Mapping[str, Any]) -> dict[str, Any]:
        return {"format": self.name, "version": self.version, **data}

    def write(self, path: AnyPath, data: Mapping[str, Any], *, indent: int | None = 1) -> None:
        write_atomically(path, json.dumps(self.add_header(data), indent=indent).encode())

    def read(self, path: AnyPath) -> dict[str, Any]:
        return self.parse(read_json_bytes(path), path)

    def load[T](self, path: AnyPath, schema: type[T]) -> T:
        """Read `path` and convert its content to `schema`."""
        return convert_json(self.read(path), schema, path)

    def parse(self, content: bytes, path: AnyPath) -> dict[str, Any]:
        """Parse `content`, and validate its format name and version. `path` is used in error messages."""
        try:
            data = json.loads(content)  # msgspec's parser rejects NaN, and file names that are not UTF-8.
        except (ValueError, RecursionError) as error:
            raise ArtifactError(f"{path} is corrupt: {error}") from None
        if self.has_headerless_files and isinstance(data, dict):
            data = {"format": self.name, "version": 1} | data
        if not isinstance(data, dict) or data.pop("format", None) != self.name:
            raise ArtifactError(f"{path} is not a {self.name} file")
        if (version := data.get("version")) not in range(1, self.version + 1):
            raise ArtifactError(
                f"{path} has format version {version}, and this padtf reads up to version {self.version}: "
                "use the release that wrote it, or a later one"
            )
        return data


def convert_json[T](data: Any, schema: type[T], path: AnyPath) -> T:
    """Convert parsed JSON to `schema`, dropping undeclared keys. `path` is used in error messages."""
    try:
        value = msgspec.convert(data, schema)
        _require_fields(value, data)
    except (msgspec.ValidationError, ValueError, PadError) as error:
        raise ArtifactError(f"{path} is corrupt: {error}") from None
    return value


def _require_fields(value: object, data: Any) -> None:
    """Raise if `data` lacks a dataclass field of `value`: a default must not replace a missing serialized value.

    The exception is a field with the metadata `optional`, whose default describes files from before it existed.
    """
    if is_dataclass(value):
        for field in fields(value):
            if field.name in data:
                _require_fields(getattr(value, field.name), data[field.name])
            elif not field.metadata.get("optional"):
                raise ValueError(f"Object missing required field `{field.name}`")
    elif isinstance(value, dict):
        for key, item in value.items():
            _require_fields(item, data[key])
