"""Takes a wanted call to one of three outcomes: respelled, corrected or declined."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from strictcall.backends.base import Job
from strictcall.conversation import Conflict, ConflictOutcome, ToolCall
from strictcall.engine.conflicts.corrections import Check, correction_check, is_name, overlaps
from strictcall.engine.conflicts.provenance import Provenance
from strictcall.engine.conflicts.questions import Ask, OutOfTokensError, Questions
from strictcall.engine.conflicts.wording import NAME, REPEATED_KEY, SYNTAX, describe, describe_name
from strictcall.engine.outcomes import Declined
from strictcall_grammars.guard import respell_integers
from strictcall_grammars.schema import Schema
from strictcall_grammars.wanted.calls import WantedCall
from strictcall_grammars.wanted.faults import (
    UNKNOWN_KEY,
    Fault,
    find_faults,
    fits_another_key,
    is_optional,
    is_short_code,
    members_of,
)
from strictcall_grammars.wanted.loose_json import Progress
from strictcall_grammars.wanted.order import in_order, skips_a_required_key
from strictcall_grammars.wanted.places import nodes_at
from strictcall_grammars.wanted.respelling import respelled, same_tool
from strictcall_grammars.wanted.values import (
    MISSING,
    Path,
    dumps,
    plain,
    pointer,
    value_at,
    with_value,
)

_RESPELLING_ROUNDS = 6  # one may show the next fault, as JSON in a string does
_MAX_QUESTIONS = 8  # for one call
_MAX_STEERED = 8  # times for one answer, since each costs a look
_MAX_REPORTED = 64


@dataclass(frozen=True, kw_only=True)
class Settled:
    """A call or a JSON answer that is now valid, and means what the model wanted."""

    name: str | None  # None for a JSON answer
    text: str  # valid JSON
    unordered: str  # the same, with an answer's keys in the model's order
    conflicts: Sequence[Conflict]
    wanted: ToolCall | None

    def declined(self) -> Declined:
        """For when a part that had to change has already left."""
        conflicts = [replace(c, outcome="declined", delivered=None) for c in self.conflicts]
        call = self.wanted and replace(self.wanted, conflicts=conflicts)
        return Declined(conflicts=conflicts, call=call)


class _Arguments:
    """A call's arguments on their way to being valid, and what has been done to them."""

    def __init__(self, tool: str | None, schema: Schema, value: Any) -> None:
        self.tool, self.schema, self.value = tool, schema, value
        self._wanted: dict[Path, Any] = {}
        self._conflicts: dict[Path, Conflict] = {}

    @property
    def conflicts(self) -> list[Conflict]:
        """The declined ones first, since only so many are reported."""
        ordered = sorted(self._conflicts.values(), key=lambda c: c.outcome != "declined")
        return ordered[:_MAX_REPORTED]

    def faults(self) -> list[Fault]:
        return find_faults(self.schema, self.value)

    def note(self, fault: Fault, outcome: ConflictOutcome, wanted: Any, new: Any = None) -> None:
        wanted = self._wanted.setdefault(fault.path, wanted)
        self._conflicts[fault.path] = Conflict(
            tool=self.tool,
            pointer=pointer(fault.path),
            keyword=fault.keyword,
            wanted=plain(wanted),
            outcome=outcome,
            delivered=plain(new),
            message=describe(fault, wanted),
        )

    def note_all(self, faults: Sequence[Fault], outcome: ConflictOutcome) -> None:
        for fault in faults[:_MAX_REPORTED]:
            self.note(fault, outcome, value_at(self.value, fault.path))

    def change(self, fault: Fault, outcome: ConflictOutcome, value: Any, path: Path) -> None:
        self.note(fault, outcome, value_at(self.value, fault.path), value_at(value, path))
        self.value = value

    def respell(self) -> list[Fault]:
        """Returns the faults that are left."""
        faults = self.faults()
        for _ in range(_RESPELLING_ROUNDS):
            before = self.value
            for fault in faults:
                if result := respelled(self.schema, self.value, fault):
                    self.change(fault, "respelled", *result)
            if self.value is before:
                break
            faults = self.faults()
        return faults


class Settler:
    """Tries the rules first, then questions to the model, and declines what is left."""

    def __init__(self, job: Job, ask: Ask) -> None:
        self._job, self._tools = job, dict(job.spec.tools)
        self._questions = Questions(job.conversation, ask)
        self._steered = 0

    @cached_property
    def _provenance(self) -> Provenance:
        return Provenance(self._job.conversation.messages)

    def takes_nearest(self, call: WantedCall) -> bool:
        """Whether the mask is to bend this call. It can't be told where it would bend a name to."""
        conversation = self._job.conversation
        if conversation.on_conflict != "nearest":
            return False
        names = [call.name] if call.name is None or call.name in self._tools else self._tools
        if any(tool.is_server_run and tool.name in names for tool in conversation.tools):
            return False
        return call.progress is not Progress.WHOLE or self.has_faults(call)

    def wrong_shape(self, call: WantedCall) -> list[Conflict]:
        """The report on an answer whose keys alone are at fault, and which the mask is to steer.
        A small model often writes out the schema, or a wrapper of its own."""
        conflicts = self.nearest(call) if call.name is None else []
        keywords = {conflict.keyword for conflict in conflicts}
        if keywords - {UNKNOWN_KEY} != {"required"} or self._steered == _MAX_STEERED:
            return []
        self._steered += 1
        return [replace(conflict, outcome="corrected") for conflict in conflicts]

    def is_only_early(self, call: WantedCall) -> bool:
        """Whether an answer is valid but for a key that comes too early, which the mask is to hold
        back. The model then writes its `steps` before its `answer`, and not just ahead of it."""
        schema = self._job.spec.answer
        if call.name is not None or schema is None or self._steered == _MAX_STEERED:
            return False
        is_early = skips_a_required_key(schema.value, call.json.value) and not self.has_faults(call)
        self._steered += is_early
        return is_early

    def has_faults(self, call: WantedCall) -> bool:
        return bool(self.nearest(call))

    def nearest(self, call: WantedCall) -> list[Conflict]:
        """The report on a call that is left to the mask."""
        if call.name is not None and call.name not in self._tools:
            return [self._name_conflict(call.name, "nearest")]
        if (arguments := self._arguments(call, call.name, "nearest")) is None:
            return []
        arguments.note_all(_shown_faults(call, arguments.faults()), "nearest")
        return arguments.conflicts

    async def settle(self, call: WantedCall, may_bend: bool = False) -> Settled | Declined | None:
        """None if the reply's tokens or time ran out first. If it `may_bend`, any valid value that
        the model then writes will do."""
        written = call.arguments(None, self._job.spec.format).value
        wanted = ToolCall("", call.name, _text(written)) if call.name is not None else None
        try:
            name = None if call.name is None else await self._tool_named(call.name)
            conflicts = [] if name == call.name else [self._renamed(str(call.name), name)]
            if name is not None or call.name is None:
                arguments = self._arguments(call, name, "declined")
                assert arguments
                is_valid = not arguments.conflicts and await self._mend(arguments, call, may_bend)
                conflicts += arguments.conflicts
                if is_valid:
                    root, value = arguments.schema.value, arguments.value
                    return Settled(
                        name=name,
                        text=respell_integers(root, dumps(in_order(root.options, value))),
                        unordered=respell_integers(root, dumps(value)),
                        conflicts=conflicts,
                        wanted=wanted,
                    )
        except OutOfTokensError:
            return None
        return Declined(conflicts=conflicts, call=wanted and replace(wanted, conflicts=conflicts))

    def _arguments(
        self, call: WantedCall, name: str | None, outcome: ConflictOutcome
    ) -> _Arguments | None:
        """With a conflict of `outcome` for each key that has two values."""
        schema = self._job.spec.answer if name is None else self._tools[name]
        if schema is None:
            return None
        reading = call.arguments(schema.value, self._job.spec.format)
        if reading.value is MISSING and name is None:
            return None
        arguments = _Arguments(name, schema, {} if reading.value is MISSING else reading.value)
        for path, value in reading.repeats:
            arguments.note(Fault(path, REPEATED_KEY), outcome, value)
        return arguments

    async def _tool_named(self, name: str) -> str | None:
        if name in self._tools:
            return name
        # One that is offered and may not be called now is no other name for one that may.
        offered = [tool.name for tool in self._job.conversation.tools]
        if same := same_tool(name, offered):
            return same if same in self._tools else None
        # The server never runs another tool than the one that was named, on the model's word alone.
        served = {tool.name for tool in self._job.conversation.tools if tool.is_server_run}
        names = [other for other in self._tools if other not in served]
        return await self._questions.same_member("tool", name, names)

    def _renamed(self, wanted: str, name: str | None) -> Conflict:
        is_respelled = same_tool(wanted, self._tools) is not None
        outcome: ConflictOutcome = "respelled" if is_respelled else "corrected"
        return self._name_conflict(wanted, outcome if name else "declined")

    def _name_conflict(self, wanted: str, outcome: ConflictOutcome) -> Conflict:
        message = describe_name(wanted, list(self._tools))
        return Conflict(
            tool=wanted, pointer="", keyword=NAME, wanted=wanted, outcome=outcome, message=message
        )

    async def _mend(self, arguments: _Arguments, call: WantedCall, may_bend: bool) -> bool:
        """Whether it is valid now."""
        # In threads, since the call and the conversation may both be long.
        faults = await asyncio.to_thread(arguments.respell)
        if call.progress is not Progress.WHOLE:
            arguments.note_all(_shown_faults(call, faults) or [Fault((), SYNTAX)], "declined")
            return False
        if len(faults) > _MAX_REPORTED:
            arguments.note_all(faults, "declined")
            return False
        if may_bend:
            await self._correct(arguments, faults, [], "nearest")
        else:
            faults = await asyncio.to_thread(self._without_own_keys, arguments, faults)
            if len(faults) <= _MAX_QUESTIONS:
                faults = [fault for fault in faults if not await self._rename(arguments, fault)]
            checks = await asyncio.to_thread(lambda: [self._check(arguments, f) for f in faults])
            if fixed := [fault for fault, check in zip(faults, checks, strict=True) if not check]:
                arguments.note_all(fixed, "declined")
                return False
            await self._correct(arguments, faults, list(filter(None, checks)), "corrected")
        arguments.note_all(left := await asyncio.to_thread(arguments.faults), "declined")
        return not left

    def _without_own_keys(self, arguments: _Arguments, faults: list[Fault]) -> list[Fault]:
        """A key that the model made up, value and all, is dropped without writing the call again,
        unless it may be a declared one under another name."""
        if any(fault.keyword == "required" for fault in faults):
            return faults
        before = arguments.value
        for fault in (fault for fault in faults if fault.keyword == UNKNOWN_KEY):
            is_own = self._provenance.is_models_own(fault, arguments.value, is_optional=True)
            if is_own and not fits_another_key(arguments.schema.value, arguments.value, fault.path):
                without = with_value(arguments.value, fault.path, MISSING)
                arguments.change(fault, "corrected", without, fault.path)
        return faults if arguments.value is before else arguments.faults()

    async def _rename(self, arguments: _Arguments, fault: Fault) -> bool:
        """Whether the value was another name for a valid one, which now stands there."""
        wanted = value_at(arguments.value, fault.path)
        nodes = nodes_at(arguments.schema.value, arguments.value, fault.path)
        if not isinstance(wanted, str):
            return False
        members = members_of(nodes) if fault.keyword == "enum" else []
        if is_short_code(nodes) and is_name(wanted):
            problem = describe(fault, wanted)
            written = await self._questions.rewrite(
                arguments.tool, dumps(arguments.value), [problem]
            )
            code = value_at(written, fault.path)
            members = [code] if isinstance(code, str) and code != wanted[: len(code)] else []
        member = await self._questions.same_member(_noun(fault.path), wanted, members)
        if member is not None:
            arguments.change(
                fault, "corrected", with_value(arguments.value, fault.path, member), fault.path
            )
        return member is not None

    def _check(self, arguments: _Arguments, fault: Fault) -> Check | None:
        may_go = is_optional(arguments.schema.value, arguments.value, fault.path)
        return correction_check(fault, arguments.value, may_go, self._provenance)

    async def _correct(
        self,
        arguments: _Arguments,
        faults: Sequence[Fault],
        checks: Sequence[Check],
        outcome: ConflictOutcome,
    ) -> None:
        """Of what the model writes once it is told, only the values at fault are taken."""
        if not faults:
            return
        problems = [describe(fault, value_at(arguments.value, fault.path)) for fault in faults]
        written = await self._questions.rewrite(arguments.tool, dumps(arguments.value), problems)
        if written is MISSING:
            return
        value = arguments.value
        for fault in reversed(faults):
            value = _taken(value, written, fault)
        if all(check(value) for check in checks):
            for fault in faults:
                old, new = value_at(arguments.value, fault.path), value_at(value, fault.path)
                arguments.note(fault, outcome, old, new)
            arguments.value = value


def _taken(value: Any, written: Any, fault: Fault) -> Any:
    """`value`, with what `written` has at the fault's place."""
    path, members = fault.path, value_at(value, fault.path[:-1])
    if path and not isinstance(members, dict | list):
        return value
    old, new = value_at(value, path), value_at(written, path[:-1])
    value = with_value(value, path, value_at(written, path))
    if fault.keyword == UNKNOWN_KEY and isinstance(new, dict):
        # Its value may have moved to another key. Any other new key is one more invention.
        for key in (key for key in new if key not in members and overlaps(old, new[key])):
            value = with_value(value, (*path[:-1], key), new[key])
    return value


def _shown_faults(call: WantedCall, faults: Sequence[Fault]) -> list[Fault]:
    """What is missing from a call that broke off is no fault of it."""
    lacks = ("required", "minItems", "minProperties", "contains")
    return [f for f in faults if call.progress is Progress.WHOLE or f.keyword not in lacks]


def _noun(path: Path) -> str:
    return next((step for step in reversed(path) if isinstance(step, str)), "value")


def _text(value: Any) -> str:
    return "" if value is MISSING else dumps(value)
