"""Which values of an instance break which rule of its schema."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from jsonschema_rs import ValidationError

from strictcall_grammars.instances.order import in_order, is_written_as
from strictcall_grammars.instances.places import nodes_at, objects_for
from strictcall_grammars.instances.values import MISSING, Path, dumps, loads, value_at, walk
from strictcall_grammars.schema import Schema
from strictcall_grammars.schema.bounds import LARGEST
from strictcall_grammars.schema.nodes import Choice, Node, Value
from strictcall_grammars.schema.private_keywords import FORMAT_RULE, PATTERN_RULE, WRITTEN
from strictcall_grammars.schema.validator import UndecidedError

UNKNOWN_KEY = "additionalProperties"
# Of several faults in one value, these say the most.
_TELLING = (UNKNOWN_KEY, "enum", "const", "type", "format", "pattern")


@dataclass(frozen=True)
class Fault:
    """One rule of the schema that a wanted value breaks, and where."""

    path: Path  # for a key that is missing or unknown, the member's
    keyword: str
    rule: Any = None  # the keyword's value
    is_undecided: bool = False  # the rule could not be checked in time


def admits(nodes: Sequence[Node], value: Any) -> bool:
    """Whether the masks would have let `value` be written, in some order of its keys."""
    return is_written_as(nodes, in_order(nodes, value))


def members_of(nodes: Iterable[Node]) -> list[str]:
    """The fixed strings among `nodes`."""
    return list({text: None for n in nodes if isinstance(n, Choice) for text in n.values})


def find_faults(schema: Schema, instance: Any) -> list[Fault]:
    """One for each value at fault, in the instance's order. Empty only if it could be delivered."""
    root, places = schema.value, dict(walk(instance))
    if huge := [p for p, v in places.items() if isinstance(v, Decimal) and v.copy_abs() > LARGEST]:
        return [Fault(path, "type", ["number"]) for path in huge]
    try:
        errors, standard = schema.validator.errors(loads(dumps(instance), Decimal))
    except UndecidedError as error:
        path = next((path for path, value in places.items() if value == error.text), ())
        return [Fault(path, error.keyword, is_undecided=True)]
    found = [*_unknown_keys(root, places), *_explained(errors, standard)]
    if not found and not admits(root.options, instance):
        # The masks are narrower than a validator in places, such as leap seconds.
        refused = [p for p, v in places.items() if not admits(nodes_at(root, instance, p), v)]
        path = max(refused, key=len)
        found = [Fault(path, "format" if isinstance(places[path], str) else "type")]
    ranks = {keyword: rank for rank, keyword in enumerate(_TELLING)}
    faults: dict[Path, Fault] = {}
    for fault in sorted(found, key=lambda fault: ranks.get(fault.keyword, len(ranks))):
        faults.setdefault(fault.path, fault)
    order = {path: index for index, path in enumerate(places)}
    return sorted(faults.values(), key=lambda fault: order.get(fault.path, len(order)))


def _unknown_keys(root: Value, places: dict[Path, Any]) -> Iterator[Fault]:
    """With those that only our default forbids, which a validator lets pass."""
    for path, members in places.items():
        if not isinstance(members, dict):
            continue
        objects = objects_for(nodes_at(root, places[()], path), members)
        for key in members if objects else ():
            slots = ((node, node.slot(key)) for node in objects)
            if not any(slot is not None and node.member(slot).is_possible for node, slot in slots):
                yield Fault((*path, key), UNKNOWN_KEY)


def _explained(errors: Iterable[ValidationError], schema: Any) -> Iterator[Fault]:
    for error in errors:
        path, kind = tuple(error.instance_path), error.kind.as_dict()
        owner, keyword = value_at(schema, tuple(error.schema_path[:-1])), str(error.schema_path[-1])
        keyword = {PATTERN_RULE: "pattern", FORMAT_RULE: "format"}.get(keyword, keyword)
        if keyword in ("anyOf", "oneOf") and (branches := getattr(error.kind, "context", None)):
            yield from _of_union([list(_explained(one, schema)) for one in branches], path, keyword)
        elif keyword == "required":
            yield Fault((*path, kind["property"]), keyword)
        elif keyword in (UNKNOWN_KEY, "unevaluatedProperties") and "unexpected" in kind:
            yield from (Fault((*path, key), UNKNOWN_KEY) for key in kind["unexpected"])
        elif error.kind.name == "falseSchema":
            is_member = bool(path) and isinstance(path[-1], str)
            yield Fault(path, UNKNOWN_KEY if is_member else "items")
        elif error.kind.name == "propertyNames" or "propertyNames" in error.schema_path:
            continue  # among the unknown keys
        elif isinstance(owner, dict):
            # A pattern's counted repeats have become lengths.
            written = owner.get(WRITTEN, owner)
            is_pattern = keyword in ("minLength", "maxLength") and (
                written.get(keyword) != owner[keyword]
            )
            keyword = "pattern" if is_pattern else keyword
            rule = written.get(keyword, owner.get(keyword, MISSING))
            yield Fault(path, keyword, None if rule is MISSING else rule)
        else:
            yield Fault(path, keyword)


def _of_union(branches: list[list[Fault]], path: Path, keyword: str) -> list[Fault]:
    """The faults of the branch that came nearest."""
    if not all(branches):  # more than one of a `oneOf` fits
        return [Fault(path, keyword)]
    here = [{f.keyword: f.rule for f in faults if f.path == path} for faults in branches]
    typed = [(f, rules) for f, rules in zip(branches, here, strict=True) if "type" not in rules]
    if not typed:
        return [Fault(path, "type", [name for rules in here for name in rules["type"] or ()])]
    if all("enum" in rules for _, rules in typed):
        return [Fault(path, "enum", [member for _, rules in typed for member in rules["enum"]])]
    return min((f for f, _ in typed), key=lambda f: (sum(x.keyword == "enum" for x in f), len(f)))
