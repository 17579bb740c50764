"""Takes out of a document what no mask can hold, and leaves that to the validator.

The masks must then admit every valid value, and may admit more. That is plain for a part that must
hold, which just loses a keyword. But a part may also have to fail, as under `not` or `oneOf`, and
a value could fail it by the very keyword that is gone. So the part notes, in `RELAXED`, the types
of value that may fail it unseen.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from strictcall_grammars.schema.assertions import MAX_LITERAL_CHARS, TYPES
from strictcall_grammars.schema.document import Document, Part, Subschema
from strictcall_grammars.schema.errors import SchemaError
from strictcall_grammars.schema.private_keywords import RELAXED
from strictcall_grammars.schema.reader import KEYWORDS
from strictcall_grammars.strings.formats import FORMATS
from strictcall_grammars.strings.stand_ins import ANY_STRING, stand_in
from strictcall_grammars.strings.terms import Group

MAX_LITERALS = 20_000
_MAX_VALIDATION_STEPS = 1_000_000
# Where combinators multiply past what we compile, they go a row at a time, the likeliest cause
# first. A `oneOf` stays as an `anyOf`.
STEPS: Sequence[Sequence[str]] = (
    ("oneOf",),
    (
        *("not", "if", "then", "else", "dependentSchemas", "contains"),
        *("unevaluatedProperties", "unevaluatedItems"),
    ),
    ("anyOf", "patternProperties", "propertyNames"),
    tuple(KEYWORDS - {"type", "$ref"}),
)


class Relaxer:
    """Changes a document's parts in place, so the validator must have its copy first."""

    def __init__(self, document: Document, is_hurried: bool) -> None:
        self._document, self._parts = document, list(document.parts)
        patterns = (p for part in self._parts for p in _patterns(part))
        nearest = {p: ANY_STRING if is_hurried else stand_in(p) for p in patterns}
        self.stand_ins = {p: other for p, other in nearest.items() if other is not p}

    def _mark(self, part: Part, types: Sequence[str]) -> None:
        part[RELAXED] = [name for name in TYPES if name in types or name in part.get(RELAXED, ())]
        self._document.is_relaxed = True

    def relax_strings_and_enums(self) -> None:
        for part in self._parts:
            if "format" in part and not FORMATS[part["format"]].is_regular:
                self._mark(part, ["string"])
            if part.get("pattern") in self.stand_ins:
                part["pattern"] = self.stand_ins[part["pattern"]]
                self._mark(part, ["string"])
            if not self.stand_ins.keys().isdisjoint(rules := part.get("patternProperties", {})):
                # A key that may match is let in, with any value.
                part["patternProperties"] = {
                    self.stand_ins.get(pattern, pattern): pattern in self.stand_ins or rule
                    for pattern, rule in rules.items()
                }
                self._mark(part, ["object"])
        values = characters = 0
        for part in sorted((p for p in self._parts if "enum" in p), key=lambda p: len(p["enum"])):
            size = sum(len(value) for value in part["enum"] if isinstance(value, str))
            if (
                values + len(part["enum"]) <= MAX_LITERALS
                and characters + size <= MAX_LITERAL_CHARS
            ):
                values, characters = values + len(part["enum"]), characters + size
            else:
                part.setdefault("type", sorted(set(map(_type_of, part.pop("enum")))))
                self._mark(part, TYPES)

    def drop(self, keywords: Sequence[str]) -> bool:
        """Whether any part had one of them."""
        owners = [part for part in self._parts if not part.keys().isdisjoint(keywords)]
        for part in owners:
            dropped = {keyword: part.pop(keyword) for keyword in keywords if keyword in part}
            if "oneOf" in dropped:
                self._parts.append(
                    self._document.derive(part, "oneOf", {"anyOf": dropped["oneOf"]})
                )
                part["allOf"] = [*part.get("allOf", ()), self._parts[-1]]
            if "patternProperties" in dropped:  # which would leave its keys to this one
                part.pop("additionalProperties", None)
            self._mark(part, TYPES)
        return bool(owners)


def _patterns(part: Part) -> list[Group]:
    return [*part.get("patternProperties", ()), *([part["pattern"]] if "pattern" in part else [])]


def _type_of(value: Any) -> str:
    return {type(None): "null", bool: "boolean", str: "string"}.get(type(value), "number")


def check_validation_cost(document: Document) -> None:
    """The validator can't be stopped, and follows a reference anew each time that it meets it. So a
    chain of unions that each name the next one twice would take it for ever."""
    costs: dict[int, int] = {}

    def cost(schema: Subschema) -> int:
        """Of one value, and of its costliest member."""
        if isinstance(schema, bool):
            return 0
        if id(schema) not in costs:
            costs[id(schema)] = 1  # for recursion to find
            members = [*schema.get("properties", {}).values(), *schema.get("prefixItems", ())]
            members += [schema[k] for k in ("items", "additionalProperties") if k in schema]
            always = [*document.in_place(schema), *schema.get("patternProperties", {}).values()]
            always += [schema[k] for k in ("contains", "propertyNames") if k in schema]
            costs[id(schema)] = 1 + sum(map(cost, always)) + max(map(cost, members), default=0)
        return costs[id(schema)]

    # The last ones first, so that a long chain of references needs no deep recursion.
    if max(map(cost, reversed(document.definitions.values()))) > _MAX_VALIDATION_STEPS:
        raise SchemaError("", "$ref", "has too many combinations to validate")
