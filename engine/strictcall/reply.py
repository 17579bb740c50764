"""From a backend's tokens to a reply's events: validation, stop strings, logprobs and usage."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Iterator
from itertools import dropwhile

from strictcall.backends.base import Job, Output
from strictcall.conversation import (
    ArgumentsDelta,
    Begin,
    CallBegin,
    Finish,
    FinishReason,
    ReasoningDelta,
    ServerEvent,
    TextDelta,
    TokenLogprob,
    ToolCall,
    Usage,
)
from strictcall_grammars.eager import Fragment, Opened
from strictcall_grammars.guard import respell_integers
from strictcall_grammars.parser import (
    Call,
    Forbidden,
    Misstep,
    NoCall,
    Parser,
    Piece,
    Text,
    Thought,
)
from strictcall_grammars.vocabulary import Vocabulary


class InvalidOutputError(Exception):
    """The validator caught what the masks should have prevented."""


class ReplyReader:
    """Reads one job's outputs."""

    def __init__(self, job: Job, vocabulary: Vocabulary) -> None:
        self._job, self._vocabulary = job, vocabulary
        self._parser = Parser(job.turn, vocabulary, job.start.reasoning, not job.needs_masks)
        # A JSON answer is data, as arguments are.
        self._stop = [text for text in job.stop if text] if job.turn.answer is None else []
        self._held = ""  # may be the start of a stop string
        self._text: list[str] = []
        self._logprobs: list[TokenLogprob] = []
        self._calls = 0
        self._eager_id, self._fragments = "", list[str]()  # of the call that is being streamed
        self._stop_string: str | None = None
        self._tokens = self._reasoning_tokens = 0
        self._totals = self._earlier = Output(())  # of this generation, and those before it
        self.written: tuple[int, ...] = ()  # after a misstep, the tokens to go on from
        self.finish_reason: FinishReason | None = None
        self.declined = False  # the model answered with an empty list of calls, and nothing else

    @property
    def usage(self) -> Usage:
        return Usage(
            len(self._job.prompt.ids),
            min(self._totals.cached_tokens, len(self._job.prompt.ids)),
            self._tokens,
            self._reasoning_tokens,
            self._earlier.accepted_drafts + self._totals.accepted_drafts,
            self._earlier.rejected_drafts + self._totals.rejected_drafts,
        )

    def ending(self, usage: Usage, has_room: bool, context_length: int) -> Finish:
        reason = self.finish_reason or ("stop" if has_room else "length")
        is_cut = reason == "length"
        is_full = is_cut and usage.prompt_tokens + usage.completion_tokens >= context_length
        return Finish(reason, usage, self._stop_string, is_full, is_cut and self._parser.in_call)

    def cut(self) -> Iterator[ServerEvent]:
        """Ends the reply where it stands."""
        return self._finish(is_cut=True)

    def resume(self) -> tuple[int, ...]:
        """Starts a generation, and gives the tokens that come before it."""
        usage, written, self.written = self.usage, self.written, ()
        self._earlier = Output((), (), None, 0, usage.accepted_drafts, usage.rejected_drafts)
        self._totals = Output((), cached_tokens=usage.cached_tokens)
        return written

    def read(self, output: Output) -> Iterator[ServerEvent]:
        self._totals = output
        if not self._tokens and (output.tokens or output.finish):
            yield Begin(self.usage)
        for index, token in enumerate(output.tokens):
            self._tokens += 1
            has_logprob = bool(output.logprobs) and self._parser.in_content
            was_reasoning = self._parser.in_reasoning
            pieces = self._parser.feed(token)
            self._reasoning_tokens += was_reasoning or self._parser.in_reasoning
            if has_logprob and self._vocabulary.texts[token]:
                self._logprobs.append(self._logprob(token, output.logprobs[index]))
            yield from self._events(pieces)
            if self._logprobs and not self._held and not self._parser.in_content:
                self._logprobs.clear()
            if self.finish_reason or self.declined or self.written:
                return
        if output.finish:
            yield from self._finish(is_cut=output.finish == "length")

    def _finish(self, is_cut: bool) -> Iterator[ServerEvent]:
        yield from self._events(self._parser.finish(is_cut=is_cut))
        if self.finish_reason:
            return
        yield from self._release(len(self._held))
        answer = self._job.turn.answer
        if self._job.constrain and answer is not None and not is_cut and not self._calls:
            _check("the answer", answer.validator.fault("".join(self._text)))
        self.finish_reason = "length" if is_cut else self._natural_reason()

    def _natural_reason(self) -> FinishReason:
        return "tool_calls" if self._calls else "stop"

    def _events(self, pieces: Iterable[Piece]) -> Iterator[ServerEvent]:
        for piece in pieces:
            if isinstance(piece, Thought):
                yield ReasoningDelta(piece.text)
            elif isinstance(piece, Call):
                yield from self._release(len(self._held))
                yield from self._call(piece)
            elif isinstance(piece, Opened):
                yield from self._release(len(self._held))
                self._eager_id = _new_call_id()
                yield CallBegin(self._eager_id, piece.name)
            elif isinstance(piece, Fragment):
                self._fragments.append(piece.text)
                yield ArgumentsDelta(piece.text)
            elif isinstance(piece, Forbidden):
                raise InvalidOutputError("the reply left its grammar")
            elif isinstance(piece, Misstep):
                self.written = piece.written
            elif isinstance(piece, NoCall):
                self.declined = not (self._calls or self._text or self._held)
            elif isinstance(piece, Text):
                self._held += piece.text
                stops = [(at, text) for text in self._stop if (at := self._held.find(text)) >= 0]
                if stops:
                    at, self._stop_string = min(stops)
                    self._drop_logprobs_of(self._held[at:])
                    yield from self._release(at)
                    self.finish_reason = self._natural_reason()
                    return
                yield from self._release(_start_of_partial(self._held, self._stop))

    def _release(self, length: int) -> Iterator[TextDelta]:
        text, self._held = self._held[:length], self._held[length:]
        if text:
            logprobs, self._logprobs = self._logprobs, []
            if not self._text:  # the parser drops the spacing that frames a reply
                start = text.encode()
                logprobs = list(
                    dropwhile(
                        lambda p: p.token.isspace() and not start.startswith(p.token), logprobs
                    )
                )
            self._text.append(text)
            yield TextDelta(text, logprobs)

    def _drop_logprobs_of(self, text: str) -> None:
        size = len(text.encode())
        while self._logprobs and len(self._logprobs[-1].token) <= size:
            size -= len(self._logprobs.pop().token)

    def _call(self, call: Call) -> Iterator[ServerEvent]:
        arguments = call.arguments
        if self._job.constrain:
            schema = dict(self._job.turn.tools)[call.name]
            arguments = respell_integers(schema.value, arguments)
            _check(f"a call to '{call.name}'", schema.validator.fault(arguments))
        self._calls += 1
        if self._eager_id:
            sent = "".join(self._fragments)
            _check(f"a call to '{call.name}'", None if arguments.startswith(sent) else "it changed")
            yield ArgumentsDelta(arguments[len(sent) :])
        yield ToolCall(self._eager_id or _new_call_id(), call.name, arguments, self.usage)
        self._eager_id, self._fragments = "", []

    def _logprob(self, token: int, logprobs: dict[int, float]) -> TokenLogprob:
        spellings = self._vocabulary.spellings
        likeliest = sorted(logprobs.items(), key=lambda pair: -pair[1])[: self._job.top_logprobs]
        top = [TokenLogprob(spellings[i], value) for i, value in likeliest if value > float("-inf")]
        return TokenLogprob(spellings[token], logprobs[token], top)


def _new_call_id() -> str:
    return f"call_{secrets.token_hex(12)}"


def _start_of_partial(text: str, stops: Iterable[str]) -> int:
    """Where the longest end of `text` starts that more text could turn into one of `stops`."""
    start = len(text)
    for stop in stops:
        index = text.find(stop[0], max(0, len(text) - len(stop) + 1))
        while 0 <= index < start and not stop.startswith(text[index:]):
            index = text.find(stop[0], index + 1)
        if 0 <= index < start:
            start = index
    return start


def _check(subject: str, fault: str | None) -> None:
    if fault:
        raise InvalidOutputError(f"{subject} failed validation: {fault}")
