"""The routes of Responses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from weakref import WeakSet

from strictcall.conversation import Json
from strictcall.errors import RequestError
from strictcall.protocols.base import (
    CountRoute,
    GenerateRoute,
    HttpRequest,
    JsonRoute,
    ParsedRequest,
    Replay,
    Route,
    ServerInfo,
    SocketRoute,
)
from strictcall.protocols.common.openai import DONE, OpenAiProtocol
from strictcall.protocols.common.wire import Wire, parsed
from strictcall.protocols.openai_responses.echo import filled, is_openai_sdk
from strictcall.protocols.openai_responses.input_items import page_of
from strictcall.protocols.openai_responses.recent import Recent, Unstored
from strictcall.protocols.openai_responses.request import CompactRequest, ResponsesRequest
from strictcall.protocols.openai_responses.response import CompactionRenderer, ResponsesRenderer
from strictcall.protocols.openai_responses.socket import ResponsesSession
from strictcall.protocols.openai_responses.store import Store
from strictcall.protocols.openai_responses.stream import Stream
from strictcall.protocols.renderer import Renderer, named_event


class Retrieval(Wire):
    stream: bool = False
    starting_after: str = ""


class ResponsesProtocol(OpenAiProtocol):
    """Holds the stored responses, which a later request can continue."""

    name = "responses"

    def __init__(self, server: ServerInfo) -> None:
        super().__init__(server)
        self._store = Store(server.shelf)
        self._recent = defaultdict[str, WeakSet[Recent]](WeakSet)  # by key

    def routes(self) -> list[Route]:
        stored = "/responses/{response_id}"
        return [
            GenerateRoute(path="/responses", body=ResponsesRequest, handler=self.responses),
            SocketRoute(path="/responses", handler=self.socket),
            GenerateRoute(path="/responses/compact", body=CompactRequest, handler=self.compact),
            CountRoute(
                path="/responses/input_tokens",
                body=ResponsesRequest,
                handler=self.input_tokens,
                count_field="input_tokens",
                other_fields={"object": "response.input_tokens"},
            ),
            JsonRoute(
                method="GET",
                path=stored,
                query={"stream": "false", "starting_after": ""},
                handler=self.stored_response,
            ),
            JsonRoute(
                method="GET",
                path=f"{stored}/input_items",
                query={"after": "", "limit": "20", "order": "desc"},
                handler=self.input_items,
            ),
            JsonRoute(path=f"{stored}/cancel", handler=self.cancel_response),
            JsonRoute(method="DELETE", path=stored, handler=self.delete_response),
        ]

    def recognises(self, path: str, headers: Mapping[str, str]) -> bool:
        return "/responses" in path

    def responses(self, request: HttpRequest) -> tuple[ParsedRequest, Renderer]:
        return self._reply(request, parsed(ResponsesRequest, request.body), ResponsesRenderer)

    def socket(self, key_name: str) -> ResponsesSession:
        recent = Recent(self.server.max_body_bytes, self._recent[key_name])
        return ResponsesSession(self._reply, recent)

    def compact(self, request: HttpRequest) -> tuple[ParsedRequest, Renderer]:
        body = parsed(CompactRequest, request.body)
        if "model" not in request.body:  # OpenAI's SDK may send it as null
            raise RequestError("'model' is required", "model")
        return self._reply(request, body.as_trigger(), CompactionRenderer)

    def input_tokens(self, request: HttpRequest) -> ParsedRequest:
        return self.responses(request)[0]

    def _reply(
        self,
        request: HttpRequest,
        body: ResponsesRequest,
        renderer: Callable[..., ResponsesRenderer],
        unstored: Unstored | None = None,
    ) -> tuple[ParsedRequest, Renderer]:
        owner, model = request.owner, self.server.model_name(body.model)
        body.input = self._store.resolved(owner, body.input, self.server.max_body_bytes)
        body.store = body.store and self.server.shelf.seconds > 0
        if "eager_input_streaming" not in body.model_fields_set:
            body.eager_input_streaming = request.is_eager_by_default
        previous_id = body.previous_response_id
        earlier = unstored.items if unstored else self._store.history(owner, previous_id)
        translation = body.translate(earlier, self.server.can_see)
        return translation.parsed, renderer(
            translation,
            model=model,
            sampling=self.server.sampling,
            is_openai_sdk=is_openai_sdk(request.headers),
            save=partial(self._store.put, owner, body.input, unstored=unstored),
        )

    def stored_response(self, request: HttpRequest) -> Json | Replay:
        asked = parsed(Retrieval, dict(request.query))
        stored = self._store.get(request.owner, request.path_params["response_id"])
        response = filled(stored, self.server.sampling)
        has_summary = any(item.get("summary") for item in response["output"])
        stream = Stream(is_openai_sdk(request.headers), has_summary)
        if not asked.stream:
            return stream.shown(response)
        if asked.starting_after:
            reason = "a replay sends each text in one piece, so its events have other numbers"
            raise RequestError(f"'starting_after' is not supported: {reason}", "starting_after")
        return Replay("".join(map(named_event, stream.replay(response))) + DONE)

    def input_items(self, request: HttpRequest) -> Json:
        response_id = request.path_params["response_id"]
        return page_of(self._store.input(request.owner, response_id), response_id, request.query)

    def cancel_response(self, request: HttpRequest) -> Json:
        self._store.get(request.owner, request.path_params["response_id"])  # or it is a 404
        reason = "this response has ended, and only one in the background could be cancelled"
        raise RequestError(f"{reason}. To stop a reply, close its connection.")

    def delete_response(self, request: HttpRequest) -> Json:
        response_id = request.path_params["response_id"]
        self._store.delete(request.owner, response_id)
        return {"id": response_id, "object": "response.deleted", "deleted": True}
