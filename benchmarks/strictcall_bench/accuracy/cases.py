"""A case, the user's file of them, and samples."""

from __future__ import annotations

import json
import random
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Annotated, Any, TypeVar

from jsonschema import Draft4Validator, Draft202012Validator
from jsonschema.validators import validator_for
from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from strictcall.checking.files import FileError, definitions
from strictcall.conversation import Message, schema_of
from strictcall.errors import RequestError
from strictcall.protocols.definitions import Definition, read_tools
from strictcall.protocols.openai_chat.messages import ChatMessage, to_messages
from strictcall_bench.accuracy.dialects import standard
from strictcall_bench.accuracy.expected_types import type_fault
from strictcall_bench.errors import BenchError
from strictcall_bench.records import Record, split_records
from strictcall_grammars.schema.errors import SchemaError
from strictcall_grammars.schema.reader import read

Json = dict[str, Any]
T = TypeVar("T")

ANY_OF, OPTIONAL = "$any", "$optional"
TOOL_NAME = "name"  # the keyword of a conflict over a tool that is not offered
_SHOWN_FAULTS = 20
_ARGUMENTS = ("arguments", "args", "input", "parameters")
# Fields of a request, which would be lost. Any other is the user's own note.
_NOT_SENT = ("system", "tool_choice", "response_format", "functions", "is_bfcl", "scenario")


class Function(BaseModel):
    name: str = Field(min_length=1)
    description: str = ""
    parameters: Json = {"type": "object", "properties": {}}


def _functions(given: Any) -> Any:
    """From a list of tools, or anything else in which `strictcall check` finds tools."""
    if not isinstance(given, list):
        try:
            return [_function(tool, None) for tool in definitions(given)]
        except FileError as error:
            raise ValueError(str(error)) from None
    if all(isinstance(one, Function) for one in given):
        return given
    written = {str(one.get("name")): schema_of(one) for one in given if isinstance(one, dict)}
    return [_function(tool, written.get(tool.name)) for tool in read_tools(given, "tools")]


def _function(tool: Definition, written: Any) -> Json:
    if tool.fault:
        raise ValueError(f"{tool.name}: {tool.fault}")
    if tool.grammar or not tool.is_tool:
        raise ValueError(f"{tool.name}: a case can't have a grammar, or a schema for the answer")
    # Chat Completions takes Gemini's names for types, so those alone are no cause to respell it.
    is_same = written not in (None, tool.schema) and standard(written) == standard(tool.schema)
    schema = written if is_same else tool.schema
    fields = {"name": tool.name, "description": tool.description, "parameters": schema}
    return {name: value for name, value in fields.items() if value is not None}


Functions = Annotated[list[Function], BeforeValidator(_functions)]


class Expected(BaseModel):
    name: str
    arguments: Json = {}
    # In a conversation: what the tool answers, and whether the call may be left out.
    result: Any = "OK"
    optional: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_a_reply(cls, entry: Any) -> Any:
        # OpenAI wraps a call in `function`. People often leave that out.
        call = entry.get("function", entry) if isinstance(entry, dict) else entry
        if not isinstance(call, dict):
            return call
        if unknown := call.keys() - {*cls.model_fields, "id", "type", "call_id", *_ARGUMENTS}:
            raise ValueError(f"'{min(unknown)}' is not a field of a call")
        beside = {name: entry[name] for name in ("result", "optional") if name in entry}
        given = {"arguments" if k in _ARGUMENTS else k: v for k, v in call.items() if v is not None}
        return given | beside

    @field_validator("arguments", mode="before")
    @classmethod
    def _from_text(cls, arguments: Any) -> Any:
        return json.loads(arguments) if isinstance(arguments, str) else arguments


class Forbidden(BaseModel, extra="forbid"):
    """What the user asked for, and the schema's keyword that rules it out."""

    value: Any = None
    keyword: str = Field(min_length=1)


class Turn(BaseModel, extra="forbid"):
    """What the user says, and the calls that should follow before the model answers."""

    messages: list[Json] = Field(min_length=1)
    tools: Functions = []  # offered from this turn on
    expected: list[Expected]


class Scenario(BaseModel):
    """BFCL's simulated tools, which judge a conversation in place of `expected`."""

    states: dict[str, Json]  # what each class starts from
    is_long: bool
    gold: list[list[str]]  # each turn's right calls, in Python's syntax


class Case(BaseModel, coerce_numbers_to_str=True):
    id: str
    category: str
    messages: list[Json]  # in a conversation, those before its first turn
    tools: Functions
    expected: list[Expected]  # empty where no tool should be called
    forbidden: Forbidden | None = None
    spelling: bool = False  # the user's value only needs the schema's spelling
    is_bfcl: bool = False
    turns: list[Turn] = []  # of a conversation
    scenario: Scenario | None = None

    @property
    def all_tools(self) -> list[Function]:
        return self.turn(len(self.turns)).tools if self.turns else self.tools

    @property
    def question(self) -> str:
        """What the user said last, or in a conversation's first turn."""
        said = messages_of(self.turn(1) if self.turns else self)
        return next((one.text for one in reversed(said) if one.role == "user"), "")

    def turn(self, number: int) -> Case:
        """A turn, counted from 1, as a case of its own. It lacks the model's earlier replies."""
        so_far = self.turns[:number]
        fields = {
            "messages": self.messages + [message for turn in so_far for message in turn.messages],
            "tools": self.tools + [tool for turn in so_far for tool in turn.tools],
            # Of two that one call could be, it counts as the first.
            "expected": sorted(so_far[-1].expected, key=lambda call: call.optional),
            "turns": [],
        }
        return self.model_copy(update=fields)

    def schema_of(self, name: str) -> Json | None:
        """The one that calls are judged by. BFCL's checker has its own reading."""
        schema = next((tool.parameters for tool in self.tools if tool.name == name), None)
        return schema if self.is_bfcl else standard(schema)


def messages_of(case: Case) -> list[Message]:
    return to_messages([ChatMessage.model_validate(message) for message in case.messages])


def options_of(expected: Any) -> list[Any]:
    """The right values that an expected one stands for."""
    is_choice = isinstance(expected, dict) and expected.keys() in ({ANY_OF}, {OPTIONAL})
    return next(iter(expected.values())) if is_choice else [expected]


def is_optional(expected: Any) -> bool:
    return isinstance(expected, dict) and expected.keys() == {OPTIONAL}


def parts_of(value: Any) -> Iterator[Any]:
    """A JSON value, and every value inside it."""
    yield value
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from parts_of(member)


def limits_of(case: Case, keyword: str) -> list[Any]:
    """What `keyword` is set to, wherever the case's schemas have it."""
    parts = parts_of([standard(tool.parameters) for tool in case.tools])
    return [part[keyword] for part in parts if isinstance(part, dict) and keyword in part]


def _check_conflict(case: Case) -> None:
    if case.spelling and not case.expected:
        raise ValueError("a case of 'spelling' must expect a call")
    if case.forbidden is None:
        return
    if case.expected:
        raise ValueError("a case with 'forbidden' must expect no call")
    if (keyword := case.forbidden.keyword) != TOOL_NAME:
        if "value" not in case.forbidden.model_fields_set:  # null can be the forbidden value
            raise ValueError("'forbidden' lacks its 'value'")
        if not limits_of(case, keyword):
            raise ValueError(f"none of its schemas has the keyword '{keyword}'")
        _check_choices(case.forbidden.value)


def _check_choices(expected: Any) -> None:
    if not isinstance(options := options_of(expected), list):
        raise ValueError(f"{ANY_OF} and {OPTIONAL} take a list of values")
    for option in options:
        if isinstance(option, dict | list):
            for member in option.values() if isinstance(option, dict) else option:
                _check_choices(member)


def fields_of(line: str) -> Json:
    if not isinstance(fields := json.loads(line), dict):
        raise ValueError("it is not a JSON object")
    json.dumps(fields, allow_nan=False, ensure_ascii=False).encode()  # as a request will be
    return fields


def _parsed(line: str, defaults: Json) -> Case:
    fields = fields_of(line)
    if lost := [name for name in _NOT_SENT if fields.get(name) not in (None, "auto")]:
        raise ValueError(f"'{lost[0]}' is not a field of a case")
    if fields.get("turns"):
        if lost := [name for name in ("expected", "forbidden", "spelling") if fields.get(name)]:
            raise ValueError(f"'{lost[0]}' is not a field of a case that has 'turns'")
        defaults = defaults | {"messages": [], "expected": []}
    case = Case.model_validate(defaults | {k: v for k, v in fields.items() if v is not None})
    if any(call.optional for call in case.expected):
        raise ValueError("only a call in 'turns' can be 'optional'")
    if not case.turns:
        _check(case)
    for number in range(1, len(case.turns) + 1):
        try:
            _check(case.turn(number))
        except (ValueError, RequestError) as error:
            raise ValueError(f"turn {number}: {_cause(error)}") from None
    return case


def _schema_fault(schema: Json) -> str | None:
    """The server must take it, and `jsonschema`, which judges the replies."""
    try:
        document = read(schema)
    except SchemaError as error:
        return str(error)
    if document.dangling:
        return str(document.dangling[0])
    kind = validator_for(schema, Draft4Validator if document.draft4 else Draft202012Validator)
    for found in kind(kind.META_SCHEMA).iter_errors(standard(schema)):
        if found.path and found.path[-1] in kind.VALIDATORS:  # an odd annotation does no harm
            return f"at '#/{'/'.join(map(str, found.path))}', {found.message[:200]}"
    return None


def _check(case: Case) -> None:
    if not case.messages:
        raise ValueError("it has no messages")
    messages_of(case)
    if len({tool.name for tool in case.tools}) < len(case.tools):
        raise ValueError("two tools have one name")
    for tool in case.tools:
        if fault := _schema_fault(tool.parameters):
            raise ValueError(f"the schema of '{tool.name}' is bad: {fault}")
    for call in case.expected:
        if (schema := case.schema_of(call.name)) is None:
            raise ValueError(f"it expects a call to '{call.name}', which is not in its tools")
        _check_choices(call.arguments)
        if missing := set(schema.get("required", ())) - call.arguments.keys():
            raise ValueError(f"its call to '{call.name}' lacks the required '{min(missing)}'")
        if fault := type_fault(call.arguments, schema, options_of):
            raise ValueError(f"no valid call to '{call.name}' could be right: {fault}")
    _check_conflict(case)


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"it is not JSON: {error.msg} at column {error.colno}"
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg'].removeprefix('Value error, ')}"
    return str(error)


def read_each(file: Path, parse: Callable[[Record], T], plural: str) -> list[T]:
    """Reports every bad line at once."""
    try:
        records = split_records(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise BenchError(f"can't read {file} as JSON in UTF-8: {error}") from None
    parsed, faults = [], []
    for record in records:
        try:
            parsed.append(parse(record))
        except (ValueError, RequestError, RecursionError) as error:
            faults.append(f"{file}, {record.unit} {record.number}: {_cause(error)}")
    if len(faults) > _SHOWN_FAULTS:
        faults[_SHOWN_FAULTS:] = [f"and {len(faults) - _SHOWN_FAULTS} more bad lines"]
    if faults or not parsed:
        raise BenchError("\n".join(faults) or f"{file} has no {plural}")
    return parsed


def read_cases(file: Path) -> list[Case]:
    ids: set[str] = set()

    def parse(record: Record) -> Case:
        case = _parsed(record.text, {"id": f"{file.stem}:{record.number}", "category": file.stem})
        if case.id in ids:
            raise ValueError(f"an earlier {record.unit} has the id '{case.id}'")
        ids.add(case.id)
        return case

    return read_each(file, parse, "cases")


def sample(cases: Sequence[Case], limit: int | None, seed: int) -> list[Case]:
    """As many of each category as it can give. A larger limit only adds cases."""
    groups: dict[str, list[Case]] = {}
    for case in cases:
        groups.setdefault(case.category, []).append(case)

    def shuffled(category: str) -> Iterator[Case]:
        yield from sorted(
            groups[category], key=lambda case: random.Random(f"{seed} {case.id}").random()
        )

    return [case for row in zip_longest(*map(shuffled, groups)) for case in row if case][:limit]
