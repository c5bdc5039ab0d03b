"""The listening socket and the uvicorn configuration."""

from __future__ import annotations

import asyncio
import ipaddress
import socket

import uvicorn
from starlette.applications import Starlette
from uvicorn.protocols.http.h11_impl import H11Protocol

from padtf.errors import ConfigurationError

HEADER_TIMEOUT_SECONDS = 10.0  # from a connection's start, or its last response, to the end of the headers
SHUTDOWN_TIMEOUT_SECONDS = 5


class _HeaderTimeoutProtocol(H11Protocol):
    """Adds a header timeout. uvicorn's keep-alive timer starts only after a response, and any byte cancels it."""

    _header_timer: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._header_timer = self.loop.call_later(HEADER_TIMEOUT_SECONDS, self._close_if_idle)

    def on_response_complete(self) -> None:
        self._header_timer.cancel()
        self._header_timer = self.loop.call_later(HEADER_TIMEOUT_SECONDS, self._close_if_idle)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._header_timer.cancel()
        super().connection_lost(exc)

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()


def bind_socket(host: str, port: int, *, loopback_only: bool) -> socket.socket:
    """Return a socket listening on `host` and `port`. With `loopback_only`, any other address is an error."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if loopback_only and not ipaddress.ip_address(address[0]).is_loopback:
            raise ConfigurationError(
                f"--record writes to the server's disk, so it is for loopback only: omit --host {host}"
            )
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        reason = (getattr(error, "strerror", None) or "not a host name").partition(" (while")[0]
        raise ConfigurationError(
            f"cannot listen on {host}, port {port} ({reason}): choose another --host or --port"
        ) from None
    # Connections inherit this. Otherwise each response body waits about 40 ms for the ACK of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def get_server_url(listener: socket.socket) -> str:
    """Return the server's base URL, with loopback in place of a wildcard address."""
    host, port = listener.getsockname()[:2]
    if ipaddress.ip_address(host).is_unspecified:
        host = "::1" if ":" in host else "127.0.0.1"
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def create_server(app: Starlette) -> uvicorn.Server:
    """Return a server for `app`. Access logging is off, as a URL may contain a name. h11 limits the header size."""
    config = uvicorn.Config(
        app,
        http=_HeaderTimeoutProtocol,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    return uvicorn.Server(config)
