"""Keeps xgrammar's matcher for one JSON value in step with a reply that is rolled back."""

from __future__ import annotations

import xgrammar

from strictcall_grammars.schema.errors import DeadEndError


class ValueMatcher:
    """A matcher is mutable, unlike all else in a constraint, and it may lag behind the reply."""

    def __init__(self, matcher: xgrammar.GrammarMatcher, start: int, length: int) -> None:
        """The value starts at byte `start`, and `matcher` has read `length` tokens' worth."""
        self.matcher, self.start, self.length = matcher, start, length
        self._least = length
        self._fed: list[int] = []  # the indices in the reply of the tokens that moved it

    def feed(self, token: int, is_passing: bool) -> None:
        """A passing token, in a free string, would leave the matcher as it is."""
        if not is_passing:
            if not self.matcher.accept_token(token):
                raise DeadEndError("xgrammar refused a token that the guard took")
            self._fed.append(self.length)
        self.length += 1

    def truncate(self, length: int) -> bool:
        """Goes back to the reply's first `length` tokens, unless the value starts after them."""
        while self._fed and self._fed[-1] >= length:
            self._fed.pop()
            self.matcher.rollback(1)
        self.length = min(self.length, length)
        return length >= self._least
