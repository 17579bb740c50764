"""The routes of each protocol."""

from __future__ import annotations

import time
from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter, Request, Response

from strictcall.protocols.anthropic.request import MessagesRequest
from strictcall.protocols.anthropic.response import MessagesRenderer
from strictcall.protocols.base import Ask, Json
from strictcall.protocols.common.wire import parsed
from strictcall.protocols.gemini.request import CountRequest, GenerateRequest
from strictcall.protocols.gemini.response import GenerateRenderer
from strictcall.protocols.openai_chat.request import ChatRequest
from strictcall.protocols.openai_chat.response import ChatRenderer
from strictcall.protocols.openai_responses.request import ResponsesRequest
from strictcall.protocols.openai_responses.response import ResponsesRenderer
from strictcall.server.openapi import takes
from strictcall.server.service import Exchange, Service
from strictcall.server.store import Store
from strictcall.server.transport import json_response, off_loop


def model_routes(service: Service) -> APIRouter:
    router, started, names = APIRouter(), int(time.time()), service.settings.names
    context = service.engine.backend.context_length

    def card(name: str, request: Request) -> Json:
        if request.state.protocol == "gemini":
            methods = ["generateContent", "streamGenerateContent", "countTokens"]
            limits = {"inputTokenLimit": context - 1, "outputTokenLimit": context - 1}
            named = {"name": f"models/{name}", "displayName": name}
            return {**named, **limits, "supportedGenerationMethods": methods}
        if request.state.protocol == "anthropic":
            created = datetime.fromtimestamp(started, UTC).isoformat()
            named = {"id": name, "type": "model", "display_name": name, "lifecycle": "active"}
            return {**named, "created_at": created, "max_input_tokens": context - 1}
        named = {"id": name, "object": "model", "owned_by": "strictcall"}
        return {**named, "created": started, "max_model_len": context}

    @router.get("/models")
    async def models(request: Request) -> Response:
        cards = [card(name, request) for name in names]
        if request.state.protocol == "gemini":
            return json_response({"models": cards})
        ends = {"first_id": names[0], "last_id": names[-1], "has_more": False}
        return json_response({"object": "list", "data": cards, **ends})

    @router.get("/models/{name:path}")
    async def model(name: str, request: Request) -> Response:
        return json_response(card(service.served(name), request))

    return router


def openai_routes(service: Service, store: Store) -> APIRouter:
    router = APIRouter()

    @router.post("/chat/completions", openapi_extra=takes(ChatRequest))
    async def chat_completions() -> Response:
        def translate(body: Any) -> Exchange:
            chat = ChatRequest.parse(body)
            renderer = ChatRenderer(chat, service.served(chat.model))
            return Exchange(chat.translate(), renderer)

        return service.reply(lambda body: off_loop(translate, body))

    @router.post("/responses", openapi_extra=takes(ResponsesRequest))
    async def responses(request: Request) -> Response:
        owner = request.state.key.name

        async def translate(body: Any) -> Exchange:
            given = await off_loop(parsed, ResponsesRequest, body)
            name = service.served(given.model)
            given.input = store.resolved(owner, given.input, service.settings.max_body_mib << 20)
            given.store = given.store and service.settings.store_seconds > 0
            earlier = store.history(owner, given.previous_response_id)
            ask, toolbox = await off_loop(given.translate, earlier)
            renderer = ResponsesRenderer(given, toolbox, name)

            def keep() -> None:
                if given.store and not store.put(owner, [*earlier, *given.input], renderer.whole()):
                    renderer.mark_unstored()

            return Exchange(ask, renderer, keep)

        return service.reply(translate)

    @router.get("/responses/{response_id}")
    async def stored_response(response_id: str, request: Request) -> Response:
        return json_response(store.get(request.state.key.name, response_id))

    @router.delete("/responses/{response_id}")
    async def delete_response(response_id: str, request: Request) -> Response:
        store.delete(request.state.key.name, response_id)
        return json_response({"id": response_id, "object": "response.deleted", "deleted": True})

    return router


def anthropic_routes(service: Service) -> APIRouter:
    router = APIRouter()

    @router.post("/messages", openapi_extra=takes(MessagesRequest))
    async def messages() -> Response:
        def translate(body: Any) -> Exchange:
            given = parsed(MessagesRequest, body)
            renderer = MessagesRenderer(given, service.served(given.model))
            return Exchange(given.translate(), renderer)

        return service.reply(lambda body: off_loop(translate, body))

    @router.post("/messages/count_tokens", openapi_extra=takes(MessagesRequest))
    async def count_tokens(request: Request) -> Response:
        def translate(body: Any) -> Ask:
            return parsed(MessagesRequest, body).translate(is_count=True)

        return json_response({"input_tokens": await service.count_tokens(request, translate)})

    return router


def gemini_routes(service: Service) -> APIRouter:
    router = APIRouter()

    def generate(name: str, stream: bool, is_sse: bool) -> Response:
        def translate(body: Any) -> Exchange:
            given = parsed(GenerateRequest, body)
            renderer = GenerateRenderer(given, service.served(name), is_sse)
            return Exchange(given.translate(name, stream), renderer)

        return service.reply(lambda body: off_loop(translate, body))

    @router.post("/models/{name:path}:generateContent", openapi_extra=takes(GenerateRequest))
    async def generate_content(name: str) -> Response:
        return generate(name, stream=False, is_sse=False)

    @router.post("/models/{name:path}:streamGenerateContent", openapi_extra=takes(GenerateRequest))
    async def stream_generate_content(name: str, alt: str = "json") -> Response:
        return generate(name, stream=True, is_sse=alt == "sse")

    @router.post("/models/{name:path}:countTokens", openapi_extra=takes(GenerateRequest))
    async def count_tokens(name: str, request: Request) -> Response:
        def translate(body: Any) -> Ask:
            inner = parsed(CountRequest, body).generate_content_request
            return parsed(GenerateRequest, inner or body).translate(name, stream=False)

        return json_response({"totalTokens": await service.count_tokens(request, translate)})

    return router
