"""Carries out the calls of each turn: runs them, passes them on, or asks for approval."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from strictcall.conversation import McpTool, Message, ToolCall
from strictcall.events import ApprovalRequest, HostedResult, McpResult, ReplyEvent
from strictcall.media.embedded import as_string
from strictcall.tool_loop.loop import ToolLoop
from strictcall.tool_loop.mcp.outcome import Outcome
from strictcall.tool_loop.order import Order, Step

_REPEATED = Outcome(
    "skipped",
    "an earlier request ran this call, so it is not run again. Its result was not kept.",
    is_pending=True,  # that request may be running it still
)
_PAST_LIMIT = Outcome("skipped", "not run: the limit on calls is reached", is_pending=True)
_PUT_OFF = Outcome(
    "skipped",
    "not run: an earlier call had not finished. Make this call again if it is still needed.",
)
_CANCELLED = Outcome(
    "cancelled", "the request ended during the call, which may or may not have taken effect"
)


class _ApprovalUsedError(Exception):
    pass


class ExecutionRecorder(Protocol):
    """Hears of each call to an MCP server, even one whose client has left."""

    def sending(self, call: ToolCall, /) -> AbstractAsyncContextManager[None]:
        """Around the last steps before a call is sent, which raise if it is not."""

    def starting(self, if_cancelled: McpResult) -> None:
        """Raises if the execution could not be recorded. The call is then not sent."""

    def ended(self, result: McpResult, status: str, seconds: float) -> None: ...

    def withheld(self, call: ToolCall) -> None:
        """A call of the client's was put off."""


class Calls:
    """One choice's calls, and what is left of its limits on their number and time."""

    def __init__(self, loop: ToolLoop, recorder: ExecutionRecorder, deadline: float) -> None:
        self._loop, self._offer, self._options = loop, loop.offer, loop.options
        self._recorder, self._clock = recorder, asyncio.get_running_loop().time
        self._until = min(deadline, self._clock() + loop.executor.limits.total_seconds)
        self._uses: Counter[str] = Counter()  # of each tool
        # A client may run a call as soon as it sees it, so beside MCP calls it waits its turn.
        self.holds_clients = bool(self._offer.mcp_tools)

    @property
    def are_used_up(self) -> bool:
        most = self._options.max_calls
        return most is not None and self._uses.total() >= most

    @property
    def seconds_left(self) -> float:
        return self._until - self._clock()

    async def take_turn(
        self, calls: Sequence[ToolCall], order: Order, history: Sequence[Message]
    ) -> AsyncGenerator[ReplyEvent]:
        """Closing the stream cancels the calls that are running, and starts no more."""
        for batch in order.batches(calls):
            tasks = [
                asyncio.create_task(self._take(c, order.step(c), order, history)) for c in batch
            ]
            try:
                for task in tasks:
                    if event := await task:
                        yield event
            finally:
                for task in tasks:
                    task.cancel()

    async def _take(
        self, call: ToolCall, step: Step, order: Order, history: Sequence[Message]
    ) -> ReplyEvent | None:
        if builtin := self._offer.builtins.get(call.name):
            return await asyncio.to_thread(builtin.run, call)
        if call.name not in self._offer.mcp_tools:
            if step is Step.PUT_OFF:
                self._recorder.withheld(call)
            return call if step is Step.DELIVER and self.holds_clients else None
        tool = self._offer.mcp_tools[call.name].tool
        if step is Step.ASK:
            await self._loop.approvals.offer(call)
            return ApprovalRequest(call, tool)
        start = time.monotonic()
        if await self._is_repeat(call):  # whatever else holds, the model must not hear "not run"
            outcome = _REPEATED
        else:
            outcome = await self._execute(call, tool, history) if step is Step.RUN else _PUT_OFF
        result = self._result(call, tool, outcome)
        self._recorder.ended(result, outcome.status, time.monotonic() - start)
        if outcome.is_pending and not tool.is_read_only:
            order.put_off_the_rest()
        return result

    def _result(self, call: ToolCall, tool: McpTool, outcome: Outcome) -> McpResult:
        result = McpResult(
            call=call,
            label=tool.label,
            name=tool.name,
            content=outcome.content,
            result=as_string(outcome.content),
            is_error=outcome.status != "executed",
            error_code=outcome.error_code,
            was_approved=call in self._options.approved,
        )
        if not (stand_in := self._loop.stand_ins.get(call.name)):
            return result
        is_answer = outcome.status != "skipped" and not outcome.is_pending
        fault = outcome.fault or (None if is_answer else "unavailable")
        kind = stand_in.choice.kind
        return HostedResult(**vars(result), kind=kind, pages=outcome.pages, fault=fault)

    async def _is_repeat(self, call: ToolCall) -> bool:
        return call in self._options.approved and not await self._loop.approvals.is_open(call)

    async def _execute(self, call: ToolCall, tool: McpTool, history: Sequence[Message]) -> Outcome:
        loop, seconds = self._loop, self.seconds_left
        if seconds <= 0 or self.are_used_up:
            return _PAST_LIMIT
        stand_in = loop.stand_ins.get(call.name)
        if stand_in and (refusal := stand_in.refusal(call, self._uses[call.name], history)):
            return refusal
        self._uses[call.name] += 1
        arguments = stand_in.arguments(call) if stand_in else call.arguments
        cancelled = self._result(call, tool, _CANCELLED)
        sent_at: float | None = None

        def start() -> None:
            nonlocal sent_at
            self._recorder.starting(cancelled)
            sent_at = time.monotonic()

        async def before_sending() -> None:
            async with self._recorder.sending(call):
                if call not in self._options.approved:
                    start()
                elif not await loop.approvals.use(call, start):
                    raise _ApprovalUsedError

        try:
            outcome = await loop.executor.execute(
                loop.owner, loop.key_name, tool, arguments, seconds, before_sending
            )
            return await asyncio.to_thread(stand_in.shown, outcome) if stand_in else outcome
        except _ApprovalUsedError:
            return _REPEATED
        except BaseException:
            if sent_at is not None:
                self._recorder.ended(cancelled, _CANCELLED.status, time.monotonic() - sent_at)
            raise
