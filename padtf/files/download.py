"""Downloads a file, or one byte range of it, over HTTP: resumable, with retries and a checksum."""

from __future__ import annotations

import http.client
import re
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path

from filelock import FileLock

from padtf.errors import DependencyError
from padtf.files.atomic import fsync_path, get_temporary_path
from padtf.files.digest import hash_file
from padtf.logging_utils import create_progress_bar
from padtf.version import __version__

CHUNK_BYTES = 2**20
RETRY_DELAYS_SECONDS = (1, 2, 4, 8, 16)  # The sequence restarts whenever a request delivers data.
MAX_RETRY_AFTER_SECONDS = 300


class DownloadError(DependencyError):
    """A download has failed. The message names the cause and its remedy."""


@dataclass(frozen=True)
class RemoteFile:
    """The content to download. `byte_range` None selects the whole file."""

    url: str
    byte_range: range | None = None
    timeout_seconds: float = 60  # for each socket operation
    token: str | None = field(default=None, repr=False)  # a bearer token, which is not forwarded on a redirect


def download_file(source: RemoteFile, output_path: Path, sha256: str | None = None, *, prefix: bytes = b"") -> None:
    """Make `output_path` contain `prefix` followed by `source`. `sha256` is the digest of both together.

    The file appears atomically, and no request is sent if it is already valid. Concurrent calls are serialized by a
    file lock. With `sha256`, an interrupted download resumes on the next call. The standard proxy variables apply.
    """
    partial_path = get_temporary_path(output_path)
    try:
        output_path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(output_path.with_name(f".{output_path.name}.lock")):
            if output_path.is_file() and _matches_digest(output_path, sha256):
                return
            if sha256 is None:  # The content of an earlier partial file cannot be verified.
                partial_path.unlink(missing_ok=True)
            # A power failure can corrupt a partial file, so a resumed download that fails the checksum restarts once.
            for _ in range(2 if partial_path.exists() else 1):
                _append_missing_bytes(source, partial_path, prefix)
                if _matches_digest(partial_path, sha256):
                    fsync_path(partial_path)
                    partial_path.replace(output_path)
                    return
                partial_path.unlink()
    except OSError as error:
        cause = f"cannot write to {output_path.parent} ({error.strerror or error})"
        raise DownloadError(f"{cause}. Check its permissions and free space") from error
    raise DownloadError("the data does not match the pinned SHA-256. Check any mirror or proxy")


def _matches_digest(path: Path, sha256: str | None) -> bool:
    with path.open("rb") as file:
        return sha256 is None or hash_file(file).hex() == sha256


def _append_missing_bytes(source: RemoteFile, path: Path, prefix: bytes) -> None:
    with path.open("ab") as file:
        file.write(prefix[file.tell() :])
        initial_size, progress_bar = file.tell() - len(prefix), None
        try:
            for chunk, total_size in _stream_with_retries(source, initial_size):
                file.write(chunk)
                if progress_bar is None:  # A request that fails at once prints no bar.
                    options = {"initial": initial_size, "unit_scale": True, "disable": total_size < CHUNK_BYTES}
                    progress_bar = create_progress_bar("download", total=total_size, unit="B", **options)
                progress_bar.update(len(chunk))
        finally:
            if progress_bar is not None:
                progress_bar.close()


def _stream_with_retries(source: RemoteFile, offset: int) -> Iterator[tuple[bytes, int]]:
    """Retry HTTP 429, HTTP 5xx and interrupted transfers. A server that has sent no data must be reachable at once."""
    initial_offset, delays = offset, iter(RETRY_DELAYS_SECONDS)
    while source.byte_range is None or offset < len(source.byte_range):
        try:
            for chunk, total_size in _stream_response(source, offset):
                offset, delays = offset + len(chunk), iter(RETRY_DELAYS_SECONDS)
                yield chunk, total_size
            return
        except urllib.error.HTTPError as error:
            error.close()
            if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE and offset:  # No byte is missing.
                return
            is_transient = error.code == HTTPStatus.TOO_MANY_REQUESTS or error.code >= HTTPStatus.INTERNAL_SERVER_ERROR
            remedy = "Try again later" if is_transient else "Check any token, mirror or proxy"
            if not is_transient or (delay := next(delays, None)) is None:
                raise DownloadError(f"the server returned HTTP {error.code}. {remedy}") from error
            if (retry_after := error.headers.get("Retry-After", "")).isdecimal():
                delay = max(delay, min(int(retry_after), MAX_RETRY_AFTER_SECONDS))
        except (ValueError, http.client.InvalidURL) as error:  # The text of a header's error contains its value.
            raise DownloadError("the URL or the token is invalid. Check any token, mirror or proxy") from error
        except (OSError, http.client.HTTPException) as error:
            is_unreachable = isinstance(error, urllib.error.URLError) and offset == initial_offset
            if is_unreachable or (delay := next(delays, None)) is None:
                cause = " ".join(str(getattr(error, "reason", error)).split())
                raise DownloadError(f"the connection failed ({cause}). Connect to the internet") from error
        time.sleep(delay)


def _stream_response(source: RemoteFile, offset: int) -> Iterator[tuple[bytes, int]]:
    """Yield the chunks of `source` from `offset`, each with the total size of `source` in bytes."""
    byte_range = source.byte_range
    start = offset + (byte_range.start if byte_range else 0)
    request = urllib.request.Request(source.url, headers={"User-Agent": f"padtf/{__version__}"})
    if is_range_request := bool(byte_range or start):
        request.add_header("Range", f"bytes={start}-{byte_range[-1] if byte_range else ''}")
    if source.token:
        request.add_unredirected_header("Authorization", f"Bearer {source.token}")
    # `urlopen` would reuse the proxy settings of its first call in this process.
    with urllib.request.build_opener().open(request, timeout=source.timeout_seconds) as response:
        if is_range_request:
            if not (match := re.match(rf"bytes {start}-(\d+)/", response.headers.get("Content-Range", ""))):
                raise DownloadError("the server ignored the Range header. Check any mirror or proxy")
            total_size = len(byte_range) if byte_range else int(match[1]) + 1
        else:
            total_size = response.length or 0  # 0 for chunked encoding, whose truncation http.client detects
        while chunk := response.read1(min(CHUNK_BYTES, total_size - offset) if total_size else CHUNK_BYTES):
            offset += len(chunk)
            yield chunk, total_size
        if offset < total_size:
            raise ConnectionError("it closed before the end of the response")
