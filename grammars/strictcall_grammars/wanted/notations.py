"""Reads a call's arguments in another notation than JSON, as a model writes them without masks."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from strictcall_grammars.formats.format import SIGNS
from strictcall_grammars.formats.notations import Brackets, Elements, Notation
from strictcall_grammars.formats.regexes import regex_of
from strictcall_grammars.formats.tags import LONGEST_SEQUENCE
from strictcall_grammars.schema.nodes import MAX_VALUE_DEPTH
from strictcall_grammars.wanted.loose_json import LooseReader, LooseValue
from strictcall_grammars.wanted.values import Path

_TRIPLE_QUOTED = re.compile(r"""("{3}|'{3})((?:[^\\]|\\.)*?)\1""", re.DOTALL)
_PYTHON_ESCAPE = re.compile(
    r"\\(?:x[0-9a-fA-F]{2}|U(?:000[0-9a-fA-F]|0010)[0-9a-fA-F]{4}|.)", re.DOTALL
)
_PREFIX = re.compile(r"""[rRuUfF](?=["'])""")
_BARE_ITEM = re.compile(r'[^,()\[\]{}"<\n]+')
# Such as 1,000, unless what follows the comma is the next key.
_BARE_MEMBER = re.compile(rf'{_BARE_ITEM.pattern}(?:(?<=\d),\d[^,:()\[\]{{}}"<\n]*+(?!:))*')
_BARE_KEYS = {"=": re.compile(r"[^=(){}\n]{1,256}(?==)"), ":": re.compile(r"[^:{}]{1,256}(?=:)")}


def read_members(
    notation: Notation, closer: str, declared: Collection[str], text: str, is_last: bool
) -> LooseValue:
    """Through the call's end, whose pattern is `closer`. In `Elements` every scalar is a string.
    The tool's `declared` keys may hold anything."""
    reader: _MemberReader = (
        _BracketReader(notation, closer, declared, text, is_last)
        if isinstance(notation, Brackets)
        else _ElementReader(notation, closer, text, is_last)
    )
    return reader.read(reader.arguments)


def _regex(pattern: str) -> re.Pattern[str]:
    return re.compile(regex_of(pattern).decode())


class _MemberReader(LooseReader):
    def __init__(self, closer: str, text: str, is_last: bool) -> None:
        super().__init__(text, is_last)
        self._closer, self._closer_text = _regex(closer), SIGNS.sub("", closer)

    def arguments(self, keep: Any) -> None:
        keep(members := dict[str, Any]())
        while not self._is_closed():
            self._argument(members)

    def _argument(self, members: dict[str, Any]) -> None:
        raise NotImplementedError

    def _is_closed(self) -> bool:
        """A model that stops in the call's closing markup has finished its call."""
        self._peek()
        if self._match(self._closer):
            return True
        rest = self._text[self.reading.end : self.reading.end + LONGEST_SEQUENCE].rstrip()
        if self._is_last and self._closer_text.startswith(rest):
            self.reading.end = len(self._text)
            return True
        return False

    def _markup(self, regex: re.Pattern[str]) -> re.Match[str]:
        if (match := regex.match(self._text, self.reading.end)) is None:
            raise self._stop(is_at_end=len(self._text) - self.reading.end <= LONGEST_SEQUENCE)
        self.reading.end = match.end()
        return match

    def _up_to(self, marker: str, keep_start: Any) -> str:
        """Raw text. If `marker` has not come, what has is kept."""
        start, end = self.reading.end, self._text.find(marker, self.reading.end)
        if end < 0:
            text = self._text[start:]
            begun = next((n for n in range(len(marker), 0, -1) if text.endswith(marker[:n])), 0)
            text = re.sub(r"[\udc80-\udcff]{1,3}\Z", "", text[: len(text) - begun])
            if keep_start and text:
                keep_start(self._unicode(text))
            raise self._stop(is_at_end=True)
        self.reading.end = end
        return self._unicode(self._text[start:end])


class _BracketReader(_MemberReader):
    def __init__(
        self, notation: Brackets, closer: str, declared: Collection[str], text: str, is_last: bool
    ) -> None:
        super().__init__(closer, text, is_last)
        self._notation = notation
        head, _, tail = notation.argument.partition("$value")
        self._head, self._tail = _regex(head), _regex(tail)
        self._string_end = tail.partition("!")[0]
        self._sign = head.partition("$key")[2][0]
        self._odd_keys = sorted((key for key in declared if not key.isidentifier()), reverse=True)
        self._marker = next((quote for quote in notation.quotes if len(quote) > 1), None)
        self._is_raw = False  # the string that is being read

    def _argument(self, members: dict[str, Any]) -> None:
        if not self._notation.states_types:
            self._keyed(members, (), self._arguments_key(), self._sign, _BARE_MEMBER)
            if not self._takes(",") and self._peek() != self._closer_text[0]:
                raise self._stop(is_at_end=False)
            return
        key, kind = map(self._unicode, self._markup(self._head).groups())
        key = key.replace("&quot;", '"').replace("&amp;", "&")
        with self._adding(members, (), key) as keep:
            if kind == "string":
                keep(self._up_to(self._string_end, keep))
            else:
                self.value((key,), keep, _BARE_MEMBER)
                self._peek()
        self._markup(self._tail)

    def _arguments_key(self) -> str:
        for key in self._odd_keys:
            if self._text.startswith(key + self._sign, self.reading.end):
                self.reading.end += len(key)
                return key
        return self._key(self._sign)

    def _member(self, members: dict[str, Any], path: Path) -> None:
        self._keyed(members, path, self._key(":"), ":", _BARE_MEMBER)

    def _key(self, sign: str) -> str:
        if self._is_string_next():
            return self._string()
        return self._unicode(self._markup(_BARE_KEYS[sign])[0].strip())

    def _is_string_next(self) -> bool:
        if super()._is_string_next() or _PREFIX.match(self._text, self.reading.end):
            return True
        if self._marker is None:
            return False
        rest = self._text[self.reading.end : self.reading.end + len(self._marker)]
        if rest != self._marker and self._marker.startswith(rest):
            raise self._stop(is_at_end=True)
        return rest == self._marker

    def _string(self, keep_start: Any = None) -> str:
        self._is_raw = self._match(_PREFIX) in ("r", "R")
        start = self.reading.end
        if self._marker and self._text.startswith(self._marker, start):
            self.reading.end += len(self._marker)
            text = self._up_to(self._marker, keep_start)
            self.reading.end += len(self._marker)
            return text
        if not self._text.startswith(('"""', "'''"), start):
            return super()._string(keep_start)
        if not (written := self._match(_TRIPLE_QUOTED)):
            raise self._stop(is_at_end=True)
        return self._unescaped(written[3:-3])

    def _unescaped(self, written: str) -> str:
        def as_json(escape: re.Match[str]) -> str:
            if len(escape[0]) == 2:
                return escape[0]
            code = int(escape[0][2:], 16)
            return f"\\u{code:04x}" if code < 0x10000 else chr(code)

        if self._is_raw:
            return self._unicode(written)
        return super()._unescaped(_PYTHON_ESCAPE.sub(as_json, written))

    def value(self, path: Path, keep: Any, bare: re.Pattern[str]) -> None:
        if len(path) <= MAX_VALUE_DEPTH and self._takes("("):  # a tuple
            keep(items := list[Any]())
            self._each(")", lambda: self.value((*path, len(items)), items.append, _BARE_ITEM))
        else:
            super().value(path, keep, bare)


class _ElementReader(_MemberReader):
    def __init__(self, notation: Elements, closer: str, text: str, is_last: bool) -> None:
        super().__init__(closer, text, is_last)
        self._notation, marker = notation, re.escape(notation.marker)
        self._opener = re.compile(rf"\s*{marker}<(?!/)([^>]{{0,256}})>")
        self._end_tag = re.compile(rf"\s*{marker}</[^>]{{0,256}}>")

    def _argument(self, members: dict[str, Any]) -> None:
        self._member(members, ())

    def _member(self, members: dict[str, Any], path: Path) -> None:
        key = self._unicode(self._markup(self._opener)[1])
        with self._adding(members, path, key) as keep:
            self._content((*path, key), keep)

    def _content(self, path: Path, keep: Any) -> None:
        """Through the closing tag, whatever name that has."""
        if len(path) > MAX_VALUE_DEPTH:
            raise self._stop(is_at_end=False)
        child = self._opener.match(self._text, self.reading.end)
        if child is None:
            text = self._up_to(self._notation.marker, keep)
            if text.strip() or self._end_tag.match(self._text, self.reading.end):
                keep(text)
        elif child[1] == self._notation.item:
            self._items(path, keep)
        else:
            keep(members := dict[str, Any]())
            self._members(members, path)
        self._markup(self._end_tag)

    def _members(self, members: dict[str, Any], path: Path) -> None:
        while self._opener.match(self._text, self.reading.end):
            self._member(members, path)

    def _items(self, path: Path, keep: Any) -> None:
        """Or an object's members, if the first only happens to be named as an item is."""
        items, name = list[Any](), self._notation.item
        value: Any = items
        try:
            while (child := self._opener.match(self._text, self.reading.end)) and child[1] == name:
                self.reading.end = child.end()
                self._content((*path, len(items)), items.append)
            if child and len(items) == 1:
                value = {name: items[0]}
                self._members(value, path)
        finally:
            keep(value)
