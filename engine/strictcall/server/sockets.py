"""Serves a WebSocket as the HTTP requests that it stands for.

Its handshake goes through the app as a GET, and each message as a POST with the handshake's
headers. So keys, limits, records and keep-alives are HTTP's own, and only the framing is here.
"""

from __future__ import annotations

import asyncio
import json
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, nullcontext, suppress
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from starlette.requests import Request
from starlette.status import WS_1000_NORMAL_CLOSURE, WS_1011_INTERNAL_ERROR, WS_1012_SERVICE_RESTART
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from strictcall.conversation import Json
from strictcall.errors import EngineStoppedError, RequestError, SocketAgeError, StrictcallError
from strictcall.protocols.base import ApiProtocol, Session, SocketRequest
from strictcall.server.settings import Settings
from strictcall.server.transport import read_json

SOCKET_SECONDS = 3600.0  # as Open Responses has it
CLOSING_SECONDS = 10.0
MAX_UNANSWERED = 64  # messages of one socket. It is not read while it has more.


@dataclass
class Handshake:
    """`request.state.handshake`. A route that takes the socket gives it a session."""

    session: Session | None = None
    held: ExitStack = field(default_factory=ExitStack)  # until the socket closes


@dataclass(frozen=True)
class Received:
    """`request.state.received`, of a request that came as a message."""

    request: SocketRequest
    refusal: StrictcallError | None  # if the socket is closing


class Sockets:
    """The outermost layer of the app. Once `draining` is set, a socket closes when it is idle."""

    def __init__(self, app: ASGIApp, settings: Settings, draining: asyncio.Event) -> None:
        self.app, self.settings, self.draining = app, settings, draining

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "websocket":
            await self.app(scope, receive, send)
            return
        await receive()  # which only says that the client has connected
        handshake = Handshake()
        opening = _as_http(scope, "GET", handshake=handshake)

        async def answer(message: Message) -> None:
            with suppress(OSError):  # the client has left, which `receive` tells too
                if not handshake.session:
                    await send({**message, "type": f"websocket.{message['type']}"})
                elif message["type"] == "http.response.start":
                    await send({"type": "websocket.accept", "headers": message["headers"]})

        with handshake.held:
            await self.app(opening, _giving(b""), answer)
            if handshake.session:
                protocol = opening["state"]["protocol"]
                await _Socket(self, protocol, handshake.session, scope, receive, send).serve()


@dataclass
class _Socket:
    """An open socket, and the requests that it has yet to answer."""

    server: Sockets
    protocol: ApiProtocol
    session: Session
    scope: Scope
    receive: Receive
    send: Send

    def __post_init__(self) -> None:
        self._lanes = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self._unanswered: dict[asyncio.Task[None], int] = {}  # with the size of each message
        self._max_bytes = self.server.settings.max_body_mib << 20
        self._refusal: StrictcallError | None = None
        self._is_over = asyncio.Event()

    async def serve(self) -> None:
        tasks = [asyncio.create_task(work) for work in (self._read(), self._retire())]
        try:
            for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
                task.result()
            self._is_over.set()  # each request then ends as one does whose client has left
            await asyncio.gather(*self._unanswered)
        finally:
            for task in (*tasks, *self._unanswered):
                task.cancel()

    async def _read(self) -> None:
        while await self._take(await self.receive()):
            while self._is_full:
                await asyncio.wait(self._unanswered, return_when=asyncio.FIRST_COMPLETED)

    @property
    def _is_full(self) -> bool:
        sizes = self._unanswered.values()
        return len(sizes) > MAX_UNANSWERED or sum(sizes) > self._max_bytes

    async def _take(self, message: Message) -> bool:
        """False at the socket's end."""
        if message["type"] != "websocket.receive" or self._is_over.is_set():
            return False
        data = message.get("bytes") or (message.get("text") or "").encode()
        try:
            body = Request({"type": "http", "headers": []}, _giving(data))
            request = self.session.request(await read_json(body, self._max_bytes))
        except RequestError as error:
            request = self.session.failing(copy(error))  # with no traceback to hold the message
        task = asyncio.create_task(self._answer(Received(request, self._refusal)))
        self._unanswered[task] = len(data)
        task.add_done_callback(self._unanswered.pop)
        return True

    async def _answer(self, received: Received) -> None:
        lane = received.request.lane
        async with nullcontext() if lane is None else self._lanes[lane]:
            if self._is_over.is_set():
                return
            scope = _as_http(self.scope, "POST", received=received)
            reply = _Reply(received.request, scope["state"], self._say)
            await self.server.app(scope, self._leaving, reply.send)
            if not reply.is_complete:  # HTTP would drop the connection too
                await self._close(WS_1011_INTERNAL_ERROR)

    async def _leaving(self) -> Message:
        await self._is_over.wait()
        return {"type": "http.disconnect"}

    async def _retire(self) -> None:
        """At the socket's age limit or the server's end, once it has answered what it took."""
        try:
            await asyncio.wait_for(self.server.draining.wait(), SOCKET_SECONDS)
            self._refusal = EngineStoppedError("the server is shutting down")
        except TimeoutError:
            reason = f"a socket lasts {SOCKET_SECONDS / 60:g} minutes, so open a new one"
            self._refusal = SocketAgeError(reason)
        if self._unanswered:
            await asyncio.wait(self._unanswered, timeout=self.server.settings.request_seconds)
        if isinstance(error := self._refusal, SocketAgeError):
            event = self.session.failing(error).refuse(
                error.status, self.protocol.error_body(error)
            )
            await self._close(WS_1000_NORMAL_CLOSURE, json.dumps(event))
        else:
            await self._close(WS_1012_SERVICE_RESTART)

    async def _close(self, code: int, last_words: str = "") -> None:
        with suppress(TimeoutError):  # the client may have stopped reading
            async with asyncio.timeout(CLOSING_SECONDS):
                if last_words:
                    await self._say(last_words)
                await self._send({"type": "websocket.close", "code": code})
        self._is_over.set()

    async def _say(self, text: str) -> None:
        await self._send({"type": "websocket.send", "text": text})

    async def _send(self, message: Message) -> None:
        try:
            if not self._is_over.is_set():
                await self.send(message)
        except (OSError, RuntimeError):  # uvicorn's errors for a socket that has closed
            self._is_over.set()


@dataclass
class _Reply:
    """Takes one request's HTTP response, and says it in messages."""

    request: SocketRequest
    state: dict[str, Any]
    say: Callable[[str], Awaitable[None]]
    is_complete: bool = False

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._status = message["status"]
            # A message has no headers, so the first one carries those that tell something.
            headers = {name.lower(): value for name, value in self.state["headers"].items()}
            headers["x-request-id"] = self.state["id"]
            self._ending = _ending(self.request.marks | {"headers": headers})
            self._later_ending = _ending(self.request.marks)
            return
        for event in self._events(message["body"].decode()):
            await self.say(event[:-1] + self._ending)
            self._ending = self._later_ending
        self.is_complete = not message.get("more_body")

    def _events(self, text: str) -> list[str]:
        """Each is a JSON object. A stream is always sent in whole events, of one line of data."""
        if self._status == 200:
            lines = text.split("\n")
            return [line.removeprefix("data: ") for line in lines if line.startswith("data: {")]
        return [json.dumps(self.request.refuse(self._status, json.loads(text)))]


def _ending(fields: Json) -> str:
    """Takes the place of an object's last brace, which spares parsing each event again."""
    return f", {json.dumps(fields)[1:]}" if fields else "}"


def _as_http(scope: Scope, method: str, **state: Any) -> Scope:
    scheme = scope["scheme"].replace("ws", "http")
    return {**scope, "type": "http", "method": method, "scheme": scheme, "state": state}


def _giving(body: bytes) -> Receive:
    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    return receive
