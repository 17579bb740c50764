"""Judges the tools that someone typed, and the calls that a model made to them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import NamedTuple

from pydantic import BaseModel, Field

from strictcall.checking import files
from strictcall.checking.verdicts import check, compiled, time_limit
from strictcall.conversation import Json
from strictcall.engine.conflicts.wording import describe, describe_name
from strictcall.engine.spec import MAX_COMPILE_SECONDS, MAX_TOOLS
from strictcall.errors import RequestError
from strictcall.protocols.definitions import Definition
from strictcall_grammars import SchemaError
from strictcall_grammars.instances import UNKNOWN_KEY, find_faults, loads, value_at

_MOST_CHARS = 1 << 20  # YAML is slow to read
_MOST_EXPANDED = 2 * _MOST_CHARS  # as JSON, which has more punctuation
_SHOWN_FAULTS = 8


class Typed(BaseModel):
    tools: str = Field(max_length=_MOST_CHARS)  # whatever `strictcall check` reads


class Written(BaseModel):
    name: str | None  # None for a JSON answer
    arguments: str


class Replied(Typed):
    calls: list[Written] = Field(max_length=MAX_TOOLS)


class _Judged(NamedTuple):
    faults: list[str]
    undeclared: Sequence[str] = ()


def _entries(text: str) -> list[Definition]:
    # A slip in JSON is often sound YAML, with another meaning.
    is_json = text.lstrip().startswith(("{", "["))
    try:
        entries = files.definitions(
            files.parse(text.encode(errors="replace"), is_json, _MOST_EXPANDED)
        )
    except files.FileError as error:
        raise RequestError(f"can't check this text: {error}", "tools") from None
    if sum(entry.is_tool for entry in entries) > MAX_TOOLS:
        raise RequestError(f"a request can have at most {MAX_TOOLS} tools", "tools")
    return entries


def verdicts(typed: Typed) -> Json:
    """`check`'s report, and in `fields` the same tools as Chat Completions takes them."""
    entries = _entries(typed.tools)
    sound = [entry for entry in entries if not entry.fault]
    fields: Json = {}
    if tools := [_as_tool(entry) for entry in sound if entry.is_tool]:
        fields["tools"] = tools
    if answer := next((entry for entry in sound if not entry.is_tool), None):
        named = {"name": "answer", "schema": answer.schema}
        fields["response_format"] = {"type": "json_schema", "json_schema": named}
    try:
        json.dumps(fields, allow_nan=False)
    except ValueError:
        raise RequestError("can't check this text: a number is not finite", "tools") from None
    return asdict(check(entries, seconds=MAX_COMPILE_SECONDS)) | {"fields": fields}


def _as_tool(entry: Definition) -> Json:
    tool: Json = {"name": entry.name, "description": entry.description}
    if entry.grammar:
        grammar = {"syntax": entry.grammar.syntax, "definition": entry.grammar.definition}
        kind, tool = "custom", tool | {"format": {"type": "grammar", "grammar": grammar}}
    else:
        kind, tool = "function", tool | {"parameters": entry.schema}
    return {"type": kind, kind: {key: value for key, value in tool.items() if value is not None}}


def faults(replied: Replied) -> Json:
    """For each call, what is wrong with it, in the words that a conflict would have. A call that
    only our closed objects rule out has no `faults`, and its keys are in `undeclared`."""
    check_time, judged = time_limit(MAX_COMPILE_SECONDS, "calls"), []
    entries = [entry for entry in _entries(replied.tools) if not entry.fault]
    for call in replied.calls:
        check_time()
        judged.append(_judged(call, entries))
    return {"faults": [j.faults for j in judged], "undeclared": [j.undeclared for j in judged]}


def _judged(call: Written, entries: Sequence[Definition]) -> _Judged:
    entry = next((e for e in entries if (e.name if e.is_tool else None) == call.name), None)
    if entry is None:
        return _Judged([describe_name(str(call.name), [e.name for e in entries if e.is_tool])])
    try:
        schema = compiled(entry)
    except SchemaError as error:
        raise RequestError(f"invalid schema for '{entry.name}': {error}", "tools") from None
    try:
        value = loads(call.arguments)
        found = find_faults(schema, value)[:_SHOWN_FAULTS]
    except (ValueError, RecursionError):
        found = []
    if (fault := schema.validator.fault(call.arguments)) is None:
        return _Judged([], [str(one.path[-1]) for one in found if one.keyword == UNKNOWN_KEY])
    words = [describe(one, value_at(value, one.path)) for one in found]
    return _Judged(words or [f"Invalid: {fault}."])
