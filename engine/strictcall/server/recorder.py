"""Turns one request's events into metrics and audit lines."""

from __future__ import annotations

import time
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace

from starlette.requests import ClientDisconnect

from strictcall.conversation import Conflict, Json, ToolCall, Usage
from strictcall.errors import OverloadedError, StrictcallError
from strictcall.events import (
    ApprovalRequest,
    ArgumentsDelta,
    Begin,
    BuiltinResult,
    CallBegin,
    Finish,
    McpResult,
    Pause,
    ReasoningDelta,
    ReplyEvent,
    TextDelta,
)
from strictcall.protocols.common.conflicts import entry
from strictcall.server.audit import AuditLog
from strictcall.server.log import Summary
from strictcall.server.metrics import Metrics
from strictcall.server.tally import Tally

_TEXTS = (TextDelta, ReasoningDelta)  # nearly all events, and nothing is recorded of them


@dataclass(frozen=True)
class Execution:
    """A call that was sent to an MCP server, and what is known of it so far."""

    status: str
    result: McpResult

    def report(self) -> Json:
        """As a client is told in an error."""
        call = self.result.call
        ended = {} if self.status == "started" else {"result": self.result.result}
        named = {"call_id": call.id, "tool": call.name, "arguments": call.arguments}
        return named | {"status": self.status} | ended


@dataclass(kw_only=True)
class Recorder:
    """One request's identity in the records, and the calls that it has run."""

    metrics: Metrics
    audit: AuditLog | None
    request_id: str
    key_name: str
    protocol: str
    model: str
    start: float = field(default_factory=time.monotonic)
    summary: Summary = field(default_factory=Summary)
    is_constrained: bool = True
    is_streamed: bool = True
    executions: dict[str, Execution] = field(default_factory=dict)  # by call id
    sending: Callable[[ToolCall], AbstractAsyncContextManager[None]] = lambda _: nullcontext()
    on_delivery: Callable[[], None] = lambda: None  # the reply is complete, and its client is there
    _on_calls: list[Conflict] = field(default_factory=list)  # those that a call's line has
    _unsent: list[Json] = field(default_factory=list)  # lines of calls that wait for a whole reply
    _tally: Tally = field(default_factory=Tally)
    _unfinished: int = 0  # choices

    @contextmanager
    def replying(self) -> Iterator[None]:
        """Around all the work for a reply, which is counted however that ends."""
        is_failed = False
        with self.metrics.duration.time(), self._tally.listening():
            try:
                yield
            except Exception as error:
                is_failed = not isinstance(error, ClientDisconnect)
                raise
            finally:
                self._count(self._unfinished > 0 and not (is_failed or self.summary.error))

    def _count(self, is_abandoned: bool) -> None:
        metrics, key, summary, tally = self.metrics, self.key_name, self.summary, self._tally
        summary.tokens, summary.media_left_out = tally.usage(), tally.media_left_out()
        metrics.count_tokens(key, summary.tokens, tally.work())
        metrics.count_media(key, summary.media_left_out)
        if is_abandoned:
            summary.finish = "abandoned"
            metrics.count_abandoned(key, summary.tokens)
        for meter in tally.prompts():
            if divergence := metrics.divergences.follow(key, meter.job, meter.usage.cached_tokens):
                metrics.count_divergence(key, divergence)
                summary.divergences.append(divergence)

    def stream_failed(self, error: Exception) -> None:
        self.metrics.stream_errors.inc()
        self.summary.fail(error)

    def refused(self, error: StrictcallError) -> None:
        """For an error that is sent as the reply, and so never reaches the middleware."""
        self.metrics.refusals.labels(error.code).inc()
        self.summary.fail(error)

    def recording(self, source: AsyncGenerator[ReplyEvent]) -> AsyncGenerator[ReplyEvent]:
        """Passes one choice's events on. A call is recorded before it leaves."""
        self._unfinished += 1  # at once, since its client may leave before it is first read
        return self._recording(source)

    async def _recording(self, source: AsyncGenerator[ReplyEvent]) -> AsyncGenerator[ReplyEvent]:
        is_queued, begun, pieces = True, None, list[str]()
        self.metrics.queued.inc()
        try:
            async with aclosing(source):
                async for event in source:
                    if isinstance(event, ArgumentsDelta):
                        pieces.append(event.text)
                    elif not isinstance(event, _TEXTS):
                        if is_queued and isinstance(event, Begin):
                            is_queued = False
                            self.metrics.queued.dec()
                            self.metrics.first_token.observe(self._seconds)
                        if is_queued and isinstance(event, Finish) and not self.executions:
                            raise OverloadedError("the request's time ran out while it was queued")
                        if isinstance(event, CallBegin | ToolCall):
                            begun, pieces = event if isinstance(event, CallBegin) else None, []
                        self._note(event, is_streaming_a_call=begun is not None)
                    yield event
        except Exception as error:
            self.summary.fail(error)
            raise
        finally:
            if begun:  # part of it has left
                call = ToolCall(begun.id, begun.name, "".join(pieces))
                self._record(call, "cut", self._seconds, has_happened=True)
            self.metrics.queued.dec(is_queued)

    def _note(self, event: ReplyEvent, is_streaming_a_call: bool) -> None:
        seconds = self._seconds
        if isinstance(event, ToolCall):
            self._record_leaving(
                event, "valid" if self.is_constrained else "unconstrained", seconds
            )
        elif isinstance(event, ApprovalRequest):
            self._record_leaving(event.call, "awaiting_approval", seconds)
        elif isinstance(event, BuiltinResult):
            self._record(event.call, event.status, seconds)
        elif isinstance(event, Finish | Pause):
            self._unfinished -= 1
            self.summary.finish = event.reason if isinstance(event, Finish) else "pause"
            if isinstance(event, Finish) and event.has_cut_call and not is_streaming_a_call:
                self.metrics.calls.add(1, self.key_name, "cut")
            for call in event.withheld if isinstance(event, Finish) else ():
                self._record(call, _status(call.conflicts, "withheld"), seconds)
            self._record_the_rest(event, seconds)

    def _record_the_rest(self, end: Finish | Pause, seconds: float) -> None:
        """The conflicts of a JSON answer, and of a call that was never whole."""
        rest = [conflict for conflict in end.conflicts if conflict not in self._on_calls]
        for tool in dict.fromkeys(conflict.tool for conflict in rest):
            conflicts = [conflict for conflict in rest if conflict.tool == tool]
            is_dropped = all(conflict.outcome == "dropped" for conflict in conflicts)
            status = _status(conflicts, "answer" if tool is None and not is_dropped else "withheld")
            self._write([self._line((None, tool, None), status, conflicts, seconds, end.usage)])

    def starting(self, if_cancelled: McpResult) -> None:
        """The line that a kill leaves behind. The call's conflicts are on the one that follows."""
        call = if_cancelled.call
        line = self._call_line(replace(call, conflicts=()), "started", self._seconds)
        if self.audit:
            self.audit.write([line], has_happened=False)
        self.executions[call.id] = Execution("started", if_cancelled)

    def ended(self, result: McpResult, status: str, seconds: float) -> None:
        if was_sent := result.call.id in self.executions:
            self.executions[result.call.id] = Execution(status, result)
            self.metrics.execution.observe(seconds)
        self._record(result.call, status, seconds if was_sent else self._seconds, has_happened=True)

    def withheld(self, call: ToolCall) -> None:
        self._record(call, "withheld", self._seconds, has_happened=True)

    def sending_whole(self) -> None:
        """A reply that is not streamed leaves with all its calls or with none, and so do their
        lines."""
        self._write(self._unsent)

    @property
    def _seconds(self) -> float:
        return time.monotonic() - self.start

    def _record_leaving(self, call: ToolCall, status: str, seconds: float) -> None:
        if self.is_streamed:
            self._record(call, status, seconds)
        else:
            self._unsent.append(self._call_line(call, status, seconds))

    def _record(
        self, call: ToolCall, status: str, seconds: float, has_happened: bool = False
    ) -> None:
        self._write([self._call_line(call, status, seconds)], has_happened)

    def _call_line(self, call: ToolCall, status: str, seconds: float) -> Json:
        self._on_calls += call.conflicts
        subject = call.id, call.name, call.arguments
        return self._line(subject, status, call.conflicts, seconds, call.usage or Usage(0))

    def _line(
        self,
        subject: tuple[str | None, str | None, str | None],
        status: str,
        conflicts: Sequence[Conflict],
        seconds: float,
        usage: Usage,
    ) -> Json:
        return {
            "request_id": self.request_id,
            "key": self.key_name,
            "protocol": self.protocol,
            "model": self.model,
            **dict(zip(("call_id", "tool", "arguments"), subject, strict=True)),
            "status": status,
            "conflicts": list(map(entry, conflicts)),
            "seconds": round(seconds, 3),
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
        }

    def _write(self, lines: Sequence[Json], has_happened: bool = False) -> None:
        if self.audit and lines:
            self.audit.write(lines, has_happened)
        for line in lines:
            if line["call_id"] is not None:
                self.metrics.calls.add(1, self.key_name, line["status"])
                self.summary.calls[line["status"]] += 1
            for conflict in line["conflicts"]:
                self._count_conflict(conflict["tool"], conflict["keyword"], conflict["outcome"])

    def _count_conflict(self, name: str | None, keyword: str, outcome: str) -> None:
        tool = self.metrics.tool_label(self.key_name, name, name in self._tally.tools)
        self.metrics.conflicts.add(1, self.key_name, tool, keyword, outcome)
        self.summary.conflicts[f"{tool}:{outcome}"] += 1


def _status(conflicts: Sequence[Conflict], otherwise: str) -> str:
    return "declined" if any(one.outcome == "declined" for one in conflicts) else otherwise
