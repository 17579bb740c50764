"""From a reply's events to what a client receives."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import TypeAlias

from strictcall.conversation import Json
from strictcall.errors import StrictcallError
from strictcall.events import ReplyEvent

Dumps: TypeAlias = Callable[[Json], str]


class Renderer(ABC):
    """One reply in a protocol's shapes. It hears every event, whether or not they are streamed."""

    media_type = "text/event-stream"
    is_stored = False  # its `Finish` and its failure write to the store, so they run in a thread

    @abstractmethod
    def feed(self, choice: int, event: ReplyEvent) -> Iterable[Json]:
        """The chunks that a stream sends for `event`, if the protocol has a shape for it."""

    @abstractmethod
    def whole(self) -> Json:
        """The body of a reply that is not streamed, after the last event."""

    @abstractmethod
    def failure(self, error: StrictcallError) -> str:
        """The end of a stream that fails."""

    def keep_alive(self, dumps: Dumps = json.dumps) -> str:
        """What a stream sends when it has nothing to say. A protocol should add an event that
        changes nothing, since parsers drop a comment before an agent's idle timer sees it."""
        return ": keep-alive\n"  # with no blank line, which some SDKs take for an empty event

    def ending(self) -> str:
        """The end of a stream that succeeds."""
        return ""

    def encode(self, chunk: Json, dumps: Dumps = json.dumps) -> str:
        return f"data: {dumps(chunk)}\n\n"


class NamedEventRenderer(Renderer):
    """For streams that name each server-sent event after its chunk's type."""

    def encode(self, chunk: Json, dumps: Dumps = json.dumps) -> str:
        return named_event(chunk, dumps)


def named_event(chunk: Json, dumps: Dumps = json.dumps) -> str:
    return f"event: {chunk['type']}\ndata: {dumps(chunk)}\n\n"
