"""The reply so far, kept so that the parser can go back in it."""

from __future__ import annotations

from typing import NamedTuple

from strictcall_grammars.reply_graph.threads import Threads


class FedToken(NamedTuple):
    """A token, with all that it takes to go back to just before it."""

    token: int
    at: int  # where it starts in the reply
    before: Threads


class Transcript:
    """A reply as bytes, which marks point into, and as the tokens that brought them."""

    def __init__(self) -> None:
        self.reply = bytearray()
        self.fed: list[FedToken] = []

    def add(self, token: int, text: bytes, before: Threads) -> None:
        self.fed.append(FedToken(token, len(self.reply), before))
        self.reply += text

    def rewind(self, kept: int) -> Threads:
        """Drops all but the first `kept` tokens, and returns the threads that stood there."""
        _, at, threads = self.fed[kept]
        del self.fed[kept:], self.reply[at:]
        return threads

    def text(self, start: int, end: int | None = None) -> str:
        return self.reply[start:end].decode(errors="replace")
