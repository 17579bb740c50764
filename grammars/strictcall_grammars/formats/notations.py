"""Spellings of a call's arguments other than JSON. Each fills the slot `$members`."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, TypeAlias

from strictcall_grammars.formats.patterns import PYTHON_WORDS, fill

TYPE_NAMES: dict[type, str] = {
    str: "string",
    list: "array",
    dict: "object",
    int: "number",
    float: "number",
    bool: "boolean",
    type(None): "null",
}


@dataclass(frozen=True)
class Brackets:
    """Lists and objects stand in JSON's brackets, but keys, strings or words are spelled otherwise.

    A quote of one character has backslash escapes. A longer one is a marker, and needs none.
    """

    argument: str  # `$key`, then `$value`. After a `$type`, a string has no quotes.
    separator: str  # between arguments
    quotes: tuple[str, ...]
    not_in_keys: str = ""  # that are bare, unless they are declared
    has_bare_keys: bool = False  # inside a value too
    gap: str = " "  # the usual one, after a value's commas and colons
    python_words: bool = False  # as usually written. Both kinds of words are read.

    @property
    def markup(self) -> tuple[str, ...]:
        return self.argument, self.separator, *self.quotes

    @property
    def states_types(self) -> bool:
        return "$type" in self.argument

    @property
    def escapes_strings(self) -> bool:
        return len(self.quotes[0]) == 1 and not self.states_types

    def write(self, members: dict[str, Any]) -> str:
        return fill(self.separator).join(self._argument(*member) for member in members.items())

    def _argument(self, key: str, value: Any) -> str:
        text = value if self.states_types and isinstance(value, str) else self._value(value)
        key = self._key(key) if self.has_bare_keys else key
        return fill(self.argument, key=key, type=TYPE_NAMES[type(value)], value=text)

    def _value(self, value: Any) -> str:
        comma = f",{self.gap}"
        if isinstance(value, dict):
            members = (f"{self._key(k)}:{self.gap}{self._value(v)}" for k, v in value.items())
            return f"{{{comma.join(members)}}}"
        if isinstance(value, list):
            return f"[{comma.join(map(self._value, value))}]"
        if isinstance(value, str):
            return self._string(value)
        text = json.dumps(value)
        return PYTHON_WORDS.get(text, text) if self.python_words else text

    def _key(self, key: str) -> str:
        is_plain = (
            key and key == key.strip().lstrip(',"') and set(key).isdisjoint(f":{self.not_in_keys}")
        )
        return key if self.has_bare_keys and is_plain else self._string(key)

    def _string(self, text: str) -> str:
        quote = self.quotes[0]
        if len(quote) == 1:
            text = json.dumps(text, ensure_ascii=False)[1:-1]
        if quote == "'":
            text = text.replace('\\"', '"').replace("'", "\\'")
        return quote + text + quote


@dataclass(frozen=True)
class Elements:
    """Each member is an XML element named for its key, at any depth, and so is each item of a list.

    Nothing states a value's type, so the schema does. Every tag follows a marker, and no text is
    escaped.
    """

    marker: str
    item: str = "item"
    escapes_strings = False

    @property
    def markup(self) -> tuple[str, ...]:
        return (self.marker,)

    def write(self, value: Any) -> str:
        if not isinstance(value, dict | list):
            return value if isinstance(value, str) else json.dumps(value)
        children = value.items() if isinstance(value, dict) else ((self.item, v) for v in value)
        mark = self.marker
        return "".join(f"{mark}<{key}>{self.write(v)}{mark}</{key}>" for key, v in children)


Notation: TypeAlias = Brackets | Elements
