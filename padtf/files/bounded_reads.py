"""Reads with a size limit, so that a wrong file is rejected before it fills memory."""

from __future__ import annotations

import codecs
import io
from collections.abc import Callable
from pathlib import Path

from padtf.errors import ArtifactError, DatasetError, PadError
from padtf.files.paths import AnyPath

MIB = 2**20
MAX_FILE_BYTES = 1024 * MIB  # about 10 million rows of scores
PREFIX_BYTES = MIB


def read_bytes(
    path: AnyPath, max_bytes: int, validate_prefix: Callable[[bytes], None], error_class: type[PadError]
) -> bytes:
    """Return the content of `path`, or raise `error_class` if it exceeds `max_bytes`.

    `validate_prefix` receives the first PREFIX_BYTES of a longer file. `path` is opened once, as it may be a pipe.
    """
    size_error = error_class(
        f"{path} exceeds the size limit of {max_bytes // MIB} MiB: check that it is the right file"
    )
    if isinstance(path, Path) and path.stat().st_size > max_bytes:
        raise size_error
    content = io.BytesIO()
    with path.open("rb") as file:
        while chunk := file.read(PREFIX_BYTES):
            if content.tell() + len(chunk) > max_bytes:
                raise size_error
            if content.tell() == PREFIX_BYTES:
                validate_prefix(content.getvalue())
            content.write(chunk)
    return content.getvalue()


def read_text(
    path: AnyPath, max_bytes: int = MAX_FILE_BYTES, validate_prefix: Callable[[str], object] = lambda _: None
) -> str:
    """Decode `path` as UTF-8 with universal newlines. `validate_prefix` raises to reject a large file early."""

    def validate_bytes(prefix: bytes) -> None:
        if b"\0" in prefix:
            raise DatasetError(f"{path} is binary data, not UTF-8 text")
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")(), translate=True)
        validate_prefix(decoder.decode(prefix))

    try:
        return io.TextIOWrapper(
            io.BytesIO(read_bytes(path, max_bytes, validate_bytes, DatasetError)), "utf-8-sig"
        ).read()
    except UnicodeDecodeError:
        raise DatasetError(f"{path} is not UTF-8 text: save it as 'CSV UTF-8'") from None


def read_json_bytes(path: AnyPath) -> bytes:
    """Return the unparsed content of `path`, which must contain a JSON object."""

    def validate_prefix(prefix: bytes) -> None:
        if not prefix.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
            raise ArtifactError(f"{path} is corrupt: it does not start with a JSON object")

    return read_bytes(path, MAX_FILE_BYTES, validate_prefix, ArtifactError)
