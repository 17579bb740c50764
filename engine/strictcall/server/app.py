"""The routes."""

from __future__ import annotations

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from strictcall.backends.base import Job
from strictcall.conversation import Reply, ServerEvent
from strictcall.engine import Engine
from strictcall.errors import StrictcallError, UnknownModelError
from strictcall.protocols.openai_chat.request import ChatRequest
from strictcall.protocols.openai_chat.response import ChatResponse, Json, error_body, render_error
from strictcall.server.auth import RequireKey
from strictcall.server.transport import (
    EventStream,
    json_response,
    merged,
    read_json,
    unless_client_leaves,
)

# OpenAI's base URL ends in /v1. DeepSeek's has no prefix, or /beta.
_PREFIXES = ("/v1", "", "/beta")
_INTERNAL_ERROR = error_body(500, "internal error; the server's log has the cause")


def create_app(engine: Engine, names: Sequence[str], api_keys: Sequence[str] = ()) -> FastAPI:
    started = int(time.time())

    def served(name: str | None) -> str:
        if name and name not in names:
            message = f"the model '{name}' does not exist; this server has '{names[0]}'"
            raise UnknownModelError(message, "model")
        return name or names[0]

    def describe(name: str) -> Json:
        card = {"id": name, "object": "model", "created": started, "owned_by": "strictcall"}
        return card | {"max_model_len": engine.backend.context_length}

    async def health() -> Response:
        if engine.backend.is_alive:
            return json_response({"status": "ok"})
        return json_response(error_body(503, "the engine has stopped"), 503)

    async def models() -> Response:
        return json_response({"object": "list", "data": [describe(name) for name in names]})

    async def model(name: str) -> Response:
        return json_response(describe(served(name)))

    async def chat_completions(request: Request) -> Response:
        chat = await asyncio.to_thread(ChatRequest.parse, await read_json(request))
        response = ChatResponse(chat, served(chat.model))
        job = await engine.prepare(chat.to_conversation())
        jobs = [job.reseeded(index) for index in range(chat.n)]
        if chat.stream:
            return EventStream(_chunks(engine, jobs, response))
        replies = await unless_client_leaves(request, _replies(engine, jobs))
        return json_response(response.completion(replies))

    # No documentation pages: they load their scripts from a CDN.
    app = FastAPI(openapi_url=None)
    app.get("/health")(health)
    for prefix in _PREFIXES:
        app.get(f"{prefix}/models")(models)
        app.get(f"{prefix}/models/{{name:path}}")(model)
        app.post(f"{prefix}/chat/completions")(chat_completions)
    for kind in (StrictcallError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _error_response)
    if api_keys:
        app.add_middleware(RequireKey, keys=api_keys)
    return app


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, StrictcallError):
        status, body = render_error(error)
        return json_response(body, status)
    if isinstance(error, HTTPException):
        message = f"{request.method} {request.url.path}: {error.detail}"
        return json_response(error_body(error.status_code, message), error.status_code)
    if isinstance(error, ClientDisconnect):
        return Response(status_code=499)
    return json_response(_INTERNAL_ERROR, 500)


async def _replies(engine: Engine, jobs: Sequence[Job]) -> list[Reply]:
    events: dict[int, list[ServerEvent]] = defaultdict(list)
    async with aclosing(merged([engine.run(job) for job in jobs])) as entries:
        async for entry in entries:
            if entry:
                events[entry[0]].append(entry[1])
    return [Reply.from_events(events[index]) for index in range(len(jobs))]


async def _chunks(
    engine: Engine, jobs: Sequence[Job], response: ChatResponse
) -> AsyncGenerator[str]:
    def data(body: Json) -> str:
        return f"data: {json.dumps(body)}\n\n"

    try:
        async with aclosing(merged([engine.run(job) for job in jobs])) as entries:
            async for entry in entries:
                yield data(response.chunk(*entry)) if entry else ": keep-alive\n\n"
    except StrictcallError as error:
        yield data(render_error(error)[1])
        return
    except Exception:
        yield data(_INTERNAL_ERROR)
        raise
    yield "".join(map(data, response.last_chunks())) + "data: [DONE]\n\n"
