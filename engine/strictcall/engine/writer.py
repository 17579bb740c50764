"""What the client hears of a reply: its text, its calls, and how it ends."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from strictcall.backends.base import Job
from strictcall.conversation import Conflict, ToolCall
from strictcall.engine.conflicts.quantities import quantities
from strictcall.engine.conflicts.settler import Settled
from strictcall.engine.conflicts.wording import decline_words
from strictcall.engine.meter import Meter
from strictcall.engine.outbox import Outbox
from strictcall.engine.outcomes import Declined, Done, Invalid, Outcome
from strictcall.engine.text_writer import TextWriter
from strictcall.events import (
    ArgumentsDelta,
    CallBegin,
    EngineEvent,
    Finish,
    FinishReason,
    ReasoningDelta,
    TextDelta,
    TokenLogprob,
)
from strictcall_grammars.guard import respell_integers
from strictcall_grammars.parsing.bare_calls import BareCalls
from strictcall_grammars.parsing.parser import (
    Call,
)
from strictcall_grammars.parsing.trickle import Trickle
from strictcall_grammars.schema import Schema
from strictcall_grammars.schema.text_input import INPUT
from strictcall_grammars.wanted.order import in_order
from strictcall_grammars.wanted.values import continued, dumps, loads, plain, value_by_pointer

# More copies of one call are a loop, unless the user names as high a number, up to the second.
MAX_COPIES = (4, 64)


def _new_call_id() -> str:
    return f"call_{secrets.token_hex(12)}"


class _EagerCall(NamedTuple):
    """The call that is leaving as it is written."""

    id: str
    arguments: Trickle


class Unverified(NamedTuple):
    """A call or an answer that only loose masks have held, and that waits for the `Verifier`."""

    schema: Schema
    text: str
    call: ToolCall | None = None
    is_plain_text: bool = False

    @property
    def name(self) -> str | None:
        return self.call.name if self.call else None


class ReplyWriter:
    """Turns what the model wrote into events, and holds back whatever might yet be taken back.

    Each `add` method returns an outcome if the attempt ends there, and None if it goes on.
    """

    def __init__(self, job: Job, meter: Meter) -> None:
        self._job, self._meter, spec = job, meter, job.spec
        self._outbox = Outbox(holds_calls=job.constrain)
        # A JSON answer is data, as arguments are, so no stop string ends it.
        stops = job.stop if spec.answer is None else ()
        self._text = TextWriter(stops, self._outbox.put, job.conversation.keeps_stop)
        self._answer: Trickle | None = None
        self._opening: BareCalls | None = None  # until the text is plainly no call
        if job.constrain and spec.answer is not None:
            is_eager = job.conversation.eager_answer and not spec.answer.is_loose
            self._answer = Trickle(spec.answer.value, is_eager)
        elif job.constrain and spec.text is not None and spec.text.is_loose:
            self._answer = Trickle(spec.text.value, is_open=False)
        elif job.constrain and spec.tools:
            self._opening = BareCalls([name for name, _ in spec.tools])
        self._eager: _EagerCall | None = None
        self._answer_conflicts: list[Conflict] = []
        self._expected: Sequence[Conflict] = ()
        self.unverified: list[Unverified] = []

    @property
    def has_sent(self) -> bool:
        """Anything but reasoning."""
        return self._outbox.has_sent

    @property
    def is_empty(self) -> bool:
        """But for reasoning, and for an opening that is held."""
        return not (self._outbox.calls or self._text.sent or self._text.held)

    @property
    def holds_opening(self) -> bool:
        return any(part and part.held for part in (self._opening, self._answer))

    @property
    def opens_with_bare_call(self) -> bool:
        return self._opening is not None and self._opening.is_call

    def take_events(self) -> list[EngineEvent]:
        return self._outbox.take()

    def drop_opening(self) -> None:
        """The reply starts again, after its reasoning."""
        self._opening = None
        self._text.logprobs.clear()

    def add_logprob(self, logprob: TokenLogprob) -> None:
        self._text.logprobs.append(logprob)

    def drop_unused_logprobs(self) -> None:
        """Outside text, those that are left were of markup."""
        if self._text.logprobs and not (self._text.held or self._answer or self.holds_opening):
            self._text.logprobs.clear()

    def add_reasoning(self, text: str) -> None:
        self._outbox.put(ReasoningDelta(text))

    def add_text(self, text: str) -> Outcome | None:
        if self._answer:
            text = self._answer.feed(text)
        elif self._opening:
            text = self._opening.feed(text)
            self._opening = None if text else self._opening
        self._text.add(text)
        return Done() if self._text.stop_string else None

    def _flush_text(self) -> None:
        if self._opening:
            self._text.add(self._opening.held)
            self._opening = None
        self._text.flush()

    def begin_eager_call(self, name: str) -> None:
        self._flush_text()
        schema = dict(self._job.spec.tools)[name]
        if schema.is_loose:  # any of it may yet be taken back
            return
        self._eager = _EagerCall(_new_call_id(), Trickle(schema.value))
        self._outbox.put(CallBegin(self._eager.id, name))

    def add_fragment(self, fragment: str) -> None:
        if self._eager and (text := self._eager.arguments.feed(fragment)):
            self._outbox.put(ArgumentsDelta(text))

    def add_parsed(self, call: Call) -> Outcome | None:
        """A call that kept to the grammar. The validator has the last word."""
        arguments = call.arguments
        if self._job.constrain:
            schema = dict(self._job.spec.tools)[call.name]
            arguments = respell_integers(schema.value, arguments)
            if schema.is_loose:
                outcome = self._add_call(call.name, arguments, self._as_delivered(arguments))
                self.unverified.append(Unverified(schema, arguments, self._outbox.calls[-1]))
                return outcome
            if fault := schema.validator.fault(arguments):
                return Invalid(f"a call to '{call.name}' failed validation: {fault}")
        if self._eager and not arguments.startswith(self._eager.arguments.sent):
            return Invalid(f"a call to '{call.name}' changed after it began to leave")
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
        trickle = self._answer if settled.name is None else self._eager and self._eager.arguments
        text: str | None = settled.text
        if trickle:  # a value counts for more than its key's place
            text = continued(trickle.sent, settled.text) or continued(
                trickle.sent, settled.unordered
            )
        if text is None:
            return settled.declined()
        if settled.name is not None:
            return self._add_call(settled.name, text, settled.conflicts)
        assert trickle
        self._answer_conflicts += [*self._as_delivered(text), *settled.conflicts]
        self._text.logprobs.clear()  # of tokens that may no longer stand
        self._text.add(text[len(trickle.sent) :])
        return Done()

    def confirm(self, held: Unverified, settled: Settled | None) -> None:
        """It may leave: as it stands, or as it was `settled`."""
        if held.call is None and settled:
            self.add_settled(settled)
        elif held.call is None and held.is_plain_text:
            self._text.add(held.text)
        elif held.call is None:
            self._finish_answer(held.schema, "", held.text)
        elif settled:
            new = [replace(conflict, call_id=held.call.id) for conflict in settled.conflicts]
            pointers = {conflict.pointer for conflict in new}
            conflicts = [*(c for c in held.call.conflicts if c.pointer not in pointers), *new]
            call = replace(held.call, arguments=settled.text, conflicts=conflicts)
            self._outbox.change(call.id, call)

    def take_back(self, held: Unverified) -> None:
        self._eager = None  # one that a cut left open waits behind it
        if held.call:
            self._outbox.change(held.call.id, None)
        else:
            self._text.logprobs.clear()

    def _add_call(self, name: str, arguments: str, conflicts: Sequence[Conflict]) -> Outcome | None:
        self._flush_text()
        eager, self._eager = self._eager, None
        call_id = eager.id if eager else _new_call_id()
        if eager:
            self._outbox.put(ArgumentsDelta(arguments[len(eager.arguments.sent) :]))
        conflicts = [
            replace(c, call_id=call_id, delivered=name if c.keyword == "name" else c.delivered)
            for c in conflicts
        ]
        call = ToolCall(call_id, name, arguments, usage=self._meter.usage, conflicts=conflicts)
        self._outbox.put(call, is_eager=bool(eager))
        return Done() if self._is_looping(self._most_copies) else None

    def _is_looping(self, most_copies: int) -> bool:
        return self._job.constrain and self._outbox.most_copies > most_copies

    @property
    def _most_copies(self) -> int:
        least, most = MAX_COPIES
        if self._outbox.most_copies <= least:
            return least
        return max([least, *(int(n) for n in quantities(self._job.prompt.question) if n <= most)])

    def close_text(self, is_cut: bool) -> Outcome:
        """The model has stopped, or was cut."""
        if not (self._outbox.calls or is_cut) and (invalid := self._close_answer()):
            return invalid
        if self._opening:
            self._text.add(self._opening.held)
        return Done(is_cut=is_cut)

    def _close_answer(self) -> Invalid | None:
        spec, answer = self._job.spec, self._answer
        schema, is_plain_text = spec.answer or spec.text, spec.answer is None
        if schema is None or not self._job.constrain:
            return None
        sent, held = (
            (answer.sent, answer.held) if answer else ("".join(self._text.sent), self._text.held)
        )
        if schema.is_loose:
            self.unverified.append(Unverified(schema, held, is_plain_text=is_plain_text))
        elif fault := schema.validator.fault(
            dumps({INPUT: sent + held}) if is_plain_text else sent + held
        ):
            return Invalid(f"the answer failed validation: {fault}")
        elif not is_plain_text:
            self._finish_answer(schema, sent, held)
        return None

    def _finish_answer(self, schema: Schema, sent: str, held: str) -> None:
        """Sorts the keys that no mask held to their order, where they have not left yet."""
        text = sent + held
        if schema.has_unmasked_order:
            ordered = dumps(in_order(schema.value.options, value := loads(text)))
            if ordered != dumps(value) and (other := continued(sent, ordered)):
                text = other
                self._text.logprobs.clear()
        self._answer_conflicts += self._as_delivered(text)
        self._text.add(text[len(sent) :])

    def end(self, outcome: Done | Declined, is_in_call: bool) -> None:
        if isinstance(outcome, Declined):
            self._decline(outcome)
            return
        if self._is_looping(MAX_COPIES[0] if outcome.is_cut else self._most_copies):
            self._outbox.drop_copies()
        schema = self._job.spec.answer or self._job.spec.text
        # Only a whole answer can be validated, so none of a loose one leaves if it is cut.
        if self._answer and outcome.is_cut and not (schema and schema.is_loose):
            self._text.add(self._answer.held)
        self._text.flush()
        reason = "length" if outcome.is_cut else self._natural_reason()
        self._put_finish(reason, has_cut_call=outcome.is_cut and is_in_call)

    def _natural_reason(self) -> FinishReason:
        return "tool_calls" if self._outbox.calls else "stop"

    def _decline(self, declined: Declined) -> None:
        others, spec = self._outbox.withhold(), self._job.spec
        self._flush_text()
        words = decline_words(declined.conflicts, len(others))
        withheld = [
            replace(call, conflicts=[replace(c, call_id=None) for c in call.conflicts])
            for call in others
        ]
        if declined.call:
            call_id = self._eager.id if self._eager else _new_call_id()
            withheld.append(replace(declined.call, id=call_id, usage=self._meter.usage))
        else:
            self._answer_conflicts += declined.conflicts
        if spec.required or spec.answer or spec.text or self._eager:
            self._put_finish("refusal", refusal=words, withheld=withheld)
        else:
            self._outbox.put(TextDelta("\n\n" * bool(self._text.sent) + words))
            self._put_finish(self._natural_reason(), withheld=withheld)

    def _put_finish(
        self,
        reason: FinishReason,
        *,
        refusal: str | None = None,
        withheld: Sequence[ToolCall] = (),
        has_cut_call: bool = False,
    ) -> None:
        usage, is_cut, calls = self._meter.usage, reason == "length", self._outbox.calls
        total = usage.prompt_tokens + usage.completion_tokens
        finish = Finish(
            reason,
            usage,
            stop_string=self._text.stop_string,
            is_context_full=is_cut and total >= self._meter.backend.context_length,
            has_cut_call=has_cut_call,
            conflicts=[
                *(c for one in (*calls, *withheld) for c in one.conflicts),
                *self._answer_conflicts,
            ],
            refusal=refusal,
            withheld=withheld,
        )
        self._outbox.put(finish)
        self._outbox.release()
