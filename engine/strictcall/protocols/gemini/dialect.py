"""Gemini's ways of writing a request: protobuf's JSON, and schemas after OpenAPI."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, ConfigDict
from pydantic.alias_generators import to_camel

from strictcall.protocols.common.wire import Wire

T = TypeVar("T")

# A repeated field takes a lone value too.
Repeated = Annotated[list[T], BeforeValidator(lambda v: v if isinstance(v, list) else [v])]
Upper = BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value)

_COUNTS = {f"{end}{of}" for end in ("min", "max") for of in ("Items", "Length", "Properties")}
_KEYWORDS = {"ref": "$ref", "defs": "$defs"}
_CAMEL = {*_COUNTS, "anyOf", "additionalProperties", "propertyOrdering"}
_MAPS = ("properties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")


class Proto(Wire):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)


def standard(schema: Any) -> Any:
    """As JSON Schema. One that already is stays the same."""
    if isinstance(schema, list):
        return list(map(standard, schema))
    if not isinstance(schema, dict):
        return schema
    result: dict[str, Any] = {}
    for key, value in schema.items():
        key = to_camel(key) if "_" in key and to_camel(key) in _CAMEL else key
        if key == "ref" and isinstance(value, str):
            value = value.replace("#/defs/", "#/$defs/")
        key = _KEYWORDS.get(key, key)
        if key in _MAPS and isinstance(value, dict):
            value = {name: standard(member) for name, member in value.items()}
        elif key in _NESTED:
            value = standard(value)
        elif key == "type" and isinstance(value, str):
            value = value.lower()
        elif key in _COUNTS:
            value = _unquoted(value)
        if key != "propertyOrdering" and (key, value) != ("type", "type_unspecified"):
            result[key] = value
    if result.get("format") == "enum":
        del result["format"]
    if result.get("type") in ("integer", "number") and isinstance(result.get("enum"), list):
        result["enum"] = list(map(_unquoted, result["enum"]))
    return _with_null(result) if result.pop("nullable", None) is True else result


def _unquoted(value: Any) -> Any:
    """Protobuf writes a 64-bit integer as a string, and Gemini every value of an enum."""
    with suppress(ValueError, TypeError):
        return json.loads(value, parse_constant=str)
    return value


def _with_null(schema: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(schema.get("type"), str) or not schema.keys().isdisjoint(["$ref", "anyOf"]):
        shared = {key: schema.pop(key) for key in ("$defs", "description") if key in schema}
        return shared | {"anyOf": [schema, {"type": "null"}]}
    if isinstance(schema.get("enum"), list) and None not in schema["enum"]:
        schema["enum"] = [*schema["enum"], None]
    return schema | {"type": list(dict.fromkeys([schema["type"], "null"]))}
