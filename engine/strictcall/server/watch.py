"""Turns one request's events into metrics and audit lines."""

from __future__ import annotations

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field

from strictcall.conversation import Begin, Finish, ToolCall
from strictcall.errors import OverloadedError
from strictcall.loop.plan import ApprovalRequest, LoopEvent, Pause, Search, ToolsListed
from strictcall.server.audit import AuditLog
from strictcall.server.metrics import Metrics


@dataclass
class Watch:
    metrics: Metrics
    audit: AuditLog | None
    request_id: str
    key_name: str
    protocol: str
    start: float = field(default_factory=time.monotonic)
    is_constrained: bool = True
    has_executed: bool = False

    async def over(self, source: AsyncGenerator[LoopEvent]) -> AsyncGenerator[LoopEvent]:
        """A call is recorded before it leaves."""
        is_queued = True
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
                    if not isinstance(event, ToolsListed):
                        self._note(event)
                    yield event
        finally:
            self.metrics.queued.dec(is_queued)

    def _note(self, event: LoopEvent) -> None:
        seconds = time.monotonic() - self.start
        if isinstance(event, ToolCall):
            self._record(event, "valid" if self.is_constrained else "unconstrained", seconds)
        elif isinstance(event, ApprovalRequest):
            self._record(event.call, "awaiting_approval", seconds)
        elif isinstance(event, Search):
            self._record(event.call, "search", seconds)
        elif isinstance(event, Finish | Pause):
            self.metrics.count(event.usage)
            if isinstance(event, Finish) and event.has_cut_call:
                self.metrics.calls.labels("cut").inc()

    def before_execution(self) -> None:
        if self.audit:
            self.audit.settle()
        self.has_executed = True

    def executed(self, call: ToolCall, status: str, seconds: float) -> None:
        self.metrics.execution.observe(seconds)
        self._record(call, status, seconds, has_happened=True)

    def _record(
        self, call: ToolCall, status: str, seconds: float, has_happened: bool = False
    ) -> None:
        self.metrics.calls.labels(status).inc()
        if self.audit:
            record = {
                "request_id": self.request_id,
                "key": self.key_name,
                "protocol": self.protocol,
                "call_id": call.id,
                "tool": call.name,
                "arguments": call.arguments,
                "status": status,
                "seconds": round(seconds, 3),
                "prompt_tokens": call.usage.prompt_tokens if call.usage else 0,
                "completion_tokens": call.usage.completion_tokens if call.usage else 0,
            }
            self.audit.write(record, has_happened)
