"""What is worth telling about a schema that is enforced."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from typing import Any

from strictcall.engine.spec import compile_cached
from strictcall.protocols.definitions import Definition
from strictcall_grammars import SchemaError
from strictcall_grammars.schema import KEYWORDS, STRING_FORMATS, Schema, child, subschemas

_SHOWN = 3
_TRIED_STRINGS = 4  # of one union, since each is compiled
_BOUNDS = ("maximum", "exclusiveMaximum", "minimum", "exclusiveMinimum", "multipleOf")
# What OpenAI's structured outputs leave out. Its list changes, so this is only advice.
_NOT_IN_STRICT_MODE = (
    *("allOf", "oneOf", "not", "if", "dependentRequired", "dependentSchemas", "dependencies"),
    *("patternProperties", "propertyNames", "minProperties", "maxProperties", "uniqueItems"),
    *("contains", "unevaluatedItems", "unevaluatedProperties"),
)
_STRICT_FORMATS = (
    *("date-time", "time", "date", "duration", "email"),
    *("hostname", "ipv4", "ipv6", "uuid"),
)
_STRICT = "OpenAI's strict mode would reject"


def advise(
    entry: Definition, compiled: Schema, openai_strict: bool, check_time: Callable[[], None]
) -> list[str]:
    """`check_time` may raise. Unused definitions count here, which the compiler never reads."""
    advice = list(_unwritable(entry.schema, compiled))
    advice += [
        f"the reference at #{at} points to nothing, so nothing is written there"
        for at in compiled.omitted
    ]
    if compiled.is_relaxed:
        advice.append(
            "no mask holds all of it, so each value waits to be validated, and is not streamed"
        )
    if entry.is_tool:
        if kind := entry.unknown_type:
            advice.append(f"the server leaves out a tool of type {kind!r}, so give it 'function'")
        if not entry.description:
            advice.append("the tool has no description, which is what a model chooses it by")
        if entry.schema is None:
            advice.append("the tool has no parameters, so its arguments are always {}")
        if openai_strict and not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", entry.name):
            advice.append("OpenAI would reject the name: it takes 64 letters, digits, _ and -")
    places: dict[str, list[str]] = defaultdict(list)
    for pointer, schema in subschemas(None if entry.has_fixed_schema else entry.schema):
        check_time()
        strict = _strict_mode(schema, is_root=not pointer) if openai_strict else ()
        for note in (*_ignored(schema), *_bypassed_bounds(schema), *strict):
            places[note].append(f"#{pointer}")
        for name, member in _properties(schema).items() if not pointer else ():
            if isinstance(member, dict) and not (member.get("description") or "$ref" in member):
                places["no description"].append(f"#{child('', 'properties', name)}")
    for note, pointers in places.items():
        more = f" and {len(pointers) - _SHOWN} more" if len(pointers) > _SHOWN else ""
        advice.append(f"{note}, at {', '.join(pointers[:_SHOWN])}{more}")
    return advice


def _properties(schema: Any) -> dict[str, Any]:
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return properties if isinstance(properties, dict) else {}


def _unwritable(schema: Any, compiled: Schema) -> Iterator[str]:
    unwritable = compiled.unwritable_keys
    for key, rule in _properties(schema).items():
        is_named = rule is False or child("", "properties", key) in compiled.omitted
        if key in unwritable and not is_named:
            yield f"no value satisfies the property '{key}', so it can never be written"


def _ignored(schema: dict[str, Any]) -> Iterator[str]:
    for keyword in sorted(schema.keys() - KEYWORDS):
        if meant := get_close_matches(keyword, KEYWORDS, 1, 0.8):
            yield f"'{keyword}' is no keyword and constrains nothing (is it '{meant[0]}'?)"
        elif isinstance(schema[keyword], dict) and "type" in schema[keyword]:
            yield f"'{keyword}' is no keyword and constrains nothing (is it for 'properties'?)"
    if "type" in schema and schema["type"] is None:
        yield "'type' is not set and constrains nothing (in YAML, write \"null\" in quotes)"
    elif schema.get("nullable") is True and "type" not in schema:
        yield "'nullable' has no effect without 'type'; use 'anyOf' with the type null"
    if isinstance(name := schema.get("format"), str) and name not in STRING_FORMATS:
        yield f"the format '{name}' is unknown and constrains nothing"


def _bypassed_bounds(schema: dict[str, Any]) -> Iterator[str]:
    """Pydantic writes a `Decimal` as a number or a string, and puts its bounds on the number."""
    options = schema.get("anyOf", schema.get("oneOf"))
    options = [one for one in options if isinstance(one, dict)] if isinstance(options, list) else []
    bounds = [k for k in _BOUNDS if any(k in one for one in (schema, *options))]
    strings = [one for one in options if one.get("type") == "string"][:_TRIED_STRINGS]
    if bounds and any(_takes_digits(one) for one in strings):
        yield (
            f"'{bounds[0]}' holds only for a number, so the same number in quotes gets past it "
            "(for Pydantic's Decimal, drop the string branch or use float)"
        )


def _takes_digits(string: dict[str, Any]) -> bool:
    try:
        validator = compile_cached(string, "answer").validator
    except SchemaError:
        return False
    return any(validator.fault(text) is None for text in ('"9"', '"9.0"', '"950.00"'))


def _strict_mode(schema: dict[str, Any], is_root: bool) -> Iterator[str]:
    if is_root and (schema.get("type") != "object" or "anyOf" in schema):
        yield f"{_STRICT} a root that is not one object"
    yield from (f"{_STRICT} '{keyword}'" for keyword in _NOT_IN_STRICT_MODE if keyword in schema)
    if isinstance(name := schema.get("format"), str) and name not in _STRICT_FORMATS:
        yield f"{_STRICT} the format '{name}'"
    properties, required = schema.get("properties"), schema.get("required")
    if schema.get("type") == "object" or isinstance(properties, dict):
        if schema.get("additionalProperties") is not False:
            yield f"{_STRICT} an object without 'additionalProperties': false"
        if isinstance(properties, dict) and any(
            not isinstance(required, list) or key not in required for key in properties
        ):
            yield f"{_STRICT} optional properties"
