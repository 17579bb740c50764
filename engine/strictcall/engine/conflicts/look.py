"""The second look: after a departure, the model finishes its call, greedily and unmasked."""

from __future__ import annotations

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import TYPE_CHECKING

from strictcall.backends.base import Job, Output
from strictcall.engine.meter import Meter
from strictcall_grammars.vocabulary import Vocabulary
from strictcall_grammars.wanted.calls import WantedCall, read_answer
from strictcall_grammars.wanted.loose_json import Progress

if TYPE_CHECKING:
    from strictcall.engine.reader import ReplyReader

LIKELIEST_TOKENS = 20
# A model has a wish if some token has the first probability, which random weights give to none.
# It is firm if that token is forbidden, and the forbidden ones among the likeliest have the second.
ANY_WISH, FIRM_PROBABILITY = 0.06, 0.2
_CERTAIN = 0.8
_JSON_START = re.compile(rb'\s*[-"{\d]')
_TOKENS_AFTER = 8  # enough to close a block and stop, which spares most replies a new generation
_LOOP_TOKENS, _LONGEST_LOOP = 1024, 64


@dataclass(frozen=True)
class NoWish:
    """The model does not firmly want what is forbidden, so the full mask decides."""

    is_at_a_loss: bool  # it favours no token at all. If not, the departure was a stray sample.


@dataclass(frozen=True, kw_only=True)
class SecondLook:
    """The call that the model wants, and how the reply may go on after it."""

    call: WantedCall
    tokens: Sequence[int] = ()  # from the departure through the call's end
    overshoot: bytes = b""  # what the last of them holds past that end
    unused: int = 0  # tokens that were read past it
    ends_reply: bool = False
    has_second_choice: bool = False  # at the departure, the model gave an allowed token a thought


async def second_look(
    reader: ReplyReader, slipped: Sequence[int], meter: Meter, vocabulary: Vocabulary
) -> SecondLook | NoWish:
    """Goes on from the tokens that stand, and `slipped`."""
    job, parser = reader.job, reader.parser
    wish = _Wish(reader, vocabulary, parser.open_text(), slipped, parser.in_answer)
    meter.tokens += len(slipped)
    top_logprobs = None if slipped else min(LIKELIEST_TOKENS, meter.backend.max_logprobs)
    unmasked = replace(_greedy(job, (*parser.tokens, *slipped)), top_logprobs=top_logprobs)
    has_second_choice = False
    async with aclosing(meter.generate(unmasked)) as outputs:
        async for output in outputs:
            if output.tokens and not wish.tokens:
                if no_wish := _unless_firm(output, reader, vocabulary):
                    return no_wish
                has_second_choice = _has_second_choice(output, reader)
            for token in output.tokens:
                meter.tokens += 1
                if look := wish.add(token):
                    return replace(look, has_second_choice=has_second_choice)
    return wish.conclude(is_last=False)


async def look_back(
    reader: ReplyReader,
    start: int,
    place: int,
    is_answer: bool,
    meter: Meter,
    vocabulary: Vocabulary,
) -> WantedCall:
    """The call or answer that began at the reply's byte `start`, as the model would have gone on
    with it from `place` if no sampling had led it astray. Its tokens are not counted."""
    tokens = reader.parser.tokens
    spellings = [vocabulary.spellings[token] for token in tokens]
    ends = list(accumulate(map(len, spellings), initial=0))
    kept = max(bisect_right(ends, place) - 1, bisect_left(ends, start))
    wish = _Wish(reader, vocabulary, b"".join(spellings[:kept])[start:], (), is_answer)
    async with aclosing(meter.generate(_greedy(reader.job, tokens[:kept]))) as outputs:
        async for output in outputs:
            if look := next(filter(None, map(wish.add, output.tokens)), None):
                return look.call
    return wish.conclude(is_last=False).call


def _greedy(job: Job, written: tuple[int, ...]) -> Job:
    settled = job.start.settled
    settled = settled if settled and settled.tokens <= len(written) else None
    return replace(
        job,
        constrain=False,
        sampling=replace(job.sampling, temperature=0.0),
        top_logprobs=None,
        start=replace(job.start, written=written, settled=settled),
    )


def _has_second_choice(output: Output, reader: ReplyReader) -> bool:
    row = output.logprobs[0]
    return any(p > min(row.values()) and reader.parser.takes(token) for token, p in row.items())


def _unless_firm(output: Output, reader: ReplyReader, vocabulary: Vocabulary) -> NoWish | None:
    """None if the logprobs of the look's first token show a firm wish for what is forbidden."""
    parser, has_tags = reader.parser, not reader.job.spec.format.has_json_arguments
    odds = {
        token: math.exp(logprob) for row in output.logprobs[:1] for token, logprob in row.items()
    }
    if not (has_tags and parser.in_call):
        # No value is written with markers, so a weak wish for one says nothing of the value.
        odds = {t: p for t, p in odds.items() if t not in vocabulary.reserved_ids or p > _CERTAIN}
    if max(odds.values(), default=0) < ANY_WISH:
        return NoWish(is_at_a_loss=True)
    forbidden = sum(odd for token, odd in odds.items() if not parser.takes(token))
    likeliest = output.tokens[0]
    is_firm = forbidden >= FIRM_PROBABILITY and likeliest in odds and not parser.takes(likeliest)
    if parser.in_answer and not parser.open_text():  # prose in place of JSON is a matter of form
        is_firm = is_firm and _JSON_START.match(vocabulary.spellings[likeliest]) is not None
    return None if is_firm else NoWish(is_at_a_loss=False)


class _Wish:
    """The text of the wanted call or answer, as it grows."""

    def __init__(
        self,
        reader: ReplyReader,
        vocabulary: Vocabulary,
        start: bytes,
        tokens: Sequence[int],
        is_answer: bool,
    ) -> None:
        self._calls, self._vocabulary = reader.call_reader, vocabulary
        self._read, self._start = read_answer if is_answer else self._calls.read, start
        self.tokens = list(tokens)
        self._text = bytearray(self._start + vocabulary.spell(tokens))
        self._whole_at: int | None = None  # in tokens
        self._read_at = 0  # in bytes

    def add(self, token: int) -> SecondLook | None:
        if token in self._vocabulary.stop_ids:
            return self.conclude(is_last=True, has_stopped=True)
        spelling = self._vocabulary.spellings[token]
        self.tokens.append(token)
        self._text += spelling
        if self._whole_at is not None:
            is_enough = len(self.tokens) >= self._whole_at + _TOKENS_AFTER
            return self.conclude(is_last=False) if is_enough else None
        if len(self.tokens) % _LONGEST_LOOP == 0 and _is_looping(self.tokens):
            return self.conclude(is_last=True)
        # Each reading starts from the top, so they get rarer as the text grows.
        if len(self._text) < self._read_at * 1.01:
            return None
        self._read_at = len(self._text)
        progress = self._read(bytes(self._text), False).progress
        self._whole_at = len(self.tokens) if progress is Progress.WHOLE else None
        return self.conclude(is_last=False) if progress is Progress.BROKEN else None

    def conclude(self, is_last: bool, has_stopped: bool = False) -> SecondLook:
        text = bytes(self._text)
        call = self._read(text, is_last)
        if call.progress is not Progress.WHOLE:
            return SecondLook(call=call)
        sizes = (len(self._vocabulary.spellings[token]) for token in self.tokens)
        ends = list(accumulate(sizes, initial=len(self._start)))
        count = next(index for index, end in enumerate(ends) if end >= call.end)
        return SecondLook(
            call=call,
            tokens=self.tokens[:count],
            overshoot=text[call.end : ends[count]],
            unused=len(self.tokens) - count + has_stopped,
            ends_reply=has_stopped and self._calls.is_closing(text[call.end :]),
        )


def _is_looping(tokens: Sequence[int]) -> bool:
    """With no mask to end it, a greedy model may repeat a list's items for ever."""
    last = tokens[-_LOOP_TOKENS:]
    periods = range(1, _LONGEST_LOOP + 1) if len(last) == _LOOP_TOKENS else ()
    return any(last[period:] == last[:-period] for period in periods)
