"""JSON values whose numbers keep their spelling, and places inside them."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, Self, TypeAlias

from strictcall_grammars.schema.nodes import MAX_VALUE_DEPTH
from strictcall_grammars.schema.references import child

Path: TypeAlias = tuple[str | int, ...]

MISSING: Any = object()

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*(")?|[\w.+-]+|\S', re.DOTALL)


class Numeral(Decimal):
    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


def loads(text: str, number: type[Decimal] = Numeral, members: Callable[..., Any] = dict) -> Any:
    """Raises `ValueError` for all that is no JSON, such as NaN."""

    def refuse(word: str) -> None:
        raise ValueError(f"{word} is no JSON")

    return json.loads(
        text, parse_float=number, parse_int=number, parse_constant=refuse, object_pairs_hook=members
    )


class Members(dict[str, Any]):
    """An object's first value for each key, and the other values that a key was given."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        self.others = [(k, v) for k, v in pairs if _differs(self.setdefault(k, v), v)]


def _differs(value: Any, other: Any) -> bool:
    return value is not other and dumps(value) != dumps(other)


def read_value(text: str) -> Any:
    """Raises `ValueError` unless `text` is JSON that a client could take."""
    try:
        value = loads(text, members=Members)
        dumps(value).encode()  # an escape may spell half a character
        if max(len(path) for path, _ in walk(value)) > MAX_VALUE_DEPTH:
            raise ValueError("it nests too deeply")
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise ValueError(error) from None
    return value


def second_values(value: Any) -> Iterator[tuple[Path, Any]]:
    for path, members in walk(value):
        for key, other in members.others if isinstance(members, Members) else ():
            yield (*path, key), other


def dumps(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{dumps(k)}: {dumps(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(dumps, value))}]"
    if isinstance(value, Decimal):
        return value.text if isinstance(value, Numeral) else str(value)
    return json.dumps(value, ensure_ascii=False)


def plain(value: Any) -> Any:
    """For any JSON library. A number that no double holds stays text."""

    def number(text: str) -> object:
        return json.loads(text) if abs(float(text)) < float("inf") else text

    if value is MISSING:
        return None
    return json.loads(dumps(value), parse_float=number, parse_int=number)


def pointer(path: Path) -> str:
    return child("", *path)


def value_at(value: Any, path: Path) -> Any:
    for step in path:
        try:
            value = value[step] if isinstance(value, dict | list) else MISSING  # type: ignore[index]
        except (LookupError, TypeError):
            return MISSING
    return value


def value_by_pointer(value: Any, text: str) -> Any:
    for step in (one.replace("~1", "/").replace("~0", "~") for one in text.split("/")[1:]):
        value = value_at(
            value, (int(step) if isinstance(value, list) and step.isdecimal() else step,)
        )
    return value


def with_value(value: Any, path: Path, new: Any) -> Any:
    """A copy."""
    if not path:
        return new
    value = value.copy()
    value[path[0]] = with_value(value[path[0]], path[1:], new)
    return value


def walk(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Every value in `value`, each before its members."""
    yield path, value
    if isinstance(value, dict | list):
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk(member, (*path, step))


def differences(old: Any, new: Any, path: Path = ()) -> Iterator[tuple[Path, Any, Any]]:
    """Each place, with its two values, of which one may be `MISSING`. A list is one value."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from differences(old.get(key, MISSING), new.get(key, MISSING), (*path, key))
    elif old is MISSING or new is MISSING or dumps(old) != dumps(new):
        yield path, old, new


def scalars(value: Any) -> list[Any]:
    return [one for _, one in walk(value) if not isinstance(one, dict | list)]


def continued(sent: str, value: Any) -> str | None:
    """`value` as JSON that starts with `sent`, if it can be. `sent` may stop inside a string."""

    def place(key: str) -> int:
        found = re.search(rf"{re.escape(dumps(key))}\s*:", sent)
        return found.start() if found else len(sent)

    def as_sent(value: Any) -> Any:  # a value counts for more than its key's place
        if isinstance(value, dict):
            return {key: as_sent(value[key]) for key in sorted(value, key=place)}
        return list(map(as_sent, value)) if isinstance(value, list) else value

    return _continued(sent, dumps(value)) or _continued(sent, dumps(as_sent(value)))


def _continued(sent: str, whole: str) -> str | None:
    position = 0
    for token in _TOKEN.finditer(sent):
        if (other := _TOKEN.search(whole, position)) is None:
            return None
        text = token[0]
        if text[0] == '"':
            text = dumps(json.loads(text if token[1] else f'{text}"'))[: None if token[1] else -1]
        is_unfinished = text[0] == '"' and not token[1]
        if not (other[0].startswith(text) if is_unfinished else other[0] == text):
            return None
        position = other.start() + len(text)
    return sent + whole[position:]
