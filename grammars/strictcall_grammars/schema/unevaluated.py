"""Rewrites `unevaluatedProperties` and `unevaluatedItems` in keywords that need no annotations.

What is evaluated depends on which subschemas hold. Each possibility is a case, and a value must
fit one of them. Holding more subschemas only ever evaluates more, so a case need not list those
that fail.
"""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

from strictcall_grammars.schema.document import Document, Part, Subschema
from strictcall_grammars.schema.negation import Negation
from strictcall_grammars.schema.private_keywords import STANDS_FOR

KEYWORDS = ("unevaluatedProperties", "unevaluatedItems")
_EVALUATORS = {
    "unevaluatedProperties": ("properties", "patternProperties", "additionalProperties"),
    "unevaluatedItems": ("prefixItems", "contains", "items"),
}
_MAX_CASES = 512


class _Case(NamedTuple):
    conditions: tuple[Subschema, ...] = ()
    evaluators: tuple[Part, ...] = ()


class Unevaluated:
    """One use of one of the two keywords, in the part that is its `owner`."""

    def __init__(self, document: Document, negation: Negation, owner: Part, keyword: str) -> None:
        self._document, self._negation = document, negation
        self._owner, self._keyword = owner, keyword

    def rewritten(self) -> Part:
        def derive(part: Part) -> Part:
            return self._document.derive(self._owner, self._keyword, part)

        cases = self._cases(self._owner)
        options = [{"allOf": [*c.conditions, derive(self._rule(c.evaluators))]} for c in cases]
        return derive({"anyOf": [derive(option) for option in options]})

    def _rule(self, evaluators: tuple[Part, ...]) -> Part:
        keyword, rest = self._keyword, self._owner[self._keyword]
        *_, all_others = _EVALUATORS[keyword]
        if any(all_others in p or (keyword in p and p is not self._owner) for p in evaluators):
            return {}
        if keyword == "unevaluatedItems":
            length = max((len(part.get("prefixItems", ())) for part in evaluators), default=0)
            contained = [part["contains"] for part in evaluators if "contains" in part]
            item = {"anyOf": [rest, *contained]} if contained else rest
            return {"prefixItems": [True] * length, "items": item}
        return {
            name: {key: True for part in evaluators for key in part.get(name, ())}
            for name in ("properties", "patternProperties")
        } | {all_others: rest}

    def _cases(self, schema: Subschema) -> list[_Case]:
        if isinstance(schema, bool) or STANDS_FOR in schema:
            return [_Case()]
        self._document.spend(10, (self._owner,))
        evaluates = any(name in schema for name in (*_EVALUATORS[self._keyword], self._keyword))
        factors = [[_Case((), (schema,) if evaluates else ())]]
        factors += map(self._cases, self._document.conjuncts(schema))
        factors += ([_Case(), *self._given([branch], branch)] for branch in schema.get("anyOf", ()))
        factors.append(
            [_Case(), *(c for b in schema.get("oneOf", ()) for c in self._given([b], b))]
        )
        if "if" in schema:
            test = schema["if"]
            passed = self._given([test], {"allOf": [test, schema.get("then", True)]})
            failed = self._given([self._negation.no(test)], schema.get("else", True))
            factors.append([_Case(), *passed, *failed])
        for key, rule in schema.get("dependentSchemas", {}).items():
            has_key = {"type": ["object"], "required": [key]}
            factors.append([_Case(), *self._given([has_key], rule)])
        cases = [_Case()]
        for factor in factors:
            if len(cases) * len(factor) > _MAX_CASES:
                raise self._document.too_costly(self._owner, self._keyword)
            cases = [_Case(a[0] + b[0], a[1] + b[1]) for a, b in product(cases, factor)]
        return cases

    def _given(self, conditions: list[Subschema], schema: Subschema) -> list[_Case]:
        cases = (case for case in self._cases(schema) if case.evaluators)
        return [_Case((*conditions, *case.conditions), case.evaluators) for case in cases]
