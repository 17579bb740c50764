"""Reads JSON as a model writes it without masks: with Python's words and quotes, raw line breaks,
stray commas and bare text such as `1/2`, which is kept as a string."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from strictcall_grammars.formats.format import PYTHON_WORDS
from strictcall_grammars.schema.nodes import MAX_VALUE_DEPTH
from strictcall_grammars.wanted.values import MISSING, Numeral, Path, dumps

_SPACING = re.compile(r"\s*")
_STRING = re.compile(r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'""", re.DOTALL)
_ESCAPE = re.compile(r'\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt\'])|["\\]')
_BEGUN_ESCAPE = re.compile(r"(?:\\u[dD][89abAB]\w\w)?(?:\\(?:u\w{0,3})?)?[\udc80-\udcff]{0,3}\Z")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,9})?")
_BARE_ITEM = re.compile(r'[^,\[\]{}"<\n]+')
_BARE_MEMBER = re.compile(r'[^,\[\]{}"<\n]+(?:(?<=\d),\d[^,\[\]{}"<\n]*)*')  # such as 1,000
_WORDS = {spelled: json.loads(word) for word, p in PYTHON_WORDS.items() for spelled in (word, p)}
_MEND = {'"': r"\"", "\\": "\\\\", r"\'": "'"}


class Progress(Enum):
    """How far a text gets as a call or a JSON value, whatever the schema says."""

    WHOLE = auto()
    UNFINISHED = auto()  # more text may complete it
    BROKEN = auto()


@dataclass
class LooseValue:
    value: Any = MISSING  # short of `WHOLE`, as far as it was written
    progress: Progress = Progress.WHOLE
    end: int = 0
    repeats: list[tuple[Path, Any]] = field(default_factory=list)  # keys given again, otherwise

    def add(self, members: dict[str, Any], path: Path, key: str, value: Any) -> None:
        if dumps(members.setdefault(key, value)) != dumps(value):
            self.repeats.append(((*path, key), value))


class _StopError(Exception):
    pass


def read_json(text: str, is_last: bool = True) -> LooseValue:
    """The value that `text` starts with. With `is_last`, no more text will come."""
    reader = LooseReader(text, is_last)
    return reader.read(lambda keep: reader.value((), keep, _BARE_MEMBER))


class LooseReader:
    """Reads one text. Each method that reads a value hands it to `keep` as soon as it begins."""

    def __init__(self, text: str, is_last: bool) -> None:
        self._text, self._is_last, self.reading = text, is_last, LooseValue()

    def read(self, read_root: Callable[[Any], None]) -> LooseValue:
        root: list[Any] = []
        try:
            read_root(root.append)
        except _StopError as stop:
            self.reading.progress = stop.args[0]
        self.reading.value = root[0] if root else MISSING
        return self.reading

    def _stop(self, is_at_end: bool) -> _StopError:
        may_go_on = is_at_end and not self._is_last
        return _StopError(Progress.UNFINISHED if may_go_on else Progress.BROKEN)

    def _match(self, regex: re.Pattern[str]) -> str:
        match = regex.match(self._text, self.reading.end)
        self.reading.end = match.end() if match else self.reading.end
        return match[0] if match else ""

    def _peek(self) -> str:
        self._match(_SPACING)
        if self.reading.end == len(self._text):
            raise self._stop(is_at_end=True)
        return self._text[self.reading.end]

    def _takes(self, character: str) -> bool:
        is_next = self._peek() == character
        self.reading.end += is_next
        return is_next

    def _is_string_next(self) -> bool:
        return self._peek() in "\"'"

    def _string(self, keep_start: Any = None) -> str:
        is_opened = self._peek() in "\"'"
        if written := self._match(_STRING):
            return self._unescaped(written[1:-1])
        if keep_start and (start := _BEGUN_ESCAPE.sub("", self._text[self.reading.end + 1 :])):
            keep_start(self._unescaped(start))
        raise self._stop(is_at_end=is_opened)

    def _unescaped(self, written: str) -> str:
        body = _ESCAPE.sub(lambda match: _MEND.get(match[0], match[0]), written)
        return self._unicode(json.loads(f'"{body}"', strict=False))

    def _unicode(self, text: str) -> str:
        if re.search("[\ud800-\udfff]", text):
            raise self._stop(is_at_end=False)
        return text

    def value(self, path: Path, keep: Any, bare: re.Pattern[str]) -> None:
        """A value is kept even if it breaks off, since its start may show what is at fault."""
        if len(path) > MAX_VALUE_DEPTH:
            raise self._stop(is_at_end=False)
        if self._takes("["):
            keep(items := list[Any]())
            self._each("]", lambda: self.value((*path, len(items)), items.append, _BARE_ITEM))
        elif self._takes("{"):
            keep(members := dict[str, Any]())
            self._each("}", lambda: self._member(members, path))
        elif self._is_string_next():
            keep(self._string(keep))
        else:
            word = self._match(bare).strip()
            is_at_end = self._text[self.reading.end :] in ("", ",")
            if word := self._unicode(_BEGUN_ESCAPE.sub("", word) if is_at_end else word):
                keep(Numeral(word) if _NUMBER.fullmatch(word) else _WORDS.get(word, word))
            if not word or (is_at_end and (path or not self._is_last)):
                raise self._stop(is_at_end)

    def _each(self, closer: str, read_one: Any) -> None:
        while not self._takes(closer):
            read_one()
            if not self._takes(",") and self._peek() != closer:
                raise self._stop(is_at_end=False)

    def _member(self, members: dict[str, Any], path: Path) -> None:
        self._keyed(members, path, self._string(), ":", _BARE_MEMBER)

    def _keyed(
        self, members: dict[str, Any], path: Path, key: str, sign: str, bare: re.Pattern[str]
    ) -> None:
        if not self._takes(sign):
            raise self._stop(is_at_end=False)
        with self._adding(members, path, key) as keep:
            self.value((*path, key), keep, bare)

    @contextmanager
    def _adding(self, members: dict[str, Any], path: Path, key: str) -> Iterator[Any]:
        found = list[Any]()
        try:
            yield found.append
        finally:
            if found:
                self.reading.add(members, path, key, found[0])
