"""Renders a reply's events for its client, as a stream or whole, and ends a reply that fails."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

from starlette.background import BackgroundTask
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from strictcall.conversation import Json
from strictcall.errors import GenerationError, StrictcallError
from strictcall.events import (
    ArgumentsDelta,
    Finish,
    McpResult,
    ReasoningDelta,
    ReplyEvent,
    TextDelta,
)
from strictcall.protocols.renderer import Renderer
from strictcall.server.middleware import public_error
from strictcall.server.recorder import Recorder
from strictcall.server.retries import without_retry
from strictcall.server.storage import Storage
from strictcall.server.transport import (
    EventStream,
    Silence,
    json_response,
    long_json,
    long_json_response,
    unless_client_leaves,
)

_LATE_SECONDS = 30  # past the deadline. It is before the middleware's 408, which clients retry.
_LONG_REPLY_TOKENS = 256  # with logprobs, so many take longer to render than a thread to start
_LONG_STREAM_CHARS = 256 << 10  # likewise
_DELTAS = (TextDelta, ReasoningDelta, ArgumentsDelta)

# Each event with the index of its choice, and None when a keep-alive may be due.
_MergedEvents: TypeAlias = AsyncGenerator[tuple[int, ReplyEvent] | None]


@dataclass(frozen=True)
class Delivery:
    """One reply. If it is stored, its end is rendered in a thread of the store."""

    renderer: Renderer
    recorder: Recorder
    storage: Storage
    _rendered: set[str] = field(default_factory=set)  # ids of calls to MCP servers

    def streamed(self, events: _MergedEvents) -> Response:
        return EventStream(self._stream(events), self.renderer.media_type)

    async def whole(self, events: _MergedEvents, request: Request, deadline: float) -> Response:
        recorder = self.recorder

        async def feed_all() -> int:
            """Returns the number of tokens."""
            tokens = 0
            async with asyncio.timeout_at(deadline + _LATE_SECONDS), aclosing(events):
                async for entry in events:
                    if entry:
                        await self._feed(*entry)
                        if isinstance(event := entry[1], Finish):
                            tokens += event.usage.completion_tokens
            return tokens

        try:
            if await unless_client_leaves(request, feed_all()) > _LONG_REPLY_TOKENS:
                response = await long_json_response(self.renderer.whole)
            else:
                response = json_response(self.renderer.whole())
            recorder.sending_whole()
            response.background = BackgroundTask(self._delivered)
        except Exception as error:
            if isinstance(error, ClientDisconnect) or not recorder.executions:
                raise
            failure = without_retry(public_error(error, recorder.request_id), recorder)
            recorder.refused(failure)
            body = request.state.protocol.error_body(failure)
            body["error"]["executed"] = [one.report() for one in recorder.executions.values()]
            return json_response(body, failure.status)
        return response

    async def _delivered(self) -> None:
        """Only once the reply has left, or a kill in between would let its retry through."""
        self.recorder.on_delivery()

    async def _stream(self, events: _MergedEvents) -> AsyncGenerator[str]:
        renderer, recorder, silence, sent = self.renderer, self.recorder, Silence(), 0
        try:
            async with aclosing(events):
                async for entry in events:
                    if entry is None:
                        if silence.needs_keep_alive() and (text := await self._keep_alive(sent)):
                            yield text
                            silence.end()
                    elif chunks := await self._feed(*entry):
                        # Any event but a delta may repeat all that the stream has sent.
                        if sent > _LONG_STREAM_CHARS and not isinstance(entry[1], _DELTAS):
                            text = await asyncio.to_thread(self._encode_long, chunks)
                        else:
                            text = "".join(map(renderer.encode, chunks))
                        sent += len(text)
                        yield text
                        silence.end()
        except Exception as error:
            recorder.stream_failed(error)
            yield await self._fail(public_error(error, recorder.request_id))
        except (asyncio.CancelledError, GeneratorExit):
            if renderer.is_stored:  # nobody reads this, but the client may go on from it
                left = GenerationError("the client left before the reply was complete")
                end = partial(self._failure, left, self._unrendered())
                self.storage.leave(recorder.request_id, end)
            raise
        else:
            recorder.on_delivery()
            yield renderer.ending()

    async def _feed(self, choice: int, event: ReplyEvent) -> list[Json]:
        chunks = self.renderer.feed(choice, event)  # a renderer works only as these are taken
        if isinstance(event, McpResult):
            self._rendered.add(event.call.id)
        elif isinstance(event, Finish) and self.renderer.is_stored:
            return await self.storage.in_turn(self.recorder.request_id, lambda: list(chunks))
        return list(chunks)

    async def _keep_alive(self, sent: int) -> str:
        if sent > _LONG_STREAM_CHARS:  # it may repeat all that the stream has sent
            return await asyncio.to_thread(self.renderer.keep_alive, long_json)
        return self.renderer.keep_alive()

    def _encode_long(self, chunks: Sequence[Json]) -> str:
        return "".join(self.renderer.encode(chunk, long_json) for chunk in chunks)

    async def _fail(self, error: StrictcallError) -> str:
        end = partial(self._failure, without_retry(error, self.recorder), self._unrendered())
        if self.renderer.is_stored:
            return await self.storage.in_turn(self.recorder.request_id, end)
        return end()

    def _unrendered(self) -> list[McpResult]:
        """Calls that were sent. A model that went on without hearing of them would repeat them."""
        executions = self.recorder.executions
        return [one.result for call_id, one in executions.items() if call_id not in self._rendered]

    def _failure(self, error: StrictcallError, unrendered: Sequence[McpResult]) -> str:
        chunks = [chunk for result in unrendered for chunk in self.renderer.feed(0, result)]
        return "".join(map(self.renderer.encode, chunks)) + self.renderer.failure(error)
