"""Output: tables on standard output, progress on standard error."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        for first, *rest in cells
    )


class Progress:
    """One line that changes on a terminal. In a log, a line for each twentieth of the work."""

    def __init__(self, label: str, total: int) -> None:
        self._label, self._total, self._done, self._start = label, total, 0, time.monotonic()

    def advance(self) -> None:
        self._done += 1
        is_live = sys.stderr.isatty() and self._done < self._total
        if is_live or self._done == self._total or not self._done % (self._total // 20 or 1):
            line = f"{self._label}: {self._done}/{self._total}"
            elapsed = time.monotonic() - self._start
            print(f"{line} in {elapsed:.0f} s", end="\r" if is_live else "\n", file=sys.stderr)


def progress(label: str, items: Iterable[T], length: int) -> Iterator[T]:
    shown = Progress(label, length)
    for item in items:
        yield item
        shown.advance()
