"""A schema reduced to its constraints, in one dialect."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from strictcall_grammars.schema.errors import SchemaError, TooCostlyError
from strictcall_grammars.schema.private_keywords import ALSO

Part: TypeAlias = dict[str, Any]
Subschema: TypeAlias = Part | bool

MAX_WORK = 1_500_000
_COSTLY = ("oneOf", "anyOf", "if", "not", "dependentSchemas", "patternProperties", "allOf", "$ref")


@dataclass
class Document:
    """Draft 2020-12, with no boolean bounds, no `const`, and only scalars in an `enum`. Every
    `$ref` reads `#/$defs/N`, and definition 0 is the root. It may also hold `private_keywords`."""

    draft4: bool
    definitions: dict[str, Subschema] = field(default_factory=dict)
    # Where the user wrote each part, by its id(). Holding the part keeps that id its own.
    _origins: dict[int, tuple[Part, str, str | None]] = field(default_factory=dict)
    written: dict[int, Part] = field(default_factory=dict)  # for messages, by a part's id()
    parts: list[Part] = field(default_factory=list)  # all that the reader made
    dangling: list[SchemaError] = field(default_factory=list)  # references, which nothing satisfies
    is_relaxed: bool = False  # the normal form admits more than the schema does
    work: int = 0

    @property
    def root(self) -> Subschema:
        return self.definitions["0"]

    def resolve(self, reference: str) -> Subschema:
        return self.definitions[reference.rpartition("/")[2]]

    def place(self, part: Part, pointer: str, keyword: str | None = None) -> Part:
        self._origins[id(part)] = part, pointer, keyword
        return part

    def derive(self, origin: Part, keyword: str, part: Part) -> Part:
        """Makes errors in `part` point at the keyword that it stands for."""
        _, pointer, earlier = self._origins.get(id(origin), (origin, "", None))
        return self.place(part, pointer, earlier or keyword)

    def error(self, part: Part, keyword: str, reason: str) -> SchemaError:
        _, pointer, written = self._origins.get(id(part), (part, "", None))
        return SchemaError(pointer, written or keyword, reason)

    def too_costly(self, part: Part, keyword: str) -> TooCostlyError:
        return TooCostlyError(*self.error(part, keyword, "has too many combinations").args)

    def spend(self, work: int, parts: tuple[Part, ...]) -> None:
        self.work += work
        if self.work > MAX_WORK:
            culprits = ((part, keyword) for keyword in _COSTLY for part in parts if keyword in part)
            part, keyword = next(culprits, (parts[0] if parts else {}, "properties"))
            raise self.too_costly(part, keyword)

    def conjuncts(self, part: Part) -> list[Subschema]:
        """The subschemas that hold wherever `part` does."""
        return [*([self.resolve(part["$ref"])] if "$ref" in part else []), *part.get("allOf", ())]

    def in_place(self, part: Part) -> list[Subschema]:
        """The subschemas that apply to the same value as `part`."""
        return [
            *self.conjuncts(part),
            *part.get("dependentSchemas", {}).values(),
            *(*part.get("anyOf", ()), *part.get("oneOf", ())),
            *(part[keyword] for keyword in ("not", "if", "then", "else", ALSO) if keyword in part),
        ]

    def with_conjuncts(self, schema: Subschema) -> Iterator[Part]:
        """`schema` and its conjuncts, and theirs."""
        stack, seen = [schema], set()
        while stack:
            if isinstance(part := stack.pop(), dict) and id(part) not in seen:
                seen.add(id(part))
                yield part
                stack += self.conjuncts(part)
