"""Multiplies combinators out into branches: lists of parts whose own keywords all hold.

A part is one subschema. `{"type": "integer", "anyOf": [{"maximum": 0}, {"minimum": 10}]}` has two
branches: that part with `{"maximum": 0}`, and that part with `{"minimum": 10}`. Whoever reads a
branch merges the plain keywords of its parts and ignores their combinators, which have been dealt
with.

Taking a part into a branch takes all that must hold with it (`allOf`, `$ref`), and notes its
choices as forks. Each fork then multiplies the branch. What JSON Schema has no keyword for is said
in `private_keywords`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple, TypeAlias

from strictcall_grammars.schema import unevaluated
from strictcall_grammars.schema.bounds import is_past_exact
from strictcall_grammars.schema.document import Document, Part, Subschema
from strictcall_grammars.schema.members import item_rules, member_rules, required_keys
from strictcall_grammars.schema.negation import Absent, AnyMember, Condition, Member, Negation
from strictcall_grammars.schema.private_keywords import (
    ALSO,
    ANY_CONDITION,
    CLAUSE,
    DECLARES,
    HAS,
    IS_TEST,
    LACKS,
)
from strictcall_grammars.schema.scalars import Parts, Scalars, limits, types_of

# Splitting an object's clauses into branches is exact, but multiplies. Past this many branches
# the guard follows them instead.
_MAX_SPLIT = 16
_MAX_BLENDED = 4
_LOOKAHEAD_LEVELS = 4
_OBJECT: Part = {"type": ["object"]}


class _Fork(NamedTuple):
    """A choice that a branch has yet to make."""

    rank: int  # plain unions are taken first, since they make later forks needless
    owner: Part
    options: Sequence[Any]


# A fork's options are subschemas, or the one part that must fail, or an object's conditions.
_UNION, _NEGATION, _CONDITIONS = range(3)
# The parts that are taken, by their id(), and the forks that are left.
_Branch: TypeAlias = tuple[dict[int, Part], tuple[_Fork, ...]]


class Branches:
    """Finds one document's branches. Parts compare by identity, so derived ones are cached."""

    def __init__(self, document: Document, scalars: Scalars, closes_objects: bool) -> None:
        self._document, self._scalars, self._closes_objects = document, scalars, closes_objects
        self._negation = Negation(document)
        self.no = self._negation.no
        self._lowered: dict[int, tuple[Part, list[Subschema], list[_Fork]]] = {}
        self._failures: dict[int, list[Subschema]] = {}
        self._unions: dict[frozenset[int], Part] = {}
        self._conditions: dict[object, Part] = {}
        self._verdicts: dict[frozenset[int], tuple[bool, Sequence[Subschema]]] = {}

    def any_of(self, schemas: list[Subschema]) -> Subschema:
        if len(schemas) == 1:
            return schemas[0]
        return self._unions.setdefault(frozenset(map(id, schemas)), {"anyOf": schemas})

    def of(self, schemas: Iterable[Subschema]) -> Iterator[Parts]:
        """The branches of a value that must satisfy all of `schemas`."""
        first = self._take(({}, ()), schemas)
        stack = [(first, 1)] if first else []
        while stack:
            (taken, forks), split = stack.pop()
            if not forks:
                yield tuple(taken.values())
                continue
            index = min(range(len(forks)), key=lambda i: forks[i].rank)
            fork, rest = forks[index], (taken, forks[:index] + forks[index + 1 :])
            options = self._options(fork, taken, split)
            if options is None:
                stack.append((rest, split))
                continue
            split *= len(options) if fork.rank == _CONDITIONS else 1
            for option in reversed(options):
                branch = self._take(rest, [option])
                if branch and not _contradicts(branch[0]) and self._may_hold(branch[0], 0):
                    stack.append((branch, split))

    def _options(self, fork: _Fork, taken: dict[int, Part], split: int) -> list[Subschema] | None:
        """None where what is taken already settles the fork."""
        if fork.rank == _UNION:
            return list(fork.options)
        if fork.rank == _NEGATION:
            (part,) = fork.options
            if id(part) in taken:
                return []
            return self._ways_to_fail(part) if self._allows(taken, [part], 0) else None
        if "object" not in types_of(tuple(taken.values())):
            return None
        viable = []
        for condition in fork.options:
            one = self._condition(fork.owner, condition)
            if id(one) in taken:
                return None
            if self._allows(taken, [_OBJECT, one], 0):
                viable.append((condition, one))
        if len(viable) > 1 and split * len(viable) > _MAX_SPLIT:
            clause = {CLAUSE: [condition for condition, _ in viable]}
            return [self._document.derive(fork.owner, "not", clause)]
        others = [name for name in types_of(tuple(taken.values())) if name != "object"]
        return [one for _, one in viable] or ([{"type": others}] if others else [])

    def _condition(self, owner: Part, condition: Condition) -> Part:
        """The part that says `condition`: the same object every time."""
        key = tuple(id(field) if isinstance(field, dict) else field for field in condition)
        if key not in self._conditions:
            part: Part = {LACKS if isinstance(condition, Absent) else HAS: condition}
            part = {CLAUSE: [condition]} if isinstance(condition, AnyMember) else part
            self._conditions[key] = self._document.derive(owner, "not", part)
        return self._conditions[key]

    def _ways_to_fail(self, part: Part) -> list[Subschema]:
        if id(part) not in self._failures:
            ways = list(self._negation.failures(part, self._is_exclusive(part.get("oneOf", ()))))
            self._failures[id(part)] = ways + [self.no(rule) for rule in self._rewritten(part)]
        return self._failures[id(part)]

    def _take(self, branch: _Branch, schemas: Iterable[Subschema]) -> _Branch | None:
        """`branch` with `schemas` and their conjuncts, or None if one of them is `false`."""
        taken, forks, stack = dict(branch[0]), list(branch[1]), list(schemas)[::-1]
        while stack:
            schema = stack.pop()
            if schema is False:
                return None
            if schema is not True and id(schema) not in taken:
                taken[id(schema)] = schema
                conjuncts, more = self._lower(schema)
                stack += reversed(conjuncts)
                forks += more
        self._document.spend(2 + (len(taken) + len(forks)) // 2, tuple(taken.values()))
        return taken, tuple(forks)

    def _lower(self, part: Part) -> tuple[list[Subschema], list[_Fork]]:
        """What must hold with `part`, and the choices that it opens."""
        if id(part) not in self._lowered:
            conjuncts = [*self._document.conjuncts(part), part.get(ALSO, True)]
            conjuncts += [*self._rewritten(part), part.get("not") is not True]
            if "if" in part or "dependentSchemas" in part:
                conjuncts.append({DECLARES: self._tested_keys(part)})
            self._lowered[id(part)] = part, conjuncts, list(self._forks(part))
        return self._lowered[id(part)][1:]

    def _rewritten(self, part: Part) -> list[Subschema]:
        return [
            unevaluated.Unevaluated(self._document, self._negation, part, keyword).rewritten()
            for keyword in unevaluated.KEYWORDS
            if part.get(keyword, True) is not True
        ]

    def _tested_keys(self, part: Part) -> list[str]:
        """Keys that a condition speaks of count as declared, whichever way it goes."""
        rules = part.get("dependentSchemas", {})
        tests = [
            *self._document.with_conjuncts(part.get("if", True)),
            *filter(_only_requires, rules.values()),
            *([part["then"]] if _is_rule_about_keys(part) else []),
        ]
        named = (
            key for one in tests for key in (*one.get("properties", ()), *one.get("required", ()))
        )
        return [*rules, *named]

    def _forks(self, part: Part) -> Iterator[_Fork]:
        def all_of(keyword: str, *schemas: Subschema) -> Part:
            return self._document.derive(part, keyword, {"allOf": list(schemas)})

        if "anyOf" in part:
            blends = [all_of("anyOf", *blend) for blend in self._blends(part["anyOf"])]
            yield _Fork(_UNION, part, [*part["anyOf"], *blends])
        if options := part.get("oneOf"):
            also = part.get(ALSO)
            tagged = also.get("required", ()) if isinstance(also, dict) else ()
            if not self._is_exclusive(options, tagged):
                self._document.spend(len(options) ** 2, (part,))
                negated = [self.no(option) for option in options]
                options = [
                    all_of("oneOf", option, *negated[:index], *negated[index + 1 :])
                    for index, option in enumerate(options)
                ]
            yield _Fork(_UNION, part, options)
        if _is_rule_about_keys(part):
            test = part["if"]
            unmet: list[Condition] = [Absent(key) for key in test.get("required", ())]
            unmet += [
                Member(key, self.no(rule)) for key, rule in test.get("properties", {}).items()
            ]
            for needed in part["then"]["required"]:
                yield _Fork(_CONDITIONS, part, [*unmet, Member(needed, True)])
        elif "if" in part and ("then" in part or "else" in part):
            passed = all_of("if", part["if"], part.get("then", True))
            failed = all_of("if", self.no(part["if"]), part.get("else", True))
            yield _Fork(_UNION, part, [passed, failed])
        for key, rule in part.get("dependentSchemas", {}).items():
            if _only_requires(rule):
                for needed in rule["required"]:
                    yield _Fork(_CONDITIONS, part, [Absent(key), Member(needed, True)])
            elif rule is not True:
                given = all_of("dependentSchemas", {"type": ["object"], "required": [key]}, rule)
                yield _Fork(_UNION, part, [self._condition(part, Absent(key)), given])
        if isinstance(part.get("not"), dict):
            yield _Fork(_NEGATION, part, [part["not"]])
        if ANY_CONDITION in part:
            yield _Fork(_CONDITIONS, part, part[ANY_CONDITION])

    def _blends(self, options: list[Subschema]) -> Iterator[tuple[Subschema, ...]]:
        """An object that satisfies several branches may have the keys of them all."""
        if not self._closes_objects:
            return
        declaring = [
            o for o in options if any("properties" in p for p in self._document.with_conjuncts(o))
        ]
        if len(declaring) <= _MAX_BLENDED:
            for size in range(2, len(declaring) + 1):
                yield from combinations(declaring, size)

    def _is_exclusive(self, options: Sequence[Subschema], required: Sequence[str] = ()) -> bool:
        """A quick proof for the usual `oneOf`: of constants, or of objects that carry a tag."""
        types = [types_of(tuple(self._document.with_conjuncts(option))) for option in options]
        tags = [self._tags(option, required) for option in options]
        if types.count(["null"]) == 1:
            index = types.index(["null"])
            tags[index] = {key: [None] if key is None else [] for key in tags[index - 1]}
        for key in tags[0] if tags else ():
            if all(key in one for one in tags):
                values = [value for one in tags for value in self._scalars.data(one[key])]
                if len(values) == len(set(values)):
                    return True
        return False

    def _tags(self, schema: Subschema, required: Sequence[str]) -> dict[str | None, list[Any]]:
        parts = tuple(self._document.with_conjuncts(schema))
        places: dict[str | None, list[Subschema]] = {None: [schema]}
        if types_of(parts) == ["object"]:
            places |= {key: member_rules(parts, key) for key in (*required_keys(parts), *required)}
        return {
            key: part["enum"]
            for key, rules in places.items()
            for rule in rules
            for part in self._document.with_conjuncts(rule)
            if "enum" in part
        }

    # The rest is a quick test that only ever errs towards "may hold". It skips most negations.

    def _allows(self, taken: dict[int, Part], schemas: Sequence[Subschema], level: int) -> bool:
        first = self._take((taken, ()), schemas)
        stack = [first] if first else []
        while stack:
            taken, forks = stack.pop()
            if not (level and _contradicts(taken)) and self._may_hold(taken, level):
                forks = tuple(fork for fork in forks if fork.rank == _UNION)
                if not forks:
                    return True
                following = (self._take((taken, forks[1:]), [one]) for one in forks[0].options)
                stack += filter(None, following)
        return False

    def _inner_may_hold(self, schemas: Sequence[Subschema], level: int) -> bool:
        if level == _LOOKAHEAD_LEVELS:
            return True
        key = frozenset(id(schema) for schema in schemas if schema is not True)
        if key not in self._verdicts:
            self._verdicts[key] = True, schemas  # for recursion to find
            self._verdicts[key] = self._allows({}, schemas, level + 1), schemas
        return self._verdicts[key][0]

    def _may_hold(self, taken: dict[int, Part], level: int) -> bool:
        parts = tuple(taken.values())
        types = types_of(parts)
        if next(self._scalars.nodes(parts, types), None):
            return True
        if ("number" in types or "integer" in types) and is_past_exact(parts):
            return True
        if "array" in types:
            least, most = limits(parts, "minItems", "maxItems")
            first = (item_rules(parts, index) for index in range(min(least, 3)))
            if (most is None or least <= most) and all(
                self._inner_may_hold(r, level) for r in first
            ):
                return True
        if "object" not in types:
            return False
        keys = required_keys(parts)
        self._document.spend(len(keys) * len(parts) // 4, parts)
        return all(self._inner_may_hold(member_rules(parts, key), level) for key in keys)


def _contradicts(taken: dict[int, Part]) -> bool:
    return any(id(part["not"]) in taken for part in taken.values() if "not" in part)


def _is_rule_about_keys(part: Part) -> bool:
    """An `if` that tests members and then only requires keys. Many such need no union."""
    test = part.get("if")
    is_plain = isinstance(test, dict) and test.keys() <= {"properties", "required", IS_TEST}
    return is_plain and "else" not in part and _only_requires(part.get("then", True))


def _only_requires(rule: Subschema) -> bool:
    return isinstance(rule, dict) and rule.keys() == {"required"}
