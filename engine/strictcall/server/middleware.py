"""What every request passes first. It wraps the whole app, so that no route can be left out."""

from __future__ import annotations

import asyncio
import ipaddress
import logging
import secrets
from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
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
from strictcall.playground import PAGE_PATH
from strictcall.protocols.base import ApiProtocol
from strictcall.server.keys import ANONYMOUS, Key, digest
from strictcall.server.log import Summary, log_request
from strictcall.server.metrics import Metrics
from strictcall.server.settings import Settings
from strictcall.server.transport import json_response

RETRY_SECONDS = 2
_PROBE_PATHS = ("/health", "/ping")  # two names of one route, which needs no key
_READING_SECONDS = 60  # past a request's own time, for a slow client to take the reply

logger = logging.getLogger(__name__)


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


def _without_root(path: str, root_path: str) -> str:
    """A proxy may or may not have taken its prefix off."""
    return path.removeprefix(root_path) if path.startswith(f"{root_path}/") else path


def public_error(error: Exception, request_id: str) -> StrictcallError:
    """What the client is told of `error`."""
    if isinstance(error, StrictcallError):
        return error
    if isinstance(error, TimeoutError):
        return SlowRequestError("the request is past the server's limit on time")
    logger.error("Request %s failed: %s", request_id, without_text(error))
    return GenerationError("internal error; the server's log has the cause")


class Middleware:
    """Checks a request's key, and renders any error in the request's protocol.

    It leaves in `request.state` the request's `id`, `key` and `protocol`. Later steps add to
    `headers`, which are the response's, and to `summary`, which is for the log.
    """

    def __init__(
        self, app: ASGIApp, settings: Settings, metrics: Metrics, protocols: Sequence[ApiProtocol]
    ) -> None:
        self._app, self._settings, self._metrics = app, settings, metrics
        self._keys = {key.digest: key for key in settings.keys}
        self._protocols = protocols
        self._key_headers = [name for one in protocols for name in one.key_headers]
        self._key_query_params = [name for one in protocols for name in one.key_query_params]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            if scope["type"] == "lifespan":
                await self._app(scope, receive, send)
            return
        asked = _without_root(scope["path"], self._settings.root_path)
        is_probe = asked in _PROBE_PATHS
        # Joining a URL by hand leaves slashes at either end.
        scope["path"] = "/health" if is_probe else f"/{asked.strip('/')}"
        request, status = Request(scope), 0
        state, path = request.state, scope["path"]
        is_page = path == PAGE_PATH and scope["method"] in ("GET", "HEAD")  # it asks for the key
        protocol = next(one for one in self._protocols if one.recognises(path, request.headers))
        state.id, state.protocol, state.headers = f"req_{secrets.token_hex(12)}", protocol, {}
        state.summary = Summary()

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                ids = dict.fromkeys(["x-request-id", "request-id"], state.id)
                MutableHeaders(scope=message).update(ids | state.headers)
            await send(message)

        try:
            if not (is_probe or is_page):
                state.key = self._authenticate(request)
            async with asyncio.timeout(self._settings.request_seconds + _READING_SECONDS):
                await self._app(scope, receive, send_marked)
        except ClientDisconnect:
            if not status:
                await json_response({}, 499)(scope, receive, send_marked)
        except Exception as unknown:
            # An error kept in a variable here would make a cycle, which holds the whole request.
            response = self._error_response(request, public_error(unknown, state.id))
            if not status:
                await response(scope, receive, send_marked)
        finally:
            if scope["method"] == "POST" and not (is_probe or path.startswith(PAGE_PATH)):
                self._metrics.count_request(getattr(state, "key", None), protocol.name, status)
            if self._settings.logs_requests and asked not in self._settings.unlogged_paths:
                log_request(request, status)

    def _error_response(self, request: Request, error: StrictcallError) -> Response:
        request.state.summary.fail(error)
        if error.status < 500:
            self._metrics.refusals.labels(error.code or "invalid_request").inc()
        if isinstance(error, OverloadedError):
            request.state.headers["Retry-After"] = str(RETRY_SECONDS)
        if isinstance(error, UnknownKeyError):
            request.state.headers["WWW-Authenticate"] = "Bearer"
        return json_response(request.state.protocol.error_body(error), error.status)

    def _check_origin(self, headers: Headers) -> None:
        if (origin := headers.get("origin")) is None:
            return
        is_invited = not {origin, "*"}.isdisjoint(self._settings.cors_origins)
        is_own = origin.partition("://")[2] == headers.get("host")
        if not (is_invited or is_own or _is_local(origin)):
            raise ForbiddenError("this Origin is not among those of --cors-origin")

    def _authenticate(self, request: Request) -> Key:
        headers = request.headers
        if not self._keys:
            # A web page could otherwise reach this machine's server through its visitor's browser.
            if not _is_local(f"//{headers.get('host', 'localhost')}"):
                raise ForbiddenError(
                    "a server with no API key takes only a loopback Host header. To reach it from "
                    "a container or through a proxy, set a key with --api-key or STRICTCALL_API_KEY"
                )
            self._check_origin(headers)
            return ANONYMOUS
        if hasattr(request.state, "handshake"):  # browsers leave a socket's origin to the server
            self._check_origin(headers)
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        for given in (
            bearer if scheme.lower() == "bearer" else None,
            *map(headers.get, self._key_headers),
            *map(request.query_params.get, self._key_query_params),
        ):
            if given and (key := self._keys.get(digest(given))):
                return key
        *others, last = map(repr, ["Authorization: Bearer KEY", *self._key_headers])
        places = f"{', '.join(others)} or {last}"
        raise UnknownKeyError(f"a valid API key is required, in {places}")
