"""The tool loop: a strict call, its execution, the result fed back, and again."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace

from strictcall.conversation import (
    Conflict,
    Conversation,
    Message,
    ToolCall,
    Usage,
    result_content,
)
from strictcall.errors import ContextLengthError
from strictcall.events import (
    Begin,
    BuiltinResult,
    Event,
    Explanation,
    Finish,
    McpResult,
    Pause,
    Reply,
    ReplyEvent,
    TextDelta,
)
from strictcall.stages.base import Events, Prepared, Stage, added_usage
from strictcall.tool_loop.calls import Calls, ExecutionRecorder
from strictcall.tool_loop.loop import ToolLoop
from strictcall.tool_loop.order import Order


@dataclass(frozen=True)
class RunTools:
    """Each round is one reply of the inner stage's."""

    inner: Stage
    loop: ToolLoop
    recorder: ExecutionRecorder
    deadline: float

    async def prepare(self, conversation: Conversation) -> Prepared:
        loop = replace(self.loop, conversation=conversation)
        first = await self.inner.prepare(await loop.first_round())

        def events(choice: int) -> Events:
            calls = Calls(loop, self.recorder, self.deadline)
            return _Rounds(self.inner, loop, calls, first, choice).events()

        return Prepared(events, [*loop.offer.omitted, *first.omitted])


@dataclass
class _Round:
    """One turn of the model's, and what has come of it so far."""

    number: int
    prepared: Prepared
    may_guess: bool  # the model may name a deferred tool that is not yet loaded
    order: Order  # of its calls
    heard: list[Event] = field(default_factory=list)
    has_guessed: bool = False  # the round is then made again, with those tools loaded


class _Rounds:
    """One choice's way through the loop: its growing history, and what is left of its limits."""

    def __init__(
        self, inner: Stage, loop: ToolLoop, calls: Calls, first: Prepared, choice_index: int
    ) -> None:
        self._inner, self._loop, self._calls = inner, loop, calls
        self._first, self._choice_index = first, choice_index
        self._offer, self._options = loop.offer, loop.options
        self._max_rounds = loop.executor.limits.max_rounds
        # What the next round is made from.
        self._messages, self._prefill = list(loop.conversation.messages), loop.conversation.prefill
        self._tool_choice = loop.offer.choice
        self._guessed: list[str] = []  # deferred tools that the model named before they were loaded
        # What the reply's end reports.
        self._usage = Usage(0)
        self._conflicts: list[Conflict] = []
        self._explanations: list[Explanation] = []

    async def events(self) -> Events:
        with self._loop.executor.holding(self._loop.owner, self._options.labels):
            for listing in self._offer.listings:
                yield listing
            async with aclosing(self._run_approved()) as results:
                async for result in results:
                    yield result
            step = await self._prepare(0)
            while isinstance(step, _Round):
                for part in (self._generate, self._run_calls):
                    async with aclosing(part(step)) as events:
                        async for event in events:
                            yield event
                step = self._end_after(step) or await self._prepare(step.number + 1)
            yield self._with_totals(step)

    async def _run_approved(self) -> Events:
        if approved := self._options.approved:
            order = Order(self._offer, are_approved=True)
            async with aclosing(self._take_turn(approved, order)) as results:
                async for result in results:
                    yield result
            self._tool_choice = self._options.later_choice(self._tool_choice)

    async def _prepare(self, number: int) -> _Round | Finish | Pause:
        """The round, or the reply's end if a limit leaves no room for it."""
        is_spent = number == self._max_rounds or self._calls.seconds_left <= 0
        if is_spent and number and self._options.can_pause:
            return Pause(self._usage)
        is_last, prepared = is_spent or self._calls.are_used_up, self._first
        if number or is_last or self._options.approved:
            conversation = self._loop.round(
                self._messages,
                self._tool_choice,
                prefill=self._prefill,
                spent_tokens=self._spent_tokens,
                is_last=is_last,
                guessed=self._guessed,
            )
            try:
                prepared = await self._inner.prepare(conversation)
            except ContextLengthError:
                return Finish("length", self._usage, is_context_full=True)
        is_free = self._tool_choice.names is None and not is_last
        return _Round(
            number, prepared, self._offer.loads_deferred_tools and is_free, Order(self._offer)
        )

    async def _generate(self, turn: _Round) -> Events:
        run = turn.prepared.events(self._choice_index)
        async with aclosing(self._noting_guesses(run, turn) if turn.may_guess else run) as events:
            async for event in events:
                if isinstance(event, Event):
                    turn.heard.append(event)
                if isinstance(event, Finish):
                    self._usage = added_usage(self._usage, event.usage)
                    self._explanations += [event.explanation] if event.explanation else []
                elif self._passes_on(event, is_first_round=not turn.number):
                    yield event

    async def _run_calls(self, turn: _Round) -> Events:
        """Runs the server's, and passes on the client's. The turn then joins the history."""
        if turn.has_guessed:
            return
        reply, place = Reply.from_events(turn.heard), len(self._messages)
        calls = reply.message.tool_calls
        self._conflicts += reply.conflicts
        async with aclosing(self._take_turn(calls, turn.order)) as results:
            async for result in results:
                yield result
        made = [call for call in calls if call not in turn.order.withheld]
        said, self._prefill = self._prefill + reply.message.text, ""
        self._messages.insert(place, replace(reply.message, content=said, tool_calls=made))
        if any(self._offer.meets_choice(call.name) for call in calls):
            self._tool_choice = self._options.later_choice(self._tool_choice)

    def _end_after(self, turn: _Round) -> Finish | None:
        """Another round follows only if the client has nothing to do."""
        finish = turn.heard[-1]
        assert isinstance(finish, Finish)
        has_calls = any(isinstance(event, ToolCall) for event in turn.heard)
        is_over = not has_calls or turn.order.asks_client or finish.reason == "length"
        if is_over and not turn.has_guessed:
            return finish
        limit = self._loop.conversation.max_tokens
        if turn.number == self._max_rounds or (limit is not None and self._spent_tokens >= limit):
            return Finish("length", self._usage)
        return None

    def _with_totals(self, end: Finish | Pause) -> Finish | Pause:
        explanation = _of_all(self._explanations) if self._explanations else None
        conflicts = tuple(self._conflicts)
        return replace(end, usage=self._usage, conflicts=conflicts, explanation=explanation)

    @property
    def _spent_tokens(self) -> int:
        """Of `max_tokens`."""
        return 0 if self._options.limits_each_round else self._usage.completion_tokens

    async def _noting_guesses(self, run: Events, turn: _Round) -> Events:
        """Text lags by one delta, since the last may be a decline of a tool that does exist."""
        held: list[TextDelta] = []
        async with aclosing(run):
            async for event in run:
                if isinstance(event, Finish) and (names := self._offer.guessed(event.conflicts)):
                    self._guessed += names
                    held, turn.has_guessed = [], True
                for delta in held:
                    yield delta
                held = [event] if isinstance(event, TextDelta) else []
                if not held:
                    yield event

    def _passes_on(self, event: ReplyEvent, is_first_round: bool) -> bool:
        if isinstance(event, ToolCall):
            return not (self._offer.runs_here(event.name) or self._calls.holds_clients)
        return is_first_round or not isinstance(event, Begin)

    async def _take_turn(self, calls: Sequence[ToolCall], order: Order) -> Events:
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
