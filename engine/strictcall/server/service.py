"""Takes a request of any protocol to its reply: admission, the key's rules, and the stream."""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import replace
from typing import Any, TypeAlias
from urllib.parse import quote

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Send

from strictcall.engine.engine import Engine
from strictcall.errors import (
    EngineStoppedError,
    ForbiddenError,
    GenerationError,
    OverloadedError,
    RequestError,
)
from strictcall.events import ReplyEvent
from strictcall.protocols.base import CountRoute, GenerateRoute, HttpRequest, ParsedRequest, Route
from strictcall.protocols.renderer import Renderer
from strictcall.server.audit import AuditLog
from strictcall.server.keys import Key
from strictcall.server.metrics import Metrics
from strictcall.server.middleware import public_error
from strictcall.server.recorder import Recorder
from strictcall.server.retries import RetryGuard, without_retry
from strictcall.server.settings import Settings
from strictcall.server.storage import Storage
from strictcall.server.transport import (
    EventStream,
    json_response,
    merged,
    parse_in_thread,
    read_json,
    unless_client_leaves,
)
from strictcall.tool_loop.loop import ToolLoop, needs_tool_loop
from strictcall.tool_loop.mcp.approvals import Approvals
from strictcall.tool_loop.mcp.executor import Executor
from strictcall.tool_loop.rounds import Rounds

OMITTED_HEADER = "x-strictcall-omitted"
_OMITTED_CHARS = 2000
_APPROVAL_BYTES = 32 << 20  # for each key, which is about 100,000
_LEAST_APPROVAL_SECONDS = 24 * 3600  # approvals are needed even where no response is stored
_LATE_SECONDS = 30  # past the deadline. It is before the middleware's 408, which clients retry.

# Each event with the index of its choice, and None when it is time for a keep-alive.
_MergedEvents: TypeAlias = AsyncGenerator[tuple[int, ReplyEvent] | None]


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
        self.engine, self.settings, self.metrics = engine, settings, Metrics(engine)
        self._executor, self._audit = executor, audit
        seconds = max(settings.store_seconds, _LEAST_APPROVAL_SECONDS)
        self._approvals = storage.shelf("approvals", _APPROVAL_BYTES, seconds)
        self._open = 0  # slots, one for each choice of each open request
        self.stopping = asyncio.Event()  # ends every open reply with an error
        self._retries = RetryGuard(settings.request_seconds + 600)
        self.metrics.open.set_function(lambda: self._open)
        self.metrics.sessions.set_function(executor.session_count)
        if audit:
            audit.on_failure = self.metrics.audit_failures.inc

    async def generate(self, route: GenerateRoute, request: Request, send: Send) -> None:
        """From reading the body to sending the last byte."""
        recorder = self._recorder(request)
        deadline = asyncio.get_running_loop().time() + self.settings.request_seconds
        with self._slots(1):
            body = await self._body(request)
            parsed, renderer = await parse_in_thread(
                route.handler, http_request(route, request, body)
            )
            if parsed.loop_options.servers:
                self._retries.watch(request, body, recorder)
            parsed = self._permitted(parsed, request.state.key)
            if parsed.choices > (most := self.settings.max_requests):
                raise RequestError(f"this server makes at most {most} choices at a time")
            recorder.is_constrained = parsed.conversation.constrain
            recorder.is_streamed = parsed.stream
            with self._slots(parsed.choices - 1), self.metrics.duration.time():
                # Not cancelled if the client leaves: the slot stands for its thread too.
                choices = await self._prepare(parsed, request, recorder, deadline)
                events = merged(list(map(recorder.recording, choices)), self.stopping)
                if parsed.stream:
                    text = self._streamed(events, renderer, recorder)
                    response: Response = EventStream(text, renderer.media_type)
                else:
                    response = await _whole(request, events, renderer, recorder, deadline)
                await response(request.scope, request.receive, send)

    async def count_tokens(self, route: CountRoute, request: Request) -> int:
        with self._slots(1):
            body, key = await self._body(request), request.state.key
            parsed = await parse_in_thread(route.handler, http_request(route, request, body))
            parsed = self._permitted(parsed, key)
            _name_omitted(request, parsed.omitted)
            loop = await self._tool_loop(parsed, key)
            return await self.engine.count_tokens(loop.as_shown() if loop else parsed.conversation)

    def _recorder(self, request: Request) -> Recorder:
        return Recorder(
            metrics=self.metrics,
            audit=self._audit,
            request_id=request.state.id,
            key_name=request.state.key.name,
            protocol=request.state.protocol.name,
            model=self.settings.names[0],
        )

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

    def _permitted(self, parsed: ParsedRequest, key: Key) -> ParsedRequest:
        """Under the key's rules and the server's defaults."""
        conversation, omitted = parsed.conversation, list(parsed.omitted)
        if barred := [tool.name for tool in conversation.tools if not key.may_call(tool.name)]:
            raise ForbiddenError(f"this key may not use the tool {barred[0][:200]!r}", "tools")
        is_limited = self.settings.forbid_unconstrained or key.tools is not None
        if is_limited and not conversation.constrain:
            raise ForbiddenError("'constrain': false is not allowed here", "constrain")
        if not (self.engine.can_reason or parsed.insists_on_reasoning):
            is_wanted = conversation.reasoning_effort not in (None, "none", "minimal")
            omitted += ["reasoning"] if conversation.thinking or is_wanted else []
            conversation = replace(conversation, thinking=None, reasoning_effort=None)
        conversation = replace(
            conversation,
            cache_salt=json.dumps([key.name, conversation.cache_salt]),
            on_conflict=conversation.on_conflict or self.settings.on_conflict,
            eager_answer=parsed.stream,
        )
        return replace(parsed, conversation=conversation, omitted=omitted)

    async def _tool_loop(self, parsed: ParsedRequest, key: Key) -> ToolLoop | None:
        conversation, options = parsed.conversation, parsed.loop_options
        if not needs_tool_loop(conversation, options):
            return None
        approvals, builtins = Approvals(self._approvals, _owner(key)), self.settings.builtins
        return await ToolLoop.open(
            self.engine, self._executor, conversation, options, key, approvals, builtins
        )

    async def _prepare(
        self, parsed: ParsedRequest, request: Request, recorder: Recorder, deadline: float
    ) -> list[AsyncGenerator[ReplyEvent]]:
        """Each choice's events, not yet started. It is the last step before a stream's 200."""
        choices = range(parsed.choices)
        if loop := await self._tool_loop(parsed, request.state.key):
            job = await loop.first_job()
            _name_omitted(request, [*parsed.omitted, *loop.omitted])
            return [Rounds(loop, recorder, deadline).events(job, index) for index in choices]
        job = await self.engine.prepare(parsed.conversation)
        _name_omitted(request, parsed.omitted)
        return [self.engine.run(job.reseeded(index), deadline) for index in choices]

    async def _streamed(
        self, events: _MergedEvents, renderer: Renderer, recorder: Recorder
    ) -> AsyncGenerator[str]:
        try:
            async with aclosing(events):
                async for entry in events:
                    if entry is None:
                        yield renderer.keep_alive
                    elif chunks := list(renderer.feed(*entry)):
                        yield "".join(map(renderer.encode, chunks))
        except Exception as error:
            self.metrics.stream_errors.inc()
            failure = public_error(error, recorder.request_id)
            yield renderer.failure(without_retry(failure, recorder))
        except (asyncio.CancelledError, GeneratorExit):
            # Nobody reads this, but a protocol that stores replies keeps what the client has seen.
            renderer.failure(GenerationError("the client left before the reply was complete"))
            raise
        else:
            recorder.on_delivery()
            yield renderer.ending()


def _owner(key: Key) -> str:
    """A named key keeps what it stored when its secret changes. But the name of an --api-key is
    only its place among the flags, where another's key may stand after a restart."""
    return f"key:{key.digest.hex()[:32]}" if re.fullmatch(r"key-\d+", key.name) else key.name


def http_request(route: Route, request: Request, body: Any = None) -> HttpRequest:
    query = {name: request.query_params.get(name, default) for name, default in route.query.items()}
    return HttpRequest(
        owner=_owner(request.state.key), path_params=request.path_params, query=query, body=body
    )


async def _whole(
    request: Request, events: _MergedEvents, renderer: Renderer, recorder: Recorder, deadline: float
) -> Response:
    async def feed_all() -> None:
        async with asyncio.timeout_at(deadline + _LATE_SECONDS), aclosing(events):
            async for entry in events:
                if entry:
                    list(renderer.feed(*entry))  # a renderer works only as its chunks are taken

    try:
        await unless_client_leaves(request, feed_all())
        response = json_response(renderer.whole())
        recorder.sending_whole()
    except Exception as error:
        if isinstance(error, ClientDisconnect) or not recorder.executions:
            raise
        failure = without_retry(public_error(error, recorder.request_id), recorder)
        recorder.metrics.refusals.labels(failure.code).inc()
        body = request.state.protocol.error_body(failure)
        body["error"]["executed"] = list(recorder.executions.values())
        return json_response(body, failure.status)
    return response


def _name_omitted(request: Request, names: Sequence[str]) -> None:
    quoted = (quote(name[:200], safe="", errors="replace") for name in dict.fromkeys(names))
    if text := ", ".join(quoted):
        is_long = len(text) > _OMITTED_CHARS
        shown = f"{text[:_OMITTED_CHARS].rpartition(', ')[0]}, ..." if is_long else text
        request.state.headers[OMITTED_HEADER] = shown
