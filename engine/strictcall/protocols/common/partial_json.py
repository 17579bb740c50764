"""The values of a JSON object that is still being written, for protocols that stream those."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from pydantic_core import from_json

Path = tuple[str | int, ...]
_Position = tuple[int, ...]  # as a path, with each key's number in its object

# Each reading starts from the top, so they get rarer as the text grows.
_GROWTH = 1.02


class PartialValue(NamedTuple):
    path: Path
    value: Any  # of a string, only what is new
    goes_on: bool


def _scalars(
    value: Any, start: _Position, path: Path = (), position: _Position = ()
) -> Iterator[tuple[Path, _Position, Any]]:
    """Those from `start` on."""
    if not isinstance(value, dict | list):
        yield path, position, value
        return
    first = start[0] if start else 0
    members = value.items() if isinstance(value, dict) else enumerate(value)
    for number, (key, member) in enumerate(islice(members, first, None), first):
        inner = start[1:] if number == first else ()
        yield from _scalars(member, inner, (*path, key), (*position, number))


class PartialJson:
    """The text so far, and how much of its values has been given out."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._size = self._read_at = 0
        self._open: _Position = ()  # of the first value that may be unfinished
        self._sent = 0  # characters of that value

    def feed(self, text: str) -> list[PartialValue]:
        self._pieces.append(text)
        self._size += len(text)
        return self._read(is_whole=False) if self._size > self._read_at * _GROWTH else []

    def finish(self) -> list[PartialValue]:
        return self._read(is_whole=True)

    def _read(self, is_whole: bool) -> list[PartialValue]:
        self._read_at, news = self._size, []
        try:
            value = from_json("".join(self._pieces), allow_partial="trailing-strings")
        except ValueError:  # it ends in the middle of an escape
            return []
        scalars = list(_scalars(value, self._open))
        for number, (path, position, value) in enumerate(scalars, 1):
            self._open = position
            goes_on = number == len(scalars) and not is_whole
            if isinstance(value, str) and not (goes_on and len(value) <= self._sent):
                news.append(PartialValue(path, value[self._sent :], goes_on))
                self._sent = len(value)
            elif not goes_on:
                news.append(PartialValue(path, value, goes_on))
            if not goes_on:
                self._sent = 0
        return news
