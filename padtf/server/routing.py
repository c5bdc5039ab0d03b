"""Turns endpoints into Starlette routes that validate each request before its handler runs."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from padtf.errors import PadError
from padtf.server.parameters import check_parameters
from padtf.server.security import SECURITY_HEADERS, AccessPolicy

Handler = Callable[[Request], Awaitable[Response]]
ErrorHandler = Callable[[Request, Exception], Awaitable[Response]]


@dataclass(frozen=True)
class Endpoint:
    """A handler and its access rules.

    Attributes:
        is_public: Whether it is exempt from the API key.
        is_cross_origin: Whether the pages of `--allow-origin` may call it.
    """

    method: str
    path: str
    handler: Handler
    query_names: Collection[str] = ()
    is_public: bool = False
    is_cross_origin: bool = False


def create_route(endpoint: Endpoint, policy: AccessPolicy, handle_error: ErrorHandler) -> Route:
    async def handle_request(request: Request) -> Response:
        try:
            policy.validate_origin(request.headers, is_cross_origin=endpoint.is_cross_origin)
            if request.method == "OPTIONS":  # not a preflight, which the middleware handles
                raise HTTPException(405, headers={"Allow": endpoint.method})
            if not endpoint.is_public:
                policy.validate_api_key(request.headers)
            check_parameters(request, endpoint.query_names)
            return await endpoint.handler(request)
        except (HTTPException, PadError, OSError) as error:
            return await handle_error(request, error)

    if not (endpoint.is_cross_origin and policy.allowed_origins):
        return Route(endpoint.path, handle_request, methods=[endpoint.method])
    cors = Middleware(
        CORSMiddleware,
        allow_origins=policy.allowed_origins,
        allow_methods=[endpoint.method],
        allow_headers=["Authorization"],
    )
    return Route(endpoint.path, handle_request, methods=[endpoint.method, "OPTIONS"], middleware=[cors])


def create_json_response(content: Any, status: int = 200) -> Response:
    return JSONResponse(msgspec.to_builtins(content), status, SECURITY_HEADERS)
