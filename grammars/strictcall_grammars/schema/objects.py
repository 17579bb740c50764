"""The object node of a branch: its named keys, its classes of other keys, and its clauses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from strictcall_grammars.schema.branches import Branches
from strictcall_grammars.schema.document import Document, Part, Subschema
from strictcall_grammars.schema.members import key_rules, matches, member_rules, required_keys
from strictcall_grammars.schema.negation import Absent, AnyMember, Condition, Member
from strictcall_grammars.schema.nodes import Choice, Clause, Node, Object, Slot, String, Value
from strictcall_grammars.schema.private_keywords import CLAUSE, DECLARES, HAS, IS_TEST, LACKS
from strictcall_grammars.schema.scalars import Parts, Scalars, limits, types_of
from strictcall_grammars.strings.terms import Group

_STRING: Part = {"type": ["string"]}
_MAX_KEY_CLASSES = 128


class Objects:
    """Merges a branch's parts into one `Object` node."""

    def __init__(
        self,
        document: Document,
        scalars: Scalars,
        branches: Branches,
        value: Callable[[Iterable[Subschema]], Value],
        extra_keys: bool,
        keeps_order: bool,
    ) -> None:
        self._document, self._scalars, self._branches = document, scalars, branches
        self._value, self._extra_keys, self._keeps_order = value, extra_keys, keeps_order
        self._key_nodes: dict[frozenset[int], tuple[list[Node], Sequence[Subschema]]] = {}
        self._pattern_parts: dict[Group, Part] = {}

    def node(self, parts: Parts, is_root: bool) -> Object:
        listed = ("properties", "required", DECLARES)
        declared = {key: None for name in listed for part in parts for key in part.get(name, ())}
        least, most = limits(parts, "minProperties", "maxProperties")
        is_closed = self._closes(parts, is_root) and least <= len(declared)
        clauses: list[list[Condition]] = [part[CLAUSE] for part in parts if CLAUSE in part]
        conditions = [p[k] for p in parts for k in (HAS, LACKS) if k in p]
        conditions += [condition for clause in clauses for condition in clause]
        patterns = {p: None for part in parts for p in part.get("patternProperties", ())}
        names = [part["propertyNames"] for part in parts if "propertyNames" in part]

        named = declared | {c.key: None for c in conditions if not isinstance(c, AnyMember)}
        classes: list[tuple[String, frozenset[int]]] = []
        is_shut = is_closed or any(part.get("additionalProperties") is False for part in parts)
        if patterns or not is_shut:
            tests: list[Subschema] = [self._pattern_part(pattern) for pattern in patterns]
            tests += {id(c.key): c.key for c in conditions if isinstance(c, AnyMember)}.values()
            classes = self._classes(parts, names, tests, named)

        self._document.spend(len(parts) * (len(named) + len(classes)) // 2, parts)
        rules: dict[Slot, list[Subschema]] = {}
        for key in named:
            is_known = not is_closed or key in declared or any(matches(p, key) for p in patterns)
            is_allowed = is_known and (not names or self._admits(names, key))
            rules[key] = member_rules(parts, key) if is_allowed else [False]
        passed: dict[String, frozenset[int]] = {}
        for keys, ids in classes:
            fitting = {pattern for pattern in patterns if id(self._pattern_part(pattern)) in ids}
            if fitting or not is_closed:
                keys = replace(keys, excluded=keys.excluded.union(named))
                if keys.size(1):
                    passed[keys] = ids
                    rules[keys] = list(key_rules(parts, None, fitting.__contains__))

        return Object(
            {key: self._value(rules[key]) for key in named},
            frozenset(required_keys(parts)),
            {keys: self._value(rules[keys]) for keys in passed},
            least,
            most,
            tuple(self._clause(clause, rules, passed, parts) for clause in clauses),
            order=self._order(parts) if self._keeps_order else {},
        )

    def _order(self, parts: Parts) -> dict[str, int]:
        described = (part.get("properties", ()) for part in parts if IS_TEST not in part)
        keys = dict.fromkeys(key for properties in described for key in properties)
        return {key: place for place, key in enumerate(keys)}

    def _closes(self, parts: Parts, is_root: bool) -> bool:
        """Whether the default applies that a described object takes no undeclared keys."""
        if self._extra_keys or any(
            "additionalProperties" in part or "unevaluatedProperties" in part for part in parts
        ):
            return False
        described = [p["properties"] for p in parts if "properties" in p and IS_TEST not in p]
        return any(described) or (is_root and bool(described))

    def _pattern_part(self, pattern: Group) -> Part:
        return self._pattern_parts.setdefault(pattern, {"pattern": pattern})

    def _keys(self, schemas: Sequence[Subschema]) -> list[Node]:
        key = frozenset(map(id, schemas))
        if key not in self._key_nodes:
            branches = self._branches.of([_STRING, *schemas])
            nodes = [
                node for parts in branches for node in self._scalars.nodes(parts, types_of(parts))
            ]
            self._key_nodes[key] = nodes, schemas
        return self._key_nodes[key][0]

    def _admits(self, schemas: Sequence[Subschema], key: str) -> bool:
        nodes: list[Any] = self._keys(schemas)
        return any(key in n.values if isinstance(n, Choice) else n.has(key) for n in nodes)

    def _classes(
        self, parts: Parts, names: list[Subschema], tests: list[Subschema], named: dict[str, None]
    ) -> list[tuple[String, frozenset[int]]]:
        """Splits the other keys by the tests that they pass. Fixed ones are added to `named`."""

        def has_others(schemas: list[Subschema]) -> bool:
            nodes = self._keys(schemas)
            named.update({k: None for n in nodes if isinstance(n, Choice) for k in n.values})
            return any(isinstance(node, String) for node in nodes)

        groups = [(names, frozenset[int]())] if has_others(names) else []
        overflows = self._scalars.overflows
        for test in tests:
            inside = [([*schemas, test], ids | {id(test)}) for schemas, ids in groups]
            outside = [([*schemas, self._branches.no(test)], ids) for schemas, ids in groups]
            groups = [group for group in inside + outside if has_others(group[0])]
            # After an overflow the classes may overlap, and a key would get another's rules.
            if len(groups) > _MAX_KEY_CLASSES or self._scalars.overflows > overflows:
                owner = next((part for part in parts if "patternProperties" in part), parts[0])
                raise self._document.too_costly(owner, "patternProperties")
        nodes = ((node, ids) for schemas, ids in groups for node in self._keys(schemas))
        return [(node, ids) for node, ids in nodes if isinstance(node, String)]

    def _clause(
        self,
        conditions: list[Condition],
        rules: dict[Slot, list[Subschema]],
        passed: dict[String, frozenset[int]],
        parts: Parts,
    ) -> Clause:
        wanted: dict[Slot, list[Subschema]] = {}
        for condition in conditions:
            slots: list[Slot] = [condition.key] if isinstance(condition, Member) else []
            if isinstance(condition, AnyMember):
                self._document.spend(len(rules), parts)
                slots += [
                    k for k in rules if isinstance(k, str) and self._admits([condition.key], k)
                ]
                slots += [keys for keys, ids in passed.items() if id(condition.key) in ids]
            for slot in slots:
                assert not isinstance(condition, Absent)
                wanted.setdefault(slot, []).append(condition.value)
        present = {
            slot: self._value([*rules[slot], self._branches.any_of(values)])
            for slot, values in wanted.items()
        }
        return Clause(frozenset(c.key for c in conditions if isinstance(c, Absent)), present)
