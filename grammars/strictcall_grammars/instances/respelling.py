"""The only changes that the server makes to a call: those that no input can misread."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

from strictcall_grammars import guard
from strictcall_grammars.guard.states import InNumber, State, read
from strictcall_grammars.instances.faults import UNKNOWN_KEY, Fault, admits, members_of
from strictcall_grammars.instances.places import nodes_at, objects_for
from strictcall_grammars.instances.values import (
    MISSING,
    Numeral,
    Path,
    dumps,
    read_value,
    second_values,
    value_at,
    with_value,
)
from strictcall_grammars.schema import Schema
from strictcall_grammars.schema.bounds import LARGEST
from strictcall_grammars.schema.nodes import Array, Node, Number, Object, Word

_SEPARATORS = re.compile(r"(?<=[^\W\d_])[ _-]+(?=[^\W_])|(?<=\d)[ _-]+(?=[^\W\d_])")
_WORD_END = re.compile(r"[ _-]|(?<=[a-z])(?=[A-Z])")
# In a shorter word, or one of another shape, case tells things apart: mW and MW, MBps and Mbps.
_WORD, _LEAST_LETTERS = re.compile(r"[A-Z]+|[A-Z]?[a-z]+"), 4
# Many countries write a thousand as 1.000, and a commit's name may hold an e.
_DOUBTFUL_NUMBER = re.compile(r"-?[1-9]\d{0,2}\.\d{3}|.*[eE].*")
# 09:00-10:00 is a range, and has no offset.
_DATE_TIME = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?|(?!-))(?:Z|[+-]\d\d:?\d\d)"
)
_POINT_ZERO = re.compile(rb"(?<=\d)\.0+(?![\deE])")
_DATE_GAP = re.compile(r"[\s,./年月日-]+")
_DATE_ORDERS = [
    order.replace("%m", month)
    for order in ("%Y %m %d", "%d %m %Y", "%m %d %Y")
    for month in ("%m", "%B", "%b")
]


def same_name(name: str, names: Iterable[str]) -> str | None:
    """The one key or tool among `names` that differs only in case and separators."""

    def folded(text: str) -> str:
        # A single letter is a flag, such as -i beside -I.
        is_word = text.isascii() and sum(map(str.isalpha, text)) > 1
        return _SEPARATORS.sub("", text.lower() if is_word else text)

    return _only(other for other in names if folded(other) == folded(name))


def respelled(schema: Schema, instance: Any, fault: Fault) -> tuple[Any, Path] | None:
    """The instance with the value at fault respelled, and where that now stands."""
    path, value = fault.path, value_at(instance, fault.path)
    if value is MISSING or fault.is_undecided:
        return None
    if fault.keyword == UNKNOWN_KEY:
        parent = value_at(instance, path[:-1])
        objects = objects_for(nodes_at(schema.value, instance, path[:-1]), parent)
        unused = {key for node in objects for key in node.properties} - parent.keys()
        if (key := same_name(str(path[-1]), unused)) is None:
            return None
        renamed = {key if old == path[-1] else old: one for old, one in parent.items()}
        return with_value(instance, path[:-1], renamed), (*path[:-1], key)
    other = next(_same_values(value, nodes_at(schema.value, instance, path), fault), MISSING)
    return None if other is MISSING else (with_value(instance, path, other), path)


def respell_integers(schema: Schema, text: str) -> str:
    """Writes 5.0 as 5 where the schema wants an integer: one value, but a float to most parsers."""
    raw, pieces, position = text.encode(), [], 0
    state: State | None = guard.start(schema.value)
    for match in _POINT_ZERO.finditer(raw):
        state, _ = read(state, raw[position : match.end()])
        is_integer = isinstance(state, InNumber) and not all(n.real for n, _ in state.nodes)
        pieces.append(raw[position : match.start() if is_integer else match.end()])
        position = match.end()
    return b"".join([*pieces, raw[position:]]).decode()


def _same_values(value: Any, nodes: Sequence[Node], fault: Fault) -> Iterator[Any]:
    if isinstance(value, str):
        texts = _same_member(value, members_of(nodes)), _same_date(value, fault)
        yield from (text for text in texts if text and text != value and admits(nodes, text))
    if not any(_is_of_type(value, node) for node in nodes):
        # Of the right type, it may break another rule, and that is then the one to name.
        yield from (one for one in _retyped(value) if any(_is_of_type(one, n) for n in nodes))
    elif isinstance(value, Decimal) and value.copy_abs() <= LARGEST and value == int(value):
        whole = Numeral(str(int(value)))
        yield from [whole] if dumps(whole) != dumps(value) and admits(nodes, whole) else []


def _same_member(text: str, members: Sequence[str]) -> str | None:
    def words(name: str) -> list[str] | None:
        parts = _WORD_END.split(name)
        are_words = all(map(_WORD.fullmatch, parts)) and len("".join(parts)) >= _LEAST_LETTERS
        return [part.lower() for part in parts] if are_words else None

    return (
        _only(one for one in members if words(one) == wanted) if (wanted := words(text)) else None
    )


def _same_date(text: str, fault: Fault) -> str | None:
    """In ISO's spelling, if it has one reading."""
    if (fault.keyword, fault.rule) == ("format", "date-time"):
        with suppress(ValueError):
            return datetime.fromisoformat(text).isoformat() if _DATE_TIME.fullmatch(text) else None
    if (fault.keyword, fault.rule) != ("format", "date"):
        return None
    days = set()
    for order in _DATE_ORDERS:
        with suppress(ValueError):
            days.add(datetime.strptime(_DATE_GAP.sub(" ", text).strip(), order).date().isoformat())
    return _only(days)


def _is_of_type(value: Any, node: Node) -> bool:
    if isinstance(node, Word):
        return isinstance(value, bool | None) and node.text == dumps(value).encode()
    kind = {Number: Decimal, Array: list, Object: dict}.get(type(node), str)
    return isinstance(value, kind)


def _retyped(value: Any) -> Iterator[Any]:
    """A number as its own text, and the JSON inside a string."""
    if isinstance(value, Decimal):
        yield dumps(value)
    elif isinstance(value, str):
        with suppress(ValueError):
            inner = read_value(value.lower() if value in ("True", "False") else value)
            is_doubtful = isinstance(inner, Numeral) and _DOUBTFUL_NUMBER.fullmatch(inner.text)
            if not (is_doubtful or isinstance(inner, str) or any(second_values(inner))):
                yield inner


def _only(texts: Iterable[str]) -> str | None:
    found = list(texts)
    return found[0] if len(found) == 1 else None
