"""Checks and cleans the keywords that hold no subschema."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any, NamedTuple

from strictcall_grammars.schema.bounds import LARGEST, exact
from strictcall_grammars.schema.document import Part
from strictcall_grammars.schema.errors import SchemaError
from strictcall_grammars.strings.formats import FORMATS
from strictcall_grammars.strings.syntax import parse
from strictcall_grammars.strings.terms import Group, PatternError, split_lengths

MAX_DEPTH = 64
MAX_LITERAL_CHARS = 500_000

TYPES = ("string", "number", "integer", "boolean", "object", "array", "null")
_COUNTS = (
    *("minLength", "maxLength", "minItems", "maxItems"),
    *("minProperties", "maxProperties", "minContains", "maxContains"),
)
_BOUNDS = {"minimum": "exclusiveMinimum", "maximum": "exclusiveMaximum"}
ASSERTIONS = (
    *(*_COUNTS, *_BOUNDS, *_BOUNDS.values(), "multipleOf", "type", "nullable", "enum", "const"),
    *("required", "uniqueItems", "pattern", "format"),
)
_SMALLEST_STEP = Decimal("1e-300")
_SURROGATE = re.compile("[\ud800-\udfff]")


class ReadPattern(NamedTuple):
    """In place of a `pattern`'s text, where the caller has its own way to read that."""

    text: str
    terms: Group


def _is_number(value: object) -> bool:
    if not isinstance(value, int | float | Decimal) or isinstance(value, bool):
        return False
    return (isinstance(value, int) or math.isfinite(value)) and abs(exact(value)) <= LARGEST


@contextmanager
def pattern_errors(at: str, keyword: str) -> Iterator[None]:
    try:
        yield
    except PatternError as error:
        raise SchemaError(at, keyword, str(error)) from None


class Assertions:
    """Keeps count of the characters in one document's names."""

    def __init__(self) -> None:
        self._name_chars = 0

    def read(self, schema: Part, at: str) -> Part:
        clean = _types(schema, at) | _limits(schema, at) | self._values(schema, at)
        if "string" in clean.get("type", TYPES):
            clean |= _strings(schema, clean, at)
        if not isinstance(schema.get("uniqueItems", False), bool):
            raise SchemaError(at, "uniqueItems", "must be true or false")
        return clean | ({"uniqueItems": True} if schema.get("uniqueItems") else {})

    def _values(self, schema: Part, at: str) -> Part:
        clean = {key: value for key, value in schema.items() if key in ("enum", "const")}
        if not isinstance(clean.get("enum", []), list):
            raise SchemaError(at, "enum", "must be a list")
        for keyword, value in clean.items():
            self._check(value, at, keyword, 0)
        if "required" in schema:
            clean["required"] = self.names(schema["required"], at, "required")
        return clean

    def names(self, names: object, at: str, keyword: str) -> list[str]:
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise SchemaError(at, keyword, "must be a list of property names")
        self._check(names, at, keyword, 0)
        return list(dict.fromkeys(names))

    def _check(self, value: object, at: str, keyword: str, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise SchemaError(at, keyword, f"is past the limit of {MAX_DEPTH} levels")
        if isinstance(value, str):
            self._name_chars += 0 if keyword in ("enum", "const") else len(value)
            if self._name_chars > MAX_LITERAL_CHARS:
                limit = f"{MAX_LITERAL_CHARS} characters of names"
                raise SchemaError(at, keyword, f"is past the limit of {limit}")
            if _SURROGATE.search(value):
                raise SchemaError(at, keyword, "holds a lone surrogate, which UTF-8 can't carry")
        elif isinstance(value, list):
            for item in value:
                self._check(item, at, keyword, depth + 1)
        elif isinstance(value, dict) and all(isinstance(key, str) for key in value):
            self._check([*value, *value.values()], at, keyword, depth)
        elif not (value is None or isinstance(value, bool) or _is_number(value)):
            raise SchemaError(at, keyword, "holds a value that is not JSON")


def _types(schema: Part, at: str) -> Part:
    if "type" not in schema:
        return {}
    types = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    if not types or any(name not in TYPES for name in types):
        raise SchemaError(at, "type", f"must be one or more of {', '.join(TYPES)}")
    return {"type": list(dict.fromkeys(types + ["null"] * (schema.get("nullable") is True)))}


def _limits(schema: Part, at: str) -> Part:
    clean: Part = {}
    for keyword in _COUNTS:
        if keyword in schema:
            count = schema[keyword]
            if not _is_number(count) or count < 0 or count != int(count):
                raise SchemaError(at, keyword, "must be a whole number, 0 or more")
            clean[keyword] = min(int(count), 2**53)
    for inclusive, exclusive in _BOUNDS.items():
        bounds = {key: schema[key] for key in (inclusive, exclusive) if key in schema}
        # Draft 4 and OpenAPI 3.0 write exclusiveness as a flag on the other keyword.
        is_flag = isinstance(bounds.get(exclusive), bool)
        if is_flag and bounds.pop(exclusive) and inclusive in bounds:
            bounds = {exclusive: bounds[inclusive]}
        for keyword, bound in bounds.items():
            if not _is_number(bound):
                raise SchemaError(at, keyword, "must be a finite number")
        clean |= bounds
    if "multipleOf" in schema:
        step = clean["multipleOf"] = schema["multipleOf"]
        if not _is_number(step) or exact(step) < _SMALLEST_STEP:
            raise SchemaError(at, "multipleOf", f"must be a number from {_SMALLEST_STEP} up")
    return clean


def _strings(schema: Part, limits: Part, at: str) -> Part:
    clean: dict[str, Any] = {}
    name = schema.get("format")
    if isinstance(name, str) and name in FORMATS:
        clean["format"] = name
    if "pattern" in schema:
        if not isinstance(pattern := schema["pattern"], str | ReadPattern):
            raise SchemaError(at, "pattern", "must be a string")
        with pattern_errors(at, "pattern"):
            terms = parse(pattern) if isinstance(pattern, str) else pattern.terms
        clean["pattern"], least, most = split_lengths(terms)
        if least:
            clean["minLength"] = max(least, limits.get("minLength", 0))
        if most is not None:
            clean["maxLength"] = min(most, limits.get("maxLength", most))
    return clean
