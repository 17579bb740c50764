"""Checks a user's schema and reduces it to its constraints, in one dialect (draft 2020-12)."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, TypeAlias
from urllib.parse import unquote

from strictcall_grammars.schema.errors import SchemaError

Subschema: TypeAlias = dict[str, Any] | bool

MAX_DEPTH = 64
MAX_SUBSCHEMAS = 20_000
MAX_LITERALS = 10_000
MAX_LITERAL_CHARS = 250_000

TYPES = ("string", "number", "integer", "boolean", "object", "array", "null")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
_BOUNDS = {"minimum": "exclusiveMinimum", "maximum": "exclusiveMaximum"}

# Constraining keywords that are not enforced, by the types they act on.
_REFUSED = {
    keyword: set(types)
    for types, keywords in {
        TYPES: "allOf oneOf not if $dynamicRef $recursiveRef extends disallow",
        ("string",): "pattern format",
        ("number", "integer"): "multipleOf divisibleBy",
        ("array",): "prefixItems contains uniqueItems unevaluatedItems",
        ("object",): "patternProperties propertyNames minProperties maxProperties dependencies "
        "dependentRequired dependentSchemas unevaluatedProperties",
    }.items()
    for keyword in keywords.split()
}
_VACUOUS: dict[str, tuple[object, ...]] = {
    "uniqueItems": (False,),
    "minProperties": (0,),
    "patternProperties": ({},),
    "propertyNames": (True, {}, {"type": "string"}),
}
_KNOWN_FORMATS = (
    *("date-time", "date", "time", "duration", "email", "idn-email", "hostname", "idn-hostname"),
    *("ipv4", "ipv6", "uri", "uri-reference", "iri", "iri-reference", "uri-template", "uuid"),
    *("json-pointer", "relative-json-pointer", "regex"),
)
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Document:
    """Constraints only. Every `$ref` reads `#/$defs/N`, and definition 0 is the root."""

    definitions: dict[str, Subschema]
    pointers: dict[int, str]  # where the user wrote each subschema, by its id()
    draft4: bool

    @property
    def root(self) -> Subschema:
        return self.definitions["0"]

    def resolve(self, reference: str) -> Subschema:
        return self.definitions[reference.rpartition("/")[2]]

    def pointer(self, subschema: Subschema) -> str:
        return self.pointers.get(id(subschema), "")

    def as_json_schema(self) -> dict[str, Any]:
        return {"$ref": "#/$defs/0", "$defs": self.definitions}


def read(schema: object) -> Document:
    return _Reader(schema).document()


def _child(pointer: str, *names: object) -> str:
    return pointer + "".join("/" + str(n).replace("~", "~0").replace("/", "~1") for n in names)


def _is_number(value: object) -> bool:
    if isinstance(value, float | Decimal):
        return math.isfinite(value)
    return isinstance(value, int) and not isinstance(value, bool)


def _constrains(keyword: str, value: object) -> bool:
    if keyword == "format":
        return value in _KNOWN_FORMATS
    return value is not None and value not in _VACUOUS.get(keyword, ())


def _has_own_base(schema: object) -> bool:
    identifier = schema.get("$id") if isinstance(schema, dict) else None
    return isinstance(identifier, str) and not identifier.startswith("#")


class _Reader:
    def __init__(self, schema: object) -> None:
        self._schema = schema
        self._names = {"": "0"}
        self._queue: list[tuple[object, str, bool]] = [(schema, "", False)]
        self._pointers: dict[int, str] = {}
        self._subschemas = self._literals = self._literal_chars = 0

    def document(self) -> Document:
        definitions: dict[str, Subschema] = {}
        for schema, pointer, rebased in self._queue:  # grows as references are met
            definitions[self._names[pointer]] = self._read(schema, pointer, "type", 0, rebased)
        dialect = self._schema.get("$schema") if isinstance(self._schema, dict) else None
        return Document(definitions, self._pointers, "draft-04" in str(dialect))

    def _read(self, schema: object, at: str, via: str, depth: int, rebased: bool) -> Subschema:
        self._subschemas += 1
        if self._subschemas > MAX_SUBSCHEMAS:
            raise SchemaError(at, via, f"is past the limit of {MAX_SUBSCHEMAS} subschemas")
        if depth > MAX_DEPTH:
            raise SchemaError(at, via, f"is past the limit of {MAX_DEPTH} levels")
        if isinstance(schema, bool):
            return schema
        if not isinstance(schema, dict):
            raise SchemaError(at, via, "needs a schema here: an object, true or false")
        rebased = rebased or (at != "" and _has_own_base(schema))
        # Serialisers write null for a keyword that is not set.
        given = {k: v for k, v in schema.items() if v is not None or k == "const"}
        clean = self._types(given, at) | self._limits(given, at) | self._values(given, at)
        for keyword, value in given.items():
            applies = _REFUSED.get(keyword, set()).intersection(clean.get("type", TYPES))
            if applies and _constrains(keyword, value):
                raise SchemaError(at, keyword, "is not supported, so it can't be enforced")
        clean |= self._children(given, at, depth + 1, rebased)
        if "$ref" in given:
            clean["$ref"] = self._reference(given["$ref"], at, rebased)
        self._pointers[id(clean)] = at
        return clean

    def _types(self, schema: dict[str, Any], at: str) -> dict[str, Any]:
        if "type" not in schema:
            return {}
        types = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
        if not types or any(name not in TYPES for name in types):
            raise SchemaError(at, "type", f"must be one or more of {', '.join(TYPES)}")
        return {"type": list(dict.fromkeys(types))}

    def _limits(self, schema: dict[str, Any], at: str) -> dict[str, Any]:
        clean: dict[str, Any] = {}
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
        return clean

    def _values(self, schema: dict[str, Any], at: str) -> dict[str, Any]:
        clean = {key: v for key, v in schema.items() if key in ("enum", "const", "required")}
        if not isinstance(clean.get("enum", []), list):
            raise SchemaError(at, "enum", "must be a list")
        if "required" in clean:
            names = clean["required"]
            if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
                raise SchemaError(at, "required", "must be a list of property names")
            clean["required"] = list(dict.fromkeys(names))
        for keyword, value in clean.items():
            self._check_literal(value, at, keyword, 0)
        return clean

    def _check_literal(self, value: object, at: str, keyword: str, depth: int) -> None:
        self._literals += keyword in ("enum", "const") and depth > 0
        if self._literals > MAX_LITERALS:
            raise SchemaError(at, keyword, f"is past the limit of {MAX_LITERALS} fixed values")
        if depth > MAX_DEPTH:
            raise SchemaError(at, keyword, f"is past the limit of {MAX_DEPTH} levels")
        if isinstance(value, str):
            self._literal_chars += len(value)
            if self._literal_chars > MAX_LITERAL_CHARS:
                limit = f"{MAX_LITERAL_CHARS} characters of names and fixed values"
                raise SchemaError(at, keyword, f"is past the limit of {limit}")
            if _SURROGATE.search(value):
                raise SchemaError(at, keyword, "holds a lone surrogate, which UTF-8 can't carry")
        elif isinstance(value, list):
            for item in value:
                self._check_literal(item, at, keyword, depth + 1)
        elif isinstance(value, dict) and all(isinstance(key, str) for key in value):
            self._check_literal([*value, *value.values()], at, keyword, depth)
        elif not (value is None or isinstance(value, bool) or _is_number(value)):
            raise SchemaError(at, keyword, "holds a value that is not JSON")

    def _children(
        self, schema: dict[str, Any], at: str, depth: int, rebased: bool
    ) -> dict[str, Any]:
        def read(child: object, keyword: str, *name: object) -> Subschema:
            return self._read(child, _child(at, keyword, *name), keyword, depth, rebased)

        if isinstance(schema.get("items"), list):
            raise SchemaError(at, "items", "is not supported as a list, so it can't be enforced")
        clean: dict[str, Any] = {
            keyword: read(schema[keyword], keyword)
            for keyword in ("items", "additionalProperties")
            if keyword in schema
        }
        if "properties" in schema:
            members = schema["properties"]
            if not isinstance(members, dict) or not all(isinstance(key, str) for key in members):
                raise SchemaError(at, "properties", "must be an object")
            self._check_literal(list(members), at, "properties", 0)
            clean["properties"] = {key: read(s, "properties", key) for key, s in members.items()}
        if "anyOf" in schema:
            if not isinstance(schema["anyOf"], list) or not schema["anyOf"]:
                raise SchemaError(at, "anyOf", "must be a list of one or more schemas")
            clean["anyOf"] = [read(s, "anyOf", index) for index, s in enumerate(schema["anyOf"])]
        return clean

    def _reference(self, reference: object, at: str, rebased: bool) -> str:
        if not isinstance(reference, str) or not re.match("#(/|$)", reference):
            raise SchemaError(at, "$ref", "must be a JSON pointer into this schema, like #/$defs/x")
        if rebased:
            raise SchemaError(at, "$ref", "is not supported under a nested '$id'")
        pointer = unquote(reference[1:])
        if pointer not in self._names:
            target: Any = self._schema
            for name in pointer.split("/")[1:]:
                name = name.replace("~1", "/").replace("~0", "~")
                if isinstance(target, list):
                    target = {str(index): item for index, item in enumerate(target)}
                if not isinstance(target, dict) or name not in target:
                    raise SchemaError(at, "$ref", f"points to nothing: {reference}")
                target = target[name]
                rebased = rebased or _has_own_base(target)
            if not isinstance(target, dict | bool):
                raise SchemaError(at, "$ref", f"does not point to a schema: {reference}")
            self._names[pointer] = str(len(self._names))
            self._queue.append((target, pointer, rebased))
        return f"#/$defs/{self._names[pointer]}"
