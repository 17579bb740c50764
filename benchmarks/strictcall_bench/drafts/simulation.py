"""Speculative decoding with no weights: the model is a reply that is known beforehand."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol


class Proposer(Protocol):
    """For one reply."""

    def propose(self, new_tokens: Sequence[int], limit: int) -> list[int]:
        """The draft that follows what the last pass has written."""


class Pass(NamedTuple):
    """One forward pass, which verifies `draft` and writes `reply[start:end]`."""

    draft: Sequence[int]
    start: int
    end: int


def accepted(draft: Sequence[int], reply: Sequence[int], start: int) -> int:
    """How many of the draft's first tokens the reply has at `start`."""
    most = min(len(draft), len(reply) - start)
    return next((n for n in range(most) if draft[n] != reply[start + n]), most)


def verify(draft: Sequence[int], reply: Sequence[int], start: int) -> Pass:
    """A pass writes the draft as far as it is right, and then one token more."""
    return Pass(draft, start, min(start + accepted(draft, reply, start) + 1, len(reply)))


def passes(reply: Sequence[int], proposer: Proposer, limit: int) -> Iterator[Pass]:
    """The proposer learns of a pass's tokens only when the next pass is asked for."""
    last = verify((), reply, 0)  # the prompt's pass has no draft
    yield last
    while last.end < len(reply):
        last = verify(proposer.propose(reply[last.start : last.end], limit), reply, last.end)
        yield last
