"""A conflict in words. They are ours, since a model's own explanations are often false."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from strictcall.conversation import Conflict
from strictcall_grammars.wanted.faults import UNKNOWN_KEY, Fault
from strictcall_grammars.wanted.values import MISSING, Path, dumps

NAME = "name"
REPEATED_KEY = "uniqueKeys"
SYNTAX = "syntax"
_LONGEST_VALUE, _LONGEST_RULE = 300, 600
_RULES = {
    "minimum": "is below the minimum of {}",
    "maximum": "is above the maximum of {}",
    "exclusiveMinimum": "must be greater than {}",
    "exclusiveMaximum": "must be less than {}",
    "multipleOf": "is not a multiple of {}",
    "enum": "is not one of the allowed values: {}",
    "type": "is not of the type {}",
    "pattern": "does not match the pattern {}",
    "format": "does not have the format {}",
    "minLength": "is shorter than the minimum of {} characters",
    "maxLength": "is longer than the maximum of {} characters",
    "minItems": "has fewer items than the minimum of {}",
    "maxItems": "has more items than the maximum of {}",
    "minProperties": "has fewer members than the minimum of {}",
    "maxProperties": "has more members than the maximum of {}",
}
_PLAIN_RULES = {
    "uniqueItems": "holds an item twice, and items must be unique",
    UNKNOWN_KEY: "has no place, since the schema has no such key",
    REPEATED_KEY: "is a second value for one key",
}


def describe(fault: Fault, wanted: Any) -> str:
    place = _place(fault.path)
    if fault.keyword == SYNTAX:
        return "What I wrote was not well formed, so it is not certain what it meant."
    if wanted is MISSING:
        return f"A value for {place} is required, and none was given."
    if fault.is_undecided:
        rule = f"could not be checked in time against the schema's rule '{fault.keyword}'"
    elif fault.keyword == "format" and fault.rule is None:  # as under a grammar
        rule = "does not have the required format"
    elif fault.keyword in _RULES and fault.rule is not None:
        rules = fault.rule if isinstance(fault.rule, list) else [fault.rule]
        shown = map(dumps if fault.keyword == "enum" else str, rules)
        joint = " or " if fault.keyword == "type" else ", "
        rule = _RULES[fault.keyword].format(_short(joint.join(shown), _LONGEST_RULE))
    else:
        rule = _PLAIN_RULES.get(fault.keyword, f"breaks the schema's rule '{fault.keyword}'")
    where = f" for {place}" if fault.path else ""
    return f"The value {_short(dumps(wanted), _LONGEST_VALUE)}{where} {rule}."


def describe_name(name: str, offered: Sequence[str]) -> str:
    names = _short(", ".join(offered), _LONGEST_RULE)
    return f"There is no tool named {dumps(name)} to call. The tools are: {names}."


def decline_words(conflicts: Sequence[Conflict], other_calls: int) -> str:
    declined = [conflict for conflict in conflicts if conflict.outcome == "declined"]
    tool = declined[0].tool
    opening = "I can't give this answer." if tool is None else f"I did not call {tool}."
    others = "So that the job is not left half done, I held back my other calls too."
    return " ".join([opening, *(c.message for c in declined), *[others] * bool(other_calls)])


def _place(path: Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return _short("".join(steps).removeprefix("."), _LONGEST_VALUE)


def _short(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"
