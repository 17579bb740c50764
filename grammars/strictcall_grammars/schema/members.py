"""Which subschemas several parts put on one item or member."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from strictcall_grammars.schema.document import Subschema
from strictcall_grammars.schema.private_keywords import HAS, LACKS
from strictcall_grammars.schema.scalars import Parts
from strictcall_grammars.strings.patterns import automaton_of
from strictcall_grammars.strings.terms import Group


def item_rules(parts: Parts, index: int) -> list[Subschema]:
    return [
        prefix[index] if index < len(prefix := p.get("prefixItems", ())) else p.get("items", True)
        for p in parts
    ]


def required_keys(parts: Parts) -> list[str]:
    keys = [key for part in parts for key in part.get("required", ())]
    return list(dict.fromkeys(keys + [part[HAS].key for part in parts if HAS in part]))


def matches(pattern: Group, key: str) -> bool:
    automaton = automaton_of(pattern)
    return bool(automaton.accepting[automaton.run(automaton.start, key)])


def member_rules(parts: Parts, key: str) -> list[Subschema]:
    return list(key_rules(parts, key, lambda pattern: matches(pattern, key)))


def key_rules(parts: Parts, key: str | None, fits: Callable[[Group], bool]) -> Iterator[Subschema]:
    """For a named key, or for any other that `fits` the same patterns."""
    for part in parts:
        is_covered = key in part.get("properties", ())
        if is_covered:
            yield part["properties"][key]
        if "patternProperties" in part:
            for pattern, rule in part["patternProperties"].items():
                if fits(pattern):
                    is_covered = True
                    yield rule
        if not is_covered and "additionalProperties" in part:
            yield part["additionalProperties"]
        if HAS in part and part[HAS].key == key:
            yield part[HAS].value
        if LACKS in part and part[LACKS].key == key:
            yield False
