"""Turns one request's events into metrics and audit lines."""

from __future__ import annotations

import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field

from strictcall.conversation import Conflict, ToolCall, Usage
from strictcall.errors import OverloadedError
from strictcall.events import (
    ApprovalRequest,
    ArgumentsDelta,
    Begin,
    BuiltinResult,
    CallBegin,
    Finish,
    Pause,
    ReplyEvent,
)
from strictcall.protocols.common.conflicts import entry
from strictcall.server.audit import AuditLog
from strictcall.server.metrics import Metrics


@dataclass(kw_only=True)
class Recorder:
    """One request's identity in the records, and whether it has run a tool yet."""

    metrics: Metrics
    audit: AuditLog | None
    request_id: str
    key_name: str
    protocol: str
    start: float = field(default_factory=time.monotonic)
    is_constrained: bool = True
    has_executed: bool = False
    on_execution: Callable[[], None] = lambda: None
    _on_calls: list[Conflict] = field(default_factory=list)  # those that a call's line has

    async def recording(self, source: AsyncGenerator[ReplyEvent]) -> AsyncGenerator[ReplyEvent]:
        """Passes one choice's events on. A call is recorded before it leaves."""
        is_queued, begun, pieces = True, None, list[str]()
        self.metrics.queued.inc()
        try:
            async with aclosing(source):
                async for event in source:
                    if is_queued and isinstance(event, Begin):
                        is_queued = False
                        self.metrics.queued.dec()
                        self.metrics.first_token.observe(time.monotonic() - self.start)
                    if is_queued and isinstance(event, Finish) and not self.has_executed:
                        raise OverloadedError("the request's time ran out while it was queued")
                    if isinstance(event, CallBegin | ToolCall):
                        begun, pieces = event if isinstance(event, CallBegin) else None, []
                    pieces += [event.text] if isinstance(event, ArgumentsDelta) else []
                    self._note(event, is_streaming_a_call=begun is not None)
                    yield event
        finally:
            if begun:  # part of it has left
                call = ToolCall(begun.id, begun.name, "".join(pieces))
                self._record(call, "cut", time.monotonic() - self.start, has_happened=True)
            self.metrics.queued.dec(is_queued)

    def _note(self, event: ReplyEvent, is_streaming_a_call: bool) -> None:
        seconds = time.monotonic() - self.start
        if isinstance(event, ToolCall):
            self._record(event, "valid" if self.is_constrained else "unconstrained", seconds)
        elif isinstance(event, ApprovalRequest):
            self._record(event.call, "awaiting_approval", seconds)
        elif isinstance(event, BuiltinResult):
            self._record(event.call, event.status, seconds)
        elif isinstance(event, Finish | Pause):
            self.metrics.count(event.usage)
            if isinstance(event, Finish) and event.has_cut_call and not is_streaming_a_call:
                self.metrics.calls.labels("cut").inc()
            for call in event.withheld if isinstance(event, Finish) else ():
                self._record(call, _status(call.conflicts, "withheld"), seconds)
            self._record_the_rest(event, seconds)

    def _record_the_rest(self, end: Finish | Pause, seconds: float) -> None:
        """The conflicts of a JSON answer, and of a call that was never whole."""
        rest = [conflict for conflict in end.conflicts if conflict not in self._on_calls]
        for tool in dict.fromkeys(conflict.tool for conflict in rest):
            conflicts = [conflict for conflict in rest if conflict.tool == tool]
            status = _status(conflicts, "answer" if tool is None else "withheld")
            self._write((None, tool, None), status, conflicts, seconds, end.usage)

    def before_execution(self) -> None:
        if self.audit:
            self.audit.settle()
        self.has_executed = True
        self.on_execution()

    def executed(self, call: ToolCall, status: str, seconds: float) -> None:
        self.metrics.execution.observe(seconds)
        self._record(call, status, seconds, has_happened=True)

    def _record(
        self, call: ToolCall, status: str, seconds: float, has_happened: bool = False
    ) -> None:
        self.metrics.calls.labels(status).inc()
        self._on_calls += call.conflicts
        subject = call.id, call.name, call.arguments
        self._write(subject, status, call.conflicts, seconds, call.usage or Usage(0), has_happened)

    def _write(
        self,
        subject: tuple[str | None, str | None, str | None],
        status: str,
        conflicts: Sequence[Conflict],
        seconds: float,
        usage: Usage,
        has_happened: bool = False,
    ) -> None:
        for conflict in conflicts:
            self.metrics.conflicts.labels(conflict.outcome, conflict.keyword).inc()
        if self.audit:
            record = {
                "request_id": self.request_id,
                "key": self.key_name,
                "protocol": self.protocol,
                **dict(zip(("call_id", "tool", "arguments"), subject, strict=True)),
                "status": status,
                "conflicts": list(map(entry, conflicts)),
                "seconds": round(seconds, 3),
                "prompt_tokens": usage.prompt_tokens,
                "completion_tokens": usage.completion_tokens,
            }
            self.audit.write(record, has_happened)


def _status(conflicts: Sequence[Conflict], otherwise: str) -> str:
    return "declined" if any(one.outcome == "declined" for one in conflicts) else otherwise
