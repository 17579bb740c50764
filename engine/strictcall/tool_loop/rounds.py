"""One reply of several rounds: a strict call, its execution, the result fed back, and again."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Protocol

from strictcall.backends.base import Job
from strictcall.conversation import Conflict, Message, ToolCall, Usage, result_text
from strictcall.errors import ContextLengthError
from strictcall.events import (
    ApprovalRequest,
    Begin,
    BuiltinResult,
    EngineEvent,
    Event,
    Finish,
    McpResult,
    Pause,
    Reply,
    ReplyEvent,
    TextDelta,
)
from strictcall.tool_loop.loop import ToolLoop

_REPEATED = "an earlier request ran this call, so it is not run again. Its result was not kept."


class ExecutionRecorder(Protocol):
    """Hears of each call to an MCP server, even one whose client has left."""

    def before_execution(self) -> None:
        """Raises if the execution could not be recorded."""

    def executed(self, call: ToolCall, status: str, seconds: float) -> None: ...


class Rounds:
    """One choice's way through the loop: its growing history, and what is left of its limits."""

    def __init__(self, loop: ToolLoop, recorder: ExecutionRecorder, deadline: float) -> None:
        self._loop, self._offer, self._options = loop, loop.offer, loop.options
        self._recorder, self._deadline = recorder, deadline
        self._clock, self._limits = asyncio.get_running_loop().time, loop.executor.limits
        self._tools_until = min(deadline, self._clock() + self._limits.total_seconds)
        self._messages = list(loop.conversation.messages)
        self._guessed: list[str] = []  # deferred tools that the model named before they were loaded
        self._calls = 0

    @property
    def _has_calls_left(self) -> bool:
        return self._options.max_calls is None or self._calls < self._options.max_calls

    async def events(self, first: Job, choice_index: int) -> AsyncGenerator[ReplyEvent]:
        loop, options, choice = self._loop, self._options, self._offer.choice
        job: Job | None = first
        usage = Usage(0)
        conflicts: tuple[Conflict, ...] = ()
        for listing in self._offer.listings:
            yield listing
        if options.approved:
            async with aclosing(self._run_all(options.approved, are_approved=True)) as results:
                async for result in results:
                    yield result
            job, choice = None, options.later_choice(choice)

        for number in range(self._limits.max_rounds + 1):
            # Prepare the round.
            is_spent = number == self._limits.max_rounds or self._clock() >= self._tools_until
            if is_spent and number and options.can_pause:
                yield Pause(usage, conflicts)
                return
            is_last = is_spent or not self._has_calls_left
            try:
                if job is None or is_last:
                    job = await loop.job(
                        self._messages,
                        choice,
                        spent_tokens=usage.completion_tokens,
                        is_last=is_last,
                        guessed=self._guessed,
                    )
            except ContextLengthError:
                yield Finish("length", usage, is_context_full=True, conflicts=conflicts)
                return

            # Generate.
            heard: list[Event] = []
            run = loop.engine.run(job.reseeded(choice_index), self._deadline)
            known = len(self._guessed)
            if self._offer.loads_deferred_tools and choice.names is None and not is_last:
                run = self._noting_guesses(run)
            async with aclosing(run) as events:
                async for event in events:
                    heard += [event] if isinstance(event, Event) else []
                    if self._passes_on(event, is_first_round=not number):
                        yield event
            reply, finish, job = Reply.from_events(heard), heard[-1], None
            assert isinstance(finish, Finish)
            usage, calls = _added(usage, reply.usage), reply.message.tool_calls
            is_out_of_tokens = usage.completion_tokens == loop.conversation.max_tokens
            if len(self._guessed) > known:  # the round is made again, with those tools loaded
                if is_out_of_tokens:
                    break
                continue
            conflicts += tuple(finish.conflicts)
            self._messages.append(reply.message)

            # Run the calls that are the server's.
            ours = [call for call in calls if self._offer.runs_here(call.name)]
            waiting = [call for call in ours if self._offer.needs_approval(call.name)]
            async with aclosing(self._run_all([c for c in ours if c not in waiting])) as results:
                async for result in results:
                    yield result
            for call in waiting:
                loop.executor.approvals.offer(loop.key_name, call)
                yield ApprovalRequest(call, self._offer.mcp_tools[call.name].tool)

            # Another round follows only if the client has nothing to do.
            if not ours or waiting or len(ours) < len(calls) or finish.reason == "length":
                yield replace(finish, usage=usage, conflicts=conflicts)
                return
            if is_out_of_tokens:
                break
            if any(call.name not in self._offer.builtins for call in ours):
                choice = options.later_choice(choice)
        yield Finish("length", usage, conflicts=conflicts)

    async def _noting_guesses(
        self, run: AsyncGenerator[EngineEvent]
    ) -> AsyncGenerator[EngineEvent]:
        """Text lags by one delta, since the last may be a decline of a tool that does exist."""
        held: list[TextDelta] = []
        async with aclosing(run):
            async for event in run:
                if isinstance(event, Finish) and (names := self._offer.guessed(event.conflicts)):
                    self._guessed += names
                    held = []
                for delta in held:
                    yield delta
                held = [event] if isinstance(event, TextDelta) else []
                if not held:
                    yield event

    def _passes_on(self, event: object, is_first_round: bool) -> bool:
        if isinstance(event, ToolCall):
            return not self._offer.runs_here(event.name)
        if isinstance(event, Begin):
            return is_first_round
        return not isinstance(event, Finish)

    async def _run_all(
        self, calls: Sequence[ToolCall], are_approved: bool = False
    ) -> AsyncGenerator[McpResult | BuiltinResult]:
        """All at once. Closing the stream cancels those that are still running."""
        tasks = [asyncio.create_task(self._run(call, are_approved)) for call in calls]
        try:
            for task in tasks:
                done = await task
                self._messages.append(_as_message(done))
                yield done
        finally:
            for task in tasks:
                task.cancel()

    async def _run(self, call: ToolCall, is_approved: bool) -> McpResult | BuiltinResult:
        if builtin := self._offer.builtins.get(call.name):
            return await asyncio.to_thread(builtin.run, call)
        return await self._run_on_mcp(call, is_approved)

    async def _run_on_mcp(self, call: ToolCall, is_approved: bool) -> McpResult:
        executor, tool = self._loop.executor, self._offer.mcp_tools[call.name].tool
        start, status = time.monotonic(), "cancelled"
        self._recorder.before_execution()
        is_repeat = is_approved and not executor.approvals.take(self._loop.key_name, call)
        try:
            if is_repeat:
                text, is_error, status = _REPEATED, True, "skipped"
            elif (seconds := self._tools_until - self._clock()) > 0 and self._has_calls_left:
                self._calls += 1
                text, is_error = await executor.execute(tool, call.arguments, seconds)
                status = "failed" if is_error else "executed"
            else:
                text, is_error, status = "not run: the limit on calls is reached", True, "skipped"
        finally:
            self._recorder.executed(call, status, time.monotonic() - start)
        return McpResult(
            call=call,
            label=tool.label,
            name=tool.name,
            result=text,
            is_error=is_error,
            was_approved=is_approved,
        )


def _as_message(done: McpResult | BuiltinResult) -> Message:
    if isinstance(done, McpResult):
        return Message("tool", result_text(done.result, done.is_error), tool_call_id=done.call.id)
    found = [tool.name for tool in done.found]
    return Message("tool", done.result, tool_call_id=done.call.id, found_tools=found)


def _added(total: Usage, more: Usage) -> Usage:
    """Each round reads a prompt of its own."""
    return replace(
        total.plus(more),
        prompt_tokens=total.prompt_tokens + more.prompt_tokens,
        cached_tokens=total.cached_tokens + more.cached_tokens,
    )
