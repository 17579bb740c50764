"""The values of a JSON object that is still being written, for protocols that stream those."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic_core import from_json

Path = tuple[str | int, ...]

# Each reading starts from the top, so they get rarer as the text grows.
_GROWTH = 1.02


class PartialValue(NamedTuple):
    path: Path
    value: Any  # of a string, only what is new
    goes_on: bool


def _scalars(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _scalars(member, (*path, key))
    else:
        yield path, value


class PartialJson:
    """The text so far, and how much of its values has been given out."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._size = self._read_at = 0
        self._finished = self._sent = 0  # leaves, and characters of the next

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
        scalars = list(_scalars(value, ()))[self._finished :]
        for number, (path, value) in enumerate(scalars, 1):
            goes_on = number == len(scalars) and not is_whole
            if isinstance(value, str) and not (goes_on and len(value) <= self._sent):
                news.append(PartialValue(path, value[self._sent :], goes_on))
                self._sent = len(value)
            elif not goes_on:
                news.append(PartialValue(path, value, goes_on))
            if not goes_on:
                self._finished, self._sent = self._finished + 1, 0
        return news
