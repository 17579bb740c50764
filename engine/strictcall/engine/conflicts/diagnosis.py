"""What is wrong with a wanted call, once it has been respelled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from strictcall.backends.base import Job
from strictcall.conversation import Conflict, ConflictOutcome, JsonSchema
from strictcall.engine.conflicts import wording
from strictcall.engine.conflicts.wanted import WantedCall
from strictcall_grammars.instances import (
    MISSING,
    UNKNOWN_KEY,
    Fault,
    Path,
    dumps,
    find_faults,
    in_schema_order,
    plain,
    pointer,
    read_value,
    respell_integers,
    respelled,
    same_name,
    second_values,
    value_at,
)
from strictcall_grammars.schema import INPUT, Schema

MAX_REPORTED = 64  # for one call
_RESPELLING_ROUNDS = 6  # one may show the next fault, as JSON in a string does


@dataclass(frozen=True, kw_only=True, eq=False)
class Diagnosis:
    """A call or an answer that may leave if it has no `faults`."""

    wanted: WantedCall
    name: str | None  # None for an answer
    text: str  # after respelling
    conflicts: Sequence[Conflict] = ()

    @property
    def faults(self) -> list[Conflict]:
        return [conflict for conflict in self.conflicts if conflict.outcome == "declined"]

    @property
    def value(self) -> Any:
        """`MISSING` for what is no JSON."""
        try:
            return MISSING if self.wanted.is_broken else read_value(self.text)
        except ValueError:
            return MISSING


def as_it_stands(call: WantedCall, job: Job) -> Diagnosis | None:
    """Of a call that needs no work, as nearly all do."""
    is_sorted = call.name is not None or not (
        job.spec.answer and job.spec.answer.has_unmasked_order
    )
    is_done = call.is_valid and is_sorted
    return Diagnosis(wanted=call, name=call.name, text=call.text) if is_done else None


def diagnose(call: WantedCall, job: Job) -> Diagnosis:
    """The validator may take seconds over a pattern, so this belongs in a thread."""
    if done := as_it_stands(call, job):
        return done
    found, tools = Diagnosis(wanted=call, name=call.name, text=call.text), dict(job.spec.tools)
    if call.is_broken:
        return _with(found, _conflict(call.name, wording.SYNTAX, call.text, wording.BROKEN))
    if call.slip:
        slip = _conflict(call.name, wording.SYNTAX, call.slip, wording.SLIPPED, "respelled")
        found = _with(found, slip)
    if call.name is None and job.spec.answer is None:
        assert job.spec.text
        faults = find_faults(job.spec.text, {INPUT: call.text})
        return _with(found, *(_of_fault(None, replace(f, path=()), call.text) for f in faults))
    if call.name is not None and call.name not in tools:
        # One that is offered and may not be called now is no other spelling of one that may.
        name = same_name(call.name, [tool.name for tool in job.conversation.tools])
        message = wording.describe_name(call.name, list(tools))
        conflict = _conflict(call.name, wording.NAME, call.name, message)
        if name not in tools:
            return _with(found, conflict)
        found = replace(
            _with(found, replace(conflict, outcome="respelled", delivered=name)), name=name
        )
    schema = job.spec.answer if found.name is None else tools[found.name]
    assert schema
    if found.name is None:
        found = _without_recital(found, schema, job.conversation.answer_schema)
    return _against(found, schema)


def _without_recital(answer: Diagnosis, schema: Schema, shown: JsonSchema | None) -> Diagnosis:
    """A small model may copy the schema's own keywords, with their values, into its answer."""
    if not (isinstance(value := answer.value, dict) and isinstance(shown, Mapping)):
        return answer
    copied = {key for key in value if key in shown and plain(value[key]) == shown[key]}
    if not copied or any(second_values(value)):
        return answer
    recited = copied & {f.path[0] for f in find_faults(schema, value) if _is_stray_key(f)}
    if not recited or recited == value.keys():  # the schema alone is no answer
        return answer
    slip = _conflict(None, wording.SYNTAX, answer.text, wording.SLIPPED, "respelled")
    kept = {key: one for key, one in value.items() if key not in recited}
    return replace(_with(answer, slip), text=dumps(kept))


def _is_stray_key(fault: Fault) -> bool:
    return fault.keyword == UNKNOWN_KEY and len(fault.path) == 1


def _against(found: Diagnosis, schema: Schema) -> Diagnosis:
    try:
        value = written = read_value(found.text)
    except ValueError:
        return _with(found, _conflict(found.name, wording.SYNTAX, found.text, wording.BROKEN))
    twice = [(Fault(path, wording.REPEATED_KEY), other) for path, other in second_values(value)]
    conflicts: dict[Path, Conflict] = {}
    faults = find_faults(schema, value)
    for _ in range(_RESPELLING_ROUNDS):
        before = value
        for fault in faults:
            if result := respelled(schema, value, fault):
                conflict = _of_fault(found.name, fault, value_at(value, fault.path))
                value, path = result
                conflicts[fault.path] = replace(
                    conflicts.get(fault.path, conflict),
                    outcome="respelled",
                    delivered=plain(value_at(value, path)),
                )
        if value is before:
            break
        faults = find_faults(schema, value)
    left = [*twice, *((fault, value_at(value, fault.path)) for fault in faults)][:MAX_REPORTED]
    respellings = [one for path, one in conflicts.items() if path not in {f.path for f, _ in left}]
    reported = [*(_of_fault(found.name, *pair) for pair in left), *respellings][:MAX_REPORTED]
    if left:
        return replace(_with(found, *reported), text=dumps(value))
    text = dumps(in_schema_order(schema, value))
    # A client gets the model's own spacing and escapes wherever nothing had to change.
    is_unchanged = text == dumps(written) and not schema.validator.fault(found.text)
    if text == dumps(written) and not (is_unchanged or found.conflicts):  # such as a key twice
        reported = [_conflict(found.name, wording.SYNTAX, found.text, wording.SLIPPED, "respelled")]
    text = respell_integers(schema, found.text if is_unchanged else text)
    return replace(_with(found, *reported), text=text)


def _with(diagnosis: Diagnosis, *conflicts: Conflict) -> Diagnosis:
    return replace(diagnosis, conflicts=[*diagnosis.conflicts, *conflicts])


def rejected(revision: Diagnosis) -> Diagnosis:
    """A valid revision that did not pass its check."""
    wanted = revision.text if revision.value is MISSING else plain(revision.value)
    return _with(revision, _conflict(revision.name, wording.REVISION, wanted, wording.CHANGED))


def dropped(keyword: str, wanted: Any, message: str, tool: str | None = None) -> Conflict:
    """For something that the model wrote, and that was left out."""
    return _conflict(tool, keyword, wanted, message, "dropped")


def _conflict(
    tool: str | None, keyword: str, wanted: Any, message: str, outcome: ConflictOutcome = "declined"
) -> Conflict:
    return Conflict(
        tool=tool, pointer="", keyword=keyword, wanted=wanted, outcome=outcome, message=message
    )


def _of_fault(tool: str | None, fault: Fault, wanted: Any) -> Conflict:
    conflict = _conflict(tool, fault.keyword, plain(wanted), wording.describe(fault, wanted))
    return replace(conflict, pointer=pointer(fault.path))
