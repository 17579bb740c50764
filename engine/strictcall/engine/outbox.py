"""A reply's events, until they may leave.

A call waits for the end of its reply, because a later one may be declined, and half of a job must
not be done. An eager call leaves at once, but whatever follows a waiting call waits behind it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from strictcall.conversation import ToolCall
from strictcall.events import ArgumentsDelta, EngineEvent, ReasoningDelta, TextDelta


def joined(events: Sequence[EngineEvent]) -> Iterator[EngineEvent]:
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


class Outbox:
    """It also counts repeated calls, since it has them all."""

    def __init__(self, holds_calls: bool) -> None:
        self._holds_calls = holds_calls
        self._ready: list[EngineEvent] = []
        self._waiting: list[EngineEvent] = []
        self.calls: list[ToolCall] = []  # that have left, or wait to
        self._seen: set[tuple[str, str]] = set()
        self._copies: Counter[tuple[str, str]] = Counter()  # since the last call that was new
        self._newest = 0  # the index of that call
        self._eager_ids: set[str] = set()
        self.has_sent = False  # anything but reasoning

    @property
    def most_copies(self) -> int:
        """Of one call, with no new call among them. A test after each edit is no loop."""
        return max(self._copies.values(), default=0)

    def put(self, event: EngineEvent, is_eager: bool = False) -> None:
        if isinstance(event, ToolCall):
            self._count(event)
            self._eager_ids.update([event.id] * is_eager)
        if self._holds_calls and (self._waiting or (isinstance(event, ToolCall) and not is_eager)):
            self._waiting.append(event)
        else:
            self._send(event)

    def _send(self, event: EngineEvent) -> None:
        self.has_sent = self.has_sent or not isinstance(event, ReasoningDelta)
        self._ready.append(event)

    def _count(self, call: ToolCall) -> None:
        if (call.name, call.arguments) not in self._seen:
            self._seen.add((call.name, call.arguments))
            self._copies, self._newest = Counter(), len(self.calls)
        self._copies[call.name, call.arguments] += 1
        self.calls.append(call)

    def change(self, call_id: str, call: ToolCall | None) -> None:
        """Of a call that waits. None drops it."""

        def changed(events: Sequence[Any]) -> list[Any]:
            new = (call if isinstance(e, ToolCall) and e.id == call_id else e for e in events)
            return [event for event in new if event is not None]

        self._waiting, calls = changed(self._waiting), changed(self.calls)
        self.calls, self._seen, self._copies, self._newest = [], set(), Counter(), 0
        for one in calls:
            self._count(one)

    def release(self) -> None:
        for event in self._waiting:
            self._send(event)
        self._waiting = []

    def withhold(self) -> list[ToolCall]:
        """Drops all that waits, and gives the calls among it."""
        calls, self._waiting = [e for e in self._waiting if isinstance(e, ToolCall)], []
        self.calls = self.calls[: len(self.calls) - len(calls)]
        return calls

    def drop_copies(self) -> None:
        """Drops the calls after the last new one, but for those that are eager."""
        copies = {call.id for call in self.calls[self._newest + 1 :]} - self._eager_ids
        self._waiting = [
            e for e in self._waiting if not (isinstance(e, ToolCall) and e.id in copies)
        ]
        self.calls = [call for call in self.calls if call.id not in copies]

    def take(self) -> list[EngineEvent]:
        ready, self._ready = self._ready, []
        return ready
