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
from strictcall_grammars.reply_graph.quoting import reopen_if_data
from strictcall_grammars.reply_graph.slots import Json, Prose, Raw, Thinking, raw_string
from strictcall_grammars.reply_graph.threads import Mark, Threads, call_start, expanded
from strictcall_grammars.schema.errors import DeadEndError
from strictcall_grammars.spec import FullMask, Start
from strictcall_grammars.vocabulary import Mask

_FRESH = Start()
_CLOSER_TOKENS = 8


class _OpenValue(NamedTuple):
    """The JSON value that is being written, and xgrammar's matcher for it.

    A matcher is mutable, unlike all else in a `_Step`. The token that starts a value makes one of
    these, and each later token of the value advances the matcher and passes the same object on.
    So two steps in a row share it exactly when the second has moved the matcher.
    """

    matcher: xgrammar.GrammarMatcher
    start: int  # in the reply's bytes


class _Step(NamedTuple):
    """Where the reply stands after one token."""

    threads: Threads  # none, once the reply has ended or departed
    at: int  # the reply's length in bytes
    blanks: bytes = b""  # the spacing that the reply ends in
    value: _OpenValue | None = None
    has_departed: bool = False


def _is_structure(threads: Threads) -> bool:
    """Whether whitespace here is spacing rather than text."""
    return not any(
        isinstance(t.place, Prose) or (t.place.is_free and isinstance(t.state, InString))
        for t in threads
    )


def _bind_closing_tag(threads: Threads, at: int) -> Threads:
    """Makes a closing tag end the raw string, where it could otherwise be read as data.

    After `a.txt</arg_value>` there are two threads: one has closed the string, and one has taken
    the tag as more of it. Once the parser has found that the model meant to close there, only the
    first may live. If the tag has not been written yet, the string's next tag binds.
    """
    raw = raw_string(threads)
    if raw is None or not isinstance(raw.place, Raw) or raw.place.binding is None:
        return threads
    # One byte of markup, such as a line break, does not show that a tag has begun.
    in_tag = [t for t in threads if not t.place.is_free and t.mark.at < at - 1]
    return in_tag or [raw._replace(place=raw.place.binding) if t is raw else t for t in threads]


class Constraint:
    """One generation's place in a `Grammar`: what a `GrammarMatcher` is to xgrammar.

    Call `fill_mask` before sampling, and `accept` with the sampled token. Each token pushes a
    `_Step`, and `rollback` pops them, which is how rejected drafts are undone.

    A token must pass the reply graph, whose threads carry the guard, and in a JSON value it must
    pass xgrammar's matcher too.
    """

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
            self._steps = [_Step(self._within_budget(grammar.graph.start(start.reasoning), 0), 0)]
        self.accept_prefix(start.written[len(self.tokens) :])
        if start.ends_value:
            bound = _bind_closing_tag(self.threads, self.at)
            self._steps[-1] = self._steps[-1]._replace(threads=bound)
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
        states = (t.state for t in self.threads if isinstance(t.place, Json | Raw))
        return next((state for state in states if isinstance(state, State)), None)

    @property
    def is_stopped(self) -> bool:
        return not (self.threads or self.has_departed)

    @property
    def has_departed(self) -> bool:
        return self._steps[-1].has_departed

    @property
    def _is_fully_masked(self) -> bool:
        """Whether the whole schema masks the next token, and not only form."""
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
        """Once the reasoning has used its budget, only the threads that close it are left."""
        if self._budget is None or len(self.tokens) < self._budget:
            return threads
        thought = next((t for t in threads if isinstance(t.place, Thinking)), None)
        if thought is None:
            return threads
        # A closer that is plain text may have begun.
        return [t for t in threads if t is not thought] or thought.place.exits(thought, at)

    def accept(self, token: int) -> bool:
        """Advances by `token`, or returns False and changes nothing."""
        return self._accept_valid(token) or self._accept_departure(token)

    def _accept_valid(self, token: int) -> bool:
        """Advances by `token` if a valid reply can go on with it."""
        vocabulary = self.grammar.vocabulary
        if token in vocabulary.stop_ids:
            step = self._after_stop()
        else:
            step = self._after_text(token) if 0 <= token < vocabulary.size else None
        if step is None:
            return False
        self.tokens.append(token)
        if self._budget is not None:
            step = step._replace(threads=self._within_budget(step.threads, step.at))
        self._steps.append(step)
        return True

    def _accept_departure(self, token: int) -> bool:
        """Advances by a token that breaks the schema, if the mask for form allowed it.

        No thread lives on. The stop token that must follow a departure is accepted here too.
        """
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

    def _after_stop(self) -> _Step | None:
        may_end = any(thread.place is END for thread in expanded(self.threads, self.at))
        return _Step((), self.at) if may_end else None

    def _after_text(self, token: int) -> _Step | None:
        """Asks the bound on spacing, then the graph, and last the matcher, which would move."""
        graph, vocabulary = self.grammar.graph, self.grammar.vocabulary
        before, at, blanks, _, _ = self._steps[-1]
        text, spelling = vocabulary.texts[token], vocabulary.spellings[token]
        if text[:1].isspace() and _is_structure(before) and not may_follow(blanks, text):
            return None
        if not (threads := graph.step(before, token, at)):
            return None
        if graph.spec.format.parameter:
            threads = reopen_if_data(
                before, threads, lambda: self._text() + spelling, at, graph, self._start.quoted
            )
        blanks = run_after(blanks, text) if text[-1:].isspace() and _is_structure(threads) else b""
        end = at + len(spelling)
        for place, _, mark, _ in threads:
            if isinstance(place, Json) and mark.at < end:  # the reply ends inside a JSON value
                value = self._match(token, place, mark)
                return _Step(threads, end, blanks, value) if value else None
        return _Step(threads, end, blanks)

    def _match(self, token: int, place: Json, mark: Mark) -> _OpenValue | None:
        """Feeds `token` to the matcher of the value that starts at `mark`. None if it refuses."""
        _, at, _, value, _ = self._steps[-1]
        if value is not None and value.start == mark.at:
            return value if value.matcher.accept_token(token) else None
        # The value starts in this token, perhaps after some markup, as in `: {"`.
        text = self.grammar.vocabulary.texts[token][mark.at - at :]
        matcher = self.grammar.matcher(place, mark, text)
        return None if matcher is None else _OpenValue(matcher, mark.at)

    def rollback(self, count: int) -> None:
        """Undoes the last `count` tokens."""
        for _ in range(count):
            self.tokens.pop()
            value = self._steps.pop().value
            if value is not None and value is self._steps[-1].value:
                value.matcher.rollback(1)

    def accept_prefix(self, tokens: Sequence[int]) -> int:
        """Accepts tokens up to the first that breaks the schema, and says how many."""
        return sum(1 for _ in takewhile(self._accept_valid, tokens))

    def valid_prefix(self, tokens: Sequence[int]) -> list[int]:
        """The start of `tokens` that keeps to the schema."""
        count = self.accept_prefix(tokens)
        self.rollback(count)
        return list(tokens[:count])

    def fill_mask(self, mask: Mask) -> None:
        """Sets the bit of each token that may come next, and clears the others."""
        threads, at, blanks, value, has_departed = self._steps[-1]
        matcher = value.matcher if value else None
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
            if spec.tools and isinstance(threads[0].place, Thinking) and self._ends_like_a_call():
                mask |= vocabulary.stops
        if _is_structure(threads):
            mask &= spacing_mask(vocabulary, blanks)
        if not np.count_nonzero(mask):
            raise DeadEndError("no token can continue the reply")

    def _ends_like_a_call(self) -> bool:
        """A model may forget to close its reasoning, call, and try to end the reply."""
        return self._text(-_CLOSER_TOKENS).rstrip().endswith(self.grammar.graph.spec.format.endings)
