"""Reads a backend's tokens, attempt after attempt, and finds each attempt's outcome."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from strictcall.backends.base import Job, Output
from strictcall.engine.meter import Meter
from strictcall.engine.outcomes import Departed, Done, Invalid, Misplaced, Outcome, Rewind
from strictcall.engine.writer import ReplyWriter
from strictcall.events import TokenLogprob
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
from strictcall_grammars.spec import FullMask, ReplySpec
from strictcall_grammars.vocabulary import Vocabulary
from strictcall_grammars.wanted.calls import CallReader, WantedCall


class ReplyReader:
    """Keeps the tokens that stand, in its parser, and hands what they say to its writer."""

    def __init__(self, job: Job, vocabulary: Vocabulary, meter: Meter) -> None:
        self.job, self._vocabulary, self._meter = job, vocabulary, meter
        self.writer = ReplyWriter(job, meter)
        self.parser = self._new_parser()
        self._full_mask = job.start.full_mask
        raw, spec = job.conversation.raw_prompt, job.spec
        is_free = not (spec.answer or spec.text)
        self._shows_special = bool(raw and raw.shows_special_tokens and is_free)

    def _new_parser(self) -> Parser:
        job, start = self.job, self.job.start
        return Parser(
            job.spec, self._vocabulary, start.reasoning, not job.needs_masks, start.quoted
        )

    @cached_property
    def call_reader(self) -> CallReader:
        tools = {name: schema.value for name, schema in self.job.spec.tools}
        return CallReader(self.job.spec.format, tools, self.job.start.quoted)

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
        """Takes the departure back, to sample it again under the full mask."""
        self._set_mask(full_mask)
        false_closing = self.parser.take_back_tag()
        return self._close_value(false_closing) if false_closing else Rewind(full_mask=full_mask)

    def _set_mask(self, full_mask: FullMask) -> None:
        self._full_mask = full_mask
        self.parser.is_fully_masked = full_mask in (FullMask.CALL, FullMask.REPLY)

    def skip_call(self, tokens: Sequence[int], overshoot: bytes) -> None:
        settled = self.parser.skip_call(tokens, overshoot)
        self.job = replace(self.job, start=replace(self.job.start, settled=settled))

    def read(self, output: Output) -> Outcome | None:
        """None while the attempt goes on."""
        parser, meter = self.parser, self._meter
        is_reasoning = parser.in_reasoning
        for index, token in enumerate(output.tokens):
            meter.tokens += 1
            if token in self.job.spec.text_ends and parser.in_content and not is_reasoning:
                return self._finish(is_cut=False)
            has_logprob = bool(output.logprobs) and parser.in_content
            pieces = parser.feed(token)
            if pieces and isinstance(pieces[0], Departure):
                return self._departed()
            was_reasoning, is_reasoning = is_reasoning, parser.in_reasoning
            meter.reasoning_tokens += was_reasoning or is_reasoning
            if special := self._shows_special and self._special_text(token):
                pieces = [*pieces, Text(special)]
            if has_logprob and (special or self._vocabulary.texts[token]):
                self.writer.add_logprob(self._logprob(token, output.logprobs[index]))
            if pieces and (outcome := self._take(pieces)):
                return outcome
            if output.logprobs and not parser.in_content:
                self.writer.drop_unused_logprobs()
            if self._full_mask is FullMask.TOKEN and token not in self._vocabulary.stop_ids:
                self._set_mask(FullMask.NOWHERE)
        return self._finish(is_cut=output.finish == "length") if output.finish else None

    def _special_text(self, token: int) -> str:
        vocabulary = self._vocabulary
        is_unseen = not vocabulary.texts[token] and token not in vocabulary.stop_ids
        return vocabulary.spellings[token].decode() if is_unseen else ""

    def _take(self, pieces: Iterable[Piece]) -> Outcome | None:
        for piece in pieces:
            if outcome := self._take_one(piece):
                return outcome
        return None

    def _take_one(self, piece: Piece) -> Outcome | None:
        writer, spec = self.writer, self.job.spec
        match piece:
            case Thought():
                writer.add_reasoning(piece.text)
            case Text():
                outcome = writer.add_text(piece.text)
                if writer.opens_with_bare_call:
                    return self._again(replace(spec, banned_openings=BareCalls.OPENINGS))
                return outcome
            case Call():
                if self._full_mask is FullMask.CALL:
                    self._set_mask(FullMask.NOWHERE)
                return writer.add_parsed(piece)
            case Opened():
                writer.begin_eager_call(piece.name)
            case Fragment():
                writer.add_fragment(piece.text)
            case FalseClosing():
                return self._false_closing(piece)
            case NoCall() if writer.is_empty and spec.tools:
                # The model's way to say that no tool fits. The user still needs an answer.
                return self._again(replace(spec, tools=(), banned_openings=(spec.format.opener,)))
        return None

    def _departed(self) -> Outcome:
        self._meter.tokens -= 1  # the second look writes it again
        if self._full_mask is FullMask.NOWHERE:
            return Departed()
        return Invalid("the reply left its grammar")

    def _finish(self, is_cut: bool) -> Outcome:
        pieces = self.parser.finish(is_cut=is_cut)
        stopped_early = bool(pieces) and isinstance(pieces[0], Departure)
        if not stopped_early and (outcome := self._take(pieces)):
            return outcome
        if not is_cut and (calls := self._calls_in_reasoning(stopped_early)):
            return Misplaced(calls if self.job.spec.parallel else calls[-1:])
        if not stopped_early:
            return self.writer.close_text(is_cut)
        outcome = self._departed()
        is_stray = self.parser.in_reasoning and isinstance(outcome, Departed)
        return Rewind(full_mask=FullMask.TOKEN) if is_stray else outcome

    def _calls_in_reasoning(self, stopped_early: bool) -> list[WantedCall]:
        """Those that the reasoning ends with, if the reply holds nothing else."""
        parser, writer = self.parser, self.writer
        if not (self.job.constrain and self.job.spec.tools and writer.is_empty):
            return []
        if parser.in_reasoning:
            return self.call_reader.last_calls(parser.open_text())
        has_more = stopped_early or writer.holds_opening
        return [] if has_more else self.call_reader.last_calls(parser.last_thought)

    def _again(self, spec: ReplySpec) -> Outcome:
        """Takes back all but the reasoning."""
        if not self._meter.left:
            return Done(is_cut=True)
        reasoning = self.parser.tokens[: self.parser.body_start]
        self.job = replace(self.job, spec=spec)
        self.parser = self._new_parser()
        for token in reasoning:
            self.parser.feed(token)
        self.writer.drop_opening()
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

    def _logprob(self, token: int, logprobs: dict[int, float]) -> TokenLogprob:
        spellings = self._vocabulary.spellings
        likeliest = sorted(logprobs.items(), key=lambda pair: -pair[1])[: self.job.top_logprobs]
        top = [TokenLogprob(spellings[i], value) for i, value in likeliest if value > float("-inf")]
        return TokenLogprob(spellings[token], logprobs[token], top)
