"""The Starlette application and its routes. openapi.py documents the public ones."""

from __future__ import annotations

import asyncio
import re
from importlib.resources import files

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from padtf.errors import PadError
from padtf.media.image import read_image
from padtf.media.sources import DEFAULT_UPLOAD_NAME, Upload, get_display_name
from padtf.runtime.model import ExportedModel
from padtf.runtime.observation import is_dark_frame
from padtf.runtime.prediction_records import make_error_record, make_prediction_record
from padtf.runtime.results import Result
from padtf.server.clip_validation import validate_clip
from padtf.server.openapi import Health, build_document
from padtf.server.parameters import reject_pair
from padtf.server.recorder import COLUMNS, Recorder, parse_clip_fields
from padtf.server.request_limits import RequestQueue
from padtf.server.responses import StreamCache, inspect_upload, serialize_result_with_map
from padtf.server.routing import Endpoint, create_json_response, create_route
from padtf.server.security import SECURITY_HEADERS, AccessPolicy
from padtf.server.session_routes import SESSION_PATH_PREFIXES, SessionRoutes
from padtf.server.session_schemas import SessionError
from padtf.server.session_store import SessionStore
from padtf.version import __version__

_STATIC_DIRECTORY = files("padtf.server") / "static"
_COMPONENT_PATH = "/liveness.js"  # A browser fetches a module from another origin with CORS.
# Not from `mimetypes`, which on Windows may map .js to text/plain.
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}


def create_app(
    model: ExportedModel,
    request_queue: RequestQueue,
    policy: AccessPolicy,
    session_store: SessionStore,
    recorder: Recorder | None,
) -> Starlette:
    """Return the application. The /clips routes exist only with a `recorder`."""

    async def get_health(_: Request) -> Response:
        thresholds = model.info["thresholds"]
        content = Health(
            status="ok",
            version=__version__,
            thresholds={"frame": thresholds["frame"], "video": thresholds["video"]},
            clip_frames=model.clip_frames,
            stereo=model.geometry.rig is not None,
            recording=recorder is not None,
            authentication=policy.has_api_key,
            warning=model.info["warning"],
        )
        return create_json_response(content)

    async def handle_error(request: Request, error: Exception) -> Response:
        """Respond with the keys of a result, so that a client that ignores the HTTP status still fails closed."""
        http_error = _convert_to_http_exception(error)
        content = (
            SessionError("error", http_error.detail)
            if request.scope["path"].startswith(SESSION_PATH_PREFIXES)
            else make_error_record(model, DEFAULT_UPLOAD_NAME, http_error.detail)
        )
        response = create_json_response(content, http_error.status_code)
        response.headers.update(http_error.headers or {})
        return response

    endpoints = [
        Endpoint("GET", "/health", get_health, is_public=True),
        *SessionRoutes(session_store, request_queue, policy, model.info["warning"]).list_endpoints(),
        *_create_prediction_endpoints(model, request_queue),
        *(_create_recording_endpoints(model, recorder, request_queue) if recorder else ()),
        *_create_static_endpoints(),
    ]
    routes = [create_route(endpoint, policy, handle_error) for endpoint in endpoints]
    app = Starlette(routes=routes, exception_handlers={HTTPException: handle_error, Exception: handle_error})
    app.router.redirect_slashes = False  # a redirect would trust the Host header before it is checked
    return app


def _create_prediction_endpoints(model: ExportedModel, request_queue: RequestQueue) -> list[Endpoint]:
    streams = StreamCache(model)

    def predict_upload(file: Upload, left: Upload | None) -> Response:
        try:
            return create_json_response(
                make_prediction_record(model, get_display_name(file), model.predict(file, left=left))
            )
        except PadError as error:
            return create_json_response(make_error_record(model, get_display_name(file), str(error)), 422)

    async def handle_predict(request: Request) -> Response:
        return await request_queue.process_upload(request, predict_upload)

    async def handle_inspect(request: Request) -> Response:
        return await request_queue.process_upload(
            request, lambda file, left: create_json_response(inspect_upload(model, file, left))
        )

    def predict_stream_frame(file: Upload) -> tuple[Result, tuple[int, int], bool]:
        rgb = read_image(file)
        return model.predict(rgb), (rgb.shape[1], rgb.shape[0]), is_dark_frame(rgb)

    async def handle_stream_frame(request: Request) -> Response:
        frame, frame_size, is_dark = await request_queue.process_upload(request, reject_pair(predict_stream_frame))
        results = {
            "frame": frame,
            "steady": streams.get_stream(request.path_params["attempt"]).update(frame, frame_size),
        }
        return create_json_response(
            {key: serialize_result_with_map(model, result) | {"is_dark": is_dark} for key, result in results.items()}
        )

    return [
        Endpoint("POST", "/predict", handle_predict),
        Endpoint("POST", "/inspect", handle_inspect),
        Endpoint("POST", "/live/{attempt:uuid}", handle_stream_frame),
    ]


def _create_recording_endpoints(
    model: ExportedModel, recorder: Recorder, request_queue: RequestQueue
) -> list[Endpoint]:
    async def get_summary(_: Request) -> Response:
        return create_json_response(await asyncio.to_thread(recorder.get_summary))

    async def validate_labels(request: Request) -> Response:
        return create_json_response(parse_clip_fields(request.query_params))

    async def add_clip(request: Request) -> Response:
        seconds = request.query_params.get("seconds", "0")  # for how long the page recorded
        if not re.fullmatch("[0-9]{1,4}", seconds):
            raise HTTPException(400, "the query parameter 'seconds' must be an integer from 0 to 9999")

        def store_clip(clip: Upload) -> None:
            recorder.add_clip(clip, request.query_params, lambda video: validate_clip(video, model, int(seconds)))

        await request_queue.process_upload(request, reject_pair(store_clip))
        return await get_summary(request)

    async def delete_clip(request: Request) -> Response:
        await asyncio.to_thread(recorder.delete_clip, request.path_params["name"])
        return await get_summary(request)

    return [
        Endpoint("GET", "/clips", get_summary),
        Endpoint("GET", "/labels", validate_labels, COLUMNS[1:]),
        Endpoint("POST", "/clips", add_clip, (*COLUMNS[1:], "seconds")),
        Endpoint("DELETE", "/clips/{name}", delete_clip),
    ]


def _create_static_endpoints() -> list[Endpoint]:
    """Return a GET endpoint for the OpenAPI document and for each static file."""

    def create_static_endpoint(path: str, content: bytes, media_type: str) -> Endpoint:
        async def send_content(_: Request) -> Response:
            return Response(content, headers=SECURITY_HEADERS, media_type=media_type)

        return Endpoint("GET", path, send_content, is_public=True, is_cross_origin=path == _COMPONENT_PATH)

    endpoints = [create_static_endpoint("/openapi.json", msgspec.json.encode(build_document()), "application/json")]
    for file in _STATIC_DIRECTORY.iterdir():
        if media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]):
            path = "/" + file.name.removesuffix("index.html").removesuffix(".html")
            endpoints.append(create_static_endpoint(path, file.read_bytes(), media_type))
    return endpoints


def _convert_to_http_exception(error: Exception) -> HTTPException:
    if isinstance(error, PadError):
        return HTTPException(422, str(error))
    if isinstance(error, OSError):  # such as a full disk under the recordings
        return HTTPException(500, error.strerror)
    return error if isinstance(error, HTTPException) else HTTPException(500, "the server failed: see its output")
