"""The routes of Responses."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from strictcall.conversation import Json
from strictcall.protocols.base import (
    GenerateRoute,
    HttpRequest,
    JsonRoute,
    ParsedRequest,
    Route,
    ServerInfo,
)
from strictcall.protocols.common.openai import OpenAiProtocol
from strictcall.protocols.common.wire import parsed
from strictcall.protocols.openai_responses.request import ResponsesRequest
from strictcall.protocols.openai_responses.response import ResponsesRenderer
from strictcall.protocols.openai_responses.store import Store
from strictcall.protocols.renderer import Renderer


class ResponsesProtocol(OpenAiProtocol):
    """Holds the stored responses, which a later request can continue."""

    name = "responses"

    def __init__(self, server: ServerInfo) -> None:
        super().__init__(server)
        self._store = Store(server.shelf)

    def routes(self) -> list[Route]:
        stored = "/responses/{response_id}"
        return [
            GenerateRoute(path="/responses", body=ResponsesRequest, handler=self.responses),
            JsonRoute(method="GET", path=stored, handler=self.stored_response),
            JsonRoute(method="DELETE", path=stored, handler=self.delete_response),
        ]

    def recognises(self, path: str, headers: Mapping[str, str]) -> bool:
        return "/responses" in path

    def responses(self, request: HttpRequest) -> tuple[ParsedRequest, Renderer]:
        body, owner = parsed(ResponsesRequest, request.body), request.owner
        model = self.server.model_name(body.model)
        body.input = self._store.resolved(owner, body.input, self.server.max_body_bytes)
        body.store = body.store and self.server.shelf.seconds > 0
        earlier = self._store.history(owner, body.previous_response_id)
        translated, toolbox = body.translate(earlier)
        save = partial(self._store.put, owner, [*earlier, *body.input])
        return translated, ResponsesRenderer(body, toolbox, model, save)

    def stored_response(self, request: HttpRequest) -> Json:
        return self._store.get(request.owner, request.path_params["response_id"])

    def delete_response(self, request: HttpRequest) -> Json:
        response_id = request.path_params["response_id"]
        self._store.delete(request.owner, response_id)
        return {"id": response_id, "object": "response.deleted", "deleted": True}
