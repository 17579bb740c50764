"""What the server needs of a protocol."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from strictcall.conversation import Conversation
from strictcall.errors import StrictcallError
from strictcall.tool_loop.plan import LoopEvent, Plan

Json: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Ask:
    conversation: Conversation
    model: str | None
    stream: bool
    choices: int = 1
    plan: Plan = field(default_factory=Plan)
    omitted: Sequence[str] = ()  # tools and fields that have no effect here
    # Agents ask every model to reason, so in their protocols one that can't is not refused.
    insists_on_reasoning: bool = False


class Renderer(ABC):
    """Hears every event of a reply, whether or not it is streamed."""

    keep_alive = ": keep-alive\n\n"
    media_type = "text/event-stream"

    @abstractmethod
    def feed(self, choice: int, event: LoopEvent) -> Iterable[Json]:
        """The chunks that a stream sends for `event`."""

    @abstractmethod
    def whole(self) -> Json: ...

    @abstractmethod
    def failure(self, error: StrictcallError) -> str:
        """The end of a stream that fails."""

    def ending(self) -> str:
        return ""

    def frame(self, chunk: Json) -> str:
        return f"data: {json.dumps(chunk)}\n\n"


class NamedEvents(Renderer):
    def frame(self, chunk: Json) -> str:
        return f"event: {chunk['type']}\n{super().frame(chunk)}"
