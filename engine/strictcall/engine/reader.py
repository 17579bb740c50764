"""Reads a backend's tokens, attempt after attempt, and finds each attempt's outcome."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from strictcall.backends.base import Job, Output
from strictcall.engine.conflicts import wording
from strictcall.engine.conflicts.diagnosis import dropped
from strictcall.engine.meter import Meter
from strictcall.engine.outcomes import Done, Invalid, Outcome, Rewind, Violated
from strictcall.engine.repetition import RepetitionWatch
from strictcall.engine.writer import ReplyWriter
from strictcall.events import TokenLogprob
from strictcall_grammars.parsing import (
    Call,
    FalseClosing,
    Fragment,
    NoCall,
    Opened,
    Parser,
    Piece,
    Text,
    Thought,
    Violation,
)
from strictcall_grammars.spec import FullMask, ReplySpec
from strictcall_grammars.vocabulary import Vocabulary


class ReplyReader:
    """Keeps the tokens that stand, in its parser, and hands what they say to its writer."""

    def __init__(self, job: Job, vocabulary: Vocabulary, meter: Meter) -> None:
        self.job, self._vocabulary, self._meter = job, vocabulary, meter
        self.writer = ReplyWriter(job, meter)
        self.parser = self._new_parser()
        self._full_mask, self._masks_next = job.start.full_mask, False
        self.stop: Sequence[int] = ()  # the token that ended the turn, if one did
        self._replayed = 0
        raw, spec = job.conversation.raw_prompt, job.spec
        is_free = not (spec.answer or spec.text)
        self._shows_special = bool(raw and raw.shows_special_tokens and is_free)
        limit = job.conversation.repetition_limit
        self._repetition = limit and RepetitionWatch(limit, job.sampling.min_tokens or 0)

    def _new_parser(self) -> Parser:
        job, start = self.job, self.job.start
        return Parser(
            job.spec, self._vocabulary, start.reasoning, not job.needs_masks, start.quoted
        )

    def replay(self, tokens: Sequence[int]) -> None:
        """Those that another turn has written, and has paid for."""
        self.read(Output(tokens))
        self._replayed, self._meter.reasoning_in_turn = len(tokens), 0

    def resume(self, rewind: Rewind) -> Job:
        """The job that goes on from the tokens that stand."""
        written = self.parser.tokens
        self._meter.in_turn, self.stop = len(written) - self._replayed, ()
        self._masks_next = rewind.masks_next
        self.parser.is_fully_masked = self._full_mask is FullMask.REPLY
        start = replace(
            self.job.start,
            written=written,
            full_mask=self._full_mask,
            masks_next=rewind.masks_next,
            ends_value=rewind.ends_value,
        )
        return replace(self.job, start=start, max_tokens=self.job.max_tokens - len(written))

    def mask_violation(self, full_mask: FullMask | None = None) -> Outcome:
        """Takes the violation back, to sample it again under the full mask. From there on the turn
        is under `full_mask`, if that is given."""
        self._full_mask = full_mask or self._full_mask
        if false_closing := self.parser.take_back_tag():
            return self._close_value(false_closing)
        return Rewind(masks_next=True)

    def stopped(self, token: int) -> Done:
        """At a stop token that came too early, and did no harm."""
        self.stop = (token,)
        self._meter.in_turn += 1
        return Done()

    def marks_a_bare_call(self, token: int) -> bool:
        """Whether the reply is only a tool's name so far, and `token` is a marker of its call."""
        opening, names = self.writer.opening, dict(self.job.spec.tools)
        is_marker = token in self._vocabulary.reserved_ids - self._vocabulary.stop_ids
        return bool(is_marker and opening and opening.held.strip() in names)

    def take_back_bare_call(self) -> Outcome:
        opening = self.writer.opening
        assert opening
        self.writer.report(dropped(wording.SYNTAX, opening.held, wording.BARE))
        return self._again(replace(self.job.spec, banned_openings=opening.openings))

    def read(self, output: Output) -> Outcome | None:
        """None while the attempt goes on."""
        parser, meter = self.parser, self._meter
        is_reasoning = parser.in_reasoning
        for index, token in enumerate(output.tokens):
            meter.in_turn += 1
            if token in self._vocabulary.stop_ids:
                self.stop = (token,)
            if token in self.job.spec.text_ends and parser.in_content and not is_reasoning:
                return self._finish(is_cut=False)
            has_logprob = bool(output.logprobs) and parser.in_content
            pieces = parser.feed(token)
            if pieces and isinstance(pieces[0], Violation):
                return self._violated(token)
            was_reasoning, is_reasoning = is_reasoning, parser.in_reasoning
            meter.reasoning_in_turn += was_reasoning or is_reasoning
            if special := self._shows_special and self._special_text(token):
                pieces = [*pieces, Text(special)]
            if has_logprob and (special or self._vocabulary.texts[token]):
                self.writer.add_logprob(self._logprob(token, output.logprobs[index]))
            if pieces and (outcome := self._take(pieces)):
                return outcome
            if output.logprobs and not parser.in_content:
                self.writer.drop_unused_logprobs()
            self._masks_next = self._masks_next and bool(self.stop)
            if self._repetition and self._repetition.add(token) and not self.stop:
                return self._finish(is_cut=True)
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
                is_call = writer.opening and writer.opening.is_call
                return self.take_back_bare_call() if is_call else outcome
            case Call():
                return writer.add_call(piece)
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

    def _violated(self, token: int) -> Outcome:
        self._meter.in_turn, self.stop = self._meter.in_turn - 1, ()
        if self._masks_next or self._full_mask is FullMask.REPLY:
            return Invalid("the reply left its grammar")
        return Violated((token,))

    def _finish(self, is_cut: bool) -> Outcome:
        pieces = self.parser.finish(is_cut=is_cut)
        if pieces and isinstance(pieces[0], Violation):
            return self._violated(self.stop[0] if self.stop else min(self._vocabulary.stop_ids))
        return self._take(pieces) or self.writer.close_text(is_cut)

    def _again(self, spec: ReplySpec) -> Outcome:
        """Takes back all but the reasoning."""
        reasoning = self.parser.tokens[: self.parser.body_start]
        self.job = replace(self.job, spec=spec)
        self.parser = self._new_parser()
        for token in reasoning:
            self.parser.feed(token)
        self.writer.drop_opening()
        if self._full_mask is FullMask.NOWHERE:
            self._full_mask = FullMask.MARKUP
        return Rewind()

    def _false_closing(self, false_closing: FalseClosing) -> Outcome:
        if self.parser.is_fully_masked:
            return self._close_value(false_closing)
        self._meter.in_turn -= len(false_closing.slipped)  # until the continuation takes them up
        return Violated(false_closing.slipped, is_false_closing=True)

    def _close_value(self, false_closing: FalseClosing) -> Outcome:
        pieces = [piece for token in false_closing.closing for piece in self.parser.feed(token)]
        return self._take(pieces) or Rewind(ends_value=false_closing.ends_value)

    def _logprob(self, token: int, logprobs: dict[int, float]) -> TokenLogprob:
        spellings = self._vocabulary.spellings
        likeliest = sorted(logprobs.items(), key=lambda pair: -pair[1])[: self.job.top_logprobs]
        top = [TokenLogprob(spellings[i], value) for i, value in likeliest if value > float("-inf")]
        return TokenLogprob(spellings[token], logprobs[token], top)
