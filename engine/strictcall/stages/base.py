"""The one shape of a stage."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeAlias

from strictcall.conversation import Conversation, Usage
from strictcall.events import ReplyEvent

Events: TypeAlias = AsyncGenerator[ReplyEvent]


@dataclass(frozen=True)
class Prepared:
    """A reply that has passed every check. Nothing runs until its events are read."""

    events: Callable[[int], Events]  # of the choice with this index
    omitted: Sequence[str] = ()  # tools, settings and files that have no effect on it


class Stage(Protocol):
    """From a conversation to events. All but the last hand a conversation on to an `inner` one."""

    async def prepare(self, conversation: Conversation) -> Prepared:
        """Whatever refuses a request is raised here, so that it comes before a stream's 200."""


def added_usage(total: Usage, more: Usage) -> Usage:
    """For a stage that runs the model several times, each on a prompt of its own."""
    return replace(
        total.plus(more),
        prompt_tokens=total.prompt_tokens + more.prompt_tokens,
        cached_tokens=total.cached_tokens + more.cached_tokens,
        rounds=(*total.rounds, *(more.rounds or [more])),
    )
