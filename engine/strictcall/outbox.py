"""A reply's events, until they may leave.

A call waits for the end of its reply, because a later one may be declined, and half of a job must
not be done. What follows a waiting call waits behind it. Only an eager call leaves at once.
"""

from __future__ import annotations

from collections import Counter

from strictcall.conversation import CallBegin, ReasoningDelta, ServerEvent, ToolCall


class Outbox:
    def __init__(self, holds_calls: bool) -> None:
        self._holds_calls = holds_calls
        self._ready: list[ServerEvent] = []
        self._waiting: list[ServerEvent] = []
        self.calls: list[ToolCall] = []  # that have left, or wait to
        self._copies: Counter[tuple[str, str]] = Counter()
        self.most_copies = 0  # of any one call
        self.has_sent = False  # anything but reasoning

    def put(self, event: ServerEvent, is_eager: bool = False) -> None:
        if isinstance(event, ToolCall):
            self.calls.append(event)
            self._copies[event.name, event.arguments] += 1
            self.most_copies = max(self.most_copies, self._copies[event.name, event.arguments])
        self._waiting.append(event)
        must_wait = self._holds_calls and isinstance(self._waiting[0], ToolCall)
        if is_eager or isinstance(event, CallBegin) or not must_wait:
            self.release()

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
        """Of the calls that wait, keeps the first of each."""
        firsts = {(call.name, call.arguments): call.id for call in reversed(self.calls)}
        copies = {call.id for call in self.calls} - set(firsts.values())
        copies &= {event.id for event in self._waiting if isinstance(event, ToolCall)}
        self._waiting = [
            e for e in self._waiting if not (isinstance(e, ToolCall) and e.id in copies)
        ]
        self.calls = [call for call in self.calls if call.id not in copies]

    def take(self) -> list[ServerEvent]:
        ready, self._ready = self._ready, []
        return ready
