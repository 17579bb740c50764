"""Finds where the reply's last tokens occurred before, and lets what followed there vote.

This runs for every token of every request, so Numba compiles it. `index.py` owns the arrays:

- `rows` has a row for each token of the indexed texts, with the reply last. A row's links lead to
  the previous row that came after the same 6, 3, 2 or 1 words, as far as their hashes tell.
- `heads` holds the newest row for each of those chains and hashes. Row 0 stands for none.
- `trail` has a row for each token of the reply, about the guesses that were made up to there.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias, TypeVar, cast

import numba
import numpy as np
import numpy.typing as npt

from strictcall_grammars.drafts import traits as trait
from strictcall_grammars.drafts import weights as table
from strictcall_grammars.drafts.sources import Origin
from strictcall_grammars.drafts.weights import Writing

Array: TypeAlias = npt.NDArray[np.int32]
F = TypeVar("F", bound=Callable[..., object])

ORDERS = (6, 3, 2, 1)
TOKEN, PROVENANCE, FIRST_LINK = range(3)
ROW_WIDTH = FIRST_LINK + len(ORDERS)
# The row that the guess was copied from, and the length of its match. The row that would have come
# next in the last long copy, and the reply's length then. A bit for each recent guess that hit.
SOURCE, MATCHED, COPY, COPY_AT, HITS, TRAIL_WIDTH = range(6)
LONGEST_MATCH = 32
# A vote is a row of: the token, the row that it comes from, the match's length, and its factors.
CHOICE, ROW, MATCH, FIRST_FACTOR, VOTE_WIDTH = 0, 1, 2, 3, 12
NOTHING, STRING_ENDS = -1, -2  # choices that are no token

FEWEST_VOTES = 3  # with so few, text is searched only for matches of as many words

_LONG_COPY = 4  # tokens that matched
_DECISIVE = 14
_COPY_LASTS = 96  # tokens of the reply, such as the changed middle of an edit
_NEAR_COPY = 48  # rows after its end, where the copy may resume
_MORE_VOTES = 12  # than `most`: those near the last copy, and the two that need no occurrence
_VERY_RECENT, _RECENT, _WORD_HASHES = 8, 64, 1021
_LENGTH_CLASS = np.searchsorted([0, 1, 2, 3, 4, 6, 9, 14, 21, 31], np.arange(LONGEST_MATCH + 1))


def compiled(function: F, nogil: bool = False) -> F:
    try:
        return cast(F, numba.njit(function, cache=True, nogil=nogil))
    except RuntimeError:  # no folder for its cache can be written to
        return cast(F, numba.njit(function, nogil=nogil))


def compiled_without_gil(function: F) -> F:
    """For long work only. A guess is over sooner than a busy thread would give the lock back."""
    return compiled(function, nogil=True)


@compiled
def _word(rows: Array, traits: Array, row: int) -> int:
    return int(traits[rows[row, TOKEN]]) >> trait.WORD_SHIFT


@compiled
def _slot(rows: Array, heads: Array, traits: Array, end: int, order: int) -> int:
    code = order
    for row in range(end - order, end):
        code = (code * 0x9E3779B1 + _word(rows, traits, row)) & 0x7FFFFFFF
        code ^= code >> 15
    return (code * 0x85EBCA6B >> 13) & (int(heads.shape[1]) - 1)


@compiled_without_gil
def link(rows: Array, heads: Array, traits: Array, start: int, end: int) -> None:
    """Lets later searches find these rows."""
    for row in range(start, end):
        for chain, order in enumerate(ORDERS):
            slot = _slot(rows, heads, traits, row, order)
            rows[row, FIRST_LINK + chain] = heads[chain, slot]
            heads[chain, slot] = row


@compiled
def _age(distance: int) -> int:
    age = 0
    while distance >= 64 and age < table.AGES - 1:
        distance, age = distance >> 2, age + 1
    return age


@compiled_without_gil
def fill(rows: Array, start: int, tokens: Array, origin: int) -> None:
    for index, token in enumerate(tokens):
        rows[start + index, TOKEN] = token
        rows[start + index, PROVENANCE] = origin * table.AGES + _age(len(tokens) - index)


@compiled
def _catch_up(
    rows: Array,
    heads: Array,
    traits: Array,
    trail: Array,
    start: int,
    linked: int,
    confirmed: int,
    traced: int,
    written: int,
) -> None:
    """Takes note of the reply's new tokens, which the caller has put into their rows."""
    for place in range(traced, written):
        token = rows[start + place, TOKEN]
        rows[start + place, PROVENANCE] = Origin.REPLY.value * table.AGES
        before, after = trail[place], trail[place + 1]
        after[SOURCE], after[COPY], after[COPY_AT] = 0, before[COPY], before[COPY_AT]
        is_hit = before[SOURCE] > 0 and rows[before[SOURCE], TOKEN] == token
        after[HITS] = (before[HITS] << 1 | is_hit) & 0xFF
        if is_hit and before[MATCHED] >= _LONG_COPY:
            after[COPY], after[COPY_AT] = before[SOURCE] + 1, place + 1
    link(rows, heads, traits, start + linked, start + confirmed)


@compiled
def _match(rows: Array, traits: Array, row: int, end: int) -> int:
    """How many words before `row` are those before `end`."""
    for length in range(LONGEST_MATCH):
        one, other = rows[row - 1 - length, TOKEN], rows[end - 1 - length, TOKEN]
        if one != other and traits[one] >> trait.WORD_SHIFT != traits[other] >> trait.WORD_SHIFT:
            return length
    return LONGEST_MATCH


@compiled
def _agreement(rows: Array, row: int, end: int, length: int) -> int:
    """How many tokens before a mismatch are the same again, as in two records of a list."""
    same = 0
    for back in range(length + 2, min(length + 1 + table.AGREEMENTS, LONGEST_MATCH + 1)):
        same += rows[row - back, TOKEN] == rows[end - back, TOKEN]
    return same


@compiled
def _recency(rows: Array, traits: Array, end: int) -> npt.NDArray[np.uint8]:
    """For each word's hash: 2 if it is among the last few, 1 if among some more, and else 0."""
    recency = np.zeros(_WORD_HASHES, np.uint8)
    for row in range(max(0, end - _RECENT), end):
        recency[_word(rows, traits, row) % _WORD_HASHES] = 1 + (end - row <= _VERY_RECENT)
    return recency


@compiled
def _overlap(rows: Array, traits: Array, recency: npt.NDArray[np.uint8], row: int) -> int:
    """How many words around `row` the reply has used lately, which shows a shared subject."""
    shared = 0
    for near in range(row - table.OVERLAPS, row - 1):
        shared += recency[_word(rows, traits, near) % _WORD_HASHES] > 0
    return shared


@compiled
def _occurrences(
    votes: Array,
    rows: Array,
    heads: Array,
    traits: Array,
    end: int,
    copy: int,
    lag: int,
    shortest: int,
) -> int:
    """Fills in rows and lengths, longest and newest first. Returns how many."""
    count, longer, most = 0, LONGEST_MATCH + 1, len(votes) - _MORE_VOTES
    for chain, order in enumerate(ORDERS):
        row = heads[chain, _slot(rows, heads, traits, end, order)]
        for _ in range(most):
            if row == 0 or count == most:
                break
            length = _match(rows, traits, row, end)
            if order <= length < longer:
                votes[count, ROW], votes[count, MATCH], count = row, length, count + 1
            row = rows[row, FIRST_LINK + chain]
        longer = order
        # Shorter matches would be outvoted.
        if (
            order <= shortest
            or count * order >= most
            or (count and votes[:count, MATCH].max() >= _DECISIVE)
        ):
            break
    if copy and lag:
        for row in range(copy, min(copy + _NEAR_COPY, end)):
            length = _match(rows, traits, row, end)
            is_wanted = (length or row in (copy, copy + lag)) and count < len(votes) - 2
            if is_wanted and row not in votes[:count, ROW]:
                votes[count, ROW], votes[count, MATCH], count = row, length, count + 1
    return count


@compiled
def _nearness(row: int, copy: int, lag: int) -> int:
    offset = row - copy
    if copy == 0 or not -512 <= offset <= 512:
        return 0
    if offset == lag:  # the copy goes on, or tokens were replaced one for one
        return 1 if lag == 0 else 2
    return 3 if offset < 0 else 4 if offset <= 4 else 5 if offset <= _NEAR_COPY else 6


@compiled
def _shape(
    rows: Array, traits: Array, row: int, length: int, end: int, writing: int, in_string: int
) -> tuple[int, int]:
    """What the token in `row` stands for where the reply is, and a class for its weight."""
    token = rows[row, TOKEN]
    flags, is_inexact = traits[token], rows[row - 1, TOKEN] != rows[end - 1, TOKEN]
    if 0 < in_string <= length:  # the string so far is all from here
        is_quoted = traits[rows[row - in_string - 1, TOKEN]] & trait.HAS_QUOTE
        if is_quoted and flags & trait.STARTS_WITH_QUOTE:
            return STRING_ENDS, 4
    if writing == Writing.JSON_STRING.value and flags & trait.STARTS_WITH_QUOTE:
        return STRING_ENDS, 5
    if flags & trait.ENDS_REPLY or (
        writing == Writing.JSON_STRING.value and flags & trait.HAS_CONTROL
    ):
        return NOTHING, 6
    return token, is_inexact + 2 * (flags & trait.HAS_QUOTE > 0)


@compiled
def gather(
    rows: Array,
    heads: Array,
    traits: Array,
    trail: Array,
    end: int,
    written: int,
    writing: int,
    in_string: int,
    most: int,
) -> Array:
    """The votes on row `end`, each with the places of its factors among the weights. The last is
    for something else. `in_string` counts the tokens of an open string."""
    votes = np.zeros((most + _MORE_VOTES, VOTE_WIDTH), np.int32)
    lag, hits = written - trail[written, COPY_AT], trail[written, HITS]
    copy = trail[written, COPY] if lag <= _COPY_LASTS else 0
    is_hasty = most <= FEWEST_VOTES and not 0 < in_string < FEWEST_VOTES
    count = _occurrences(votes, rows, heads, traits, end, copy, lag, FEWEST_VOTES * is_hasty)
    longest = votes[:count, MATCH].max() if count else 0
    recency = _recency(rows, traits, end)
    for index in range(count):
        vote = votes[index]
        row, length = vote[ROW], vote[MATCH]
        vote[CHOICE], shape = _shape(rows, traits, row, length, end, writing, in_string)
        origin, age = divmod(rows[row, PROVENANCE], table.AGES)
        age = _age(end - row) if origin == Origin.REPLY.value else age
        shortfall = (length < longest) + (2 * length < longest)
        nearness = _nearness(row, copy, lag) * 3 + (length > 0) + (length >= _LONG_COPY)
        extent = (length > 1) + (length >= _LONG_COPY)
        rank = 0
        for earlier in range(index):
            rank += votes[earlier, CHOICE] == vote[CHOICE]
        vote[FIRST_FACTOR] = table.LENGTH + _LENGTH_CLASS[length] * 3 + shortfall
        vote[FIRST_FACTOR + 1] = table.AGE + origin * table.AGES + age
        vote[FIRST_FACTOR + 2] = table.ORIGIN + (writing * table.ORIGINS + origin) * 3 + extent
        vote[FIRST_FACTOR + 3] = table.NEARNESS + nearness
        vote[FIRST_FACTOR + 4] = table.RANK + min(
            _LENGTH_CLASS[min(rank, LONGEST_MATCH)], table.RANKS - 1
        )
        vote[FIRST_FACTOR + 5] = table.SHAPE + writing * table.SHAPES + shape
        vote[FIRST_FACTOR + 6] = table.AGREEMENT + _agreement(rows, row, end, length) * 3 + extent
        vote[FIRST_FACTOR + 7] = table.OVERLAP + _overlap(rows, traits, recency, row) * 3 + extent
        used = recency[_word(rows, traits, row) % _WORD_HASHES]
        vote[FIRST_FACTOR + 8] = table.USED + (writing * 3 + used) * 3 + extent
    turnout = _LENGTH_CLASS[min(count, LONGEST_MATCH)]
    if in_string:
        string = (writing == Writing.RAW_STRING.value) * table.LENGTHS
        string += _LENGTH_CLASS[min(in_string, LONGEST_MATCH)]
        votes[count, CHOICE], votes[count, FIRST_FACTOR] = STRING_ENDS, table.STRING_END + string
        count += 1
    record = 0
    for bit in range(8):
        record += hits >> bit & 1
    other = votes[count]
    other[CHOICE] = NOTHING
    other[FIRST_FACTOR] = table.LONGEST + writing * table.LENGTHS + _LENGTH_CLASS[longest]
    other[FIRST_FACTOR + 1] = table.RECORD + 2 * record + (hits & 1)
    other[FIRST_FACTOR + 2] = table.VOTES + turnout
    return votes[: count + 1]


@compiled
def _count(votes: Array, weights: npt.NDArray[np.float32]) -> tuple[int, float]:
    """The first vote for the choice with the most weight, and that choice's share."""
    tallies, total, best = np.zeros(len(votes)), 0.0, len(votes) - 1
    for index in range(len(votes)):
        weight = 1.0
        for factor in range(FIRST_FACTOR, VOTE_WIDTH):
            weight *= weights[votes[index, factor]]
        total += weight
        first = 0
        while votes[first, CHOICE] != votes[index, CHOICE]:
            first += 1
        if votes[first, CHOICE] != NOTHING:
            tallies[first] += weight
            best = first if tallies[first] > tallies[best] else best
    return best, tallies[best] / total


@compiled
def guess(
    rows: Array,
    heads: Array,
    traits: Array,
    trail: Array,
    weights: npt.NDArray[np.float32],
    start: int,
    linked: int,
    confirmed: int,
    traced: int,
    written: int,
    writing: int,
    in_string: int,
    most: int,
) -> tuple[int, float]:
    """The likeliest choice after the reply's `written` tokens, and its odds. The reply's rows begin
    at `start`, and the four counts are of its tokens."""
    _catch_up(rows, heads, traits, trail, start, linked, confirmed, traced, written)
    votes = gather(rows, heads, traits, trail, start + written, written, writing, in_string, most)
    best, odds = _count(votes, weights)
    trail[written, SOURCE], trail[written, MATCHED] = votes[best, ROW], votes[best, MATCH]
    return votes[best, CHOICE], odds
