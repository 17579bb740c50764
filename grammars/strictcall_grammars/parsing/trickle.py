"""Lets out as much of a growing JSON text as no conflict is likely to take back."""

from __future__ import annotations

from strictcall_grammars import guard
from strictcall_grammars.guard.states import AfterValue, BeforeKey, InString, State, read
from strictcall_grammars.schema import Schema

_ROOM = 256  # characters. A string this near its `maxLength` waits until it is whole.
_LONG = 64  # A string with a pattern waits this long, which a date or a code never reaches.
_OUT_OF_TURN = 256  # An answer waits this long for a key that it has passed, and may come back to.


class Trickle:
    """Free text leaves as it comes. A key, a number and a string that has rules leave whole."""

    def __init__(self, schema: Schema, is_open: bool = True) -> None:
        """If not `is_open`, all of the text is held."""
        self._state: State | None = guard.start(schema.value) if is_open else None
        self._sent: list[str] = []
        self._held: list[str] = []
        self._string_chars = self._chars_out_of_turn = 0

    @property
    def sent(self) -> str:
        return "".join(self._sent)

    @property
    def held(self) -> str:
        return "".join(self._held)

    def feed(self, text: str) -> str:
        """What may leave now."""
        self._held.append(text)
        state = self._state = read(self._state, text.encode())[0]
        self._string_chars = self._string_chars + len(text) if isinstance(state, InString) else 0
        if self._waits_for_a_key(state, len(text)):
            return ""
        if isinstance(state, InString) and self._is_free(state):
            ready = self.held
        elif isinstance(state, AfterValue) and self.held.rstrip().endswith('"'):
            return ""  # the model may have meant that quote as a part of its string
        elif isinstance(state, AfterValue | BeforeKey):
            ready = self.held.rstrip(", \t\r\n")  # the next member may yet be left out
        else:
            return ""
        self._held = [self.held[len(ready) :]]
        self._sent.append(ready)
        return ready

    def _waits_for_a_key(self, state: State | None, characters: int) -> bool:
        has_passed = guard.has_passed_a_key(state)
        if has_passed or 0 < self._chars_out_of_turn <= _OUT_OF_TURN:
            self._chars_out_of_turn += characters
        else:
            self._chars_out_of_turn = 0
        return 0 < self._chars_out_of_turn <= _OUT_OF_TURN

    def _is_free(self, state: InString) -> bool:
        if state.opening.is_key or state.pending:
            return False
        return any(
            node.room(state.length) > _ROOM
            and (node.automaton.takes_all or self._string_chars > _LONG)
            for node, _ in state.cursors
        )
