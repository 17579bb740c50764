"""A turn's events, until they may leave."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from strictcall.engine.conflicts.wanted import WantedCall
from strictcall.events import ArgumentsDelta, EngineEvent, ReasoningDelta, TextDelta


class Outbox:
    """A call waits for the end of its turn, because a later one may be declined, and half of a job
    must not be done. Whatever follows it waits behind it."""

    def __init__(self) -> None:
        self._ready: list[EngineEvent] = []
        self.held: list[WantedCall | TextDelta] = []
        self.has_sent = False  # anything but reasoning

    def send(self, event: EngineEvent) -> None:
        self.has_sent = self.has_sent or not isinstance(event, ReasoningDelta)
        self._ready.append(event)

    def put_text(self, delta: TextDelta) -> None:
        (self.held.append if self.held else self.send)(delta)

    def take(self) -> Iterator[EngineEvent]:
        ready, self._ready = self._ready, []
        return _joined(ready)


def _joined(events: Sequence[EngineEvent]) -> Iterator[EngineEvent]:
    """Each run of deltas as one. A pass may bring many tokens, and a client needs one chunk."""
    for kind, group in groupby(events, type):
        run: list[Any] = list(group)
        if len(run) == 1 or kind not in (TextDelta, ReasoningDelta, ArgumentsDelta):
            yield from run
        elif kind is TextDelta:
            logprobs = [logprob for delta in run for logprob in delta.logprobs]
            yield TextDelta("".join(delta.text for delta in run), logprobs)
        else:
            yield kind("".join(delta.text for delta in run))
