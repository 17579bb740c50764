"""A reply's text on its way out: stop strings, and the logprobs that go with each piece."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import dropwhile

from strictcall.events import TextDelta, TokenLogprob


class TextWriter:
    """Sends text at once, but for an end that could grow into a stop string."""

    def __init__(
        self, stops: Sequence[str], send: Callable[[TextDelta], None], keeps_stop: bool = False
    ) -> None:
        self._keeps_stop = keeps_stop
        self._stops, self._send = [text for text in stops if text], send
        self.held = ""  # may be the start of a stop string
        self.sent: list[str] = []
        self.logprobs: list[TokenLogprob] = []
        self.stop_string: str | None = None

    def add(self, text: str) -> None:
        self.held += text
        if not self._stops:
            self.flush()
            return
        if found := [(at, stop) for stop in self._stops if (at := self.held.find(stop)) >= 0]:
            at, self.stop_string = min(found)
            at += len(self.stop_string) if self._keeps_stop else 0
            self._drop_logprobs_of(self.held[at:])
            self.held = self.held[:at]
        self._release(len(self.held) if found else _start_of_partial(self.held, self._stops))

    def flush(self) -> None:
        self._release(len(self.held))

    def _release(self, length: int) -> None:
        text, self.held = self.held[:length], self.held[length:]
        if text:
            logprobs, self.logprobs = self.logprobs, []
            if not self.sent:  # the parser drops the spacing around a reply
                start = text.encode()
                logprobs = list(
                    dropwhile(
                        lambda p: p.token.isspace() and not start.startswith(p.token), logprobs
                    )
                )
            self.sent.append(text)
            self._send(TextDelta(text, logprobs))

    def _drop_logprobs_of(self, text: str) -> None:
        size = len(text.encode())
        while self.logprobs and len(self.logprobs[-1].token) <= size:
            size -= len(self.logprobs.pop().token)


def _start_of_partial(text: str, stops: Iterable[str]) -> int:
    """Where the longest end of `text` starts that more text could turn into one of `stops`."""
    start = len(text)
    for stop in stops:
        index = text.find(stop[0], max(0, len(text) - len(stop) + 1))
        while 0 <= index < start and not stop.startswith(text[index:]):
            index = text.find(stop[0], index + 1)
        if 0 <= index < start:
            start = index
    return start
