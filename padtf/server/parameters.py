"""Parses a request's query string and body. Input that the server would otherwise ignore gets status 400."""

from __future__ import annotations

import io
import re
from collections.abc import AsyncGenerator, Callable, Collection, Sequence
from typing import Annotated

import msgspec
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from padtf.media.sources import DEFAULT_UPLOAD_NAME, Upload, detect_media_format, is_data_url, resolve_source

UploadPair = tuple[Upload, Upload | None]  # the file, and for a stereo model the left camera's image

_EXPECTED_FIELDS = "send only file, or for a stereo model left and right"
_MAX_QUOTED_LENGTH = 100  # longer client text may be an encoded image, which an error must not repeat


class DataUrls(msgspec.Struct, forbid_unknown_fields=True):
    """The JSON request body: file, or for a stereo model left and right."""

    file: Annotated[str | None, msgspec.Meta(description="An image or a video, as data:TYPE;base64,...")] = None
    left: Annotated[str | None, msgspec.Meta(description="The left camera's data URL.")] = None
    right: Annotated[str | None, msgspec.Meta(description="The right camera's data URL.")] = None


class _InMemoryFormParser(MultiPartParser):
    spool_max_size = 0  # never rolls over to a temporary file


def check_parameters(request: Request, query_names: Collection[str]) -> None:
    """Allow each of `query_names` once in the query string, and a body only with POST."""
    for name in request.query_params:
        if name not in query_names:
            remedy = f"expected {', '.join(query_names)}" if query_names else "this route takes none"
            raise _create_unknown_name_error("query parameter", name, remedy)
        if len(request.query_params.getlist(name)) > 1:
            raise HTTPException(400, f"the query parameter {name!r} is repeated")
    has_body = int(request.headers.get("content-length", 0)) or "transfer-encoding" in request.headers
    if has_body and request.method != "POST":
        raise HTTPException(400, f"a {request.method} request takes no body")


async def parse_body(request: Request, chunks: AsyncGenerator[bytes], max_bytes: int) -> UploadPair:
    """Parse a multipart form, a file's bytes, a data URL, or JSON with data URLs."""
    content_type = request.headers.get("content-type", "").lower()
    if content_type.startswith("multipart/form-data"):
        return await _parse_form(request, chunks, max_bytes)
    body = await join_chunks(chunks)
    upload = Upload(io.BytesIO(body))
    # The content decides: by default curl labels any body as a URL-encoded form, and fetch labels JSON as text.
    if detect_media_format(upload):
        return upload, None
    if body[:5].lower() == b"data:":
        return _decode_data_url("the body", body.decode("latin-1")), None
    if content_type.startswith("application/json") or re.match(rb'\s*\{\s*"', body):
        return _parse_json(body)
    if content_type.startswith("application/x-www-form-urlencoded") and re.match(rb"\w{1,40}=", body):
        raise HTTPException(400, "URL-encoded forms are not supported: send multipart/form-data (curl -F) or JSON")
    return upload, None


async def join_chunks(chunks: AsyncGenerator[bytes]) -> bytes:
    return b"".join([chunk async for chunk in chunks])


def reject_pair[T](handler: Callable[[Upload], T]) -> Callable[[Upload, Upload | None], T]:
    """Adapt a single-file `handler`, so that a stereo pair gets status 400."""

    def run_handler(file: Upload, left: Upload | None) -> T:
        if left is not None:
            raise HTTPException(400, "this route takes one file, not left and right")
        return handler(file)

    return run_handler


def parse_json_options[T: msgspec.Struct](body: bytes, schema: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=schema)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise _create_json_error(error, f"send an object with {', '.join(schema.__struct_fields__)}") from None


async def _parse_form(request: Request, chunks: AsyncGenerator[bytes], max_bytes: int) -> UploadPair:
    try:
        form = await _InMemoryFormParser(
            request.headers, chunks, max_files=2, max_fields=50, max_part_size=max_bytes
        ).parse()
    except MultiPartException:
        raise HTTPException(400, f"the form is malformed or has too many parts: {_EXPECTED_FIELDS}") from None
    fields = []
    for name, value in form.multi_items():
        if isinstance(value, UploadFile):  # a form's only file may have any field name
            fields.append((name, Upload(value.file, value.filename or DEFAULT_UPLOAD_NAME)))
        elif name in DataUrls.__struct_fields__:
            fields.append((name, _decode_data_url(f"the form field {name!r}", value)))
        else:
            raise _create_unknown_name_error("form field", name, _EXPECTED_FIELDS)
    return _select_pair(fields)


def _parse_json(body: bytes) -> UploadPair:
    try:
        content = msgspec.json.decode(body, type=DataUrls | str)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise _create_json_error(error, _EXPECTED_FIELDS) from None
    values = {"file": content} if isinstance(content, str) else msgspec.structs.asdict(content)
    return _select_pair(
        [(key, _decode_data_url(f"the JSON key {key!r}", text)) for key, text in values.items() if text is not None]
    )


def _decode_data_url(location: str, text: str) -> Upload:
    if not is_data_url(text):  # `resolve_source` would treat any other text as a path on the server
        raise HTTPException(400, f"{location} must hold a base64 data URL, such as data:image/jpeg;base64,...")
    upload = resolve_source(text)
    assert isinstance(upload, Upload)
    return upload


def _select_pair(fields: Sequence[tuple[str, Upload]]) -> UploadPair:
    """Return (file, None) for one field, or (right, left) for a stereo pair."""
    if len(fields) == 1:
        return fields[0][1], None
    if sorted(name for name, _ in fields) != ["left", "right"]:
        raise HTTPException(400, f"the body holds {len(fields)} files: {_EXPECTED_FIELDS}")
    uploads = dict(fields)
    return uploads["right"], uploads["left"]


def _create_json_error(error: Exception, remedy: str) -> HTTPException:
    cause = f" ({error})" if len(str(error)) <= _MAX_QUOTED_LENGTH else ""
    return HTTPException(400, f"invalid JSON body{cause}: {remedy}")


def _create_unknown_name_error(kind: str, name: str, remedy: str) -> HTTPException:
    if name == "threshold":
        remedy = "set it for all requests with `padtf serve --threshold`"
    quoted_name = f" {name!r}" if len(name) <= _MAX_QUOTED_LENGTH else ""
    return HTTPException(400, f"unknown {kind}{quoted_name}: {remedy}")
