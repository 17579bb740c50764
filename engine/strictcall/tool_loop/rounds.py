"""One reply of several rounds: a strict call, its execution, the result fed back, and again."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace

from strictcall.backends.base import Job
from strictcall.conversation import Conflict, Message, ToolCall, Usage, result_content
from strictcall.errors import ContextLengthError
from strictcall.events import (
    Begin,
    BuiltinResult,
    EngineEvent,
    Event,
    Explanation,
    Finish,
    McpResult,
    Pause,
    Reply,
    ReplyEvent,
    TextDelta,
)
from strictcall.tool_loop.calls import Calls, ExecutionRecorder
from strictcall.tool_loop.loop import ToolLoop
from strictcall.tool_loop.order import Order


class Rounds:
    """One choice's way through the loop: its growing history, and what is left of its limits."""

    def __init__(self, loop: ToolLoop, recorder: ExecutionRecorder, deadline: float) -> None:
        self._loop, self._offer, self._options = loop, loop.offer, loop.options
        self._deadline, self._limits = deadline, loop.executor.limits
        self._calls = Calls(loop, recorder, deadline)
        self._messages = list(loop.conversation.messages)
        self._guessed: list[str] = []  # deferred tools that the model named before they were loaded
        self._explanations: list[Explanation] = []

    async def events(self, first: Job, choice_index: int) -> AsyncGenerator[ReplyEvent]:
        with self._loop.executor.holding(self._loop.owner, self._options.labels):
            async with aclosing(self._rounds(first, choice_index)) as events:
                async for event in events:
                    if isinstance(event, Finish | Pause) and self._explanations:
                        event = replace(event, explanation=_of_all(self._explanations))
                    yield event

    async def _rounds(self, first: Job, choice_index: int) -> AsyncGenerator[ReplyEvent]:
        loop, options, choice = self._loop, self._options, self._offer.choice
        job: Job | None = first
        usage, prefill = Usage(0), loop.conversation.prefill
        conflicts: tuple[Conflict, ...] = ()
        for listing in self._offer.listings:
            yield listing
        if options.approved:
            order = Order(self._offer, are_approved=True)
            async with aclosing(self._take_turn(options.approved, order)) as results:
                async for result in results:
                    yield result
            job, choice = None, options.later_choice(choice)

        for number in range(self._limits.max_rounds + 1):
            # Prepare the round.
            is_spent = number == self._limits.max_rounds or self._calls.seconds_left <= 0
            if is_spent and number and options.can_pause:
                yield Pause(usage, conflicts)
                return
            is_last = is_spent or self._calls.are_used_up
            try:
                if job is None or is_last:
                    job = await loop.job(
                        self._messages,
                        choice,
                        prefill=prefill,
                        spent_tokens=self._spent(usage),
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
            self._explanations += [finish.explanation] if finish.explanation else []
            usage, calls = added_usage(usage, reply.usage), reply.message.tool_calls
            limit = loop.conversation.max_tokens
            is_out_of_tokens = limit is not None and self._spent(usage) >= limit
            if len(self._guessed) > known:  # the round is made again, with those tools loaded
                if is_out_of_tokens:
                    break
                continue
            conflicts += tuple(finish.conflicts)

            # Run the server's calls, and pass on the client's.
            order, place = Order(self._offer), len(self._messages)
            async with aclosing(self._take_turn(calls, order)) as results:
                async for result in results:
                    yield result
            made = [call for call in calls if call not in order.withheld]
            said, prefill = prefill + reply.message.text, ""
            self._messages.insert(place, replace(reply.message, content=said, tool_calls=made))

            # Another round follows only if the client has nothing to do.
            if not calls or order.asks_client or finish.reason == "length":
                yield replace(finish, usage=usage, conflicts=conflicts)
                return
            if is_out_of_tokens:
                break
            if any(self._offer.meets_choice(call.name) for call in calls):
                choice = options.later_choice(choice)
        yield Finish("length", usage, conflicts=conflicts)

    def _spent(self, usage: Usage) -> int:
        """Of `max_tokens`."""
        return 0 if self._options.limits_each_round else usage.completion_tokens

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
            return not (self._offer.runs_here(event.name) or self._calls.holds_clients)
        if isinstance(event, Begin):
            return is_first_round
        return not isinstance(event, Finish)

    async def _take_turn(
        self, calls: Sequence[ToolCall], order: Order
    ) -> AsyncGenerator[ReplyEvent]:
        """Each result also joins the history."""
        history = list(self._messages)  # what the model had read when it made the calls
        async with aclosing(self._calls.take_turn(calls, order, history)) as events:
            async for event in events:
                if isinstance(event, McpResult | BuiltinResult):
                    self._messages.append(_as_message(event))
                yield event


def _as_message(done: McpResult | BuiltinResult) -> Message:
    if isinstance(done, McpResult):
        return Message(
            "tool", result_content(done.content, done.is_error), tool_call_id=done.call.id
        )
    found = [tool.name for tool in done.found]
    return Message("tool", done.result, tool_call_id=done.call.id, found_tools=found)


def _of_all(rounds: Sequence[Explanation]) -> Explanation:
    """The last round's, with the passes and the calls of all."""
    return replace(
        rounds[-1],
        passes=sum(one.passes for one in rounds),
        calls=[call for one in rounds for call in one.calls],
        earlier_rounds=rounds[:-1],
    )


def added_usage(total: Usage, more: Usage) -> Usage:
    """Each round reads a prompt of its own."""
    return replace(
        total.plus(more),
        prompt_tokens=total.prompt_tokens + more.prompt_tokens,
        cached_tokens=total.cached_tokens + more.cached_tokens,
        rounds=(*total.rounds, *(more.rounds or [more])),
    )
