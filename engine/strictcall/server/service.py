"""Takes a request of any protocol to its reply: admits it, runs its stages, and sends it."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, aclosing
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import quote

from starlette.requests import Request
from starlette.types import Send

from strictcall.conversation import Conversation, Json, Usage
from strictcall.engine.engine import Engine
from strictcall.errors import DeclinedError, EngineStoppedError, RequestError
from strictcall.events import Finish
from strictcall.protocols.base import (
    CountRoute,
    GenerateRoute,
    HttpRequest,
    JsonRoute,
    ParsedRequest,
    Replay,
    Route,
)
from strictcall.server.audit import AuditLog
from strictcall.server.delivery import Delivery
from strictcall.server.keys import Key
from strictcall.server.metrics import Metrics
from strictcall.server.permissions import permitted
from strictcall.server.recorder import Recorder
from strictcall.server.retries import RetryGuard
from strictcall.server.settings import Settings
from strictcall.server.slots import Slots
from strictcall.server.storage import Storage
from strictcall.server.transport import merged, parse_in_thread, read_json, unless_stopping
from strictcall.stages.base import Events
from strictcall.stages.pipeline import as_shown, prepare_choices
from strictcall.tool_loop.loop import ToolLoop, needs_tool_loop
from strictcall.tool_loop.mcp.approvals import Approvals
from strictcall.tool_loop.mcp.executor import Executor

OMITTED_HEADER = "x-strictcall-omitted"
_OMITTED_CHARS = 2000
_APPROVAL_BYTES = 32 << 20  # for each key, which is about 100,000
_LEAST_APPROVAL_SECONDS = 24 * 3600  # approvals are needed even where no response is stored


class Service:
    """What all requests share: the engine, the MCP servers, the records and the count of slots."""

    def __init__(
        self,
        engine: Engine,
        settings: Settings,
        executor: Executor,
        audit: AuditLog | None,
        storage: Storage,
    ) -> None:
        self.engine, self.settings = engine, settings
        self.metrics = Metrics(engine, settings.keys)
        self._executor, self._audit, self._storage = executor, audit, storage
        seconds = max(settings.store_seconds, _LEAST_APPROVAL_SECONDS)
        self._approvals = storage.shelf("approvals", _APPROVAL_BYTES, seconds)
        self._slots = Slots(settings.max_requests, len(settings.keys))
        self.sockets = Slots(settings.max_requests, len(settings.keys), "sockets")
        self.stopping = asyncio.Event()  # ends every open reply with an error
        self._retries = RetryGuard(storage, settings.request_seconds + 600)
        self.metrics.open.set_function(lambda: self._slots.open)
        self.metrics.sessions.set_function(executor.session_count)
        if audit:
            audit.on_failure = self.metrics.audit_failures.inc

    async def generate(self, route: GenerateRoute, request: Request, send: Send) -> None:
        """From reading the body to sending the last byte."""
        recorder = self._recorder(request)
        deadline = asyncio.get_running_loop().time() + self.settings.request_seconds
        with self.slots(request):
            body = await self.body(request)
            given = await self._given(route, request, body)
            parsed, renderer = await parse_in_thread(route.handler, given)
            parsed = self._permitted(self._with_adapter(parsed, given), request.state.key)
            if parsed.loop_options.labels:
                await self._retries.watch(request, given.owner, body, recorder)
            recorder.model = parsed.conversation.adapter or recorder.model
            if parsed.choices > (most := self.settings.max_requests):
                raise RequestError(f"this server makes at most {most} choices at a time")
            recorder.is_constrained = parsed.conversation.constrain
            recorder.is_streamed = parsed.stream
            with self.slots(request, parsed.choices - 1), recorder.replying():
                # Not cancelled if the client leaves: the slot stands for its thread too.
                choices = await self._prepare(parsed, request, recorder, deadline)
                events = merged(self._outgoing(choices, parsed, request, recorder), self.stopping)
                delivery = Delivery(renderer, recorder, self._storage)
                if parsed.stream:
                    response = delivery.streamed(events)
                else:
                    response = await delivery.whole(events, request, deadline)
                await response(request.scope, request.receive, send)

    @property
    def open_replies(self) -> int:
        return self._slots.open

    async def count_tokens(self, route: CountRoute, request: Request) -> int:
        with self.slots(request):
            given = await self._given(route, request, await self.body(request))
            parsed = await parse_in_thread(route.handler, given)
            return await self.engine.count_tokens(await self.shown(parsed, request))

    async def shown(self, parsed: ParsedRequest, request: Request) -> Conversation:
        """What the model would see at first, under the key's rules."""
        parsed = self._permitted(parsed, request.state.key)
        _name_omitted(request, parsed.omitted)
        loop = await self._tool_loop(parsed, request.state.key)
        return await as_shown(parsed, self.engine, loop)

    async def answer(self, route: JsonRoute, request: Request) -> Json | Replay:
        return await asyncio.to_thread(route.handler, await self._given(route, request))

    async def _given(self, route: Route, request: Request, body: Any = None) -> HttpRequest:
        """For a route's handler, which may look for a reply that its client has only just left."""
        await self._storage.caught_up()
        query = {name: request.query_params.get(name, value) for name, value in route.query.items()}
        return HttpRequest(
            owner=_owner(request.state.key),
            path_params=request.path_params,
            query=query,
            headers=request.headers,
            body=body,
            is_eager_by_default=self.settings.is_eager_by_default(request.state.key),
        )

    def _recorder(self, request: Request) -> Recorder:
        return Recorder(
            metrics=self.metrics,
            audit=self._audit,
            request_id=request.state.id,
            key_name=request.state.key.name,
            protocol=request.state.protocol.name,
            model=self.settings.names[0],
            summary=request.state.summary,
        )

    def slots(self, request: Request, count: int = 1) -> AbstractContextManager[None]:
        if not self.engine.backend.is_alive:
            raise EngineStoppedError("the engine has stopped")
        return self._slots.taken(request.state.key.name, count)

    async def body(self, request: Request) -> Any:
        if received := getattr(request.state, "received", None):
            return received.request.body  # its socket has read it, under the same limits
        return await read_json(request, self.settings.max_body_mib << 20)

    def _with_adapter(self, parsed: ParsedRequest, given: HttpRequest) -> ParsedRequest:
        if given.model not in self.settings.adapters:
            return parsed
        return replace(parsed, conversation=replace(parsed.conversation, adapter=given.model))

    def _permitted(self, parsed: ParsedRequest, key: Key) -> ParsedRequest:
        return permitted(parsed, key, self.settings, self._executor.configs, self.engine.can_reason)

    async def _tool_loop(self, parsed: ParsedRequest, key: Key) -> ToolLoop | None:
        conversation, options = parsed.conversation, parsed.loop_options
        if not needs_tool_loop(conversation, options):
            return None
        approvals, builtins = Approvals(self._approvals, _owner(key)), self.settings.builtins
        opening = ToolLoop.open(
            self.engine, self._executor, conversation, options, key, approvals, builtins
        )
        return await unless_stopping(self.stopping, opening)  # an MCP server may hang at its start

    async def _prepare(
        self, parsed: ParsedRequest, request: Request, recorder: Recorder, deadline: float
    ) -> list[Events]:
        """The last step before a stream's 200."""
        return await prepare_choices(
            parsed,
            self.engine,
            await self._tool_loop(parsed, request.state.key),
            recorder=recorder,
            deadline=deadline,
            on_omitted=lambda names: _name_omitted(request, [*parsed.omitted, *names]),
        )

    def _outgoing(
        self, choices: list[Events], parsed: ParsedRequest, request: Request, recorder: Recorder
    ) -> list[Events]:
        """The choices as they are recorded and sent."""
        if self.settings.is_shared and len(choices) > 1:
            choices = list(map(partial(_begun_in_turn, asyncio.Lock()), choices))
        choices = list(map(recorder.recording, choices))
        if parsed.is_warm_up:
            choices = [_empty_reply()]  # the others have not started, and never do
        if self.settings.fails_on_decline(request.state.key):
            choices = list(map(_failing_on_decline, choices))
        return choices


async def _empty_reply() -> Events:
    yield Finish("stop", Usage(0))


async def _begun_in_turn(turn: asyncio.Lock, source: Events) -> Events:
    """A thousand choices that began at once would hold the event loop against other keys."""
    async with aclosing(source):
        async with turn:
            await asyncio.sleep(0)
        async for event in source:
            yield event


async def _failing_on_decline(source: Events) -> Events:
    async with aclosing(source):
        async for event in source:
            if isinstance(event, Finish) and event.declined:
                raise DeclinedError(event.declined)
            yield event


def _owner(key: Key) -> str:
    """A named key keeps what it stored when its secret changes. But the name of an --api-key is
    only its place among the flags, where another's key may stand after a restart."""
    return f"key:{key.digest.hex()[:32]}" if re.fullmatch(r"key-\d+", key.name) else key.name


def _name_omitted(request: Request, names: Sequence[str]) -> None:
    quoted = (quote(name[:200], safe="", errors="replace") for name in dict.fromkeys(names))
    if text := ", ".join(quoted):
        is_long = len(text) > _OMITTED_CHARS
        shown = f"{text[:_OMITTED_CHARS].rpartition(', ')[0]}, ..." if is_long else text
        request.state.headers[OMITTED_HEADER] = shown
