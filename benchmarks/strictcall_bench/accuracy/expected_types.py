"""Finds an expected value of a type that its schema forbids, which no reply could match."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from jsonschema import Draft202012Validator, validators
from jsonschema.exceptions import UnknownType
from referencing import Registry
from referencing.exceptions import Unresolvable

_CHECKS = Draft202012Validator.VALIDATORS
_TYPE_CHECKS = {
    name: _CHECKS[name]
    for name in ("type", "properties", "items", "prefixItems", "$ref", "allOf", "anyOf")
} | {"oneOf": _CHECKS["anyOf"]}


def type_fault(expected: Any, schema: Any, options_of: Callable[[Any], list[Any]]) -> str | None:
    """Of the options that a value stands for, one that fits is enough."""

    def on_options(check: Any) -> Any:
        def errors(validator: Any, rule: Any, value: Any, part: Any) -> Iterator[Any]:
            found = [
                [] if one is None and part.get("nullable") else [*check(validator, rule, one, part)]
                for one in options_of(value)
            ]
            return iter(found[0] if found and all(found) else ())

        return errors

    checks = {name: on_options(check) for name, check in _TYPE_CHECKS.items()}
    kind = validators.create(Draft202012Validator.META_SCHEMA, checks)
    # A schema in a dialect that this library can't read is not judged.
    with suppress(UnknownType, Unresolvable, AttributeError, TypeError):
        for error in kind(schema, registry=Registry()).iter_errors(expected):
            return f"at '{'.'.join(map(str, error.path))}', {error.message[:200]}"
    return None
