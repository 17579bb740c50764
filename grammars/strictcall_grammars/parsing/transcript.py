"""The reply so far, kept so that the parser can go back in it."""

from __future__ import annotations

from strictcall_grammars.reply_graph.threads import Threads


class Transcript:
    """A reply as bytes, which marks point into, and as the tokens that brought them."""

    def __init__(self) -> None:
        self.reply = bytearray()
        # A list for each, since an object for each token would lengthen every garbage collection.
        self.tokens: list[int] = []
        self.starts: list[int] = []  # in the reply
        self.before: list[Threads] = []

    def add(self, token: int, text: bytes, before: Threads) -> None:
        self.tokens.append(token)
        self.starts.append(len(self.reply))
        self.before.append(before)
        self.reply += text

    def rewind(self, kept: int) -> Threads:
        """Drops all but the first `kept` tokens, and returns the threads that stood there."""
        at, threads = self.starts[kept], self.before[kept]
        del self.tokens[kept:], self.starts[kept:], self.before[kept:], self.reply[at:]
        return threads

    def text(self, start: int, end: int | None = None) -> str:
        return self.reply[start:end].decode(errors="replace")
