"""Judges output with `jsonschema`, a library that the product does not use."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal, localcontext
from functools import lru_cache
from threading import Lock
from typing import Any
from unittest.mock import patch

import jsonschema
import regress
from referencing import Registry

_LOCK = Lock()  # for the patches below


class _Ecma:
    """Stands in for `re`, whose \\d, \\w, \\s, . and $ are not those of the specification."""

    @staticmethod
    def search(pattern: str, text: str) -> bool:
        return _regex(pattern).find(text) is not None


@lru_cache(maxsize=1024)
def _regex(pattern: str) -> regress.Regex:
    # Unicode mode forbids a needless escape, and the old mode does not know \p.
    pattern = re.sub(r"\\([ -/:-@\[-`{-~])", lambda match: f"\\x{ord(match[1]):02x}", pattern)
    try:
        return regress.Regex(pattern, "u")
    except regress.RegressError:
        return regress.Regex(pattern)


@contextmanager
def _specification() -> Iterator[None]:
    with (
        patch("jsonschema._keywords.re", _Ecma),
        patch("jsonschema._legacy_keywords.re", _Ecma),
        patch("jsonschema._utils.re", _Ecma),
        localcontext(prec=2000),
    ):
        yield


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return dict(pairs)


def _exact(text: str) -> int | Decimal:
    if not math.isfinite(float(text)):
        raise ValueError(f"{text} overflows")
    number = Decimal(text)
    return int(number) if number == int(number) else number


def _with_null(schema: dict[str, Any]) -> dict[str, Any]:
    """OpenAPI's `nullable`, which `jsonschema` does not know."""
    if schema.get("nullable") is not True or not isinstance(kind := schema.get("type"), str | list):
        return schema
    return schema | {"type": [*([kind] if isinstance(kind, str) else kind), "null"]}


def _error(schema: Any, value: Any) -> str | None:
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    checker = jsonschema.Draft202012Validator.FORMAT_CHECKER
    validator = kind(schema, format_checker=checker, registry=Registry())  # which fetches nothing
    return next((error.message[:300] for error in validator.iter_errors(value)), None)


def fault(schema: Any, text: str, as_doubles: bool = True) -> str | None:
    """What is wrong with `text`, read as exact decimals or as the doubles that clients use."""
    written = json.dumps(schema)
    try:
        text.encode()
        value = json.loads(
            text, object_pairs_hook=_unique, parse_float=_exact, parse_constant=_exact
        )
    except ValueError as error:
        return str(error)
    with _LOCK, _specification():
        found = _error(json.loads(written, parse_float=_exact, object_hook=_with_null), value)
        # As doubles, 19.99 is no multiple of 0.01.
        if found or not as_doubles or '"multipleOf"' in written:
            return found
        return _error(json.loads(written, object_hook=_with_null), json.loads(text))
