"""The run-time interface: one reply's masks, token by token, with exact rollback.

Outside `Start.full_mask`, the reply is only watched. A token with which no valid reply goes on is
then accepted as a violation, after which the generation can only stop. The engine reads the same
tokens, and decides how the reply goes on.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import xgrammar

from strictcall_grammars.guard.states import State
from strictcall_grammars.masks.grammar import Grammar
from strictcall_grammars.masks.shapes import Shape, blanks_after
from strictcall_grammars.masks.thread_masks import masks_of
from strictcall_grammars.masks.value_matcher import ValueMatcher
from strictcall_grammars.masks.watching import is_in_values
from strictcall_grammars.reply_graph.markup import END
from strictcall_grammars.reply_graph.quoting import reopen_if_data
from strictcall_grammars.reply_graph.slots import Json, Raw, Thinking, raw_string
from strictcall_grammars.reply_graph.threads import Thread, Threads, expanded
from strictcall_grammars.schema.errors import DeadEndError
from strictcall_grammars.spec import FullMask, Start
from strictcall_grammars.vocabulary import Mask

_FRESH = Start()
_CLOSER_TOKENS = 8
_MATCHER_LAG = 256  # in tokens


class _Position(NamedTuple):
    """Where the reply stands. Tokens of free text leave it at the very same one."""

    threads: Threads  # none, once the reply has ended or met a violation
    shape: Shape
    is_violated: bool = False


def _open_value(threads: Threads, at: int) -> Thread | None:
    """The thread that is inside a JSON value, if there is one."""
    return next((t for t in threads if isinstance(t.place, Json) and t.mark.at < at), None)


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
    `_Position`, and `rollback` pops them, which is how rejected drafts are undone.

    A drafted token is accepted several times: when it is guessed, masked and confirmed. So what was
    rolled back is kept until another token comes, and only the first time reads the reply graph.
    """

    def __init__(self, grammar: Grammar, start: Start = _FRESH) -> None:
        self.grammar = grammar
        self.tokens: list[int] = []
        self._start, self._budget = start, start.reasoning_budget
        self._spellings = grammar.vocabulary.spellings
        masks = masks_of(grammar.vocabulary)
        self._watching, self._shapes = masks.watching, masks.shapes
        self._undone: list[tuple[int, _Position]] = []  # the next one last
        self._matcher: ValueMatcher | None = None
        self._masked: tuple[_Position | None, Mask] = None, grammar.vocabulary.stops
        # Both lists have an entry for the reply's start, and one for each token.
        self._ends = [0]
        threads = self._within_budget(grammar.graph.start(start.reasoning), 0)
        self._positions = [self._position(threads)]
        self.accept_prefix(start.written)
        threads = _bind_closing_tag(self.threads, self.at) if start.ends_value else self.threads
        # The first token may have a mask of its own, so it must lead to another position.
        first = Shape(threads, self.shape.blanks, masks.free_text.no_token, is_shared=False)
        self._positions[-1], self._start_at = _Position(threads, first), self.at

    @property
    def threads(self) -> Threads:
        return self._positions[-1].threads

    @property
    def shape(self) -> Shape:
        return self._positions[-1].shape

    @property
    def at(self) -> int:
        """The reply's length in bytes."""
        return self._ends[-1]

    @property
    def state(self) -> State | None:
        """The guard's, in a value."""
        states = (t.state for t in self.threads if isinstance(t.place, Json | Raw))
        return next((state for state in states if isinstance(state, State)), None)

    @property
    def is_stopped(self) -> bool:
        position = self._positions[-1]
        return not (position.threads or position.is_violated)

    @property
    def is_violated(self) -> bool:
        return self._positions[-1].is_violated

    @property
    def _is_fully_masked(self) -> bool:
        """Whether the whole schema masks the next token."""
        start = self._start
        return start.full_mask is FullMask.REPLY or (start.masks_next and self.at == self._start_at)

    def tokens_since(self, at: int) -> int:
        """How many tokens end after byte `at`."""
        return len(self._ends) - bisect_right(self._ends, at)

    def text(self, first_token: int = 0) -> bytes:
        return b"".join([self._spellings[token] for token in self.tokens[first_token:]])

    def _position(self, threads: Threads, blanks: bytes = b"") -> _Position:
        return _Position(threads, self._shapes.of(threads, blanks))

    def _within_budget(self, threads: Threads, at: int, coming: int = 0) -> Threads:
        """Once the reasoning has used its budget, only the threads that close it are left."""
        if self._budget is None or len(self.tokens) + coming < self._budget:
            return threads
        thought = next((t for t in threads if isinstance(t.place, Thinking)), None)
        if thought is None:
            return threads
        # A closer that is plain text may have begun.
        return [t for t in threads if t is not thought] or thought.place.exits(thought, at)

    def accept(self, token: int) -> bool:
        """Advances by `token`, or returns False and changes nothing."""
        return self.accept_valid(token) or self._accept_violation(token)

    def accept_valid(self, token: int) -> bool:
        """Advances by `token` if a valid reply can go on with it."""
        position: _Position | None
        undone, tokens = self._undone, self.tokens
        if undone and undone[-1][0] == token:
            position = undone.pop()[1]
        else:
            position = self._positions[-1]
            if not 0 <= token < len(passing := position.shape.passing):
                return False
            is_passing = passing[token] and len(tokens) + 1 != self._budget
            if not is_passing and (position := self._after(token)) is None:
                return False
            undone.clear()
        tokens.append(token)
        self._positions.append(position)
        self._ends.append(self._ends[-1] + len(self._spellings[token]))
        return True

    def _accept_violation(self, token: int) -> bool:
        """Advances by a token that breaks the schema, if the mask allowed it.

        No thread lives on. The stop token that must follow a violation is accepted here too.
        """
        vocabulary = self.grammar.vocabulary
        if self.is_stopped or not 0 <= token < vocabulary.size:
            return False
        if not self.is_violated and self._is_fully_masked:
            return False
        if not int(self.mask()[token >> 5]) >> (token & 31) & 1:
            return False
        self._undone.clear()
        self.tokens.append(token)
        self._positions.append(
            self._position(())._replace(is_violated=token not in vocabulary.stop_ids)
        )
        self._ends.append(self.at)
        return True

    def _after(self, token: int) -> _Position | None:
        graph, (before, shape, _), at = self.grammar.graph, self._positions[-1], self._ends[-1]
        if token in graph.vocabulary.stop_ids:
            may_end = any(thread.place is END for thread in expanded(before, at))
            return self._position(()) if may_end else None
        read, following = self._shapes.step(graph, before, shape, token, at)
        if not read:
            return None
        if len(self.tokens) % _MATCHER_LAG == _MATCHER_LAG - 1 and _open_value(before, at):
            self._matcher_here()  # or one step might have to feed it a whole long value
        threads, spelling = read, self._spellings[token]
        if graph.spec.format.parameter:
            threads = reopen_if_data(
                before, read, lambda: self.text() + spelling, at, graph, self._start.quoted
            )
        if self._budget is not None:
            threads = self._within_budget(threads, at + len(spelling), coming=1)
        if threads is read:
            return _Position(threads, following)
        return self._position(threads, blanks_after(shape, graph.vocabulary.texts[token], threads))

    def _matcher_here(self) -> xgrammar.GrammarMatcher:
        """For the JSON value that is open. Few masks need one, so it is fed only on demand."""
        thread = _open_value(self.threads, self.at)
        assert thread is not None and isinstance(thread.place, Json)
        matcher, tokens, positions = self._matcher, self.tokens, self._positions
        if matcher is None or matcher.start != thread.mark.at:
            # The value may start inside a token, after some markup, as in `: {"`.
            first = len(tokens) - self.tokens_since(thread.mark.at)
            text = self._spellings[tokens[first]][thread.mark.at - self._ends[first] :]
            opened = self.grammar.matcher(thread.place, thread.mark, text)
            matcher = self._matcher = ValueMatcher(opened, thread.mark.at, first + 1)
        for index in range(matcher.length, len(tokens)):
            matcher.feed(tokens[index], is_passing=positions[index + 1] is positions[index])
        return matcher.matcher

    def rollback(self, count: int) -> None:
        """Undoes the last `count` tokens."""
        tokens, positions, undone = self.tokens, self._positions, self._undone
        has_ended = not positions[-1].threads
        if count:
            undone += zip(tokens[: -count - 1 : -1], positions[: -count - 1 : -1], strict=True)
            del tokens[-count:], positions[-count:], self._ends[-count:]
        if has_ended:
            undone.clear()  # it may hold a violation, which `accept_valid` must refuse
        if self._matcher and not self._matcher.truncate(len(tokens)):
            self._matcher = None

    def accept_prefix(self, tokens: Sequence[int]) -> int:
        """Accepts tokens up to the first that breaks the schema, and says how many."""
        return len(list(takewhile(self.accept_valid, tokens)))

    def valid_prefix(self, tokens: Sequence[int]) -> list[int]:
        """The start of `tokens` that keeps to the schema."""
        count = self.accept_prefix(tokens)
        self.rollback(count)
        return list(tokens[:count])

    def fill_mask(self, mask: Mask) -> None:
        """Sets the bit of each token that may come next, and clears the others."""
        mask[:] = self.mask()

    def mask(self) -> Mask:
        """The tokens that may come next. It may be shared, so nobody may write to it."""
        position, (masked, mask) = self._positions[-1], self._masked
        if position is not masked:
            mask = self._find_mask(position)
            self._masked = position, mask
        threads = position.threads
        if threads and type(threads[0].place) is Thinking and self._may_stop_in_thought():
            return mask | self.grammar.vocabulary.stops
        return mask

    def _find_mask(self, position: _Position) -> Mask:
        threads, shape, is_violated = position
        grammar, spacing = self.grammar, shape.spacing
        if is_violated:
            return grammar.vocabulary.stops
        if not threads:
            raise DeadEndError("the reply has ended")
        if self._is_fully_masked:
            return grammar.mask(threads, self.at, spacing, True, self._matcher_here)
        if self._start.full_mask is FullMask.NOWHERE:
            return self._watching.everything(spacing)
        if shape.mask is None and any(map(is_in_values, threads)):
            shape.mask = self._watching.everything(spacing)
        if shape.mask is None:
            shape.mask = grammar.mask(threads, self.at, spacing, False, self._matcher_here)
        return shape.mask

    def _may_stop_in_thought(self) -> bool:
        """A model may forget to close its reasoning, call, and try to end the reply."""
        spec = self.grammar.graph.spec
        if not (self.tokens and spec.tools):
            return False
        last = self._spellings[self.tokens[-1]].rstrip()
        if last and last[-1] not in spec.format.last_bytes:
            return False
        is_call = self.text(-_CLOSER_TOKENS).rstrip().endswith(spec.format.endings)
        return is_call and not self._is_fully_masked
