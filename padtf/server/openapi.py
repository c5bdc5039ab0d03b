"""The OpenAPI document of the public routes. Its schemas are generated from the msgspec types."""

from __future__ import annotations

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from padtf.media.continuity import DISCONTINUOUS, FROZEN
from padtf.runtime.results import REASONS, VERDICTS
from padtf.server.parameters import DataUrls
from padtf.server.session_routes import MAX_FRAME_BYTES, MAX_FRAME_PIXELS
from padtf.server.session_schemas import ClientState, NewSession, SessionError, SessionOptions, SessionResult
from padtf.version import __version__

_VIDEO_REASONS = ("too_few_frames", FROZEN, DISCONTINUOUS)
# rig_mismatch is reported as an error.
LOW_QUALITY_REASONS = [reason for reason in (*REASONS, *_VIDEO_REASONS) if reason and reason != "rig_mismatch"]
_Box = Annotated[list[int], Meta(min_length=4, max_length=4)]


class Result(msgspec.Struct):
    """The response body of POST /predict, also of a failure."""

    path: Annotated[str, Meta(description="The file's name in a form, or else 'the upload'.")]
    verdict: Annotated[
        str, Meta(description="Only bona_fide should grant access.", extra_json_schema={"enum": [*VERDICTS, "error"]})
    ]
    score: Annotated[
        float | None, Meta(description="From 0 to 1, higher for bona fide. Null if the face was not scored.")
    ]
    threshold: Annotated[float, Meta(description="The lowest score that is bona fide.")]
    box: Annotated[_Box | None, Meta(description="The face: x1, y1, x2, y2 in pixels of the upright image.")]
    reason: Annotated[
        str | None, Meta(description=f"For low_quality: {', '.join(LOW_QUALITY_REASONS)}. For error: a message.")
    ]
    cues: Annotated[dict[str, float], Meta(description="Each cue's score, by name, if the model has several.")]
    boxes: Annotated[list[_Box], Meta(description="For multiple_faces: the boxes of the two largest.")]
    frame_index: Annotated[
        int | None, Meta(description="The video frame that the result refers to, from 0. Null for an image.")
    ]
    frame_time: Annotated[float | None, Meta(description="That frame's time, in seconds from the first frame.")]
    warning: (
        Annotated[str, Meta(description="Present only if the model should not be relied on.")] | msgspec.UnsetType
    ) = msgspec.UNSET


class Health(msgspec.Struct):
    """The response body of GET /health."""

    status: Annotated[Literal["ok"], Meta(description="The server is running.")]
    version: Annotated[str, Meta(description="padtf's version.")]
    thresholds: Annotated[dict[str, float], Meta(description="The thresholds in use, under frame and video.")]
    clip_frames: Annotated[int, Meta(description="The number of frames that a video's verdict is computed from.")]
    stereo: Annotated[bool, Meta(description="Whether the model needs two cameras' images.")]
    recording: Annotated[bool, Meta(description="Whether the server was started with --record.")]
    authentication: Annotated[bool, Meta(description="Whether the server has an API key.")]
    warning: Annotated[str | None, Meta(description="Null unless the model should not be relied on.")]


_PREDICT_STATUSES = {
    200: "The file was read. Check the verdict.",
    400: "A query parameter, form field or JSON key is unknown, or the body is malformed or does not hold one file.",
    401: "The server has an API key, and the request lacks it.",
    403: "The Host or the Origin header is not allowed.",
    408: "The upload stalled.",
    413: "The body is larger than --max-mb.",
    422: "The file cannot be read, is over a limit on pixels or length, or took longer than --timeout to process.",
    503: "The queue is full. Try again after Retry-After seconds.",
}
_BACKEND_FAILURES = {
    401: "The API key is missing or wrong.",
    403: "The server has no API key, or Origin is not allowed.",
}
_NOT_FOUND = {404: "The session is unknown, deleted or expired."}
_CLIENT_FAILURES = _NOT_FOUND | {
    401: "The session's token is missing or wrong.",
    403: "The Origin header is not allowed.",
    410: "The session's deadline has passed.",
    503: "The server is at --max-active-sessions, or its queue is full. Try again after Retry-After seconds.",
}
_FRAME_FAILURES = _CLIENT_FAILURES | {
    409: "The session's previous frame is still in progress.",
    413: f"The body is larger than {MAX_FRAME_BYTES} bytes.",
    422: f"The frame is not a JPEG of at most {MAX_FRAME_PIXELS} pixels.",
}
_SESSION_TYPES = (SessionOptions, NewSession, ClientState, SessionResult, SessionError)
_REFERENCE_TEMPLATE = "#/components/schemas/{name}"


def build_document() -> dict[str, Any]:
    """Return the OpenAPI 3.1 document."""
    (result, health, data_urls, *_), schemas = msgspec.json.schema_components(
        (Result, Health, DataUrls, *_SESSION_TYPES), ref_template=_REFERENCE_TEMPLATE
    )
    binary = {"type": "string", "format": "binary"}
    form = {"type": "object", "properties": dict.fromkeys(DataUrls.__struct_fields__, binary)}
    request_schemas = {
        "multipart/form-data": form,
        "application/octet-stream": binary,
        "application/json": data_urls,
        "text/plain": {"type": "string", "description": "A base64 data URL."},
    }
    predict_operation = {
        "operationId": "predict",
        "security": [{}, {"apiKey": []}],
        "summary": "Classify an image or a video",
        "description": "Send the file or its base64 data URL as the body or as a form's one field, or a data URL in "
        "JSON (DataUrls). A stereo model takes both images side by side, or left and right. "
        "There are no query parameters. Every response is a Result.",
        "requestBody": {
            "required": True,
            "content": {media_type: {"schema": schema} for media_type, schema in request_schemas.items()},
        },
        "responses": {str(status): _describe_response(text, result) for status, text in _PREDICT_STATUSES.items()},
    }
    health_operation = {
        "operationId": "health",
        "summary": "Check that the server is running",
        "description": "It responds immediately, even while the queue is full.",
        "responses": {"200": _describe_response("The server's version and settings (Health).", health)},
    }
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "padtf",
            "version": __version__,
            "description": "Tells a live face from a printed photo or a screen. The ready model does not detect masks "
            "or injected video. Without PADTF_API_KEY there is no authentication, and the session routes are disabled.",
        },
        "paths": {"/predict": {"post": predict_operation}, "/health": {"get": health_operation}}
        | _describe_session_paths(),
        "components": {
            "schemas": schemas,
            "securitySchemes": {name: {"type": "http", "scheme": "bearer"} for name in ("apiKey", "sessionToken")},
        },
    }


def _describe_session_paths() -> dict[str, Any]:
    parameters = [{"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}]
    create = _describe_session_operation(
        "createSession",
        "Create a liveness session",
        "For the backend, with the API key. The body is empty, or JSON (SessionOptions).",
        "apiKey",
        (201, NewSession),
        _BACKEND_FAILURES | {400: "The body is invalid.", 503: "The server is at --max-sessions."},
    )
    get = _describe_session_operation(
        "getSession",
        "Read a session's result",
        "For the backend, with the API key.",
        "apiKey",
        (200, SessionResult),
        _BACKEND_FAILURES | _NOT_FOUND,
    )
    delete = get | {
        "operationId": "deleteSession",
        "summary": "End a session, and read its result for the last time",
        "description": "For the backend, with the API key. Only one caller gets the result, so a pass counts once.",
    }
    start_attempt = _describe_session_operation(
        "startAttempt",
        "Start the next attempt",
        "For the client, with the session's token. There is no body. The first frame also starts the first attempt.",
        "sessionToken",
        (200, ClientState),
        _CLIENT_FAILURES,
    )
    add_frame = _describe_session_operation(
        "addFrame",
        "Send a camera frame",
        "For the client, with the session's token. The body is an upright, unmirrored JPEG. Send one at a time.",
        "sessionToken",
        (200, ClientState),
        _FRAME_FAILURES,
    )
    options_body = {"content": {"application/json": {"schema": _create_reference(SessionOptions)}}}
    frame_body = {"required": True, "content": {"image/jpeg": {"schema": {"type": "string", "format": "binary"}}}}
    return {
        "/sessions": {"post": create | {"requestBody": options_body}},
        "/sessions/{id}": {"get": get | {"parameters": parameters}, "delete": delete | {"parameters": parameters}},
        "/sessions/{id}/attempts": {"post": start_attempt | {"parameters": parameters}},
        "/sessions/{id}/frames": {"post": add_frame | {"parameters": parameters, "requestBody": frame_body}},
    }


def _describe_session_operation(
    operation_id: str, summary: str, description: str, scheme: str, success: tuple[int, type], failures: dict[int, str]
) -> dict[str, Any]:
    success_status, success_type = success
    responses = {success_status: _describe_response(f"{success_type.__name__}.", _create_reference(success_type))}
    responses |= {
        status: _describe_response(text, _create_reference(SessionError)) for status, text in failures.items()
    }
    return {
        "operationId": operation_id,
        "summary": summary,
        "description": description,
        "security": [{scheme: []}],
        "responses": {str(status): responses[status] for status in sorted(responses)},
    }


def _create_reference(schema: type) -> dict[str, str]:
    return {"$ref": _REFERENCE_TEMPLATE.format(name=schema.__name__)}


def _describe_response(description: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}
