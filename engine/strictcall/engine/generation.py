"""One reply, attempt by attempt. Each attempt has one outcome, and most replies need only one."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from strictcall.backends.base import Job
from strictcall.conversation import Conflict, Conversation, Message
from strictcall.engine.conflicts.look import NoWish, SecondLook, second_look
from strictcall.engine.conflicts.settler import Settled, Settler
from strictcall.engine.conflicts.verifier import Verifier
from strictcall.engine.meter import Meter
from strictcall.engine.outbox import joined
from strictcall.engine.outcomes import Declined, Departed, Done, Invalid, Misplaced, Outcome, Rewind
from strictcall.engine.reader import ReplyReader
from strictcall.errors import GenerationError
from strictcall.events import Begin, EngineEvent, Reply, TextDelta
from strictcall_grammars.spec import FullMask
from strictcall_grammars.vocabulary import Vocabulary
from strictcall_grammars.wanted.calls import WantedCall
from strictcall_grammars.wanted.loose_json import Progress

MAX_RESAMPLES = 2
MAX_TIMES_AT_A_LOSS = 3  # random weights would otherwise take a second look at every token
# A model that is asked for a call again, and writes more words than this, has declined. Nobody
# reads them, and they could use up the reply's tokens.
MAX_PREAMBLE_CHARS = 200

logger = logging.getLogger(__name__)


class Generation:
    """Acts on each attempt's outcome until the reply is `Done` or `Declined`.

    What has been streamed is never taken back: `ReplyWriter` holds whatever might be.
    """

    def __init__(
        self,
        job: Job,
        meter: Meter,
        vocabulary: Vocabulary,
        *,
        prepare: Callable[[Conversation], Awaitable[Job]],
        on_catch: Callable[[], None],
        on_end: Callable[[Sequence[int]], None] | None = None,
        is_question: bool = False,
    ) -> None:
        """`on_end` is given the reply's tokens. With `is_question`, the reply is about a conflict
        of another, which validates whatever it takes from it."""
        self._job, self._meter, self._vocabulary = job, meter, vocabulary
        self._on_catch, self._on_end, self._is_question = on_catch, on_end, is_question
        self._reader = ReplyReader(job, vocabulary, meter)
        # Not a method: that cycle would keep a finished request until the next full collection.
        self._settler = Settler(job, partial(_ask, meter, vocabulary, prepare, on_catch))
        self._trace = None if is_question else meter.trace
        self._has_begun = self._has_cut_call = False
        self._resamples = self._times_at_a_loss = 0
        # By the reply that this is a question about, if any.
        self._counted_before = meter.tokens, meter.reasoning_tokens

    async def events(self) -> AsyncGenerator[EngineEvent]:
        outcome: Outcome = Rewind(full_mask=self._job.start.full_mask)
        while not isinstance(outcome, Done | Declined):
            match outcome:
                case Rewind():
                    async with aclosing(self._attempt(outcome)) as steps:
                        async for step in steps:
                            if isinstance(step, Outcome):
                                outcome = step
                            else:
                                yield step
                case Departed():
                    outcome = await self._follow_departure(outcome)
                case Misplaced():
                    outcome = await self._deliver(outcome.calls) or Done()
                case Invalid():
                    outcome = self._resample(outcome)
        if isinstance(outcome, Done) and self._reader.writer.unverified:
            outcome = await self._verify(outcome)
        if self._on_end:
            self._on_end(self._reader.parser.tokens)
        self._reader.writer.end(outcome, self._has_cut_call or self._reader.parser.in_call)
        for event in self._reader.writer.take_events():
            yield event

    async def _attempt(self, rewind: Rewind) -> AsyncGenerator[EngineEvent | Outcome]:
        """Its events, and last its outcome."""
        counted = self._meter.tokens
        async with aclosing(self._meter.generate(self._reader.resume(rewind))) as outputs:
            async for output in outputs:
                if not self._has_begun and (output.tokens or output.finish) and not output.is_late:
                    self._has_begun = True
                    yield Begin(self._meter.usage)
                outcome = self._reader.read(output)
                for event in joined(self._reader.writer.take_events()):
                    yield event
                if outcome:
                    break
        assert outcome
        if self._trace:
            self._trace.end_attempt(self._meter.tokens - counted, outcome == Departed())
        yield outcome

    async def _follow_departure(self, departed: Departed) -> Outcome:
        """Takes the second look, and then leaves the place to the mask, or settles the call."""
        counted = self._meter.tokens
        look = await second_look(self._reader, departed.slipped, self._meter, self._vocabulary)
        if isinstance(look, NoWish):
            return self._leave_to_mask(self._mask_after(look), counted)
        # In a thread, since the validator may take seconds over a pattern.
        if steering := await asyncio.to_thread(self._steering, look, bool(departed.slipped)):
            full_mask, conflicts = steering
            self._reader.writer.expect(conflicts)
            return self._leave_to_mask(full_mask, counted)
        if look.call.progress is Progress.UNFINISHED:
            self._has_cut_call = look.call.name is not None
            return Done(is_cut=True)
        ending = await self._deliver([look.call])
        if self._trace and not isinstance(ending, Declined):
            closing = look.unused if look.ends_reply else 0
            self._trace.keep(len(look.tokens) - len(departed.slipped) + closing)
        return ending or self._go_on_after(look)

    def _steering(
        self, look: SecondLook, has_slipped: bool
    ) -> tuple[FullMask, Sequence[Conflict]] | None:
        """How far the mask is to decide in place of the model's wish, if at all, and the report."""
        call, settler = look.call, self._settler
        if settler.takes_nearest(call):
            return FullMask.CALL, settler.nearest(call)
        if call.progress is Progress.UNFINISHED:
            return None
        if conflicts := settler.wrong_shape(call):
            return FullMask.TOKEN, conflicts
        # Where the syntax breaks and no value is at stake, the mask mends it. After a slipped
        # tag, the break may be far off, and the mask could bend a value on its way there.
        if call.progress is Progress.BROKEN and not has_slipped and not settler.has_faults(call):
            return FullMask.TOKEN, ()
        # A key that the model gave no thought to would derail it, so its answer is sorted instead.
        if look.has_second_choice and settler.is_only_early(call):
            return FullMask.TOKEN, ()
        return None

    async def _verify(self, done: Done) -> Done | Declined:
        if self._is_question:
            for held in self._reader.writer.unverified:
                self._reader.writer.confirm(held, None)
            return done
        verifier = Verifier(self._reader, self._settler, self._meter, self._vocabulary)
        outcome = await verifier.verify(done)
        self._has_cut_call |= verifier.has_cut_call
        return outcome

    def _mask_after(self, no_wish: NoWish) -> FullMask:
        """A trained model may be at a loss once, and its later values must still be watched."""
        self._times_at_a_loss += no_wish.is_at_a_loss
        return FullMask.REPLY if self._times_at_a_loss >= MAX_TIMES_AT_A_LOSS else FullMask.TOKEN

    def _leave_to_mask(self, full_mask: FullMask, counted: int) -> Outcome:
        """As if the mask had been there all along, so the look's tokens are not counted."""
        self._meter.tokens = counted
        return self._reader.mask_departure(full_mask)

    async def _deliver(self, calls: Sequence[WantedCall]) -> Outcome | None:
        """None if the reply may go on."""
        for call in calls:
            settled = await self._settler.settle(call)
            if not isinstance(settled, Settled):
                return Done(is_cut=True) if settled is None else settled
            if outcome := self._reader.writer.add_settled(settled):
                return outcome
        return None

    def _go_on_after(self, look: SecondLook) -> Outcome:
        if look.ends_reply:
            return Done()
        self._meter.tokens -= look.unused
        self._reader.skip_call(look.tokens, look.overshoot)
        return Rewind(full_mask=FullMask.NOWHERE)

    def _resample(self, invalid: Invalid) -> Rewind:
        self._on_catch()
        logger.error("The validator caught a fault of the masks: %s", invalid.reason)
        if self._reader.writer.has_sent or self._resamples == MAX_RESAMPLES:
            raise GenerationError(f"no valid reply was generated: {invalid.reason}")
        self._resamples += 1
        self._meter.tokens, self._meter.reasoning_tokens = self._counted_before
        self._reader = ReplyReader(self._job, self._vocabulary, self._meter)
        return Rewind(full_mask=self._job.start.full_mask)


async def _ask(
    meter: Meter,
    vocabulary: Vocabulary,
    prepare: Callable[[Conversation], Awaitable[Job]],
    on_catch: Callable[[], None],
    conversation: Conversation,
) -> Reply:
    """A question about a conflict, under the full mask. Its tokens count as the reply's."""
    job = await prepare(conversation)
    job = replace(job, start=replace(job.start, full_mask=FullMask.REPLY))
    aside = Generation(job, meter, vocabulary, prepare=prepare, on_catch=on_catch, is_question=True)
    gathered: list[EngineEvent] = []
    prose_chars = 0
    async with aclosing(aside.events()) as events:
        async for event in events:
            gathered.append(event)
            if isinstance(event, TextDelta) and conversation.tool_choice.names:
                prose_chars += len(event.text)
            if prose_chars > MAX_PREAMBLE_CHARS:
                return Reply(message=Message("assistant"), finish_reason="stop", usage=meter.usage)
    return Reply.from_events(gathered)
