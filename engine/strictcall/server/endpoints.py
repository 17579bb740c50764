"""Puts the routes that the protocols declare on the app."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace

from fastapi import APIRouter, FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from strictcall.errors import UpgradeRequiredError
from strictcall.protocols.base import (
    ApiProtocol,
    CountRoute,
    GenerateRoute,
    Replay,
    Route,
    SocketRoute,
)
from strictcall.protocols.renderer import Renderer
from strictcall.server.missing_routes import no_such_route
from strictcall.server.openapi import body_of, signature_of
from strictcall.server.service import Service
from strictcall.server.sockets import Handshake, Received
from strictcall.server.transport import json_response, long_json_response


def add_protocols(app: FastAPI, protocols: Sequence[ApiProtocol], service: Service) -> None:
    for router in _routers(prefix for one in protocols for prefix in one.prefixes):
        _add_model_routes(router)
        app.include_router(router)
    for protocol in protocols:
        for router in _routers(protocol.prefixes):
            for route in protocol.routes():
                _add_route(router, route, service)
            app.include_router(router)
    app.add_exception_handler(HTTPException, no_such_route)


def _routers(prefixes: Iterable[str]) -> Iterator[APIRouter]:
    """One for each prefix, since the log would not see one that `include_router` adds."""
    for prefix in dict.fromkeys(["/v1", *prefixes]):
        yield APIRouter(prefix=prefix, include_in_schema=prefix == "/v1")


def _add_model_routes(router: APIRouter) -> None:
    """All protocols share these paths, so the one that recognised the request answers."""

    @router.get("/models")
    async def models(request: Request) -> Response:
        protocol: ApiProtocol = request.state.protocol
        return json_response(protocol.model_list())

    @router.get("/models/{name:path}")
    async def model(name: str, request: Request) -> Response:
        protocol: ApiProtocol = request.state.protocol
        return json_response(protocol.model_card(protocol.server.model_name(name)))


def _add_route(router: APIRouter, route: Route, service: Service) -> None:
    async def endpoint(request: Request, **_: str) -> Response:
        if isinstance(route, GenerateRoute):
            return _GeneratedResponse(service, _as_received(route, request))
        if isinstance(route, SocketRoute):
            return _open_socket(route, request, service)
        if isinstance(route, CountRoute):
            count = await service.count_tokens(route, request)
            return json_response(route.other_fields | {route.count_field: count})
        answer = await service.answer(route, request)
        if isinstance(answer, Replay):
            return Response(answer.text, media_type=Renderer.media_type)
        return await long_json_response(lambda: answer)  # a stored reply may have logprobs

    endpoint.__signature__ = signature_of(route)  # type: ignore[attr-defined]
    router.add_api_route(
        route.path,
        endpoint,
        methods=[route.method],
        name=route.handler.__name__,
        openapi_extra=body_of(route.body) if route.body else None,
    )


def _open_socket(route: SocketRoute, request: Request, service: Service) -> Response:
    handshake: Handshake | None = getattr(request.state, "handshake", None)
    if not handshake:
        request.state.headers["Upgrade"] = "websocket"
        advice = "Send a POST, or have any proxy pass the Upgrade header on."
        raise UpgradeRequiredError(f"a GET of this path must open a WebSocket. {advice}")
    handshake.held.enter_context(service.sockets.taken(request.state.key.name, 1))
    handshake.session = route.handler(request.state.key.name)
    return Response(status_code=101)


def _as_received(route: GenerateRoute, request: Request) -> GenerateRoute:
    """A socket's message has a handler of its own, which knows what the socket remembers."""
    received: Received | None = getattr(request.state, "received", None)
    if received and received.refusal:
        raise copy(received.refusal)
    return replace(route, handler=received.request.handler) if received else route


class _GeneratedResponse(Response):
    """Does all its work while it is sent, so that one block holds a slot to the last byte."""

    def __init__(self, service: Service, route: GenerateRoute) -> None:
        super().__init__()
        self._service, self._route = service, route

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._service.generate(self._route, Request(scope, receive), send)
