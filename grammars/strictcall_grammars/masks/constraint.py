"""The run-time interface: one reply's masks, token by token, with exact rollback.

Outside `Start.full_mask`, the masks hold the model only to form. A token that breaks the schema is
then accepted as a departure, after which the generation can only stop. The engine reads the same
tokens, and decides how the reply goes on.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import xgrammar

from strictcall_grammars.guard.states import InString, State
from strictcall_grammars.masks.grammar import Grammar
from strictcall_grammars.masks.spacing import may_follow, run_after, spacing_mask
from strictcall_grammars.masks.thread_masks import masks_of
from strictcall_grammars.reply_graph.markup import END
from strictcall_grammars.reply_graph.quoting import unless_data
from strictcall_grammars.reply_graph.slots import Json, Prose, Raw, Thought, raw_string
from strictcall_grammars.reply_graph.threads import Threads, call_start, expanded
from strictcall_grammars.schema.errors import DeadEndError
from strictcall_grammars.spec import FullMask, Start
from strictcall_grammars.vocabulary import Mask

_FRESH = Start()
_CLOSER_TOKENS = 8


class _Step(NamedTuple):
    threads: Threads  # none, once the reply has ended or departed
    at: int = 0
    blanks: bytes = b""  # the spacing that the reply ends in
    matcher: xgrammar.GrammarMatcher | None = None  # of the JSON value that is being written
    value_at: int = -1
    moved_matcher: bool = False
    has_departed: bool = False


def _is_structure(threads: Threads) -> bool:
    """Whether whitespace here is spacing rather than text."""
    return not any(
        isinstance(t.place, Prose) or (t.place.is_free and isinstance(t.state, InString))
        for t in threads
    )


def _firm(threads: Threads, at: int) -> Threads:
    """After a misstep, a closing tag is no longer data: the one just written, or else the next."""
    raw = raw_string(threads)
    if raw is None or not isinstance(raw.place, Raw) or raw.place.firm is None:
        return threads
    closing = [t for t in threads if not t.place.is_free and t.mark.at < at - 1]
    return closing or [raw._replace(place=raw.place.firm) if t is raw else t for t in threads]


class Constraint:
    def __init__(self, grammar: Grammar, start: Start = _FRESH) -> None:
        self.grammar = grammar
        self.tokens: list[int] = []
        self._start, self._budget = start, start.reasoning_budget
        self._departures = masks_of(grammar.vocabulary).departures
        if start.settled:
            self.tokens += start.written[: start.settled.tokens]
            at = len(self._text())
            self._steps = [_Step(grammar.graph.after_call(start.settled.overshoot, at), at)]
        else:
            self._steps = [_Step(self._within_budget(grammar.graph.start(start.reasoning), 0))]
        self.accept_prefix(start.written[len(self.tokens) :])
        if start.ends_value:
            self._steps[-1] = self._steps[-1]._replace(threads=_firm(self.threads, self.at))
        self._start_at = self.at

    @property
    def threads(self) -> Threads:
        return self._steps[-1].threads

    @property
    def at(self) -> int:
        """The reply's length in bytes."""
        return self._steps[-1].at

    @property
    def state(self) -> State | None:
        """The guard's, in a value."""
        return next((t.state for t in self.threads if isinstance(t.place, Json | Raw)), None)

    @property
    def is_stopped(self) -> bool:
        return not (self.threads or self.has_departed)

    @property
    def has_departed(self) -> bool:
        return self._steps[-1].has_departed

    @property
    def _is_fully_masked(self) -> bool:
        match self._start.full_mask:
            case FullMask.TOKEN:
                return self.at == self._start_at
            case FullMask.CALL:
                starts = (call_start(t.mark) for t in expanded(self.threads, self.at))
                return not any(start and start.at > self._start_at for start in starts)
        return self._start.full_mask is FullMask.REPLY

    def _text(self, first_token: int = 0) -> bytes:
        spellings = self.grammar.vocabulary.spellings
        return b"".join([spellings[token] for token in self.tokens[first_token:]])

    def _within_budget(self, threads: Threads, at: int) -> Threads:
        if self._budget is None or len(self.tokens) < self._budget:
            return threads
        thought = next((t for t in threads if isinstance(t.place, Thought)), None)
        if thought is None:
            return threads
        # A closer that is plain text may have begun.
        return [t for t in threads if t is not thought] or thought.place.exits(thought, at)

    def accept(self, token: int) -> bool:
        """Advances by `token`, or returns False and changes nothing."""
        if self._follow(token):
            return True
        vocabulary = self.grammar.vocabulary
        if self.is_stopped or not 0 <= token < vocabulary.size:
            return False
        if not self.has_departed and self._is_fully_masked:
            return False
        self.fill_mask(mask := np.empty_like(vocabulary.stops))
        if not int(mask[token >> 5]) >> (token & 31) & 1:
            return False
        self.tokens.append(token)
        self._steps.append(_Step((), self.at, has_departed=token not in vocabulary.stop_ids))
        return True

    def _follow(self, token: int) -> bool:
        """Advances by `token` if a valid reply can go on with it."""
        vocabulary = self.grammar.vocabulary
        before, at, blanks, matcher, value_at, _, _ = self._steps[-1]
        if token in vocabulary.stop_ids:
            if not any(thread.place is END for thread in expanded(before, at)):
                return False
            self.tokens.append(token)
            self._steps.append(_Step((), at))
            return True
        if not 0 <= token < vocabulary.size:
            return False
        text, end = vocabulary.texts[token], at + len(vocabulary.spellings[token])
        if text[:1].isspace() and _is_structure(before) and not may_follow(blanks, text):
            return False
        if not (threads := self.grammar.graph.step(before, token, at)):
            return False
        threads = unless_data(
            before,
            threads,
            lambda: self._text() + vocabulary.spellings[token],
            at,
            self.grammar.graph,
            self._start.quoted,
        )
        blanks = run_after(blanks, text) if text[-1:].isspace() and _is_structure(threads) else b""
        step = _Step(threads, end, blanks)
        for place, _, mark, _ in threads:
            if isinstance(place, Json) and mark.at < end:
                if matcher is not None and mark.at == value_at:
                    matched = matcher if matcher.accept_token(token) else None
                else:
                    matched = self.grammar.matcher(place, mark, text[mark.at - at :])
                if matched is None:
                    return False
                step = _Step(threads, end, blanks, matched, mark.at, matched is matcher)
                break
        self.tokens.append(token)
        if self._budget is not None:
            step = step._replace(threads=self._within_budget(threads, end))
        self._steps.append(step)
        return True

    def rollback(self, count: int) -> None:
        for _ in range(count):
            self.tokens.pop()
            step = self._steps.pop()
            if step.matcher is not None and step.moved_matcher:
                step.matcher.rollback(1)

    def accept_prefix(self, tokens: Sequence[int]) -> int:
        """Accepts tokens up to the first that breaks the schema, and says how many."""
        return sum(1 for _ in takewhile(self._follow, tokens))

    def valid_prefix(self, tokens: Sequence[int]) -> list[int]:
        """The start of `tokens` that keeps to the schema."""
        count = self.accept_prefix(tokens)
        self.rollback(count)
        return list(tokens[:count])

    def fill_mask(self, mask: Mask) -> None:
        """Sets the bit of each token that may come next, and clears the others."""
        threads, at, blanks, matcher, _, _, has_departed = self._steps[-1]
        vocabulary, spec = self.grammar.vocabulary, self.grammar.graph.spec
        if has_departed:
            mask[:] = vocabulary.stops
            return
        if not threads:
            raise DeadEndError("the reply has ended")
        if self._is_fully_masked:
            self.grammar.fill_mask(threads, at, matcher, mask)
        elif (covering := self._departures.covering(threads, spec)) is not None:
            mask[:] = covering
        else:
            self.grammar.fill_mask(threads, at, matcher, mask)
            self._departures.widen(mask, threads, at, spec)
            if spec.tools and isinstance(threads[0].place, Thought) and self._ends_like_a_call():
                mask |= vocabulary.stops
        if _is_structure(threads):
            mask &= spacing_mask(vocabulary, blanks)
        if not np.count_nonzero(mask):
            raise DeadEndError("no token can continue the reply")

    def _ends_like_a_call(self) -> bool:
        """A model may forget to close its reasoning, call, and try to end the turn."""
        return self._text(-_CLOSER_TOKENS).rstrip().endswith(self.grammar.graph.spec.format.endings)
