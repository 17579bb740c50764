"""What the client hears of a reply: its text, its calls, and how it ends."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from strictcall.backends.base import Job
from strictcall.conversation import Conflict, Message, ToolCall
from strictcall.engine.conflicts import wording
from strictcall.engine.conflicts.diagnosis import Diagnosis, dropped
from strictcall.engine.conflicts.repeats import FEW_COPIES, MOST_COPIES, Repeats
from strictcall.engine.conflicts.wanted import WantedCall
from strictcall.engine.meter import Meter
from strictcall.engine.outbox import Outbox
from strictcall.engine.outcomes import Done, Invalid, Outcome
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
from strictcall_grammars.instances import continued, dumps, respell_integers
from strictcall_grammars.parsing import BareCalls, Call, Trickle
from strictcall_grammars.schema import INPUT


def _new_call_id() -> str:
    return f"call_{secrets.token_hex(12)}"


class _EagerCall(NamedTuple):
    """The call that is leaving as it is written."""

    id: str
    name: str
    arguments: Trickle


class ReplyWriter:
    """Turns what the model wrote into events, and holds back whatever might yet be taken back.

    Each `add` method returns an outcome if the attempt ends there, and None if it goes on.
    """

    def __init__(self, job: Job, meter: Meter) -> None:
        self._job, self._meter, spec = job, meter, job.spec
        self._outbox, self._repeats = Outbox(), Repeats()
        # A JSON answer is data, as arguments are, so no stop string ends it.
        # Applied here, since a backend's stop strings would cut a call.
        stops = job.conversation.stop if spec.answer is None else ()
        self._text = TextWriter(stops, self._outbox.put_text, job.conversation.keeps_stop)
        self._answer: Trickle | None = None
        self.opening: BareCalls | None = None  # until the text is plainly no call
        if job.constrain and spec.answer is not None:
            is_eager = job.conversation.eager_answer and not spec.answer.is_relaxed
            self._answer = Trickle(spec.answer, is_eager)
        elif job.constrain and spec.text is not None and spec.text.is_relaxed:
            self._answer = Trickle(spec.text, is_open=False)
        elif job.constrain and spec.tools and spec.text is None:
            self.opening = BareCalls([name for name, _ in spec.tools], spec.format)
        self._eager: _EagerCall | None = None
        self._calls: list[ToolCall] = []  # that have left
        self._reasoning: list[str] = []
        self.sent_calls: list[Diagnosis] = []  # those that left before the turn's end
        self.reports: list[Conflict] = []  # that belong to no call that left

    @property
    def held(self) -> Sequence[WantedCall | TextDelta]:
        return self._outbox.held

    @property
    def has_sent(self) -> bool:
        """Anything but reasoning."""
        return self._outbox.has_sent

    @property
    def has_begun_one(self) -> bool:
        """Whether a part of a call or of a JSON answer has left."""
        return bool(self._eager or (self._answer and self._answer.sent))

    @property
    def call_count(self) -> int:
        return len(self.sent_calls) + sum(isinstance(part, WantedCall) for part in self.held)

    @property
    def has_calls(self) -> bool:
        return bool(self.sent_calls or self.held)

    @property
    def is_empty(self) -> bool:
        """But for reasoning, and for an opening that is held."""
        return not (self.has_calls or self._text.sent or self._text.held)

    @property
    def holds_opening(self) -> bool:
        return any(part and part.held for part in (self.opening, self._answer))

    @property
    def message(self) -> Message:
        """What has left."""
        text, reasoning = "".join(self._text.sent), "".join(self._reasoning)
        return Message("assistant", text, self._calls, reasoning=reasoning)

    @property
    def is_as_written(self) -> bool:
        """Whether nothing of the finished reply was changed or left out."""
        has_conflicts = self.reports or any(call.conflicts for call in self._calls)
        return not (has_conflicts or self._text.stop_string)

    def take_events(self) -> Iterator[EngineEvent]:
        return self._outbox.take()

    def report(self, conflict: Conflict) -> None:
        """Once for each keyword."""
        if all(other.keyword != conflict.keyword for other in self.reports):
            self.reports.append(conflict)

    def drop_opening(self) -> None:
        """The reply starts again, after its reasoning."""
        self.opening = None
        self._text.logprobs.clear()

    def add_logprob(self, logprob: TokenLogprob) -> None:
        self._text.logprobs.append(logprob)

    def drop_unused_logprobs(self) -> None:
        """Outside text, those that are left were of markup."""
        if self._text.logprobs and not (self._text.held or self._answer or self.holds_opening):
            self._text.logprobs.clear()

    def add_reasoning(self, text: str) -> None:
        self._reasoning.append(text)
        self._outbox.send(ReasoningDelta(text))

    def add_text(self, text: str) -> Outcome | None:
        if self._answer:
            text = self._answer.feed(text)
        elif self.opening:
            text = self.opening.feed(text)
            self.opening = None if text else self.opening
        self._text.add(text)
        return Done() if self._text.stop_string else None

    def _flush_text(self) -> None:
        if self.opening:
            self._text.add(self.opening.held)
            self.opening = None
        self._text.flush()

    def begin_eager_call(self, name: str) -> None:
        self._flush_text()
        schema = dict(self._job.spec.tools)[name]
        # Any of a relaxed call may yet be taken back, and so may the copies in a loop.
        if not (self.held or schema.is_relaxed or self._repeats.are_over(FEW_COPIES)):
            self._eager = _EagerCall(_new_call_id(), name, Trickle(schema))
            self._outbox.send(CallBegin(self._eager.id, name))

    def add_fragment(self, fragment: str) -> None:
        if self._eager and (text := self._eager.arguments.feed(fragment)):
            self._outbox.send(ArgumentsDelta(text))

    def add_call(self, call: Call) -> Outcome | None:
        """One that kept to the grammar. The validator has the last word."""
        self._flush_text()
        wanted = WantedCall(name=call.name, text=call.arguments, tokens=self._meter.in_turn)
        if self._job.constrain:
            schema = dict(self._job.spec.tools)[call.name]
            text = respell_integers(schema, call.arguments)
            if not schema.is_relaxed and (fault := schema.validator.fault(text)):
                return Invalid(f"a call to '{call.name}' failed validation: {fault}")
            wanted = replace(wanted, text=text, is_valid=not schema.is_relaxed)
            self._repeats.add(call.name, text)
        if self._eager and not wanted.text.startswith(self._eager.arguments.sent):
            return Invalid(f"a call to '{call.name}' changed after it began to leave")
        if self._eager or not self._job.constrain:
            self.sent_calls.append(Diagnosis(wanted=wanted, name=call.name, text=wanted.text))
            self._send_call(self.sent_calls[-1], wanted.text)
        else:
            self._outbox.held.append(wanted)
        return Done() if self._repeats.are_over(MOST_COPIES) else None

    def replace_held(self, parts: Sequence[str | WantedCall]) -> None:
        """With what an unmasked continuation has read, from the first call that has not left."""
        self._flush_text()
        self._outbox.held, self._repeats = [], Repeats()
        for call in self.sent_calls:
            self._repeats.add(call.name, call.text)
        for part in parts:
            if isinstance(part, WantedCall):
                self._text.flush()
                self._outbox.held.append(part)
                self._repeats.add(part.name, part.text)
            elif not self._must_be_data and self.add_text(part):
                break

    def close_text(self, is_cut: bool) -> Outcome:
        """The model has stopped, or was cut."""
        spec, answer = self._job.spec, self._answer
        schema = spec.answer or spec.text
        if is_cut or self.has_calls or schema is None or not self._job.constrain:
            return Done(is_cut=is_cut)
        text = answer.sent + answer.held if answer else "".join(self._text.sent) + self._text.held
        checked = text if spec.answer else dumps({INPUT: text})
        if not schema.is_relaxed and (fault := schema.validator.fault(checked)):
            return Invalid(f"the answer failed validation: {fault}")
        if answer:
            self._outbox.held.append(
                WantedCall(name=None, text=text, is_valid=not schema.is_relaxed)
            )
        return Done()

    def end_turn(self, is_cut: bool) -> None:
        self._flush_text()
        if self._repeats.are_over(FEW_COPIES if is_cut else MOST_COPIES):
            self._drop_copies()

    def _drop_copies(self) -> None:
        """The calls after the last new one, but for those that have left."""
        held = self._outbox.held
        places = [n for n, part in enumerate(held) if isinstance(part, WantedCall)]
        if copies := places[-self._repeats.since_new :]:
            last, self._outbox.held = held[places[-1]], held[: copies[0]]
            assert isinstance(last, WantedCall)
            self.report(dropped(wording.REPEAT, len(copies), wording.LOOPED, last.name))

    def deliver(self, parts: Sequence[Diagnosis | TextDelta], words: str) -> bool:
        """In place of what is held, after a retry's `words`. It sends nothing, and gives False, if
        a call or an answer has begun to leave and no longer starts so."""
        first = next((part for part in parts if isinstance(part, Diagnosis)), None)
        text = self._completed(first) if first else None
        if first and text is None:
            return False
        self._outbox.held = []
        if words and not (self._must_be_data or self._eager):
            self._outbox.send(TextDelta("\n\n" * bool(self._text.sent) + words))
        for part in parts:
            if isinstance(part, TextDelta):
                self._outbox.send(part)
            elif part.name is not None:
                self._send_call(part, text if part is first and text else part.text)
            elif (answer := self._answer) and text is not None:
                if text != answer.sent + answer.held:
                    self._text.logprobs.clear()  # of tokens that no longer stand
                self._text.add(text[len(answer.sent) :])
                self.reports, self._answer = [*self.reports, *part.conflicts], None
        return True

    def _completed(self, call: Diagnosis) -> str | None:
        """Its text, spelled so as to start with what has left."""
        if self._eager and call.name != self._eager.name:
            return None
        trickle = self._answer if call.name is None else self._eager and self._eager.arguments
        if not trickle or call.text.startswith(trickle.sent):
            return call.text
        return continued(trickle.sent, call.value)

    def _send_call(self, call: Diagnosis, arguments: str) -> None:
        assert call.name is not None
        eager, self._eager = self._eager, None
        call_id, sent = (eager.id, eager.arguments.sent) if eager else (_new_call_id(), "")
        if call.name in self._job.spec.eager and self._job.constrain:
            if not eager:
                self._outbox.send(CallBegin(call_id, call.name))
            self._outbox.send(ArgumentsDelta(arguments[len(sent) :]))
        self._calls.append(self._as_event(replace(call, text=arguments), call_id, call_id))
        self._outbox.send(self._calls[-1])

    def _as_event(self, call: Diagnosis, call_id: str, delivered_id: str | None) -> ToolCall:
        usage = self._meter.usage
        if not self._meter.has_retried:
            usage = replace(usage, completion_tokens=call.wanted.tokens or usage.completion_tokens)
        conflicts = [replace(conflict, call_id=delivered_id) for conflict in call.conflicts]
        return ToolCall(call_id, call.name or "", call.text, usage=usage, conflicts=conflicts)

    @property
    def _must_be_data(self) -> bool:
        spec = self._job.spec
        return bool(spec.required or spec.answer or spec.text)

    def finish(self, reports: Sequence[Conflict], is_cut: bool, has_cut_call: bool) -> None:
        schema = self._job.spec.answer or self._job.spec.text
        # Only a whole answer can be validated, so none of a relaxed one leaves if it is cut.
        if self._answer and is_cut and not (schema and schema.is_relaxed):
            self._text.add(self._answer.held)
        self._text.flush()
        self.reports += reports
        self._put_finish("length" if is_cut else self._natural_reason(), has_cut_call=has_cut_call)

    def _natural_reason(self) -> FinishReason:
        return "tool_calls" if self._calls else "stop"

    def decline(self, calls: Sequence[Diagnosis], words: str, is_cut: bool) -> None:
        """The facts come first, since a model's own `words` are often false."""
        self._outbox.held = []
        if not any(call.faults for call in calls):  # a respelling came too late for what has left
            first = [replace(c, outcome="declined", delivered=None) for c in calls[0].conflicts]
            calls = [replace(calls[0], conflicts=first), *calls[1:]]
        faults = [call.faults for call in calls if call.faults]
        facts = wording.decline_words(faults, len(calls) - len(faults))
        said = f"{facts}\n\n{words}" if words else facts
        ids = [self._eager.id if self._eager else _new_call_id(), *(_new_call_id() for _ in calls)]
        pairs = zip(calls, ids, strict=False)
        withheld = [self._as_event(call, one, None) for call, one in pairs if call.name is not None]
        self.reports += [c for call in calls if call.name is None for c in call.conflicts]
        if self._must_be_data or self._eager:
            self._put_finish("refusal", refusal=said, withheld=withheld, declined=facts)
        else:
            self._outbox.send(TextDelta("\n\n" * bool(self._text.sent) + said))
            reason = "length" if is_cut else self._natural_reason()
            self._put_finish(reason, withheld=withheld, declined=facts)

    def _put_finish(self, reason: FinishReason, **fields: Any) -> None:
        meter, calls = self._meter, [*self._calls, *fields.get("withheld", ())]
        finish = Finish(
            reason,
            meter.usage,
            stop_string=self._text.stop_string,
            is_context_full=reason == "length" and meter.is_context_full,
            conflicts=[*(c for call in calls for c in call.conflicts), *self.reports],
            **fields,
        )
        self._outbox.send(finish)
