"""From a backend's tokens to a reply's events, and to the outcome of each attempt."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from strictcall.backends.base import Job, Output
from strictcall.conversation import Conflict, ToolCall
from strictcall.engine.conflicts.quantities import quantities
from strictcall.engine.conflicts.settler import Settled
from strictcall.engine.conflicts.wording import decline_words
from strictcall.engine.meter import Meter
from strictcall.engine.outbox import Outbox
from strictcall.engine.outcomes import Declined, Departed, Done, Invalid, Misplaced, Outcome, Rewind
from strictcall.engine.text_stream import TextStream
from strictcall.events import (
    ArgumentsDelta,
    CallBegin,
    Finish,
    FinishReason,
    ReasoningDelta,
    ServerEvent,
    TextDelta,
    TokenLogprob,
)
from strictcall_grammars.guard import respell_integers
from strictcall_grammars.parsing.bare_calls import BareCalls
from strictcall_grammars.parsing.eager import Fragment, Opened
from strictcall_grammars.parsing.parser import (
    Call,
    Departure,
    FalseClosing,
    NoCall,
    Parser,
    Piece,
    Text,
    Thought,
)
from strictcall_grammars.parsing.trickle import Trickle
from strictcall_grammars.spec import FullMask, ReplySpec
from strictcall_grammars.vocabulary import Vocabulary
from strictcall_grammars.wanted.calls import CallReader
from strictcall_grammars.wanted.values import continued, loads, plain, value_by_pointer

# More copies of one call are a loop, unless the user names as high a number, up to the second.
MAX_COPIES = (4, 64)


def new_call_id() -> str:
    return f"call_{secrets.token_hex(12)}"


class ReplyReader:
    """Reads all the attempts at one reply, and keeps the tokens that stand."""

    def __init__(self, job: Job, vocabulary: Vocabulary, meter: Meter) -> None:
        self.job, self._vocabulary, self._meter = job, vocabulary, meter
        self._outbox = Outbox(holds_calls=job.constrain)
        self._full_mask = job.start.full_mask
        self._conflicts: list[Conflict] = []  # of a JSON answer
        self._expected: Sequence[Conflict] = ()
        self._eager: tuple[str, Trickle] | None = None  # the call that is leaving, with its id
        self.has_cut_call = False
        self._start_body(job.spec, ())

    def _start_body(self, spec: ReplySpec, reasoning: Sequence[int]) -> None:
        job = self.job = replace(self.job, spec=spec)
        self.parser = Parser(
            spec, self._vocabulary, job.start.reasoning, not job.needs_masks, job.start.quoted
        )
        for token in reasoning:
            self.parser.feed(token)
        # A JSON answer is data, as arguments are.
        self._text = TextStream(job.stop if spec.answer is None else (), self._outbox.put)
        self._answer = self._opening = None
        if job.constrain and spec.answer is not None:
            self._answer = Trickle(spec.answer.value, job.conversation.eager_answer)
        elif job.constrain and spec.tools and not spec.banned_openings:
            self._opening = BareCalls([name for name, _ in spec.tools])

    @cached_property
    def call_reader(self) -> CallReader:
        tools = {name: schema.value for name, schema in self.job.spec.tools}
        return CallReader(self.job.spec.format, tools, self.job.start.quoted)

    @property
    def has_sent(self) -> bool:
        return self._outbox.has_sent

    def take_events(self) -> list[ServerEvent]:
        return self._outbox.take()

    def resume(self, rewind: Rewind) -> Job:
        """The job that goes on from the tokens that stand."""
        self._set_mask(rewind.full_mask)
        start = replace(
            self.job.start,
            written=self.parser.tokens,
            full_mask=rewind.full_mask,
            ends_value=rewind.ends_value,
        )
        return replace(self.job, start=start)

    def mask_departure(self, full_mask: FullMask) -> Outcome:
        """Leaves it to the mask after all."""
        self._set_mask(full_mask)
        false_closing = self.parser.take_back_tag()
        return self._close_value(false_closing) if false_closing else Rewind(full_mask=full_mask)

    def _set_mask(self, full_mask: FullMask) -> None:
        self._full_mask = full_mask
        self.parser.is_fully_masked = full_mask in (FullMask.CALL, FullMask.REPLY)

    def read(self, output: Output) -> Outcome | None:
        """None while the attempt goes on."""
        parser, meter, text = self.parser, self._meter, self._text
        for index, token in enumerate(output.tokens):
            meter.tokens += 1
            has_logprob = bool(output.logprobs) and parser.in_content
            was_reasoning = parser.in_reasoning
            pieces = parser.feed(token)
            if pieces and isinstance(pieces[0], Departure):
                return self._departed()
            meter.reasoning_tokens += was_reasoning or parser.in_reasoning
            if has_logprob and self._vocabulary.texts[token]:
                text.logprobs.append(self._logprob(token, output.logprobs[index]))
            if outcome := self._take(pieces):
                return outcome
            is_holding = text.held or (self._opening and self._opening.held)
            if text.logprobs and not (is_holding or self._answer or parser.in_content):
                text.logprobs.clear()
            if self._full_mask is FullMask.TOKEN and token not in self._vocabulary.stop_ids:
                self._set_mask(FullMask.NOWHERE)
        return self._finish(is_cut=output.finish == "length") if output.finish else None

    def _departed(self) -> Outcome:
        self._meter.tokens -= 1  # the second look writes it again
        if self._full_mask is FullMask.NOWHERE:
            return Departed()
        return Invalid("the reply left its grammar")

    def _finish(self, is_cut: bool) -> Outcome:
        parser = self.parser
        pieces = parser.finish(is_cut=is_cut)
        has_departed = bool(pieces) and isinstance(pieces[0], Departure)
        if not has_departed and (outcome := self._take(pieces)):
            return outcome
        is_empty = not (self._outbox.calls or self._text.sent or self._text.held)
        if is_empty and not is_cut and self.job.constrain and self.job.spec.tools:
            thought = parser.open_text() if parser.in_reasoning else parser.last_thought
            may_be_last = parser.in_reasoning or not (has_departed or self._holds_text)
            if may_be_last and (calls := self.call_reader.last_calls(thought)):
                return Misplaced(calls if self.job.spec.parallel else calls[-1:])
        if has_departed:
            outcome = self._departed()
            is_stray = parser.in_reasoning and isinstance(outcome, Departed)
            return Rewind(full_mask=FullMask.TOKEN) if is_stray else outcome
        if self._answer and not (self._outbox.calls or is_cut):
            return self._finish_answer(self._answer)
        if self._opening:
            self._text.add(self._opening.held)
        return Done(is_cut=is_cut)

    @property
    def _holds_text(self) -> bool:
        return any(part and part.held for part in (self._opening, self._answer))

    def _finish_answer(self, answer: Trickle) -> Outcome:
        assert self.job.spec.answer
        text = answer.sent + answer.held
        if fault := self.job.spec.answer.validator.fault(text):
            return Invalid(f"the answer failed validation: {fault}")
        self._conflicts += self._as_delivered(text)
        self._text.add(answer.held)
        return Done()

    def _take(self, pieces: Iterable[Piece]) -> Outcome | None:
        for piece in pieces:
            outcome: Outcome | None = None
            match piece:
                case Thought():
                    self._outbox.put(ReasoningDelta(piece.text))
                case Text():
                    outcome = self._add_text(piece.text)
                case Call():
                    outcome = self._add_parsed(piece)
                case Opened():
                    self._flush_text()
                    schema = dict(self.job.spec.tools)[piece.name]
                    self._eager = new_call_id(), Trickle(schema.value)
                    self._outbox.put(CallBegin(self._eager[0], piece.name))
                case Fragment() if self._eager and (text := self._eager[1].feed(piece.text)):
                    self._outbox.put(ArgumentsDelta(text))
                case FalseClosing():
                    outcome = self._false_closing(piece)
                case NoCall():
                    outcome = self._no_call()
            if outcome:
                return outcome
        return None

    def _add_text(self, text: str) -> Outcome | None:
        if self._answer:
            text = self._answer.feed(text)
        elif self._opening:
            text = self._opening.feed(text)
            if self._opening.is_call:
                return self._again(replace(self.job.spec, banned_openings=BareCalls.OPENINGS))
            self._opening = None if text else self._opening
        self._text.add(text)
        return Done() if self._text.stop_string else None

    def _flush_text(self) -> None:
        if self._opening:
            self._text.add(self._opening.held)
            self._opening = None
        self._text.flush()

    def _no_call(self) -> Outcome | None:
        """The model's way to say that no tool fits. The user still needs an answer."""
        spec = self.job.spec
        if self._outbox.calls or self._text.sent or self._text.held or not spec.tools:
            return None
        return self._again(replace(spec, tools=(), banned_openings=(spec.format.opener,)))

    def _again(self, spec: ReplySpec) -> Outcome:
        """Takes back all but the reasoning."""
        if not self._meter.left:
            return Done(is_cut=True)
        self._start_body(spec, self.parser.tokens[: self.parser.body_start])
        return Rewind(full_mask=self.job.start.full_mask)

    def _false_closing(self, false_closing: FalseClosing) -> Outcome:
        if self.parser.is_fully_masked:
            return self._close_value(false_closing)
        self._meter.tokens -= len(false_closing.slipped)  # until the second look takes them up
        return Departed(slipped=false_closing.slipped)

    def _close_value(self, false_closing: FalseClosing) -> Outcome:
        pieces = [piece for token in false_closing.closing for piece in self.parser.feed(token)]
        return self._take(pieces) or Rewind(
            full_mask=self._full_mask, ends_value=false_closing.ends_value
        )

    def _add_parsed(self, call: Call) -> Outcome | None:
        arguments = call.arguments
        if self.job.constrain:
            schema = dict(self.job.spec.tools)[call.name]
            arguments = respell_integers(schema.value, arguments)
            if fault := schema.validator.fault(arguments):
                return Invalid(f"a call to '{call.name}' failed validation: {fault}")
        if self._eager and not arguments.startswith(self._eager[1].sent):
            return Invalid(f"a call to '{call.name}' changed after it began to leave")
        if self._full_mask is FullMask.CALL:
            self._set_mask(FullMask.NOWHERE)
        return self._add_call(call.name, arguments, self._as_delivered(arguments))

    def expect(self, conflicts: Sequence[Conflict]) -> None:
        """Of the call or the answer that the mask is about to steer."""
        self._expected = self._expected or conflicts

    def _as_delivered(self, text: str) -> list[Conflict]:
        conflicts, self._expected = self._expected, ()
        value = loads(text) if conflicts else None
        return [replace(c, delivered=plain(value_by_pointer(value, c.pointer))) for c in conflicts]

    def add_settled(self, settled: Settled) -> Outcome | None:
        """A call or an answer that came by a second look. What has left of it must still hold."""
        trickle = self._answer if settled.name is None else self._eager and self._eager[1]
        text = continued(trickle.sent, settled.text) if trickle else settled.text
        if text is None:
            return settled.declined()
        if settled.name is not None:
            return self._add_call(settled.name, text, settled.conflicts)
        assert trickle
        self._conflicts += [*self._as_delivered(text), *settled.conflicts]
        self._text.logprobs.clear()  # of tokens that may no longer stand
        self._text.add(text[len(trickle.sent) :])
        return Done()

    def skip_call(self, tokens: Sequence[int], overshoot: bytes) -> None:
        settled = self.parser.skip_call(tokens, overshoot)
        self.job = replace(self.job, start=replace(self.job.start, settled=settled))

    def _add_call(self, name: str, arguments: str, conflicts: Sequence[Conflict]) -> Outcome | None:
        self._flush_text()
        eager, self._eager = self._eager, None
        call_id = eager[0] if eager else new_call_id()
        if eager:
            self._outbox.put(ArgumentsDelta(arguments[len(eager[1].sent) :]))
        conflicts = [
            replace(c, call_id=call_id, delivered=name if c.keyword == "name" else c.delivered)
            for c in conflicts
        ]
        call = ToolCall(call_id, name, arguments, usage=self._meter.usage, conflicts=conflicts)
        self._outbox.put(call, is_eager=bool(eager))
        return Done() if self._is_looping(self._most_copies) else None

    def _is_looping(self, most_copies: int) -> bool:
        return self.job.constrain and self._outbox.most_copies > most_copies

    @property
    def _most_copies(self) -> int:
        least, most = MAX_COPIES
        if self._outbox.most_copies <= least:
            return least
        return max([least, *(int(n) for n in quantities(self.job.prompt.question) if n <= most)])

    def end(self, outcome: Done | Declined) -> None:
        if isinstance(outcome, Declined):
            self._decline(outcome)
            return
        if self._is_looping(MAX_COPIES[0] if outcome.is_cut else self._most_copies):
            self._outbox.drop_copies()
        if self._answer and outcome.is_cut:
            self._text.add(self._answer.held)
        self._text.flush()
        self._put_finish("length" if outcome.is_cut else self._natural_reason())

    def _natural_reason(self) -> FinishReason:
        return "tool_calls" if self._outbox.calls else "stop"

    def _decline(self, declined: Declined) -> None:
        others, spec = self._outbox.withhold(), self.job.spec
        self._flush_text()
        words = decline_words(declined.conflicts, len(others))
        withheld = [
            replace(call, conflicts=[replace(c, call_id=None) for c in call.conflicts])
            for call in others
        ]
        if declined.call:
            call_id = self._eager[0] if self._eager else new_call_id()
            withheld.append(replace(declined.call, id=call_id, usage=self._meter.usage))
        else:
            self._conflicts += declined.conflicts
        if spec.required or spec.answer is not None or self._eager:
            self._put_finish("refusal", words, withheld)
        else:
            self._outbox.put(TextDelta("\n\n" * bool(self._text.sent) + words))
            self._put_finish(self._natural_reason(), None, withheld)

    def _put_finish(
        self, reason: FinishReason, refusal: str | None = None, withheld: Sequence[ToolCall] = ()
    ) -> None:
        usage, is_cut, calls = self._meter.usage, reason == "length", self._outbox.calls
        total = usage.prompt_tokens + usage.completion_tokens
        finish = Finish(
            reason,
            usage,
            stop_string=self._text.stop_string,
            is_context_full=is_cut and total >= self._meter.backend.context_length,
            has_cut_call=is_cut and (self.has_cut_call or self.parser.in_call),
            conflicts=[
                *(c for one in (*calls, *withheld) for c in one.conflicts),
                *self._conflicts,
            ],
            refusal=refusal,
            withheld=withheld,
        )
        self._outbox.put(finish)
        self._outbox.release()

    def _logprob(self, token: int, logprobs: dict[int, float]) -> TokenLogprob:
        spellings = self._vocabulary.spellings
        likeliest = sorted(logprobs.items(), key=lambda pair: -pair[1])[: self.job.top_logprobs]
        top = [TokenLogprob(spellings[i], value) for i, value in likeliest if value > float("-inf")]
        return TokenLogprob(spellings[token], logprobs[token], top)
