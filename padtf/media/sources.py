"""Resolves an input (path, bytes, file object or data URL) to a readable source, its display name and its format."""

from __future__ import annotations

import base64
import contextlib
import io
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, cast

from padtf.errors import ConfigurationError, MediaError
from padtf.files.paths import require_local_path

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".webm", ".mkv", ".3gp", ".mts", ".m2ts")
IMAGE_FORMAT = "image"
DEFAULT_UPLOAD_NAME = "the upload"
MAX_FILENAME_BYTES = 255  # the limit of common file systems
MAX_STREAM_MB = 500  # a non-seekable stream must be buffered in memory

_STREAM_CHUNK_BYTES = 2**20
_HEADER_BYTES = 400  # includes the sync bytes of three MPEG-TS packets
_BASE64_LINE = re.compile(r"[A-Za-z0-9+/=]{60,76}")  # a shell splits wrapped base64 into one argument per line
# The media type of a browser recording contains a comma: data:video/webm;codecs=vp8,opus;base64,
_DATA_URL_HEADER = re.compile(r"data:.{0,200}?;base64,", re.IGNORECASE)
# (magic bytes, FFmpeg demuxer name). The first match wins, because HEIC and AVIF files also match the MP4 pattern.
_SIGNATURES = (
    (
        rb"\xff\xd8\xff|\x89PNG|BM|II[*+]\0|MM\0[*+]|RIFF.{4}WEBP|.{4}ftyp(hei[cxms]|hev[cxms]|m[is]f1|avi[fs])",
        IMAGE_FORMAT,
    ),
    (rb".{4}(ftyp|styp|moov|mdat|wide|free|skip|pnot)", "mov"),
    (rb"\x1a\x45\xdf\xa3", "matroska"),
    (rb"RIFF.{4}AVI", "avi"),
    (rb"G(.{187}G){2}|.{4}G(.{191}G){2}", "mpegts"),
)


@dataclass(frozen=True)
class Upload:
    """A seekable binary file, which is read from offset 0 and left open. Error messages refer to it by `name`."""

    file: IO[bytes] = field(repr=False)
    name: str = DEFAULT_UPLOAD_NAME


@dataclass(frozen=True)
class ProbedSource:
    """A path or an upload whose header has been read. Every reader accepts one, and does not probe it again."""

    origin: Path | Upload = field(repr=False)
    name: str  # from `get_display_name`
    media_format: str | None  # from `detect_media_format`
    is_video: bool


MediaSource = Path | Upload | ProbedSource
SourceLike = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Upload | ProbedSource


def resolve_source(source: SourceLike) -> MediaSource:
    """Convert any supported input to a `MediaSource`. A file object is read from offset 0 and left open."""
    if isinstance(source, Upload | ProbedSource):
        return source
    if isinstance(source, str):
        if header := _DATA_URL_HEADER.match(source):
            return Upload(io.BytesIO(_decode_base64(source[header.end() :])))
        if not source:  # typically an unset shell variable; Path("") would be the working directory
            raise ConfigurationError("the file name is empty")
    if isinstance(source, str | os.PathLike):
        return require_local_path(os.fspath(source), "an input file")
    if isinstance(source, bytes | bytearray | memoryview):
        return Upload(io.BytesIO(source))
    return _wrap_file_object(getattr(source, "file", source))  # FastAPI and Django uploads have a `file` attribute


def probe_source(source: SourceLike) -> ProbedSource:
    """Resolve `source` and detect its format. The suffix decides `is_video` only if the format is unknown."""
    origin = source if isinstance(source, Path) else resolve_source(source)
    if isinstance(origin, ProbedSource):
        return origin
    media_format = detect_media_format(origin)
    is_video = media_format != IMAGE_FORMAT if media_format else origin.name.lower().endswith(VIDEO_SUFFIXES)
    return ProbedSource(origin, get_display_name(origin), media_format, is_video)


@contextlib.contextmanager
def open_source(source: MediaSource) -> Iterator[IO[bytes]]:
    """Yield a binary file at offset 0. An upload remains open after the block."""
    origin = source.origin if isinstance(source, ProbedSource) else source
    if isinstance(origin, Upload):
        origin.file.seek(0)
        yield cast(IO[bytes], _DescriptorlessReader(origin.file))
    else:
        require_path(origin)
        with open(origin, "rb") as file:
            yield file


def detect_media_format(source: MediaSource) -> str | None:
    """Return `IMAGE_FORMAT`, a video demuxer name, or None if the content is unknown or unreadable."""
    if isinstance(source, ProbedSource):
        return source.media_format
    if not isinstance(source, Upload) and not os.path.isfile(source):  # a pipe can be read only once
        return None
    try:
        with open_source(source) as file:
            header = file.read(_HEADER_BYTES)
    except OSError:  # the decoder reports the cause
        return None
    return next((name for signature, name in _SIGNATURES if re.match(signature, header, re.DOTALL)), None)


def get_display_name(source: str | MediaSource) -> str:
    """Return a name that is safe to log: image data that was passed as a path or a file name is never included."""
    if isinstance(source, ProbedSource):
        return source.name
    if isinstance(source, Upload):
        may_be_content = len(source.name) > MAX_FILENAME_BYTES or source.name.startswith("data:")
        return DEFAULT_UPLOAD_NAME if may_be_content else source.name
    return "<text that names no file>" if _is_inline_content(str(source)) else str(source)


def require_path(path: str | Path) -> None:
    """Reject file content that was passed as `path`. Call it first: the message of an OSError includes the path."""
    if _is_inline_content(str(path)):
        raise MediaError(f"{get_display_name(path)}: expected a path, not base64 or other content")


def is_data_url(source: object) -> bool:
    return isinstance(source, str) and _DATA_URL_HEADER.match(source) is not None


def _is_inline_content(text: str) -> bool:
    """Return whether `text` is probably encoded file content rather than a path."""
    if _BASE64_LINE.fullmatch(text):
        return not os.path.lexists(text)
    if len(text) <= MAX_FILENAME_BYTES and not text.startswith("data:"):
        return False
    directory, filename = os.path.split(text)
    return len(filename) > MAX_FILENAME_BYTES or not os.path.isdir(directory or ".")


def _decode_base64(payload: str) -> bytes:
    try:
        return base64.b64decode(payload.replace("\r", "").replace("\n", ""), validate=True)
    except ValueError:
        raise MediaError(
            "the data URL is not valid base64: it may be truncated, or form decoding may have replaced + with spaces"
        ) from None


def _wrap_file_object(file: Any) -> Upload:
    """Return an `Upload` for a binary file object. A non-seekable stream is buffered, up to `MAX_STREAM_MB`."""
    if not hasattr(file, "read"):
        raise MediaError(
            "expected a path, bytes, a binary file, a data URL, a PIL image or a uint8 array, "
            f"not {type(file).__name__}"
        )
    if getattr(file, "closed", False) or not _is_binary_reader(file):
        raise MediaError("expected a file that is open for reading in binary mode")
    if hasattr(file, "seekable") and file.seekable():
        return Upload(file)
    buffer = io.BytesIO()
    while chunk := file.read(_STREAM_CHUNK_BYTES):
        buffer.write(chunk)
        if buffer.tell() > MAX_STREAM_MB * 10**6:
            raise MediaError(
                f"{DEFAULT_UPLOAD_NAME}: exceeds the limit of {MAX_STREAM_MB} MB for a non-seekable stream; "
                "save it to a file"
            )
    return Upload(buffer)


def _is_binary_reader(file: Any) -> bool:
    try:
        return isinstance(file.read(0), bytes)
    except io.UnsupportedOperation:
        return False


class _DescriptorlessReader(io.BufferedIOBase):
    """Hides `fileno`. Pillow calls it, which makes a web server's SpooledTemporaryFile write the face to disk."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def read(self, size: int | None = -1) -> bytes:
        return self._file.read(-1 if size is None else size)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._file.seek(offset, whence)
        return self._file.tell()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True
