"""From a checked schema to the normal form.

Every place in an instance has to satisfy a list of subschemas at once. Each distinct list becomes
one `Value`, which is how siblings of `$ref`, `anyOf` and `enum` merge and how recursion ends.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from strictcall_grammars.schema.bounds import exact, ranges
from strictcall_grammars.schema.errors import SchemaError
from strictcall_grammars.schema.nodes import (
    FALSE,
    NOTHING,
    NULL,
    TRUE,
    Array,
    Choice,
    Node,
    Number,
    Object,
    String,
    Value,
)
from strictcall_grammars.schema.reader import MAX_DEPTH, TYPES, Document, Subschema
from strictcall_grammars.schema.satisfiable import blame, prune

MAX_WORK = 200_000

Parts = tuple[dict[str, Any], ...]


def normalize(document: Document, *, extra_keys: bool, point_zero: bool, is_tool: bool) -> Value:
    normalizer = _Normalizer(document, extra_keys, point_zero and not document.draft4)
    root = normalizer.build([document.root, {"type": ["object"]} if is_tool else True])
    prune(list(normalizer.sources))
    if error := blame(root, normalizer.sources, document):
        raise error
    return root


def _identity(value: object) -> object:
    """A key under which JSON's equal values are equal: 1 is 1.0, but not true."""
    if isinstance(value, list):
        return "array", *map(_identity, value)
    if isinstance(value, dict):
        return frozenset((key, _identity(member)) for key, member in value.items())
    if isinstance(value, bool):
        return "boolean", value
    return exact(value) if isinstance(value, float) else value


def _limits(parts: Parts, least: str, most: str) -> tuple[int, int | None]:
    return (
        max((part[least] for part in parts if least in part), default=0),
        min((part[most] for part in parts if most in part), default=None),
    )


def _types(parts: Parts) -> list[str]:
    types = next((list(part["type"]) for part in parts if "type" in part), list(TYPES))
    if "number" in types and "integer" not in types:
        types.append("integer")
    for allowed in (part["type"] for part in parts if "type" in part):
        types = [t for t in types if t in allowed or (t == "integer" and "number" in allowed)]
    return types


def _literals(parts: Parts) -> list[Any] | None:
    """The values that every `enum` and `const` allows, or None when there is neither."""
    lists = [part["enum"] for part in parts if "enum" in part]
    lists += [[part["const"]] for part in parts if "const" in part]
    if not lists:
        return None
    common = {_identity(value): value for value in lists[0]}
    for others in lists[1:]:
        allowed = set(map(_identity, others))
        common = {key: value for key, value in common.items() if key in allowed}
    return list(common.values())


class _Normalizer:
    def __init__(self, document: Document, extra_keys: bool, point_zero: bool) -> None:
        self._document = document
        self._extra_keys = extra_keys
        self._point_zero = point_zero
        self._values: dict[frozenset[int], Value] = {}
        self._queue: list[Value] = []
        self._work = 0
        self.sources: dict[Value, Parts] = {}

    def build(self, schemas: Sequence[Subschema]) -> Value:
        root = self._value(schemas)
        for value in self._queue:  # grows as members and items are met
            branches = self._branches(self.sources[value])
            value.options = tuple(
                node for parts in branches for node in self._nodes(parts, value is root)
            )
        return root

    def _value(self, schemas: Sequence[Subschema]) -> Value:
        if any(schema is False for schema in schemas):
            return NOTHING
        parts = {id(schema): schema for schema in schemas if isinstance(schema, dict) and schema}
        # The root has rules of its own, so it is never shared.
        key = frozenset(parts) if self._queue else frozenset([0])
        if key not in self._values:
            value = self._values[key] = Value()
            self.sources[value] = tuple(parts.values())
            self._queue.append(value)
        return self._values[key]

    def _branches(self, parts: Parts) -> Iterator[Parts]:
        """Follows every `$ref` and takes one branch of every `anyOf`, in each possible way."""
        Pending = tuple[tuple[Subschema, tuple[int, ...]], ...]
        stack: list[tuple[Parts, Pending]] = [((), tuple((part, ()) for part in parts))]
        while stack:
            taken, pending = stack.pop()
            if not pending:
                yield taken
                continue
            (schema, path), pending = pending[0], pending[1:]
            if isinstance(schema, bool):
                if schema:
                    stack.append((taken, pending))
                continue
            self._spend(1 + len(taken), taken or (schema,))
            if id(schema) in path or len(path) > 2 * MAX_DEPTH:
                reason = "leads back to itself, or too far, without describing a value"
                raise SchemaError(self._document.pointer(schema), "$ref", reason)
            if any(schema is part for part in taken):
                stack.append((taken, pending))
                continue
            taken, path = (*taken, schema), (*path, id(schema))
            if "$ref" in schema:
                pending = ((self._document.resolve(schema["$ref"]), path), *pending)
            for branch in reversed(schema.get("anyOf", [True])):
                stack.append((taken, ((branch, path), *pending)))

    def _spend(self, work: int, parts: Parts) -> None:
        self._work += work
        if self._work > MAX_WORK:
            culprit = next((part for part in parts if "anyOf" in part), parts[0] if parts else True)
            keyword = "anyOf" if any("anyOf" in part for part in parts) else "$ref"
            raise SchemaError(self._document.pointer(culprit), keyword, "has too many combinations")

    def _nodes(self, parts: Parts, is_root: bool) -> Iterator[Node]:
        types, literals = _types(parts), _literals(parts)
        if literals is not None:
            self._spend(len(literals), parts)
            yield from self._literal_nodes(parts, types, literals)
            return
        for name in types:
            if name == "null":
                yield NULL
            elif name == "boolean":
                yield from (TRUE, FALSE)
            elif name == "string":
                least, most = _limits(parts, "minLength", "maxLength")
                if most is None or least <= most:
                    yield String(least, most)
            elif name == "integer":  # present whenever "number" is
                whole, real = ranges(parts)
                real = real if "number" in types else []
                if whole or real:
                    yield Number(tuple(whole), tuple(real), self._point_zero)
            elif name == "array":
                yield self._array(parts)
            elif name == "object":
                yield self._object(parts, is_root)

    def _literal_nodes(self, parts: Parts, types: list[str], literals: list[Any]) -> Iterator[Node]:
        least, most = _limits(parts, "minLength", "maxLength")
        strings: list[str] = []
        numbers: list[int | float | Decimal] = []
        for literal in literals:
            if literal is None:
                yield from [NULL] if "null" in types else []
            elif isinstance(literal, bool):
                yield from [TRUE if literal else FALSE] if "boolean" in types else []
            elif isinstance(literal, str):
                if least <= len(literal) and (most is None or len(literal) <= most):
                    strings.append(literal)
            elif isinstance(literal, list):
                if "array" in types:
                    size = {"minItems": len(literal), "maxItems": len(literal)}
                    yield self._array((*parts, size), [{"const": item} for item in literal])
            elif isinstance(literal, dict):
                if "object" in types:
                    members = {key: {"const": member} for key, member in literal.items()}
                    shape = {"properties": members, "required": list(literal)}
                    yield self._object(({**shape, "additionalProperties": False}, *parts), False)
            else:
                numbers.append(literal)
        if strings and "string" in types:
            yield Choice(tuple(strings))
        if numbers and "integer" in types:
            yield from self._fixed_numbers(parts, numbers, "number" in types)

    def _fixed_numbers(
        self, parts: Parts, numbers: list[int | float | Decimal], fractions: bool
    ) -> Iterator[Number]:
        whole_bounds, real_bounds = ranges(parts)
        whole, real = [], []
        for number in numbers:
            point = exact(number)
            # Past 2**53 the digits of a float's shortest spelling are another integer.
            if point == int(number) and any(low <= point <= high for low, high in whole_bounds):
                whole.append((point, point))
            is_real = not isinstance(number, int) and (fractions or point.copy_abs() > 2**53)
            if is_real and any(low <= point <= high for low, high in real_bounds):
                real.append((point, point))
        if whole or real:
            yield Number(tuple(whole), tuple(real), self._point_zero)

    def _array(self, parts: Parts, prefix: Sequence[Subschema] = ()) -> Array:
        items = [part["items"] for part in parts if "items" in part]
        least, most = _limits(parts, "minItems", "maxItems")
        fixed = tuple(self._value([item, *items]) for item in prefix)
        return Array(NOTHING if prefix else self._value(items), least, most, fixed)

    def _object(self, parts: Parts, is_root: bool) -> Object:
        declared = [key for part in parts for key in part.get("properties", ())]
        required = [key for part in parts for key in part.get("required", ())]
        self._spend(len(parts) * (len(declared) + len(required)), parts)
        extras = [part["additionalProperties"] for part in parts if "additionalProperties" in part]
        declares = bool(declared) or (is_root and any("properties" in part for part in parts))
        closed = declares and not extras and not self._extra_keys

        def member(key: str) -> Value:
            return self._value(
                [
                    p.get("properties", {}).get(key, p.get("additionalProperties", True))
                    for p in parts
                ]
            )

        properties = {key: member(key) for key in dict.fromkeys(declared + required)}
        return Object(properties, frozenset(required), NOTHING if closed else self._value(extras))
