"""A reply's events, until they may leave.

A call waits for the end of its reply, because a later one may be declined, and half of a job must
not be done. An eager call leaves at once, but whatever follows a waiting call waits behind it.
"""

from __future__ import annotations

from collections import Counter

from strictcall.conversation import ToolCall
from strictcall.events import EngineEvent, ReasoningDelta


class Outbox:
    """It also counts repeated calls, since it has them all."""

    def __init__(self, holds_calls: bool) -> None:
        self._holds_calls = holds_calls
        self._ready: list[EngineEvent] = []
        self._waiting: list[EngineEvent] = []
        self.calls: list[ToolCall] = []  # that have left, or wait to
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
        must_wait = self._waiting or (isinstance(event, ToolCall) and not is_eager)
        self._waiting.append(event)
        if not (self._holds_calls and must_wait):
            self.release()

    def _count(self, call: ToolCall) -> None:
        if (call.name, call.arguments) not in self._copies:
            self._copies, self._newest = Counter(dict.fromkeys(self._copies, 0)), len(self.calls)
        self._copies[call.name, call.arguments] += 1
        self.calls.append(call)

    def release(self) -> None:
        self.has_sent = self.has_sent or any(
            not isinstance(event, ReasoningDelta) for event in self._waiting
        )
        self._ready += self._waiting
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
