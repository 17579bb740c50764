"""Takes a translated request to its reply: admission, the key's rules, and the stream."""

from __future__ import annotations

import asyncio
import hashlib
import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple
from urllib.parse import quote

from cachetools import TTLCache
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from strictcall.conversation import Conversation, Finish
from strictcall.engine.engine import Engine
from strictcall.errors import (
    EngineStoppedError,
    ForbiddenError,
    OverloadedError,
    RequestError,
    UnknownModelError,
)
from strictcall.protocols.base import Ask, Renderer
from strictcall.server.audit import AuditLog
from strictcall.server.keys import Key
from strictcall.server.metrics import Metrics
from strictcall.server.middleware import foreseen
from strictcall.server.recorder import Recorder
from strictcall.server.settings import Settings
from strictcall.server.transport import (
    EventStream,
    json_response,
    merged,
    off_loop,
    read_json,
    unless_client_leaves,
)
from strictcall.tool_loop.mcp.executor import Executor
from strictcall.tool_loop.runner import Run, Runner

OMITTED_HEADER = "x-strictcall-omitted"
_OMITTED_CHARS = 2000


class Exchange(NamedTuple):
    ask: Ask
    renderer: Renderer
    on_finish: Callable[[], None] = lambda: None  # before the client hears of it


class Deferred(Response):
    """A response that does all its work while it is sent, so that one block can hold a slot."""

    def __init__(self, act: Callable[[Request, Send], Awaitable[None]]) -> None:
        super().__init__()
        self._act = act

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._act(Request(scope, receive), send)


class Service:
    def __init__(
        self, engine: Engine, settings: Settings, executor: Executor, audit: AuditLog | None
    ) -> None:
        self.engine, self.settings, self.metrics = engine, settings, Metrics(engine)
        self._runner, self._audit = Runner(engine, executor), audit
        self._open = 0
        self.stopping = asyncio.Event()  # ends every open reply with an error
        self._executed: TTLCache[bytes, None] = TTLCache(100_000, settings.request_seconds + 600)
        self.metrics.open.set_function(lambda: self._open)
        if audit:
            audit.on_failure = self.metrics.audit_failures.inc

    def served(self, name: str | None) -> str:
        names, aliases = self.settings.names, self.settings.aliases
        if name and name not in names and not any(fnmatchcase(name, one) for one in aliases):
            reason = f"the model '{name[:200]}' does not exist; this server has '{names[0]}'"
            raise UnknownModelError(reason, "model")
        return name or names[0]

    @contextmanager
    def _slots(self, count: int) -> Iterator[None]:
        if not self.engine.backend.is_alive:
            raise EngineStoppedError("the engine has stopped")
        most = self.settings.max_requests
        if self._open + count > most:
            raise OverloadedError(f"the server is at its limit of {most} open requests")
        self._open += count
        try:
            yield
        finally:
            self._open -= count

    async def _body(self, request: Request) -> Any:
        return await read_json(request, self.settings.max_body_mib << 20)

    def reply(self, translate: Callable[[Any], Awaitable[Exchange]]) -> Response:
        async def act(request: Request, send: Send) -> None:
            state, clock = request.state, asyncio.get_running_loop().time
            recorder = Recorder(self.metrics, self._audit, state.id, state.key.name, state.protocol)
            deadline = clock() + self.settings.request_seconds
            with self._slots(1):
                body = await self._body(request)
                exchange = await translate(body)
                ask = exchange.ask
                if ask.plan.servers:
                    recorder.on_execution = self._guard_against_retry(request, body)
                conversation, omitted = self._permitted(ask, state.key)
                if ask.choices > (most := self.settings.max_requests):
                    raise RequestError(f"this server makes at most {most} choices at a time")
                recorder.is_constrained = conversation.constrain
                with self._slots(ask.choices - 1), self.metrics.duration.time():
                    # Not cancelled if the client leaves: the slot stands for its thread too.
                    run = await self._runner.prepare(conversation, ask.plan, state.key)
                    _name_omitted(request, [*omitted, *run.omitted])
                    frames = self._frames(exchange, run, recorder, deadline)
                    if ask.stream:
                        response: Response = EventStream(frames, exchange.renderer.media_type)
                    else:
                        response = await _whole(request, frames, exchange.renderer, recorder)
                    await response(request.scope, request.receive, send)

        return Deferred(act)

    def _guard_against_retry(self, request: Request, body: Any) -> Callable[[], None]:
        """The official SDKs repeat a request that timed out, and say so."""
        digest = hashlib.sha256(json.dumps([request.state.key.name, body]).encode()).digest()
        if request.headers.get("x-stainless-retry-count", "0") != "0" and digest in self._executed:
            raise RequestError(
                "an earlier attempt at this request ran tools, so it is not repeated"
            )
        return lambda: self._executed.update({digest: None})

    async def count_tokens(self, request: Request, translate: Callable[[Any], Ask]) -> int:
        with self._slots(1):
            ask = await off_loop(translate, await self._body(request))
            self.served(ask.model)
            conversation, omitted = self._permitted(ask, request.state.key)
            _name_omitted(request, omitted)
            return await self._runner.count_tokens(conversation, ask.plan, request.state.key)

    def _permitted(self, ask: Ask, key: Key) -> tuple[Conversation, list[str]]:
        conversation, omitted = ask.conversation, list(ask.omitted)
        if barred := [tool.name for tool in conversation.tools if not key.may_call(tool.name)]:
            raise ForbiddenError(f"this key may not use the tool {barred[0][:200]!r}", "tools")
        is_limited = self.settings.forbid_unconstrained or key.tools is not None
        if is_limited and not conversation.constrain:
            raise ForbiddenError("'constrain': false is not allowed here", "constrain")
        if not (self.engine.can_reason or ask.insists_on_reasoning):
            is_wanted = conversation.reasoning_effort not in (None, "none", "minimal")
            omitted += ["reasoning"] if conversation.thinking or is_wanted else []
            conversation = replace(conversation, thinking=None, reasoning_effort=None)
        conversation = replace(
            conversation,
            cache_salt=json.dumps([key.name, conversation.cache_salt]),
            on_conflict=conversation.on_conflict or self.settings.on_conflict,
            eager_answer=ask.stream,
        )
        return conversation, omitted

    async def _frames(
        self, exchange: Exchange, run: Run, recorder: Recorder, deadline: float
    ) -> AsyncGenerator[str]:
        ask, renderer, on_finish = exchange
        streams = [recorder.over(run.events(n, recorder, deadline)) for n in range(ask.choices)]
        try:
            async with aclosing(merged(streams, self.stopping)) as entries:
                async for entry in entries:
                    chunks = list(renderer.feed(*entry)) if entry else []
                    if entry and isinstance(entry[1], Finish):
                        on_finish()
                    if ask.stream and (chunks or not entry):
                        yield "".join(map(renderer.frame, chunks)) or renderer.keep_alive
        except Exception as error:
            if not ask.stream:
                raise
            self.metrics.stream_errors.inc()
            yield renderer.failure(foreseen(error, recorder.request_id))
        else:
            yield renderer.ending() if ask.stream else ""


async def _whole(
    request: Request, frames: AsyncGenerator[str], renderer: Renderer, recorder: Recorder
) -> Response:
    async def drain() -> None:
        async with aclosing(frames):
            async for _ in frames:
                pass

    try:
        await unless_client_leaves(request, drain())
    finally:
        if recorder.has_executed:  # an SDK's retry would run the tools again
            request.state.headers["x-should-retry"] = "false"
    return json_response(renderer.whole())


def _name_omitted(request: Request, names: Sequence[str]) -> None:
    quoted = (quote(name[:200], safe="", errors="replace") for name in dict.fromkeys(names))
    if text := ", ".join(quoted):
        is_long = len(text) > _OMITTED_CHARS
        shown = f"{text[:_OMITTED_CHARS].rpartition(', ')[0]}, ..." if is_long else text
        request.state.headers[OMITTED_HEADER] = shown
