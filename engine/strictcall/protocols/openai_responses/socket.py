"""Responses over a WebSocket: its client events, its lanes, and the histories that it keeps."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

from strictcall.conversation import Json, Message
from strictcall.errors import RequestError
from strictcall.protocols.base import HttpRequest, ParsedRequest, Session, SocketRequest
from strictcall.protocols.common.wire import Wire, parsed
from strictcall.protocols.openai_responses.recent import Recent, Unstored
from strictcall.protocols.openai_responses.request import ResponsesRequest, Translation
from strictcall.protocols.openai_responses.response import ResponsesRenderer
from strictcall.protocols.renderer import Dumps, Renderer

MAX_LANES = 32  # beside the one that has no name, as at OpenAI
_STREAM_ID = re.compile(r"[\w.-]{1,256}", re.ASCII)
_ENVELOPE = ("type", "stream_id", "generate")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class InvalidLaneError(RequestError):
    code = "invalid_stream_id"


class LaneLimitError(RequestError):
    code = "websocket_stream_limit_reached"


class SteeringError(RequestError):
    code = "steering_not_supported"


class Envelope(Wire):
    generate: bool = True


class Reply(Protocol):
    """The protocol's own way from a body to its reply, which HTTP takes too."""

    def __call__(
        self,
        request: HttpRequest,
        body: ResponsesRequest,
        renderer: Callable[..., ResponsesRenderer],
        unstored: Unstored | None,
    ) -> tuple[ParsedRequest, Renderer]: ...


class ResponsesSession(Session):
    """Sorts a socket's messages into lanes."""

    def __init__(self, reply: Reply, recent: Recent) -> None:
        self._new = partial(_Create, reply, recent)
        self._lanes = set[str]()

    def request(self, message: Any) -> SocketRequest:
        if not isinstance(message, dict):
            return self.failing(RequestError("a message must be a JSON object"))
        if message.get("type") == "response.steer":
            return _Steer({name: message.get(name) for name in ("previous_response_id", "input")})
        if (lane := message.get("stream_id")) is None:
            return self._new(message)
        if not (isinstance(lane, str) and _STREAM_ID.fullmatch(lane)):
            reason = "'stream_id' must have 1 to 256 letters, digits, '_', '-' or '.'"
            return self.failing(InvalidLaneError(reason, "stream_id"))
        if lane not in self._lanes and len(self._lanes) == MAX_LANES:
            reason = f"a socket has at most {MAX_LANES} values of 'stream_id', so use one again"
            return self._new({}, None, {"stream_id": lane}, LaneLimitError(reason, "stream_id"))
        self._lanes.add(lane)
        return self._new(message, lane, {"stream_id": lane})

    def failing(self, error: RequestError) -> SocketRequest:
        return self._new({}, error=error)


@dataclass
class _Create(SocketRequest):
    """A `response.create`, or a message that should have been one."""

    reply: Reply
    recent: Recent
    body: Json
    lane: str | None = ""
    marks: Json = field(default_factory=dict)
    error: RequestError | None = None

    def handler(self, request: HttpRequest) -> tuple[ParsedRequest, Renderer]:
        if self.error:
            raise copy(self.error)  # the original's traceback would make a cycle with this
        if self.body.get("type") != "response.create":
            raise RequestError("a message's 'type' must be 'response.create'", "type")
        envelope = parsed(Envelope, self.body)
        fields = {name: value for name, value in self.body.items() if name not in _ENVELOPE}
        body = parsed(ResponsesRequest, fields | {"stream": True})
        parent = self.recent.find(body.previous_response_id)
        if parent and "store" not in body.model_fields_set:
            body.store = False  # a default must not put a history on disk that was kept off it
        renderer = partial(_SocketRenderer, on_end=partial(self.recent.note, self.lane, parent))
        asked, rendering = self.reply(request, body, renderer, parent)
        return asked if envelope.generate else _as_warm_up(asked), rendering

    def refuse(self, status: int, body: Json) -> Json:
        self.recent.forget(self.lane, self.body.get("previous_response_id"))
        code = body["error"].get("code") or ("invalid_request" if status < 500 else "server_error")
        return {"type": "error", "status": status, "error": body["error"] | {"code": code}}


@dataclass
class _Steer(SocketRequest):
    """It is refused in an event of its own, since an `error` would seem to end the response."""

    body: Json
    lane: str | None = None
    marks: Json = field(default_factory=dict)

    def handler(self, request: HttpRequest) -> tuple[ParsedRequest, Renderer]:
        raise SteeringError("this server can't steer, so send the input in 'response.create'")

    def refuse(self, status: int, body: Json) -> Json:
        event = {"type": "response.steer.failed", "sequence_number": 0}
        return event | {"steer": self.body, "error": body["error"]}


class _SocketRenderer(ResponsesRenderer):
    """Tells the socket how its response ended, before the client hears of it and goes on."""

    def __init__(
        self, translation: Translation, *, on_end: Callable[[Translation, Json], None], **rest: Any
    ) -> None:
        if translation.request.previous_response_id:
            _check_results(translation)
        super().__init__(translation, **rest)
        self._on_end, self._error = partial(on_end, translation), Json()

    def encode(self, chunk: Json, dumps: Dumps = json.dumps) -> str:
        # Clients stop reading at an `error`, and would take the `response.failed` after it for
        # the end of their next response. So the two are one event.
        if chunk["type"] == "error":
            self._error = {name: chunk[name] for name in ("sequence_number", "error")}
            return ""
        if chunk["type"] in _ENDINGS:
            self._on_end(chunk["response"])
            chunk = chunk | self._error
        return super().encode(chunk, dumps)


def _as_warm_up(asked: ParsedRequest) -> ParsedRequest:
    """Codex sends one before its user has spoken, and a chat template may need a question."""
    messages = asked.conversation.messages
    if not any(message.role == "user" for message in messages):
        messages = [*messages, Message("user", "Hello.")]
    conversation = replace(asked.conversation, messages=messages)
    return replace(asked, conversation=conversation, is_warm_up=True)


def _check_results(translation: Translation) -> None:
    """HTTP takes a result that answers no call, since clients trim histories. Open Responses'
    own tests of a socket expect a continuation to refuse it."""
    given = translation.request.input
    calls = [item for item in (*translation.earlier, *given) if item.get("type") == "function_call"]
    known = {str(call.get(name)) for call in calls for name in ("call_id", "id")}
    messages = translation.parsed.conversation.messages  # with other shapes, and compacted calls
    known.update(call.id for message in messages for call in message.tool_calls)
    for index, item in enumerate(given):
        call_id = item.get("call_id") if item.get("type") == "function_call_output" else None
        if call_id and str(call_id) not in known:
            at = f"input[{index}].call_id"
            raise RequestError(f"{at} is the id of no call in this conversation", at)
