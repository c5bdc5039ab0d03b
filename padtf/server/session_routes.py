"""The session routes: the backend's with the API key, the client's with its token, and the page's own."""

from __future__ import annotations

import contextlib

import numpy as np
from PIL import Image
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from padtf.errors import MediaError
from padtf.media.image import read_image
from padtf.media.sources import Upload, open_source
from padtf.server.parameters import parse_json_options, reject_pair
from padtf.server.request_limits import RequestQueue
from padtf.server.responses import encode_jpeg_data_url
from padtf.server.routing import Endpoint, create_json_response
from padtf.server.security import API_KEY_VARIABLE, AccessPolicy, validate_bearer_token
from padtf.server.session_schemas import AttemptResult, ClientState, NewSession, SessionOptions, SessionResult
from padtf.server.session_store import SessionStore, StoredSession, create_not_found_error

SESSION_PATH_PREFIXES = ("/sessions", "/demo/sessions")
MAX_FRAME_BYTES = 10**6
MAX_FRAME_PIXELS = 1280 * 960
MAX_OPTIONS_BYTES = 1000


class SessionRoutes:
    def __init__(
        self, store: SessionStore, request_queue: RequestQueue, policy: AccessPolicy, model_warning: str | None
    ) -> None:
        self._store, self._request_queue = store, request_queue
        self._policy, self._model_warning = policy, model_warning

    def list_endpoints(self) -> list[Endpoint]:
        return [
            Endpoint("POST", "/sessions", self._create_session),
            Endpoint("GET", "/sessions/{id}", self._get_result),
            Endpoint("DELETE", "/sessions/{id}", self._delete_session),
            Endpoint("POST", "/sessions/{id}/attempts", self._start_attempt, is_public=True, is_cross_origin=True),
            Endpoint("POST", "/sessions/{id}/frames", self._add_frame, is_public=True, is_cross_origin=True),
            Endpoint("POST", "/demo/sessions", self._create_demo_session),
            Endpoint("GET", "/demo/sessions/{id}", self._get_demo_result),
        ]

    async def _create_session(self, request: Request) -> Response:
        self._require_configured_key()
        options = await self._read_options(request)
        return _describe_new_session(self._store.create_session(options.max_attempts, is_demo=False))

    async def _get_result(self, request: Request) -> Response:
        return self._describe_result(self._get_backend_session(request))

    async def _delete_session(self, request: Request) -> Response:
        session = self._get_backend_session(request)
        self._store.delete_session(session)
        return self._describe_result(session)

    async def _start_attempt(self, request: Request) -> Response:
        await self._request_queue.read_body(request, max_bytes=0)
        session = self._get_client_session(request)
        self._store.start_attempt(session)
        return _describe_client_state(session)

    async def _add_frame(self, request: Request) -> Response:
        session = self._get_client_session(request)
        if session.is_receiving_frame:
            raise HTTPException(409, "this session's previous frame is still in progress: send one at a time")
        if not session.attempts:
            self._store.start_attempt(session)
        if session.is_active:
            attempt, session.is_receiving_frame = session.attempts[-1], True
            try:
                process_frame = reject_pair(lambda frame: attempt.process_frame(_decode_frame(frame)))
                snapshot = await self._request_queue.process_upload(request, process_frame, MAX_FRAME_BYTES)
            finally:
                session.is_receiving_frame = False
            self._get_client_session(request)  # The deadline may have passed during the upload or the inference.
            attempt.commit(snapshot)
        return _describe_client_state(session)

    async def _create_demo_session(self, request: Request) -> Response:
        options = await self._read_options(request)
        return _describe_new_session(self._store.create_session(options.max_attempts, is_demo=True))

    async def _get_demo_result(self, request: Request) -> Response:
        session = self._store.get_session(request.path_params["id"])
        if not session.is_demo:
            raise create_not_found_error()
        return create_json_response({"attempts": _list_attempt_results(session)})

    def _describe_result(self, session: StoredSession) -> Response:
        snapshot = session.last_snapshot
        result = SessionResult(
            id=session.id,
            status=session.status,
            reason=snapshot.state.reason,
            scores=list(snapshot.scores),
            reference_image=encode_jpeg_data_url(snapshot.reference_jpeg) if snapshot.reference_jpeg else None,
            attempts=_list_attempt_results(session),
            expires_at=session.expires_at,
            warning=self._model_warning,
        )
        return create_json_response(result)

    async def _read_options(self, request: Request) -> SessionOptions:
        body = await self._request_queue.read_body(request, MAX_OPTIONS_BYTES)
        return parse_json_options(body or b"{}", SessionOptions)

    def _require_configured_key(self) -> None:
        """Loopback is no substitute for a key: behind a reverse proxy, every request comes from loopback."""
        if not self._policy.has_api_key:
            raise HTTPException(403, f"this route requires an API key: start the server with {API_KEY_VARIABLE} set")

    def _get_backend_session(self, request: Request) -> StoredSession:
        self._require_configured_key()
        session = self._store.get_session(request.path_params["id"])
        if session.is_demo:
            raise create_not_found_error()
        return session

    def _get_client_session(self, request: Request) -> StoredSession:
        session = self._store.get_session(request.path_params["id"])
        validate_bearer_token(request.headers, session.token, "the session's token")
        if session.is_past_deadline:
            raise HTTPException(410, "the session's deadline has passed")
        return session


def _decode_frame(frame: Upload) -> np.ndarray:
    """Check the size in the header first: an attempt keeps one decoded frame in memory."""
    size = None
    with (
        contextlib.suppress(OSError, ValueError, Image.DecompressionBombError),
        open_source(frame) as file,
        Image.open(file, formats=["JPEG"]) as image,
    ):
        size = image.size
    if size is None or size[0] * size[1] > MAX_FRAME_PIXELS:
        raise MediaError(f"a frame must be a JPEG of at most {MAX_FRAME_PIXELS} pixels, such as 640x480")
    return read_image(frame)


def _describe_new_session(session: StoredSession) -> Response:
    content = NewSession(session.id, session.token, session.deadline, session.expires_at, session.max_attempts)
    return create_json_response(content, 201)


def _describe_client_state(session: StoredSession) -> Response:
    state = session.last_snapshot.state
    content = ClientState(
        status=state.status,
        instruction=state.instruction,
        guidance=state.guidance,
        progress=state.progress,
        is_holding=state.is_holding,
        remaining_attempts=session.remaining_attempt_count,
    )
    return create_json_response(content)


def _list_attempt_results(session: StoredSession) -> list[AttemptResult]:
    snapshots = (attempt.snapshot for attempt in session.attempts)
    return [AttemptResult(item.state.status, item.state.reason, list(item.scores)) for item in snapshots]
