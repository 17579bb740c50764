"""One reply of several rounds: a strict call, its execution, the result fed back, and again."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Protocol

from strictcall.backends.base import Job
from strictcall.conversation import (
    Begin,
    Conflict,
    Conversation,
    Event,
    Finish,
    Message,
    Reply,
    ServerEvent,
    TextDelta,
    ToolCall,
    ToolChoice,
    Usage,
)
from strictcall.engine.engine import Engine
from strictcall.errors import ContextLengthError
from strictcall.tool_loop.mcp.executor import Executor
from strictcall.tool_loop.offer import Offer
from strictcall.tool_loop.plan import (
    SEARCH,
    ApprovalRequest,
    Execution,
    LoopEvent,
    Pause,
    Plan,
    Search,
    search_result,
)

_REPEATED = "an earlier request ran this call, so it is not run again. Its result was not kept."


class Witness(Protocol):
    def before_execution(self) -> None:
        """Raises if the execution could not be recorded."""

    def executed(self, call: ToolCall, status: str, seconds: float) -> None: ...


@dataclass(frozen=True)
class Prepared:
    engine: Engine
    executor: Executor
    conversation: Conversation
    plan: Plan
    offer: Offer
    owner: str

    async def job(
        self,
        messages: Sequence[Message],
        choice: ToolChoice,
        spent: int = 0,
        is_last: bool = False,
        guessed: Sequence[str] = (),
    ) -> Job:
        """In the last round, the model must do without the server's tools."""
        tools, limit = self.offer.shown(messages, choice, guessed), self.conversation.max_tokens
        if is_last:
            names = [tool.name for tool in tools] if choice.names is None else choice.names
            names = [name for name in names if not self.offer.is_ours(name)]
            choice = replace(choice, names=names, mode=choice.mode if names else "auto")
        return await self.engine.prepare(
            replace(
                self.conversation,
                messages=messages,
                tools=tools,
                tool_choice=choice,
                max_tokens=limit and limit - spent,
            )
        )


class Rounds:
    def __init__(self, prepared: Prepared, witness: Witness, deadline: float) -> None:
        self._prepared, self._offer, self._plan = prepared, prepared.offer, prepared.plan
        self._witness, self._deadline = witness, deadline
        self._clock, self._limits = asyncio.get_running_loop().time, prepared.executor.limits
        self._tools_until = min(deadline, self._clock() + self._limits.total_seconds)
        self._messages = list(prepared.conversation.messages)
        self._guessed: list[str] = []
        self._calls = 0

    @property
    def _has_calls_left(self) -> bool:
        return self._plan.max_calls is None or self._calls < self._plan.max_calls

    async def events(self, first: Job, choice_index: int) -> AsyncGenerator[LoopEvent]:
        prepared, plan, choice = self._prepared, self._plan, self._offer.choice
        job: Job | None = first
        usage = Usage(0)
        conflicts: tuple[Conflict, ...] = ()
        for listing in self._offer.listings:
            yield listing
        if plan.approved:
            async with aclosing(self._run_all(plan.approved, are_approved=True)) as results:
                async for result in results:
                    yield result
            job, choice = None, plan.later_choice(choice)
        for number in range(self._limits.max_rounds + 1):
            is_spent = number == self._limits.max_rounds or self._clock() >= self._tools_until
            if is_spent and number and plan.can_pause:
                yield Pause(usage, conflicts)
                return
            try:
                is_last = is_spent or not self._has_calls_left
                if job is None or is_last:
                    job = await prepared.job(
                        self._messages, choice, usage.completion_tokens, is_last, self._guessed
                    )
            except ContextLengthError:
                yield Finish("length", usage, is_context_full=True, conflicts=conflicts)
                return
            heard: list[Event] = []
            run = prepared.engine.run(job.reseeded(choice_index), self._deadline)
            known = len(self._guessed)
            if self._offer.has_search and choice.names is None and not is_last:
                run = self._noting_guesses(run)
            async with aclosing(run) as events:
                async for event in events:
                    heard += [event] if isinstance(event, Event) else []
                    if self._passes_on(event, is_first_round=not number):
                        yield event
            reply, finish, job = Reply.from_events(heard), heard[-1], None
            assert isinstance(finish, Finish)
            usage, calls = _added(usage, reply.usage), reply.message.tool_calls
            if len(self._guessed) > known:  # the round is made again, with those tools loaded
                if usage.completion_tokens == prepared.conversation.max_tokens:
                    break
                continue
            conflicts += tuple(finish.conflicts)
            self._messages.append(reply.message)
            ours = [call for call in calls if self._offer.is_ours(call.name)]
            waiting = [call for call in ours if self._needs_approval(call)]
            async with aclosing(self._run_all([c for c in ours if c not in waiting])) as results:
                async for result in results:
                    yield result
            for call in waiting:
                prepared.executor.approvals.offer(prepared.owner, call)
                yield ApprovalRequest(call, self._offer.served[call.name].tool)
            if not ours or waiting or len(ours) < len(calls) or finish.reason == "length":
                yield replace(finish, usage=usage, conflicts=conflicts)
                return
            if usage.completion_tokens == prepared.conversation.max_tokens:
                break
            if any(call.name != SEARCH for call in ours):  # a search does not meet a forced choice
                choice = plan.later_choice(choice)
        yield Finish("length", usage, conflicts=conflicts)

    async def _noting_guesses(
        self, run: AsyncGenerator[ServerEvent]
    ) -> AsyncGenerator[ServerEvent]:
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
            return not self._offer.is_ours(event.name)
        if isinstance(event, Begin):
            return is_first_round
        return not isinstance(event, Finish)

    def _needs_approval(self, call: ToolCall) -> bool:
        return call.name in self._offer.served and self._offer.served[call.name].needs_approval

    async def _run_all(
        self, calls: Sequence[ToolCall], are_approved: bool = False
    ) -> AsyncGenerator[Execution | Search]:
        """All at once. Closing the stream cancels those that are still running."""
        tasks = [asyncio.create_task(self._run(call, are_approved)) for call in calls]
        try:
            for task in tasks:
                done = await task
                if isinstance(done, Search):
                    found = [tool.name for tool in done.found]
                    text = search_result(found)
                else:
                    text, found = f"Error: {done.result}" if done.is_error else done.result, []
                self._messages.append(Message("tool", text, (), "", done.call.id, found))
                yield done
        finally:
            for task in tasks:
                task.cancel()

    async def _run(self, call: ToolCall, is_approved: bool) -> Execution | Search:
        if call.name not in self._offer.served:
            query = str(json.loads(call.arguments).get("query"))
            return Search(call, await asyncio.to_thread(self._offer.index.find, query))
        tool, start, status = self._offer.served[call.name].tool, time.monotonic(), "cancelled"
        self._witness.before_execution()
        is_repeat = is_approved and not self._prepared.executor.approvals.take(
            self._prepared.owner, call
        )
        try:
            if is_repeat:
                text, is_error, status = _REPEATED, True, "skipped"
            elif (seconds := self._tools_until - self._clock()) > 0 and self._has_calls_left:
                self._calls += 1
                text, is_error = await self._prepared.executor.execute(
                    tool, call.arguments, seconds
                )
                status = "failed" if is_error else "executed"
            else:
                text, is_error, status = "not run: the limit on calls is reached", True, "skipped"
        finally:
            self._witness.executed(call, status, time.monotonic() - start)
        return Execution(call, tool.label, tool.name, text, is_error, is_approved)


def _added(total: Usage, more: Usage) -> Usage:
    """Each round reads a prompt of its own."""
    return replace(
        total.plus(more),
        prompt_tokens=total.prompt_tokens + more.prompt_tokens,
        cached_tokens=total.cached_tokens + more.cached_tokens,
    )
