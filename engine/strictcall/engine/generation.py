"""One reply: the model's turn and, if a call in it is at fault, the turns that settle that."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace

from strictcall.backends.base import Job, Placement
from strictcall.conversation import Conflict
from strictcall.engine.conflicts.check import Check
from strictcall.engine.conflicts.diagnosis import Diagnosis, as_it_stands, diagnose, rejected
from strictcall.engine.conflicts.policy import (
    MAX_RETRIES,
    Step,
    is_checked,
    may_be_server_run,
    next_step,
)
from strictcall.engine.conflicts.retry import retry_job
from strictcall.engine.conflicts.settlement import Settlement
from strictcall.engine.conflicts.wanted import WantedCall
from strictcall.engine.meter import Meter
from strictcall.engine.turn import Turn
from strictcall.errors import RequestError
from strictcall.events import EngineEvent, ReasoningDelta, TextDelta
from strictcall.model.prompt import Prompter
from strictcall_grammars.vocabulary import Vocabulary

LEAST_ROOM = 16  # tokens of the context, without which no reply is worth starting


class Generation:
    """What has been streamed is never taken back: the first turn's writer holds all that may be."""

    def __init__(
        self,
        job: Job,
        meter: Meter,
        vocabulary: Vocabulary,
        prompter: Prompter,
        *,
        on_catch: Callable[[], None],
        on_end: Callable[[Sequence[int]], None],
    ) -> None:
        """`on_end` is given the tokens of the first turn."""
        job = replace(job, placement=Placement())
        self._job, self._meter, self._vocabulary, self._prompter = job, meter, vocabulary, prompter
        self._on_catch, self._on_end = on_catch, on_end
        self._first = Turn(job, meter, vocabulary, on_catch)
        self._shown = self._first  # the turn whose tokens an explanation shows
        self._words = ""  # of the newest retry
        self._last = self._first
        self._reports: list[Conflict] = []  # of the retries

    async def events(self) -> AsyncGenerator[EngineEvent]:
        first = self._first
        async with aclosing(first.events()) as events:
            async for event in events:
                yield event
        self._on_end(first.tokens)
        writer = first.writer
        settlement = Settlement(await _diagnosed(first, self._job), writer.sent_calls)
        if settlement.faulty:
            async with aclosing(self._settle(settlement)) as thoughts:
                async for thought in thoughts:
                    yield thought
        parts, given_up = settlement.delivered()
        is_delivered = not settlement.faulty and writer.deliver(parts, self._words)
        is_cut = first.is_cut or self._last.is_cut
        if is_delivered:
            has_cut_call = first.has_cut_call or self._last.has_cut_call
            writer.finish([*self._reports, *given_up], is_cut, has_cut_call)
        else:
            writer.decline(settlement.declined(), self._words, self._last.is_cut)
        self._remember(is_delivered)
        if trace := self._meter.trace:
            taken_back = None if is_delivered else first.before_violation
            trace.standing = taken_back or [*self._shown.tokens, *self._shown.stop]
        for event in writer.take_events():
            yield event

    def _remember(self, is_delivered: bool) -> None:
        """Only tokens that say just what the client got may stand for it in a later prompt."""
        job, turn, writer = self._job, self._first, self._first.writer
        # Without masks, nothing has kept control tokens to the places that the format has for them.
        is_sound = job.needs_masks or self._vocabulary.reserved_ids.isdisjoint(turn.tokens)
        if job.prompt.place and is_sound:
            is_one_turn = turn is self._last and turn.before_violation is None
            is_whole = is_delivered and is_one_turn and bool(turn.stop) and writer.is_as_written
            self._prompter.replies.remember(
                job.conversation, job.prompt.place, turn.tokens, writer.message, is_whole
            )

    async def _settle(self, settlement: Settlement) -> AsyncGenerator[EngineEvent]:
        """It yields the retries' reasoning. A call that is still faulty after it is declined."""
        job, turn, conversation = self._job, self._first, self._job.conversation
        calls = [*turn.writer.sent_calls, *settlement.first_calls]
        is_ours = any(may_be_server_run(conversation, call.name) for call in settlement.faulty)
        retries_left, may_bend = MAX_RETRIES, turn.before_violation is not None and not is_ours
        while (
            step := next_step(conversation, settlement.faulty, retries_left, may_bend)
        ) is Step.TELL:
            if (retry := await self._retry_job(job, turn, calls)) is None:
                retries_left = 0
                continue
            job, turn = retry, Turn(retry, self._meter, self._vocabulary, self._on_catch)
            said = []
            async with aclosing(turn.events()) as events:
                async for event in events:
                    if isinstance(event, TextDelta):
                        said.append(event)
                    # Reasoning would close a call or an answer that has begun to leave.
                    elif isinstance(event, ReasoningDelta) and not self._first.writer.has_begun_one:
                        yield event
            parts = [*said, *turn.writer.take_events(), *await _diagnosed(turn, job)]
            calls = [part for part in parts if isinstance(part, Diagnosis)]
            new = settlement.without_repeats(calls)
            checked = {call: await self._checked(call, settlement) for call in new}
            calls = [checked.get(call, call) for call in calls]
            if new:
                settlement.revise(list(checked.values()))
            words = "".join(part.text for part in parts if isinstance(part, TextDelta))
            self._words = "" if new and settlement.faulty else words
            self._last, self._reports = turn, [*self._reports, *turn.writer.reports]
            retries_left = retries_left - 1 if new else 0
        if step is Step.BEND:
            await self._bend(settlement)

    async def _retry_job(self, job: Job, turn: Turn, calls: Sequence[Diagnosis]) -> Job | None:
        """None if the context is too full, or the template refuses a result."""
        try:
            retry = await asyncio.to_thread(retry_job, job, turn.tokens, calls, self._prompter)
        except RequestError:
            return None
        has_room = len(retry.prompt.ids) + LEAST_ROOM <= self._meter.backend.context_length
        return retry if has_room else None

    async def _checked(self, call: Diagnosis, settlement: Settlement) -> Diagnosis:
        origins = settlement.origins(call.name)
        if call.faults or not is_checked(self._job.conversation, call.name, bool(origins)):
            return call
        check = Check(self._job, self._meter, self._prompter, self._vocabulary)
        return call if await check.passes(origins, call) else rejected(call)

    async def _bend(self, settlement: Settlement) -> None:
        turn = self._last = await asyncio.to_thread(self._first.bent)
        async with aclosing(turn.events()) as events:
            async for _ in events:  # its text has left already
                pass
        calls = [part for part in await _diagnosed(turn, self._job) if isinstance(part, Diagnosis)]
        unsent, conversation = calls[len(self._first.writer.sent_calls) :], self._job.conversation
        settlement.bend([None if may_be_server_run(conversation, c.name) else c for c in unsent])
        if not settlement.faulty:
            self._shown, self._words = turn, ""


async def _diagnosed(turn: Turn, job: Job) -> list[Diagnosis | TextDelta]:
    """All that the turn's writer holds."""
    held = turn.writer.held
    calls = {part: as_it_stands(part, job) for part in held if isinstance(part, WantedCall)}

    def every() -> list[Diagnosis | TextDelta]:
        return [
            (calls[part] or diagnose(part, job)) if isinstance(part, WantedCall) else part
            for part in held
        ]

    return every() if all(calls.values()) else await asyncio.to_thread(every)
