"""Gemini's schemas, which are written after OpenAPI's."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from pydantic.alias_generators import to_camel

_COUNTS = {f"{end}{of}" for end in ("min", "max") for of in ("Items", "Length", "Properties")}
_KEYWORDS = {"ref": "$ref", "defs": "$defs"}
_CAMEL = {*_COUNTS, "anyOf", "additionalProperties", "propertyOrdering"}
_MAPS = ("properties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")


def has_gemini_types(schema: Any) -> bool:
    """Only Gemini writes them in capitals."""
    return isinstance(schema, dict) and str(schema.get("type")).isupper()


def to_json_schema(schema: Any) -> Any:
    """One that already is JSON Schema stays the same."""
    if isinstance(schema, list):
        return list(map(to_json_schema, schema))
    if not isinstance(schema, dict):
        return schema
    result: dict[str, Any] = {}
    for key, value in schema.items():
        key = to_camel(key) if "_" in key and to_camel(key) in _CAMEL else key
        if key == "ref" and isinstance(value, str):
            value = value.replace("#/defs/", "#/$defs/")
        key = _KEYWORDS.get(key, key)
        if key in _MAPS and isinstance(value, dict):
            value = {name: to_json_schema(member) for name, member in value.items()}
        elif key in _NESTED:
            value = to_json_schema(value)
        elif key == "type" and isinstance(value, str):
            value = value.lower()
        elif key in _COUNTS:
            value = _unquoted(value)
        if (key, value) != ("type", "type_unspecified"):
            result[key] = value
    order, properties = result.pop("propertyOrdering", None), result.get("properties")
    if isinstance(order, list) and isinstance(properties, dict):
        first = (name for name in order if isinstance(name, str) and name in properties)
        result["properties"] = dict.fromkeys(first) | properties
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
