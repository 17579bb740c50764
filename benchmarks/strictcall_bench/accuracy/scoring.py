"""Judges one reply: whether its calls are valid, and how it fails to be right."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from pydantic import BaseModel

from strictcall_bench.accuracy.cases import Case, Expected, Json, is_optional, options_of
from strictcall_bench.accuracy.values import is_right, is_right_for_bfcl, json_type
from strictcall_bench.judge import fault


class Failure(StrEnum):
    """A reply counts under the first that applies."""

    DECLINED = "declined"  # not right, but no error either
    UNPARSABLE = "unparsable"
    UNKNOWN_TOOL = "unknown tool"
    FALSE_TRIGGER = "false trigger"
    MISSED_CALL = "missed call"
    WRONG_TOOL = "wrong tool"
    MISSING_ARGUMENT = "missing argument"
    INVENTED_ARGUMENT = "invented argument"
    WRONG_TYPE = "wrong type"
    WRONG_VALUE = "wrong value"
    # Only conversations end in these.
    WRONG_STATE = "wrong state"
    MISSING_RESULT = "missing result"
    ENDLESS = "endless turn"
    TOOL_TIMEOUT = "tool timeout"
    CONTEXT_FULL = "context full"


_RANKS = {failure: rank for rank, failure in enumerate(Failure)}


class Call(BaseModel):
    name: str
    arguments: str

    def values(self) -> Json | None:
        try:
            values = json.loads(self.arguments)
        except (ValueError, RecursionError):
            return None
        return values if isinstance(values, dict) else None


class Verdict(NamedTuple):
    valid: bool | None  # None where the model tried no call
    failure: Failure | None


def judge(case: Case, calls: Sequence[Call], has_broken_call: bool) -> Verdict:
    if has_broken_call or any(call.values() is None for call in calls):
        # To BFCL, what does not parse is no call, which is right where none is expected.
        is_forgiven = case.is_bfcl and not (
            case.expected or any(c.values() is not None for c in calls)
        )
        return Verdict(False, None if is_forgiven else Failure.UNPARSABLE)
    if any(case.schema_of(call.name) is None for call in calls):
        return Verdict(False, Failure.UNKNOWN_TOOL)
    valid = not any(fault(case.schema_of(call.name), call.arguments) for call in calls)
    failure = _failure(case, calls)
    if not (failure or valid or case.is_bfcl):  # some of BFCL's labels break their own schema
        failure = Failure.WRONG_VALUE
    return Verdict(valid if calls else None, failure)


def objection(case: Case, call: Call) -> str | None:
    """Why an application that validates would not run `call`."""
    if (schema := case.schema_of(call.name)) is None:
        names = ", ".join(tool.name for tool in case.tools)
        return f"there is no tool named '{call.name}'. The tools are: {names}"
    if call.values() is None:
        return f"the arguments are not a JSON object: {call.arguments[:300]}"
    found = fault(schema, call.arguments)
    # The judge reads exact decimals, where an application's error would show plain numbers.
    return found and re.sub(r"Decimal\('([^']*)'\)", r"\1", found)


def runnable(case: Case, calls: Sequence[Call]) -> list[Call]:
    return [call for call in calls if objection(case, call) is None]


def is_valid_but_wrong(case: Case, calls: Sequence[Call]) -> bool:
    """Whether a call passes validation that no expected one accounts for."""
    run = runnable(case, calls)
    return len(pair_off(case, run)) < len(run)


def pair_off(case: Case, calls: Sequence[Call]) -> dict[int, int]:
    """For each call that is right, the expected one that it is."""
    return _matched(case, _differences(case, calls))


def stray_failure(case: Case, calls: Sequence[Call]) -> Failure:
    """What is wrong with the last of a turn's calls, where those before it are right."""
    *before, call = calls
    if case.schema_of(call.name) is None:
        return Failure.UNKNOWN_TOOL
    met = pair_off(case, before).values()
    found = [
        _difference(case, call, wanted) or Failure.WRONG_VALUE
        for number, wanted in enumerate(case.expected)
        if number not in met
    ]
    return max(found, key=_RANKS.__getitem__, default=Failure.FALSE_TRIGGER)


def _differences(case: Case, calls: Sequence[Call]) -> list[list[Failure | None]]:
    return [[_difference(case, call, wanted) for call in calls] for wanted in case.expected]


def _matched(case: Case, table: list[list[Failure | None]]) -> dict[int, int]:
    owners: dict[int, int] = {}

    def claim(row: int, tried: set[int]) -> bool:
        for column, failure in enumerate(table[row]):
            if failure is None and column not in tried:
                tried.add(column)
                # BFCL never takes back a call that an earlier label has claimed.
                if column not in owners or (not case.is_bfcl and claim(owners[column], tried)):
                    owners[column] = row
                    return True
        return False

    for row in range(len(table)):
        claim(row, set())
    return owners


def _failure(case: Case, calls: Sequence[Call]) -> Failure | None:
    if len(calls) != len(case.expected):
        return Failure.FALSE_TRIGGER if len(calls) > len(case.expected) else Failure.MISSED_CALL
    if sorted(call.name for call in calls) != sorted(call.name for call in case.expected):
        return Failure.WRONG_TOOL
    table = _differences(case, calls)
    owners = _matched(case, table)
    nearest = [
        max(
            (found for column, found in enumerate(table[row]) if found and column not in owners),
            key=_RANKS.__getitem__,
            default=Failure.WRONG_VALUE,
        )
        for row in range(len(table))
        if row not in owners.values()
    ]
    return min(nearest, key=_RANKS.__getitem__, default=None)


def _difference(case: Case, call: Call, wanted: Expected) -> Failure | None:
    if call.name != wanted.name:
        return Failure.WRONG_TOOL
    values, schema = call.values() or {}, case.schema_of(call.name) or {}
    declared = {
        k: s if isinstance(s, dict) else {} for k, s in schema.get("properties", {}).items()
    }
    needed = {key for key, value in wanted.arguments.items() if not is_optional(value)}
    if not values.keys() >= needed.union(schema.get("required", ())):
        return Failure.MISSING_ARGUMENT
    if case.is_bfcl:
        expected = {key: value for key, value in wanted.arguments.items() if key in declared}
    else:
        expected = {key: s["default"] for key, s in declared.items() if "default" in s}
        expected |= wanted.arguments
    if not values.keys() <= expected.keys():
        return Failure.INVENTED_ARGUMENT
    wrong = [
        (value, options_of(expected[key]))
        for key, value in values.items()
        if not (
            is_right_for_bfcl(value, options_of(expected[key]), declared[key])
            if case.is_bfcl
            else is_right(value, expected[key])
        )
    ]
    for value, options in wrong:
        if json_type(value) not in map(json_type, [o for o in options if o != ""] or options):
            return Failure.WRONG_TYPE
    return Failure.WRONG_VALUE if wrong else None
