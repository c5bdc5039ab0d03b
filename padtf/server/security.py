"""Bearer tokens, security headers, and Host and Origin validation against cross-site requests and DNS rebinding."""

from __future__ import annotations

import contextlib
import hmac
import ipaddress
import re
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from padtf.errors import ConfigurationError

API_KEY_VARIABLE = "PADTF_API_KEY"
MIN_API_KEY_LENGTH = 16

# Sent with every response. The page loads no external resource, and no other page may frame it.
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class AccessPolicy:
    """Decides which requests the server accepts.

    Args:
        host: The listening address.
        allowed_hosts: Other names of this server, such as that of a reverse proxy.
        allowed_origins: The origins of other sites' pages that may call the cross-origin routes.
        api_key: The key that non-public routes require, or None if they require none.

    Raises:
        ConfigurationError: An argument is invalid, or there are `allowed_origins` and no `api_key`.
    """

    def __init__(
        self, host: str, allowed_hosts: Collection[str], allowed_origins: Collection[str], api_key: str | None
    ) -> None:
        for name in allowed_hosts:
            if not re.fullmatch(r"[\w.-]+", name):
                raise ConfigurationError(
                    f"--allow-host takes a name such as pad.example.com, without scheme, port or wildcard, got {name!r}"
                )
        self.allowed_origins = {_normalize_origin(origin) for origin in allowed_origins}
        # An empty key is an error, because it is usually a secret that a deployment failed to substitute.
        if api_key is not None and not re.fullmatch(rf"[!-~]{{{MIN_API_KEY_LENGTH},}}", api_key):
            raise ConfigurationError(
                f"{API_KEY_VARIABLE} must have at least {MIN_API_KEY_LENGTH} ASCII characters and no spaces: "
                "generate it with `openssl rand -hex 32`"
            )
        if allowed_origins and api_key is None:
            raise ConfigurationError(f"--allow-origin is for sessions, which require {API_KEY_VARIABLE} to be set")
        self._api_key, self.has_api_key = api_key, api_key is not None
        self._allowed_hosts = {name.lower() for name in allowed_hosts}
        self._valid_host_names = {"localhost", host.lower(), *self._allowed_hosts}

    def validate_api_key(self, headers: Headers) -> None:
        """Raise an `HTTPException` with status 401 if the server has an API key and `headers` lack it."""
        if self._api_key is not None:
            validate_bearer_token(headers, self._api_key, "the server's API key")

    def validate_origin(self, headers: Headers, *, is_cross_origin: bool) -> None:
        """Raise an `HTTPException` with status 403 if the Host or the Origin header is not allowed on this route."""
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        # DNS rebinding requires a host name, so an IP address is always accepted.
        if (name := _parse_host_name(f"//{host}")) not in self._valid_host_names and not _is_ip_address(name):
            raise HTTPException(403, "the Host header names another server: start this one with --allow-host NAME")
        if is_cross_origin and origin in self.allowed_origins:
            return
        # A reverse proxy may change the scheme and the Host header, but preserves Origin.
        is_same_origin = origin is None or origin.lower() in (f"http://{host}", f"https://{host}")
        if not is_same_origin and _parse_host_name(origin or "") not in self._allowed_hosts:
            remedy = "pass it to --allow-origin" if is_cross_origin else "call this server from your backend"
            raise HTTPException(
                403,
                f"the Origin header names another site: {remedy}, "
                "or start the server with --allow-host NAME if NAME is a proxy in front of it",
            )


def validate_bearer_token(headers: Headers, expected_token: str, description: str) -> None:
    """Raise an `HTTPException` with status 401 unless the Authorization header holds `expected_token`."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(token.strip().encode(), expected_token.encode()):
        message = f"this route requires {description}, as `Authorization: Bearer ...`"
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def _normalize_origin(origin: str) -> str:
    """Return `origin` as a browser serializes it: in lowercase, without a default port or a trailing slash."""
    match = re.fullmatch(r"(https?)://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?/?", origin.lower())
    if match is None:
        raise ConfigurationError(
            f"--allow-origin takes an origin such as https://app.example.com, without path or wildcard, got {origin!r}"
        )
    scheme, host, port = match.groups("")
    return f"{scheme}://{host}{'' if (scheme, port) in (('http', ':80'), ('https', ':443')) else port}"


def _parse_host_name(url: str) -> str:
    with contextlib.suppress(ValueError):
        return urlsplit(url).hostname or ""
    return ""


def _is_ip_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
