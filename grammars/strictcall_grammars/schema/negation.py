"""The ways in which a value can fail a subschema, each as a subschema."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple, TypeAlias

from strictcall_grammars.schema.assertions import TYPES
from strictcall_grammars.schema.document import Document, Part, Subschema
from strictcall_grammars.schema.private_keywords import (
    ANY_CONDITION,
    HAS,
    NOT_ENUM,
    NOT_FORMAT,
    NOT_MULTIPLE_OF,
    NOT_PATTERN,
    RELAXED,
    REPEATS,
    TALLY,
)


class Absent(NamedTuple):
    """The object does not have this key."""

    key: str


class Member(NamedTuple):
    """The object has this key, and its value satisfies `value`."""

    key: str
    value: Subschema


class AnyMember(NamedTuple):
    """The object has some member whose key satisfies `key`, and whose value satisfies `value`."""

    key: Subschema
    value: Subschema


# An object meets a clause by meeting any one of its conditions.
Condition: TypeAlias = Absent | Member | AnyMember


class Tally(NamedTuple):
    """How many of an array's items, from `start` on, satisfy `item`."""

    item: Subschema
    least: int
    most: int | None = None
    start: int = 0


# Each keyword's type, the keyword that says the opposite, and what to add to its value.
_OPPOSITES = {
    "minimum": ("number", "exclusiveMaximum", 0),
    "maximum": ("number", "exclusiveMinimum", 0),
    "exclusiveMinimum": ("number", "maximum", 0),
    "exclusiveMaximum": ("number", "minimum", 0),
    "multipleOf": ("number", NOT_MULTIPLE_OF, 0),
    "pattern": ("string", NOT_PATTERN, 0),
    "format": ("string", NOT_FORMAT, 0),
    "minLength": ("string", "maxLength", -1),
    "maxLength": ("string", "minLength", 1),
    "minItems": ("array", "maxItems", -1),
    "maxItems": ("array", "minItems", 1),
    "uniqueItems": ("array", REPEATS, 0),
    "minProperties": ("object", "maxProperties", -1),
    "maxProperties": ("object", "minProperties", 1),
}


def tally_of(part: Part) -> Tally:
    return Tally(part["contains"], part.get("minContains", 1), part.get("maxContains"))


class Negation:
    """Rewrites `not` as a union: a value fails a part if it fails any one of its keywords."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._negated: dict[int, Part] = {}

    def no(self, schema: Subschema) -> Subschema:
        """The same object every time, which is how recursion through `not` ends."""
        if isinstance(schema, bool):
            return not schema
        if schema.keys() == {"not"}:
            inner: Subschema = schema["not"]
            return inner
        if id(schema) not in self._negated:
            self._negated[id(schema)] = self._document.derive(schema, "not", {"not": schema})
        return self._negated[id(schema)]

    def failures(self, part: Part, is_exclusive: bool) -> Iterator[Subschema]:
        """`is_exclusive` says that no two branches of its `oneOf` overlap."""
        yield from map(self.no, self._document.conjuncts(part))
        if RELAXED in part:
            yield self._document.derive(part, "not", {"type": part[RELAXED]})
        if "not" in part:
            yield part["not"]
        for found in (_scalar(part), self._array(part), self._object(part)):
            yield from (self._document.derive(part, keyword, one) for keyword, one in found)
        for keyword, schemas in self._combinators(part, is_exclusive):
            yield self._document.derive(part, keyword, {"allOf": schemas})

    def _combinators(self, part: Part, is_exclusive: bool) -> Iterator[tuple[str, list[Subschema]]]:
        no = self.no
        for keyword in ("anyOf", "oneOf"):
            if keyword in part:
                yield keyword, [no(branch) for branch in part[keyword]]
        if not is_exclusive:
            self._document.spend(len(part.get("oneOf", ())) ** 2, (part,))
            yield from (("oneOf", list(pair)) for pair in combinations(part.get("oneOf", ()), 2))
        if "if" in part:
            yield "if", [part["if"], no(part.get("then", True))]
            yield "if", [no(part["if"]), no(part.get("else", True))]
        for key, rule in part.get("dependentSchemas", {}).items():
            yield "dependentSchemas", [{"type": ["object"], HAS: Member(key, True)}, no(rule)]

    def _array(self, part: Part) -> Iterator[tuple[str, Part]]:
        array, prefix = {"type": ["array"]}, part.get("prefixItems", ())
        for index, item in enumerate(prefix):
            self._document.spend(index, (part,))
            items = [*[True] * index, self.no(item)]
            yield "prefixItems", array | {"minItems": index + 1, "prefixItems": items}
        if part.get("items", True) is not True:
            yield "items", array | {TALLY: Tally(self.no(part["items"]), 1, None, len(prefix))}
        if "contains" in part:
            item, least, most, _ = tally_of(part)
            if least:
                yield "contains", array | {TALLY: Tally(item, 0, least - 1)}
            if most is not None:
                yield "maxContains", array | {TALLY: Tally(item, most + 1)}

    def _object(self, part: Part) -> Iterator[tuple[str, Part]]:
        no, named, patterns = self.no, part.get("properties", {}), part.get("patternProperties", {})
        conditions: list[Condition] = [Absent(key) for key in part.get("required", ())]
        conditions += [Member(key, no(rule)) for key, rule in named.items() if rule is not True]
        rules: list[tuple[Subschema, Subschema]] = [
            ({"pattern": p}, s) for p, s in patterns.items()
        ]
        covered = {"anyOf": [{"enum": list(named)}, *(keys for keys, _ in rules)]}
        rules.append((no(covered), part.get("additionalProperties", True)))
        conditions += [AnyMember(keys, no(rule)) for keys, rule in rules if rule is not True]
        if part.get("propertyNames", True) is not True:
            conditions.append(AnyMember(no(part["propertyNames"]), True))
        if conditions:
            yield "properties", {"type": ["object"], ANY_CONDITION: conditions}


def _scalar(part: Part) -> Iterator[tuple[str, Part]]:
    if "type" in part:
        given = set(part["type"])
        numeric = {"integer", "number"} if given & {"integer", "number"} else set()
        if others := [name for name in TYPES if name not in given | numeric]:
            yield "type", {"type": others}
        if numeric and "number" not in given:
            yield "type", {"type": ["number"], NOT_MULTIPLE_OF: 1}
    if "enum" in part:
        yield "enum", {NOT_ENUM: part["enum"]}
    for keyword, (kind, opposite, change) in _OPPOSITES.items():
        if keyword in part:
            value = part[keyword] + change if change else part[keyword]
            if not change or value >= 0:
                yield keyword, {"type": [kind], opposite: value}
