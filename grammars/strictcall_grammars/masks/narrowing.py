"""Clears from xgrammar's mask the tokens that the guard refuses.

xgrammar knows a value's syntax and types. It does not know lengths, patterns, bounds or which keys
have been used, so its mask allows too much. The guard knows all of that, but stepping it through
one token takes microseconds: a mask can afford dozens of tokens, and not 150,000. So narrowing has
three stages, and only the last runs the guard.

1. *Sift.* Array operations settle most tokens at once, and leave a few in doubt.
2. *Group.* Of those, tokens that must fare alike are put together (`token_groups`).
3. *Try.* The guard reads one token of each group. If it refuses, the whole group is cleared.

Say that `code` must match `^[a-z]{3}$` and is the only key, and the reply so far is `{"code": "ab`.
To xgrammar this is any string, so its mask has nearly every token.

1. The pattern's automaton runs over the whole vocabulary. Of the tokens that leave the string
   open, it keeps `c` and `x`, and clears `cd` and `7`. Those that close the string stay in doubt,
   because what follows the quote matters too.
2. `c"}` and `x"}` both complete the pattern and have the same tail, so they are one group. `c",`
   and `x",` are another. All that close the string too early or too late, like `"}`, are a third.
3. The guard takes `c"}`. It refuses `c",`, since no key is left to follow the comma, and it refuses
   `"}`. So one try for each group settles all the closing tokens, however many there are.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from strictcall_grammars.guard.states import InString, State, read
from strictcall_grammars.masks.fixed_tokens import FixedTokens
from strictcall_grammars.masks.string_tokens import ESCAPE_ONLY, StringTokens, json_rows
from strictcall_grammars.masks.token_groups import Group, TokenGroups
from strictcall_grammars.masks.trie import Trie
from strictcall_grammars.reply_graph import threads
from strictcall_grammars.reply_graph.slots import Json, Role
from strictcall_grammars.reply_graph.threads import Thread
from strictcall_grammars.vocabulary import Mask, Vocabulary

# Where some text leads. Inside the value, the guard's state says all, and is quicker to step than
# a thread. A token may also run past the value's end into markup, which takes the graph's threads.
_Position: TypeAlias = State | list[Thread]


class _Trial:
    """Tries texts from one thread's position. A start that several share is read only once."""

    def __init__(self, thread: Thread, place: Json, state: State) -> None:
        self._place, self._mark, self._is_member = place, thread.mark, place.role is Role.MEMBER
        # Only the graph knows that a bare number may end with no byte to close it.
        start: _Position = [thread] if place.is_bare(state) else state
        self._reached: dict[bytes, _Position | None] = {b"": start}

    def after(self, chunks: Iterable[bytes]) -> _Position | None:
        """None if the text is refused."""
        reached = self._reached
        text, position = b"", reached[b""]
        for chunk in chunks:
            if (text := text + chunk) not in reached:
                reached[text] = None if position is None else self._advance(position, chunk)
            position = reached[text]
        return position

    def _advance(self, position: _Position, chunk: bytes) -> _Position | None:
        # Offsets in the reply only label marks, which a trial throws away, so 0 will do.
        if isinstance(position, list):
            return list(threads.read(position, chunk, 0)) or None
        state, rest = read(position, chunk, self._is_member)
        if state is None or not self._place.is_past(state):
            return state
        return list(threads.read(self._place.after(state, self._mark, 0), rest, 0)) or None


class Narrower:
    """The three stages, with the tables that they need of one vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._groups = vocabulary, TokenGroups(vocabulary)
        # By what is pending in the string: nothing, or the backslash of an escape.
        self._tables = {
            pending: StringTokens(vocabulary, json_rows(vocabulary, pending))
            for pending in (b"", b"\\")
        }
        written = Trie((text, token) for token, text in enumerate(vocabulary.texts))
        self.fixed = FixedTokens(vocabulary, written)
        self._escape_only = vocabulary.mask_where(ESCAPE_ONLY.fullmatch)
        self._not_blank = ~vocabulary.blanks

    def narrow(self, thread: Thread, place: Json, mask: Mask) -> None:
        """Changes `mask`, which is xgrammar's for the value that `thread` is in."""
        state = thread.state
        assert isinstance(state, State)
        if isinstance(state, InString):
            table = self._tables.get(state.pending)
            in_doubt = self._sift_string(state, table, mask)
            groups = self._groups.inside_string(in_doubt, state, table)
        else:
            in_doubt = self._sift_spacing(thread, place, mask)
            groups = self._groups.outside_string(in_doubt)
        self._clear_refused(groups, _Trial(thread, place, state), mask)

    def _sift_spacing(self, thread: Thread, place: Json, mask: Mask) -> Mask:
        """Outside a string, all whitespace fares as one space does. Returns what is in doubt."""
        if not place.feed(thread, ord(" "), 0):
            mask &= self._not_blank
        return mask & self._not_blank

    def _sift_string(self, state: InString, table: StringTokens | None, mask: Mask) -> Mask:
        """Clears the text that no branch of the string can take. Returns what is in doubt."""
        vocabulary = self._vocabulary
        if state.takes_any(vocabulary.longest):
            return mask & (table.closing_mask if table else vocabulary.quotes)
        fixed = self.fixed.after(state.fixed.parts, state.raw) if state.fixed else 0
        if table is None:  # in the middle of a character, or of a \u escape
            if state.pending.startswith(b"\\"):
                # Thousands of words start with a hex digit. Such a word takes two tokens here.
                mask &= self._escape_only | fixed if state.cursors else fixed
            elif not state.cursors:
                mask &= vocabulary.quotes | fixed
            return mask if state.cursors else mask & vocabulary.quotes
        if not state.cursors:  # only a fixed string can close
            closers = (t for rest in state.named_rests(table.bodies) for t in table.bodies[rest])
            mask &= vocabulary.mask_of(closers) | fixed
        allowed, risky = table.closing_mask | fixed, list[int]()
        for node, position in state.cursors:
            allowed |= table.reading(node, position, state.length).goes_on
            # The automaton does not know the strings that are ruled out one by one.
            risky += table.leading_to(node.blocked(state.text, state.opening.avoid))
        mask &= allowed
        return mask & (
            table.closing_mask | vocabulary.mask_of(risky) if risky else table.closing_mask
        )

    def _clear_refused(self, groups: list[Group], trial: _Trial, mask: Mask) -> None:
        # Through a memoryview, changing one word makes no numpy scalar.
        words, stack = mask.data.cast("B").cast("I"), list(groups)
        while stack:
            group = stack.pop()
            if group.head and (smaller := self._split(group, trial)):
                stack += smaller
            elif trial.after(group.chunks) is None:
                for word, bits in group.words:
                    words[word] &= ~bits

    def _split(self, group: Group, trial: _Trial) -> list[Group] | None:
        """For a group that opens a string, whose rules are known only once the guard is in it."""
        opened = trial.after(group.head)
        if opened is None:
            return None  # all its members are refused before they differ
        return self._groups.split(group, opened if isinstance(opened, InString) else None)
