"""What a protocol gives the server, and what it is given. It needs no web framework."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, ClassVar, Literal, TypeAlias

from pydantic import BaseModel

from strictcall.conversation import (
    Conversation,
    HostedKind,
    Json,
    RawPrompt,
    Sampling,
    ToolLoopOptions,
)
from strictcall.errors import RequestError, StrictcallError, UnknownModelError
from strictcall.protocols.renderer import Renderer
from strictcall.protocols.shelf import Shelf


@dataclass(frozen=True, kw_only=True)
class ServerInfo:
    """What a protocol may know of the server: its model, its limits and its store."""

    names: Sequence[str]  # the model's, and then its adapters'
    aliases: Sequence[str]  # patterns
    context_length: int
    max_body_bytes: int
    shelf: Shelf
    can_reason: bool = False
    can_see: bool = False
    hosted: Collection[HostedKind] = ()  # the tools that one of its MCP servers stands for
    sampling: Sampling = field(default_factory=Sampling)  # for a request that sets none
    started: int = field(default_factory=lambda: int(time.time()))

    def model_name(self, asked: str | None) -> str:
        """The name for a reply to carry. Raises `UnknownModelError` for another model's."""
        if asked and not (asked in self.names or any(fnmatchcase(asked, a) for a in self.aliases)):
            reason = f"the model '{asked[:200]}' does not exist; this server has '{self.names[0]}'"
            raise UnknownModelError(reason, "model")
        return asked or self.names[0]


@dataclass(frozen=True, kw_only=True)
class HttpRequest:
    """What a route's handler is given, once the key has been checked."""

    owner: str  # stands for the key, in what is stored
    path_params: Mapping[str, str]
    query: Mapping[str, str]  # the parameters that the route declares
    headers: Mapping[str, str]
    body: Any  # any JSON value
    is_eager_by_default: bool = False  # the key's or the server's choice, for calls in a stream

    @property
    def model(self) -> Any:
        """What the request gives as its model: the path's `name`, or else the body's `model`."""
        in_body = self.body.get("model") if isinstance(self.body, dict) else None
        return self.path_params.get("name", in_body)


@dataclass(frozen=True, kw_only=True)
class Compaction:
    """When a summary is to replace the older messages. The renderer hears of it as `Compacted`."""

    threshold: int | None = None  # in tokens of the prompt. None leaves it to the server.
    is_whole_reply: bool = False  # now, whatever their size, and the model says nothing else
    # The whole reply too, but as the conversation's next turn: on its cached prompt and within its
    # `max_tokens`. Otherwise the model reads a transcript, which may be of any length.
    is_next_turn: bool = False
    instructions: str | None = None  # for that turn, in place of ours


@dataclass(frozen=True)
class Replay:
    """Server-sent events that are all known at once."""

    text: str


@dataclass(frozen=True, kw_only=True)
class ParsedRequest:
    """A request with nothing left of its protocol."""

    conversation: Conversation
    stream: bool
    choices: int = 1
    raw_prompts: Sequence[RawPrompt] = ()  # each has an equal share of the choices, in order
    truncates: bool = False  # the oldest messages give way, if the context has no room for them
    compaction: Compaction | None = None
    is_warm_up: bool = False  # it is checked and prepared, but the model does not run
    loop_options: ToolLoopOptions = field(default_factory=ToolLoopOptions)
    omitted: Sequence[str] = ()  # tools and fields that have no effect here
    reasoning_fields: Sequence[str] = ("reasoning",)  # named too, if the model can't reason


class SocketRequest(ABC):
    """One message of a WebSocket. The server takes it for a POST to the socket's own path."""

    body: Json
    lane: str | None  # a lane's requests run one at a time. One with none is answered at once.
    marks: Json  # fields for each of its events, by which the client tells it from the others

    @abstractmethod
    def handler(self, request: HttpRequest) -> tuple[ParsedRequest, Renderer]:
        """In place of the route's own. Each server-sent event's data becomes a message."""

    @abstractmethod
    def refuse(self, status: int, body: Json) -> Json:
        """Ends it with an error that HTTP would have sent. Returns the event that says so."""


class Session(ABC):
    """What one socket remembers."""

    @abstractmethod
    def request(self, message: Any) -> SocketRequest:
        """For any JSON value. What is wrong with it is raised by the handler, and so is logged."""

    @abstractmethod
    def failing(self, error: RequestError) -> SocketRequest:
        """For a message that can't be read."""


@dataclass(frozen=True, kw_only=True)
class _Route:
    path: str  # below the prefix, with parameters as "{name}", or "{name:path}" to allow slashes
    method: Literal["GET", "POST", "DELETE"] = "POST"
    body: type[BaseModel] | None = None  # for /openapi.json. The handler does the checking.
    query: Mapping[str, str] = field(default_factory=dict)  # each parameter's default


@dataclass(frozen=True, kw_only=True)
class GenerateRoute(_Route):
    """The server runs the handler in a thread, and feeds the reply's events to its renderer."""

    handler: Callable[[HttpRequest], tuple[ParsedRequest, Renderer]]


@dataclass(frozen=True, kw_only=True)
class CountRoute(_Route):
    """The server runs the handler in a thread, and answers with the size of the prompt."""

    handler: Callable[[HttpRequest], ParsedRequest]
    count_field: str
    other_fields: Json = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class JsonRoute(_Route):
    """Needs neither a body nor the model. The handler gives the answer, in a thread."""

    handler: Callable[[HttpRequest], Json | Replay]


@dataclass(frozen=True, kw_only=True)
class SocketRoute(_Route):
    """A WebSocket, whose messages are requests to the `GenerateRoute` with the same path."""

    handler: Callable[[str], Session]  # which is given the key's name
    method: Literal["GET"] = "GET"


Route: TypeAlias = GenerateRoute | CountRoute | JsonRoute | SocketRoute


class ApiProtocol(ABC):
    """One vendor's API: its routes, and its shapes for errors and models. A server has one of each.

    A request's path picks its route. `recognises` picks whose errors and model cards it gets,
    since a request may match no route, and all protocols share `/models`.
    """

    name: ClassVar[str]  # in the metrics and the audit log
    prefixes: ClassVar[Sequence[str]] = ()  # where its routes are served, beside /v1
    # Where its clients put their key, beside `Authorization: Bearer`. Every route takes them all.
    key_headers: ClassVar[Sequence[str]] = ()
    key_query_params: ClassVar[Sequence[str]] = ()

    def __init__(self, server: ServerInfo) -> None:
        self.server = server

    @abstractmethod
    def routes(self) -> Sequence[Route]: ...

    @abstractmethod
    def recognises(self, path: str, headers: Mapping[str, str]) -> bool: ...

    @abstractmethod
    def error_body(self, error: StrictcallError) -> Json: ...

    @abstractmethod
    def model_card(self, name: str) -> Json: ...

    def model_list(self) -> Json:
        """By default, a shape that both OpenAI's and Anthropic's clients read."""
        names = self.server.names
        ends = {"first_id": names[0], "last_id": names[-1], "has_more": False}
        return {"object": "list", "data": list(map(self.model_card, names)), **ends}
