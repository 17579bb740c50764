"""The run-time interface: one reply's masks, token by token, with exact rollback."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import xgrammar

from strictcall_grammars.frames.markup import END
from strictcall_grammars.frames.slots import Json, Prose, Raw, Thought
from strictcall_grammars.frames.threads import Threads, expanded
from strictcall_grammars.grammar import Grammar
from strictcall_grammars.guard.states import InString, State
from strictcall_grammars.schema.errors import DeadEndError
from strictcall_grammars.spacing import may_follow, run_after, spacing_mask
from strictcall_grammars.turn import Start
from strictcall_grammars.vocabulary import Mask

_FRESH = Start()


class _Step(NamedTuple):
    threads: Threads  # none, once the reply has ended
    at: int = 0
    blanks: bytes = b""  # the spacing that the reply ends in
    matcher: xgrammar.GrammarMatcher | None = None  # of the JSON value that is being written
    value_at: int = -1
    moved_matcher: bool = False


def _is_structure(threads: Threads) -> bool:
    """Whether whitespace here is spacing rather than text."""
    return not any(
        isinstance(t.place, Prose) or (t.place.is_free and isinstance(t.state, InString))
        for t in threads
    )


def _firm(threads: Threads, at: int) -> Threads:
    """After a misstep, the start of a closing tag is no longer data."""
    for raw in threads:
        if isinstance(raw.place, Raw) and raw.place.firm:
            # One token may have opened an empty string and begun to close it.
            closing = [t for t in threads if t is not raw and t.mark.at == raw.mark.at <= at - 2]
            closing = [thread for thread in closing if not thread.place.is_free]
            firm = raw._replace(place=raw.place.firm)
            return closing or [firm if thread is raw else thread for thread in threads]
    return threads


class Constraint:
    def __init__(self, grammar: Grammar, start: Start = _FRESH) -> None:
        self.grammar = grammar
        self.tokens: list[int] = []
        self._budget = start.reasoning_budget
        self._steps = [_Step(self._within_budget(grammar.frames.start(start.reasoning), 0))]
        if start.written:
            self.accept_prefix(start.written)
            self._steps[-1] = self._steps[-1]._replace(threads=_firm(self.threads, self.at))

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
        return not self.threads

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
        vocabulary = self.grammar.vocabulary
        before, at, blanks, matcher, value_at, _ = self._steps[-1]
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
        if not (threads := self.grammar.frames.step(before, token, at)):
            return False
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
        """Accepts tokens up to the first that is refused, and says how many."""
        return sum(1 for _ in takewhile(self.accept, tokens))

    def valid_prefix(self, tokens: Sequence[int]) -> list[int]:
        """The start of `tokens` that would be accepted."""
        count = self.accept_prefix(tokens)
        self.rollback(count)
        return list(tokens[:count])

    def fill_mask(self, mask: Mask) -> None:
        """Sets the bit of each token that may come next, and clears the others."""
        threads, at, blanks, matcher, _, _ = self._steps[-1]
        if not threads:
            raise DeadEndError("the reply has ended")
        self.grammar.fill_mask(threads, at, matcher, mask)
        if _is_structure(threads):
            mask &= spacing_mask(self.grammar.vocabulary, blanks)
        if not np.count_nonzero(mask):
            raise DeadEndError("no token can continue the reply")
