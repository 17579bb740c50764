"""What every request passes first. It wraps the whole app, so that no route can be left out."""

from __future__ import annotations

import asyncio
import ipaddress
import logging
import secrets
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from strictcall.errors import (
    ForbiddenError,
    GenerationError,
    OverloadedError,
    SlowRequestError,
    StrictcallError,
    UnknownKeyError,
    without_text,
)
from strictcall.protocols.anthropic import response as anthropic
from strictcall.protocols.base import Json
from strictcall.protocols.gemini import response as gemini
from strictcall.protocols.openai_chat import response as openai
from strictcall.server.keys import ANONYMOUS, Key, digest
from strictcall.server.metrics import Metrics
from strictcall.server.settings import Settings
from strictcall.server.transport import json_response

GEMINI_PREFIXES = ("/v1beta", "/v1alpha")
RETRY_SECONDS = 2
_READING_SECONDS = 60  # past a request's own time, for a slow client to take the reply

logger = logging.getLogger(__name__)


class Dialect(NamedTuple):
    name: str
    error_body: Callable[[StrictcallError], Json]


def dialect_of(request: Request) -> Dialect:
    path, headers = request.scope["path"], request.headers
    if "/v1/messages" in path or "anthropic-version" in headers:
        return Dialect("anthropic", anthropic.error_body)
    is_method = path.endswith(("Content", ":countTokens"))
    if path.startswith(GEMINI_PREFIXES) or is_method or "x-goog-api-key" in headers:
        return Dialect("gemini", gemini.error_body)
    return Dialect("responses" if "/responses" in path else "chat", openai.error_body)


def is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def _is_local(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname)
    except ValueError:
        return False


def foreseen(error: Exception, request_id: str) -> StrictcallError:
    """What the client is told of `error`."""
    if isinstance(error, StrictcallError):
        return error
    if isinstance(error, TimeoutError):
        return SlowRequestError("the request is past the server's limit on time")
    logger.error("Request %s failed: %s", request_id, without_text(error))
    return GenerationError("internal error; the server's log has the cause")


class Middleware:
    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics) -> None:
        self._app, self._settings, self._metrics = app, settings, metrics
        self._keys = {key.digest: key for key in settings.keys}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            if scope["type"] == "lifespan":
                await self._app(scope, receive, send)
            return
        request, status = Request(scope), 0
        dialect, state = dialect_of(request), request.state
        state.id, state.protocol, state.headers = f"req_{secrets.token_hex(12)}", dialect.name, {}

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                ids = dict.fromkeys(["x-request-id", "request-id"], state.id)
                MutableHeaders(scope=message).update(ids | state.headers)
            await send(message)

        try:
            if scope["path"] != "/health":
                state.key = self._admit(request)
            async with asyncio.timeout(self._settings.request_seconds + _READING_SECONDS):
                await self._app(scope, receive, send_marked)
        except ClientDisconnect:
            if not status:
                await json_response({}, 499)(scope, receive, send_marked)
        except Exception as unknown:
            error = foreseen(unknown, state.id)
            if error.status < 500:
                self._metrics.refusals.labels(error.code or "invalid_request").inc()
            if isinstance(error, OverloadedError):
                state.headers["Retry-After"] = str(RETRY_SECONDS)
            if isinstance(error, UnknownKeyError):
                state.headers["WWW-Authenticate"] = "Bearer"
            if not status:
                response = json_response(dialect.error_body(error), error.status)
                await response(scope, receive, send_marked)
        finally:
            if scope["method"] == "POST":
                self._metrics.requests.labels(dialect.name, str(status)).inc()

    def _admit(self, request: Request) -> Key:
        headers = request.headers
        if not self._keys:
            # A web page could otherwise reach this machine's server through its visitor's browser.
            origin = headers.get("origin")
            is_invited = not {origin, "*"}.isdisjoint(self._settings.cors_origins)
            if not _is_local(f"//{headers.get('host', 'localhost')}"):
                raise ForbiddenError("a server with no API key takes only a loopback Host header")
            if origin is not None and not (is_invited or _is_local(origin)):
                raise ForbiddenError("this Origin is not among those of --cors-origin")
            return ANONYMOUS
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        for given in (
            bearer if scheme.lower() == "bearer" else None,
            headers.get("x-api-key"),
            headers.get("x-goog-api-key"),
            request.query_params.get("key"),
        ):
            if given and (key := self._keys.get(digest(given))):
                return key
        places = "'Authorization: Bearer KEY', 'x-api-key' or 'x-goog-api-key'"
        raise UnknownKeyError(f"a valid API key is required, in {places}")
