"""The routes of Chat Completions and of plain completions."""

from __future__ import annotations

from collections.abc import Mapping

from strictcall.protocols.base import (
    GenerateRoute,
    HttpRequest,
    ParsedRequest,
    Route,
)
from strictcall.protocols.common.openai import OpenAiProtocol
from strictcall.protocols.common.wire import parsed
from strictcall.protocols.openai_chat.completions import CompletionRenderer, CompletionRequest
from strictcall.protocols.openai_chat.request import ChatRequest
from strictcall.protocols.openai_chat.response import ChatRenderer
from strictcall.protocols.renderer import Renderer


class ChatProtocol(OpenAiProtocol):
    """Chat Completions. It recognises every request, so it is last in the registry."""

    name = "chat"

    def routes(self) -> list[Route]:
        return [
            GenerateRoute(
                path="/chat/completions", body=ChatRequest, handler=self.chat_completions
            ),
            GenerateRoute(path="/completions", body=CompletionRequest, handler=self.completions),
        ]

    def recognises(self, path: str, headers: Mapping[str, str]) -> bool:
        return True

    def chat_completions(self, request: HttpRequest) -> tuple[ParsedRequest, Renderer]:
        body = ChatRequest.parse(request.body)
        if "eager_input_streaming" not in body.model_fields_set:
            body.eager_input_streaming = request.is_eager_by_default
        renderer = ChatRenderer(body, self.server.model_name(body.model), request.headers)
        return body.translate(), renderer

    def completions(self, request: HttpRequest) -> tuple[ParsedRequest, Renderer]:
        body = parsed(CompletionRequest, request.body)
        renderer = CompletionRenderer(body, self.server.model_name(body.model))
        return body.translate(), renderer
