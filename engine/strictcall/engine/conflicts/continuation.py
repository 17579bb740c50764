"""Whether the model meant a violation, and how its reply goes on unmasked."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from strictcall.backends.base import Job
from strictcall.engine.conflicts.repeats import MOST_COPIES, Repeats
from strictcall.engine.conflicts.wanted import WantedCall, broken_call, read_answer, read_calls
from strictcall_grammars.masks import cuts_a_string
from strictcall_grammars.parsing import Broken, Call, Parser, Piece, Text
from strictcall_grammars.spec import Reasoning
from strictcall_grammars.vocabulary import Vocabulary

LIKELIEST_TOKENS = 20
# A model has a preference if some token has the first probability. Random weights have none.
# It is strong if that token is forbidden, or the forbidden ones together have the second.
ANY_PREFERENCE, STRONG_PROBABILITY = 0.06, 0.2
_CERTAIN = 0.8
_LOOP_TOKENS, _LONGEST_LOOP = 128, 32
_MOST_OPENERS = 64


@dataclass(frozen=True, kw_only=True)
class Preference:
    """What the model's probabilities say of a violation."""

    is_strong: bool = False  # if not, the full mask decides
    is_at_a_loss: bool = False  # it favours no token at all
    has_second_choice: bool = False  # it gave an allowed token a thought
    wants_a_marker: bool = False  # most of all, and a forbidden one, but not strongly


def weighed(
    logprobs: dict[int, float], takes: Callable[[int], bool], markers: frozenset[int]
) -> Preference:
    """A weak preference for one of `markers` says nothing of a value."""
    odds = {token: math.exp(logprob) for token, logprob in logprobs.items()}
    least = min(odds.values(), default=0)
    top = max(odds, key=odds.__getitem__, default=-1)
    wants_a_marker = top in markers and odds[top] >= STRONG_PROBABILITY and not takes(top)
    odds = {token: p for token, p in odds.items() if token not in markers or p > _CERTAIN}
    if max(odds.values(), default=0) < ANY_PREFERENCE:
        return Preference(is_at_a_loss=True, wants_a_marker=wants_a_marker)
    forbidden = {token: p for token, p in odds.items() if not takes(token)}
    is_likeliest = max(odds, key=odds.__getitem__) in forbidden
    return Preference(
        wants_a_marker=wants_a_marker,
        is_strong=is_likeliest or sum(forbidden.values()) >= STRONG_PROBABILITY,
        has_second_choice=any(p > least and token not in forbidden for token, p in odds.items()),
    )


def unmasked(job: Job, written: Sequence[int]) -> Job:
    """Greedy, so that no stray sample adds a fault."""
    return replace(
        job,
        constrain=False,
        sampling=replace(job.sampling, temperature=0.0),
        top_logprobs=None,
        max_tokens=job.max_tokens - len(written),
        start=replace(job.start, written=tuple(written)),
    )


class Continuation:
    """Reads a turn from its start with the parser of `"constrain": false`, so as to hide nothing.

    `answer` is the start of the JSON answer that the turn is in, if it is in one.
    """

    def __init__(self, job: Job, vocabulary: Vocabulary, answer: bytes | None = None) -> None:
        self._spec, self._vocabulary, start = job.spec, vocabulary, job.start
        self._parser = Parser(job.spec, vocabulary, start.reasoning, True, start.quoted)
        self._answer = None if answer is None else bytearray(answer)
        self.tokens: list[int] = []
        self._parts: list[tuple[str | Call | Broken, int]] = []  # each with its end, in tokens
        self._tail: bytearray | None = None  # what follows the last part, if that is `Broken`
        self._repeats, self._calls = Repeats(), 0
        self._call_end = self._checked = 0  # in tokens

    def catch_up(self, tokens: Sequence[int]) -> None:
        """With those that stood before the violation."""
        if self._answer is None:
            for token in tokens:
                self._read(token)
        self.tokens, self._checked = list(tokens), len(tokens)

    def add(self, token: int) -> bool:
        """Whether it is worth reading on."""
        if self._answer is None:
            self._read(token)
        else:
            self.tokens.append(token)
            self._answer += self._vocabulary.spellings[token]
        has_enough = self._calls > 1 and not self._spec.parallel
        return not (has_enough or self._repeats.are_over(MOST_COPIES) or self._is_looping())

    def _read(self, token: int) -> None:
        pieces = self._parser.feed(token)
        if self._parser.in_call:
            self._end_tail()
        elif self._tail is not None:
            self._tail += self._vocabulary.spellings[token]
        self.tokens.append(token)
        self._take(pieces)

    def _take(self, pieces: Sequence[Piece]) -> None:
        for piece in pieces:
            if isinstance(piece, Call | Broken):
                self._end_tail()
                self._parts.append((piece, len(self.tokens)))
                self._tail = bytearray() if isinstance(piece, Broken) else None
                self._repeats.add(piece.name, piece.source or repr(piece))
                self._calls, self._call_end = self._calls + 1, len(self.tokens)
            elif isinstance(piece, Text) and self._parts and self._tail is None:
                self._parts.append((piece.text, len(self.tokens)))

    def _end_tail(self) -> None:
        if self._tail is not None:
            (broken, end), tail, self._tail = self._parts[-1], self._tail, None
            assert isinstance(broken, Broken)
            self._parts[-1] = replace(broken, text=broken.text + tail.decode(errors="replace")), end

    def _is_looping(self) -> bool:
        """With no mask to end it, a greedy model may repeat a list's items for ever."""
        if len(self.tokens) < max(self._call_end + _LOOP_TOKENS, self._checked + _LONGEST_LOOP):
            return False
        self._checked, last = len(self.tokens), self.tokens[-_LOOP_TOKENS:]
        return any(last[period:] == last[:-period] for period in range(1, _LONGEST_LOOP + 1))

    def finish(self, is_cut: bool) -> tuple[list[str | WantedCall], bool]:
        """All from the turn's first call on, and whether the cut fell in one more call."""
        if self._answer is not None:
            text = self._answer.decode(errors="replace").rstrip()
            for farewell in sorted(self._spec.format.farewells, key=len, reverse=True):
                text = text.removesuffix(farewell)
            answer = replace(read_answer(text), tokens=len(self.tokens))
            return [] if is_cut else [answer], False
        has_cut_call = is_cut and self._parser.in_call
        self._take(self._parser.finish(is_cut=is_cut))
        self._end_tail()
        parts = self._wanted()
        if not self._spec.parallel:
            calls = [n for n, part in enumerate(parts) if isinstance(part, WantedCall)]
            parts = parts[: calls[1]] if calls[1:] else parts
        return parts, has_cut_call

    def _wanted(self) -> list[str | WantedCall]:
        tool_format, names = self._spec.format, [name for name, _ in self._spec.tools]
        parts: list[str | WantedCall] = []
        for part, end in self._parts:
            if isinstance(part, str):
                parts.append(part)
            elif isinstance(part, Call) or part.is_call:
                parts += [replace(c, tokens=end) for c in read_calls(part, tool_format, names)]
            elif parts and isinstance(last := parts[-1], WantedCall) and self._cuts(last, part):
                parts[-1] = replace(last, text=last.text + part.text, is_broken=True)
            elif "{" in part.text or tool_format.opener.strip() in part.text:
                parts.append(replace(broken_call(part.text, names), tokens=end))
        return parts

    def _cuts(self, call: WantedCall, following: Broken) -> bool:
        is_quoted = self._spec.format.has_json_arguments
        return is_quoted and cuts_a_string(call.text.encode(), following.text.encode())


def calls_that_end(thought: bytes, job: Job, vocabulary: Vocabulary) -> list[WantedCall]:
    """The whole calls with which some reasoning ends."""
    tool_format = job.spec.format
    job = replace(job, start=replace(job.start, reasoning=Reasoning.OFF))
    openers = re.finditer(re.escape(tool_format.opener.strip().encode()), thought)
    calls: list[WantedCall] = []
    for opener in reversed(list(openers)[-_MOST_OPENERS:]):
        text = thought[opener.start() :].decode(errors="replace")
        continuation = Continuation(job, vocabulary)
        continuation.catch_up(vocabulary.encode_marked(text))
        parts, _ = continuation.finish(is_cut=False)
        whole = [one for one in parts if isinstance(one, WantedCall) and not one.is_broken]
        if len(whole) == len(parts) > len(calls):
            calls = whole
        elif calls:
            break
    return [replace(call, slip=call.slip or call.text) for call in calls]
