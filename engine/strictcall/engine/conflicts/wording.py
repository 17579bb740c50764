"""A conflict in words. They are ours, since a model's own explanations are often false."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from strictcall.conversation import Conflict, result_text
from strictcall_grammars.instances import MISSING, UNKNOWN_KEY, Fault, Path, dumps

# The keywords of conflicts that break no rule of a schema.
NAME, SYNTAX, REPEATED_KEY = "name", "syntax", "uniqueKeys"
REVISION, REPEAT, MASK, ORDER = "revision", "repeat", "mask", "order"

BROKEN = "It was not well formed, so it is not certain what it meant."
SLIPPED = "It was not written as the format has it, but it had only one reading."
BARE = "A call without its markup was taken back, and the model wrote its reply again."
LOOPED = (
    "The model repeated a call without end, so the copies after its last new call were dropped."
)
LEFT_EARLY = "A stray quote seemed to end this eager call, which had left before the rest came."
AFTER_A_GAP = (
    "It was valid, but came after a call that the model gave up, and may have needed that."
)
CHANGED = "With other values, it might no longer do what was asked."
BEFORE_THE_CHECK = "Let me check."
_VALID = "This call is valid, and will run. Do not make it again."
# Many templates show a result as a user's message, so it says who is to act.
_FIX_IT = (
    "Assistant, fix the call yourself and send it again, keeping its meaning. "
    "Only if that is impossible, tell the user why."
)
_LONGEST_VALUE, _LONGEST_RULE, _LONGEST_QUOTE = 300, 600, 1500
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


def masked(token: str) -> str:
    return f"The model wanted {dumps(token)} where it can't stand, so the mask chose another token."


def decline_words(faults: Sequence[Sequence[Conflict]], other_calls: int) -> str:
    """From each faulty call's faults. Those of a place's later tries would only confuse."""
    sentences = []
    for first, *others in faults:
        opening = f"I did not call {first.tool or 'a tool'}."
        places = {one.pointer: one for one in reversed([first, *others]) if one.tool == first.tool}
        messages = [one.message for one in (first, *others) if one is places.get(one.pointer)]
        sentences += ["I can't give this answer." if first.tool is None else opening, *messages]
    held = "So that the job is not left half done, I held back my other calls too."
    return " ".join([*dict.fromkeys(sentences), *[held] * bool(other_calls)])


def told_of_call(faults: Sequence[Conflict]) -> str:
    """The result that the model reads for one of its calls."""
    if not faults:
        return _VALID
    problems = " ".join(fault.message for fault in faults)
    if faults[0].keyword == SYNTAX:
        problems += " Check its quotes, backslashes and brackets."
    return result_text(f"{problems}\n{_FIX_IT}", is_error=True)


def told_of_answer(faults: Sequence[Conflict]) -> str:
    problems = " ".join(fault.message for fault in faults)
    return f"That answer was not accepted. {problems} Give it again, corrected."


def comparison(
    request: str, tool: str | None, changes: Sequence[tuple[Path, Any, Any]], revision: str
) -> str:
    """The check's first question. `strictcall bench revisions` measures a change of its words."""
    noun, call = ("answer", "An answer") if tool is None else ("call", f"A call to {tool}")
    listed = f": {'; '.join(_change(*change) for change in changes)}" if changes else ""
    shown = _short(revision, _LONGEST_QUOTE) if changes else revision
    return (
        f'A user asked: "{_short(request, _LONGEST_QUOTE)}"\n{call} was revised{listed}.\n'
        "In one short English sentence: what did the user want here, and what does the revised "
        f"{noun} {shown} do instead or likewise? Work out any units."
    )


def verdict(tool: str | None) -> str:
    noun = "answer" if tool is None else "call"
    return f"So is the revised {noun} still faithful to the request? Answer Yes or No."


def _change(path: Path, old: Any, new: Any) -> str:
    place = _place(path) or "it"
    if old is MISSING:
        return f"{place}={dumps(new)} is added"
    if new is MISSING:
        return f"{place}={dumps(old)} is left out"
    return f"{place} is {dumps(new)} instead of {dumps(old)}"


def _place(path: Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return _short("".join(steps).removeprefix("."), _LONGEST_VALUE)


def _short(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"
