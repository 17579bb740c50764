"""One turn of the model, attempt by attempt. Most turns need only one."""

from __future__ import annotations

import asyncio
import logging
import re
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace

from strictcall.backends.base import Job, Output
from strictcall.engine.conflicts import wording
from strictcall.engine.conflicts.continuation import (
    LIKELIEST_TOKENS,
    Continuation,
    Preference,
    calls_that_end,
    unmasked,
    weighed,
)
from strictcall.engine.conflicts.diagnosis import diagnose, dropped
from strictcall.engine.conflicts.false_starts import is_false_start
from strictcall.engine.conflicts.wanted import WantedCall, broken_call
from strictcall.engine.meter import Meter
from strictcall.engine.outcomes import Done, Invalid, Outcome, Rewind, Violated
from strictcall.engine.reader import ReplyReader
from strictcall.engine.writer import ReplyWriter
from strictcall.errors import GenerationError
from strictcall.events import Begin, EngineEvent
from strictcall_grammars.instances import may_be_written, read_value, skips_a_required_key
from strictcall_grammars.masks import cuts_a_string
from strictcall_grammars.spec import FullMask
from strictcall_grammars.vocabulary import Vocabulary

MAX_RESAMPLES = 2
MAX_TIMES_AT_A_LOSS = 3  # or random weights would be asked for their preference at every token
MAX_TIMES_STEERED = 8  # each costs a continuation

logger = logging.getLogger(__name__)


class Turn:
    """Its text and its eager calls leave as they are written. All else stays in `writer.held`."""

    def __init__(
        self, job: Job, meter: Meter, vocabulary: Vocabulary, on_catch: Callable[[], None]
    ) -> None:
        self._job, self._meter, self._vocabulary, self._on_catch = job, meter, vocabulary, on_catch
        self._reader = ReplyReader(job, vocabulary, meter)
        self._outcome: Outcome = Rewind()
        self._continuation: Continuation | None = None
        self._resamples = self._times_at_a_loss = self._times_steered = 0
        self.is_cut = self.has_cut_call = False

    @property
    def writer(self) -> ReplyWriter:
        return self._reader.writer

    @property
    def tokens(self) -> Sequence[int]:
        """Those that stand, without a stop token."""
        return self._continuation.tokens if self._continuation else self._reader.parser.tokens

    @property
    def stop(self) -> Sequence[int]:
        return self._reader.stop

    @property
    def before_violation(self) -> Sequence[int] | None:
        """None if the model kept to the masks."""
        return self._reader.parser.tokens if self._continuation else None

    def bent(self) -> Turn:
        """This turn again from its violation on, under the full mask."""
        job = self._reader.job
        job = replace(
            job,
            conversation=replace(job.conversation, eager_answer=False),
            spec=replace(job.spec, eager=frozenset()),
            start=replace(job.start, full_mask=FullMask.REPLY),
        )
        turn = Turn(job, self._meter, self._vocabulary, self._on_catch)
        turn._reader.replay(self._reader.parser.tokens)
        turn._outcome = turn._reader.mask_violation(FullMask.REPLY)
        return turn

    async def events(self) -> AsyncGenerator[EngineEvent]:
        outcome: Outcome | None = self._outcome
        while not isinstance(outcome, Done):
            if isinstance(outcome, Violated):
                outcome = await self._follow(outcome)
                continue
            if isinstance(outcome, Invalid):
                outcome = self._resample(outcome)
            assert outcome
            job = self._reader.resume(outcome)
            async with aclosing(self._meter.generate(job)) as outputs:
                async for output in outputs:
                    if self._meter.begins_with(output):
                        yield Begin(self._meter.usage)
                    outcome = self._reader.read(output)
                    for event in self.writer.take_events():
                        yield event
                    if outcome:
                        break
            if trace := self._meter.trace:
                is_violated = isinstance(outcome, Violated) and not outcome.is_false_closing
                trace.end_attempt(
                    len(self.tokens) - len(job.start.written) if is_violated else None
                )
        await self._end(outcome)

    async def _end(self, done: Done) -> None:
        self.is_cut = done.is_cut
        self.has_cut_call |= done.is_cut and not self._continuation and self._reader.parser.in_call
        if not (done.is_cut or self.writer.holds_opening):
            await self._take_calls_in_reasoning()
        self.writer.end_turn(done.is_cut)
        self._meter.end_turn()

    async def _take_calls_in_reasoning(self) -> bool:
        """Those that the reasoning ends with, if the turn holds nothing else."""
        job = self._reader.job
        if not (job.constrain and job.spec.tools and self.writer.is_empty):
            return False
        thought = self._reader.parser.open_thought()
        if not thought.rstrip().endswith(job.spec.format.endings):
            return False
        calls = await asyncio.to_thread(calls_that_end, thought, job, self._vocabulary)
        self.writer.replace_held(calls if job.spec.parallel else calls[-1:])
        return bool(calls)

    async def _follow(self, violated: Violated) -> Outcome:
        """Leaves the place to the mask, or lets the model finish its turn without one."""
        parser, token = self._reader.parser, violated.tokens[0]
        if violated.is_false_closing:
            return self._accept(*await self._continue_unmasked(violated.tokens))
        call, answer = parser.open_call(), parser.answer_text()
        is_stop, text = token in self._vocabulary.stop_ids, self._vocabulary.spellings[token]
        if is_stop and not call and answer is None:
            has_calls = not parser.in_reasoning and self.writer.has_calls
            if has_calls or await self._take_calls_in_reasoning():  # only closing markup is missing
                return self._reader.stopped(token)
        if (preference := await self._preference()) is None:
            return Done(is_cut=True)
        self._times_at_a_loss += preference.is_at_a_loss
        if not preference.is_strong:
            # A trained model may be at a loss once, and its later values must still be watched.
            is_lost = self._times_at_a_loss >= MAX_TIMES_AT_A_LOSS
            if preference.wants_a_marker or self._job.sampling.temperature == 0:  # no stray sample
                self._report_masked(text)
            return self._reader.mask_violation(FullMask.REPLY if is_lost else None)
        is_in_string = not parser.in_content and cuts_a_string(parser.reply, text)
        if not (call or answer is not None or is_in_string):
            if self._reader.marks_a_bare_call(token):
                return self._reader.take_back_bare_call()
            return self._mask_markup(text)
        continuation, parts, done = await self._continue_unmasked(violated.tokens, answer)
        may_steer = self._times_steered < MAX_TIMES_STEERED
        self._times_steered += 1
        if may_steer and answer is not None and self._starts_falsely(answer, continuation):
            return self._mask_markup(text)
        if may_steer and not done.is_cut:
            if answer is None and self._breaks_before_values(continuation, parts):
                return self._mask_markup(text)
            # A key that the model gave no thought to would derail it, so its answer is sorted.
            is_held = answer is not None and preference.has_second_choice
            if is_held and await asyncio.to_thread(self._is_only_early, parts[0]):
                return self._reader.mask_violation()
        return self._accept(continuation, parts, done)

    def _report_masked(self, text: bytes) -> None:
        wanted = text.decode(errors="replace")
        self.writer.report(dropped(wording.MASK, wanted, wording.masked(wanted)))

    def _mask_markup(self, text: bytes) -> Outcome:
        """No value is at stake. The model writes the rest itself, and its values are watched."""
        self._report_masked(text)
        return self._reader.mask_violation(FullMask.MARKUP)

    async def _preference(self) -> Preference | None:
        """None if time has run out."""
        job, parser = self._reader.job, self._reader.parser
        count = min(LIKELIEST_TOKENS, self._meter.backend.max_logprobs)
        probe = replace(
            unmasked(job, parser.tokens), max_tokens=1, top_logprobs=count, sources=None
        )
        async with aclosing(self._meter.generate(probe)) as outputs:
            output = next(iter([one async for one in outputs if one.tokens]), Output(()))
        if not output.tokens:
            return None
        are_values_marked = parser.in_call and not job.spec.format.has_json_arguments
        markers = frozenset() if are_values_marked else self._vocabulary.reserved_ids
        return weighed(next(iter(output.logprobs), {}), parser.takes, markers)

    async def _continue_unmasked(
        self, violation: Sequence[int], answer: bytes | None = None
    ) -> tuple[Continuation, list[str | WantedCall], Done]:
        job, parser, stop_ids = self._reader.job, self._reader.parser, self._vocabulary.stop_ids
        continuation = Continuation(job, self._vocabulary, answer)
        await asyncio.to_thread(continuation.catch_up, parser.tokens)

        def is_over(tokens: Sequence[int]) -> bool:
            for token in tokens:
                if token in stop_ids:
                    self._reader.stop = (token,)
                if token in stop_ids or not continuation.add(token):
                    return True
            return False

        has_ended = is_over(violation)
        if not has_ended:
            async with aclosing(
                self._meter.generate(unmasked(job, continuation.tokens))
            ) as outputs:
                async for output in outputs:
                    if has_ended := is_over(output.tokens):
                        break
        parts, self.has_cut_call = await asyncio.to_thread(continuation.finish, not has_ended)
        return continuation, parts, Done(is_cut=not has_ended)

    def _accept(
        self, continuation: Continuation, parts: list[str | WantedCall], done: Done
    ) -> Done:
        """The continuation has read every call of the turn, with those that were read before it."""
        self._continuation, before = continuation, len(self._reader.parser.tokens)
        self._meter.in_turn += len(continuation.tokens) - before + len(self.stop)
        calls = [n for n, part in enumerate(parts) if isinstance(part, WantedCall)]
        sent, unsent = calls[: len(self.writer.sent_calls)], calls[len(self.writer.sent_calls) :]
        if sent and isinstance(last := parts[sent[-1]], WantedCall) and last.is_broken:
            self.writer.report(dropped(wording.SYNTAX, last.text, wording.LEFT_EARLY, last.name))
        parts = parts[unsent[0] :] if unsent else []
        if not (done.is_cut or unsent or self.writer.sent_calls):
            text = self._unmasked_text(continuation).decode(errors="replace")
            parts = [broken_call(text, [name for name, _ in self._job.spec.tools])]
        self.writer.replace_held(parts)
        return done

    def _unmasked_text(self, continuation: Continuation) -> bytes:
        """What the model wrote from the violation on."""
        return self._vocabulary.spell(continuation.tokens[len(self._reader.parser.tokens) :])

    def _breaks_before_values(
        self, continuation: Continuation, parts: Sequence[str | WantedCall]
    ) -> bool:
        """Whether the markup broke before the call's first argument, and in no other name."""
        call = self._reader.parser.open_call()
        calls = [part for part in parts if isinstance(part, WantedCall)][self.writer.call_count :]
        if not call or call.has_values or (calls and not calls[0].is_broken):
            return False
        if call.name is None:
            return True
        schema = dict(self._job.spec.tools).get(call.name)
        if schema is None:
            return False
        rest = self._unmasked_text(continuation).decode(errors="replace")
        return rest.startswith(tuple(schema.declared_keys)) or not re.match(r"[\w.-]", rest)

    def _starts_falsely(self, answer: bytes, continuation: Continuation) -> bool:
        """Not where the mask could close the answer at once, and so lose what it was to hold."""
        schema = self._job.spec.answer
        assert schema
        shown = self._job.conversation.answer_schema
        is_slip = is_false_start(answer, self._unmasked_text(continuation), shown)
        return is_slip and not may_be_written(schema, {})

    def _is_only_early(self, answer: str | WantedCall) -> bool:
        """Whether an answer is valid but for a key that comes too early, which the mask is to hold
        back. The model then writes its `steps` before its `answer`, and not just ahead of it."""
        schema = self._job.spec.answer
        assert schema and isinstance(answer, WantedCall)
        if diagnose(answer, self._job).conflicts:
            return False
        return skips_a_required_key(schema, read_value(answer.text))

    def _resample(self, invalid: Invalid) -> Rewind:
        self._on_catch()
        logger.error("The validator caught a fault of the masks: %s", invalid.reason)
        if self.writer.has_sent or self._resamples == MAX_RESAMPLES:
            raise GenerationError(f"no valid reply was generated: {invalid.reason}")
        self._resamples += 1
        self._meter.reasoning_in_turn = 0
        self._reader = ReplyReader(self._job, self._vocabulary, self._meter)
        return Rewind()
