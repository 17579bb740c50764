"""The playground's page, which holds no data, and the routes that it asks with a key."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from strictcall.conversation import Json
from strictcall.playground import PAGE_PATH
from strictcall.playground.document import document
from strictcall.playground.review import Replied, Typed, faults, verdicts
from strictcall.protocols.common.wire import parsed
from strictcall.server.service import Service
from strictcall.server.transport import json_response, parse_in_thread


def playground_routes(service: Service) -> APIRouter:
    router, page = APIRouter(prefix=PAGE_PATH, include_in_schema=False), document()
    settings = service.settings

    async def answer(request: Request, review: Callable[[Any], Json]) -> Response:
        with service.slots(request):
            body = await service.body(request)
            # Not on the few threads that read every request, since a check may take many seconds.
            return json_response(await parse_in_thread(review, body, service.engine.in_thread))

    @router.api_route("", methods=["GET", "HEAD"])
    async def playground() -> Response:
        return HTMLResponse(page.html, headers=page.headers)

    @router.get("/server")
    async def server(request: Request) -> Response:
        key = request.state.key
        return json_response(
            {
                "models": [settings.names[0], *settings.adapters],
                "has_keys": bool(settings.keys),
                "allows_unconstrained": settings.may_go_unconstrained(key),
                "allows_explanations": settings.may_explain(key),
                "sees_images": service.engine.backend.vision is not None,
                "max_body_mib": settings.max_body_mib,
            }
        )

    @router.post("/check")
    async def check(request: Request) -> Response:
        return await answer(request, lambda body: verdicts(parsed(Typed, body)))

    @router.post("/validate")
    async def validate(request: Request) -> Response:
        return await answer(request, lambda body: faults(parsed(Replied, body)))

    return router
