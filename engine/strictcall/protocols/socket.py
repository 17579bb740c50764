"""What a protocol gives the server, to take its requests as messages of a WebSocket."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from strictcall.conversation import Json
from strictcall.errors import RequestError
from strictcall.protocols.renderer import Renderer

if TYPE_CHECKING:
    from strictcall.protocols.base import HttpRequest, ParsedRequest


class SocketRequest(ABC):
    """One message. The server takes it for a POST to the socket's own path."""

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
