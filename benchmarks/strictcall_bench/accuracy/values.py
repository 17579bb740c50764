"""Whether an argument is a right one: by our rule, or for its own cases by BFCL's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from strictcall_bench.accuracy.cases import Json, is_optional, options_of

_PYTHON_TYPES: dict[str | None, type] = {
    **dict.fromkeys(["string", None], str),
    "integer": int,
    "number": float,
    "boolean": bool,
    "array": list,
    "object": dict,
}
_BFCL_SPELLING = str.maketrans("'", '"', " ,./-_*^")


def json_type(value: Any) -> type:
    return float if type(value) is int else type(value)


def is_right(value: Any, expected: Any) -> bool:
    """Exact, but that 5 is 5.0, and that the letter case of a string does not count."""
    return any(_equals(value, option) for option in options_of(expected))


def _equals(value: Any, option: Any) -> bool:
    if json_type(value) is not json_type(option):
        return False
    if isinstance(option, dict):
        return value.keys() <= option.keys() and all(
            is_right(value[key], member) if key in value else is_optional(member)
            for key, member in option.items()
        )
    if isinstance(option, list):
        return len(value) == len(option) and all(map(is_right, value, option))
    return bool(value.lower() == option.lower() if isinstance(value, str) else value == option)


def is_right_for_bfcl(value: Any, options: Sequence[Any], schema: Json) -> bool:
    """Its checker forgives spelling, but only so deep, and tells 5 from 5.0 in places."""
    declared = _PYTHON_TYPES[schema.get("type")]
    if declared is float and type(value) is int:
        value = float(value)
    labelled = _labelled_type(options)
    items = _PYTHON_TYPES[schema["items"].get("type")] if declared is list else None
    if type(value) not in (declared, labelled):
        return False
    if type(value) is declared is list and not any(
        not isinstance(option, list) or {*map(type, value)} <= {items, _labelled_type(option)}
        for option in options
    ):
        return False
    if labelled not in (declared, None):  # the label names a variable, not a value
        return value in options
    return any(_resembles(value, option, items) for option in options)


def _labelled_type(options: Sequence[Any]) -> type | None:
    return next((type(option) for option in options if option != ""), None)


def _plain(value: Any) -> Any:
    return value.translate(_BFCL_SPELLING).lower() if isinstance(value, str) else value


def _resembles(value: Any, option: Any, items: type | None) -> bool:
    if isinstance(value, dict):
        return _has_members(value, option)
    if not isinstance(value, list):
        return bool(_plain(value) == _plain(option))
    if not isinstance(option, list | str) or len(value) != len(option):
        return False
    if items is dict:
        return all(map(_has_members, value, option))
    return list(map(_plain, value)) == list(map(_plain, option))


def _has_members(value: Any, option: Any) -> bool:
    if not (isinstance(value, dict) and isinstance(option, dict) and value.keys() <= option.keys()):
        return False
    return all(
        _plain(value[key]) in map(_plain, right) if key in value else "" in right
        for key, right in option.items()
    )
