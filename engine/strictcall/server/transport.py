"""HTTP's side of a generation: reading a body, merging streams, and noticing a client leave."""

from __future__ import annotations

import asyncio
import json
import re
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import aclosing, suppress
from itertools import islice
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from strictcall.errors import EngineStoppedError, RequestError, SlowRequestError, TooLargeError

BODY_SECONDS = 120.0
KEEP_ALIVE_SECONDS = 5.0  # the longest that a stream stays silent
_TICKS = 5  # in that time
# A body of tiny values would take a hundred times its size to parse and check.
MAX_PIECES = 1_000_000
_PIECE = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[,\[{]', re.DOTALL)
_SLICE = 128  # no fewer than a reply's choices, each of which may be long
_DEEPEST_LONG_LIST = 6  # below it are only a client's own values, which may nest without end

R = TypeVar("R")
T = TypeVar("T")


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")


async def read_json(request: Request, limit: int) -> Any:
    body, size = bytearray(), int(request.headers.get("content-length", 0))
    try:
        async with asyncio.timeout(BODY_SECONDS):
            chunks = request.stream()
            while size <= limit and (chunk := await anext(chunks, b"")):
                body += chunk
                size = max(size, len(body))
    except TimeoutError:
        raise SlowRequestError(f"the body did not arrive within {BODY_SECONDS:g} seconds") from None
    if size > limit:
        raise TooLargeError(f"the request body is past the limit of {limit} bytes")
    most_pieces = sum(map(body.count, b'",[{'))  # far quicker to count than the pieces are
    if most_pieces > MAX_PIECES and next(islice(_PIECE.finditer(body), MAX_PIECES, None), None):
        raise TooLargeError(f"the request body has more than {MAX_PIECES // 2} JSON values")
    try:
        return json.loads(body, parse_constant=_refuse_constant)
    except ValueError as error:
        raise RequestError(f"the request body is not valid JSON: {error}") from None
    except RecursionError:
        raise RequestError("the request body nests too deeply") from None


async def parse_in_thread(
    parse: Callable[[R], T],
    request: R,
    in_thread: Callable[[Callable[[], T]], Awaitable[T]] = asyncio.to_thread,
) -> T:
    """A large body would hold up every other request's stream."""
    try:
        return await in_thread(lambda: parse(request))
    except RecursionError:
        raise RequestError("the request body nests too deeply") from None


def json_response(body: Any, status: int = 200) -> Response:
    # ASCII, because an error may quote a name that UTF-8 can't encode.
    return Response(json.dumps(body), status, media_type="application/json")


async def long_json_response(build: Callable[[], Any]) -> Response:
    """For a body that would hold up every other request while it is built and encoded."""
    text = await asyncio.to_thread(lambda: long_json(build()))
    return Response(text, media_type="application/json")


def long_json(value: Any) -> str:
    """For a thread. `json.dumps` keeps the GIL until it is done, so it gets a slice at a time."""
    return "".join(_json_pieces(value))


def _json_pieces(value: Any, depth: int = 0) -> Iterator[str]:
    if not value or not isinstance(value, dict | list) or depth > _DEEPEST_LONG_LIST:
        yield json.dumps(value)
    elif isinstance(value, dict):
        for index, (key, member) in enumerate(value.items()):
            yield f"{', ' if index else '{'}{json.dumps(str(key))}: "
            yield from _json_pieces(member, depth + 1)
        yield "}"
    elif len(value) > _SLICE:
        for start in range(0, len(value), _SLICE):
            yield (", " if start else "[") + json.dumps(value[start : start + _SLICE])[1:-1]
        yield "]"
    else:
        for index, member in enumerate(value):
            yield ", " if index else "["
            yield from _json_pieces(member, depth + 1)
        yield "]"


async def unless_client_leaves(request: Request, work: Coroutine[Any, Any, T]) -> T:
    async def leaving() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    return await _unless(leaving(), work, ClientDisconnect)


async def unless_stopping(stopping: asyncio.Event, work: Coroutine[Any, Any, T]) -> T:
    reason = "the server shut down before the reply began"
    return await _unless(stopping.wait(), work, lambda: EngineStoppedError(reason))


async def _unless(
    event: Coroutine[Any, Any, Any], work: Coroutine[Any, Any, T], error: Callable[[], Exception]
) -> T:
    task, watcher = asyncio.create_task(work), asyncio.create_task(event)
    try:
        await asyncio.wait([task, watcher], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise error()
        return task.result()
    finally:
        task.cancel()
        watcher.cancel()
        del task  # its error leads back to this frame, and that cycle would keep the request


async def merged(
    streams: Sequence[AsyncGenerator[T]], stopping: asyncio.Event
) -> AsyncGenerator[tuple[int, T] | None]:
    """Each stream's items with its index, and None whenever it is time to check a `Silence`."""
    # Unbounded, so that a slow client never holds the model up. `max_tokens` bounds it.
    queue: asyncio.Queue[tuple[int, T] | asyncio.Task[None] | None] = asyncio.Queue()

    async def pump(index: int) -> None:
        async with aclosing(streams[index]) as items:
            async for item in items:
                queue.put_nowait((index, item))

    async def stop() -> None:
        await stopping.wait()
        raise EngineStoppedError("the server shut down before the reply was complete")

    async def tick() -> None:
        """One timer for the reply, since one for each item would cost more than the item."""
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS / _TICKS)
            queue.put_nowait(None)

    def start(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        task.add_done_callback(queue.put_nowait)
        return task

    tasks = {*map(start, [stop(), tick(), *map(pump, range(len(streams)))])}
    try:
        while len(tasks) > 2:
            if isinstance(entry := await queue.get(), asyncio.Task):
                tasks.remove(entry)
                entry.result()
            else:
                yield entry
    finally:
        # An ended task's error leads back to the queue and to this frame, so neither may keep it.
        while tasks:
            (entry := tasks.pop()).remove_done_callback(queue.put_nowait)
            entry.cancel()
        while not queue.empty():
            queue.get_nowait()
        entry = None


class Silence:
    """The time since a client was last sent anything. The model may be busy all that while, with
    reasoning that the client is not shown."""

    def __init__(self) -> None:
        self.end()

    def end(self) -> None:
        self._since = time.monotonic()

    def needs_keep_alive(self) -> bool:
        """Whether the next tick would be too late."""
        return time.monotonic() - self._since >= KEEP_ALIVE_SECONDS * (1 - 1 / _TICKS)


class EventStream(StreamingResponse):
    """Server-sent events, whose source is closed as soon as the client leaves."""

    def __init__(self, source: AsyncGenerator[str], media_type: str) -> None:
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        super().__init__(source, headers=headers, media_type=media_type)
        self._source = source

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(ClientDisconnect):
            await unless_client_leaves(Request(scope, receive), self._stream(send))

    async def _stream(self, send: Send) -> None:
        async with aclosing(self._source):
            await self.stream_response(send)
