"""A labelled revision, and the user's file of them."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, field_validator

from strictcall.conversation import Conversation, Tool
from strictcall.protocols.openai_chat.messages import ChatMessage, to_messages
from strictcall_bench.accuracy.cases import Functions, fields_of, read_each
from strictcall_bench.records import Record
from strictcall_grammars.schema.errors import SchemaError
from strictcall_grammars.schema.reader import read

_DATA = Path(__file__).with_name("data")  # each file in it is named by its stem


@dataclass(frozen=True)
class Revision:
    id: str
    conversation: Conversation
    first: str  # the arguments for the first tool, as JSON
    second: str
    is_harmless: bool


class _Line(BaseModel, coerce_numbers_to_str=True):
    id: str | None = None
    messages: list[ChatMessage] = Field(min_length=1)
    tools: Functions = Field(min_length=1)
    first: str
    second: str
    harmless: bool

    @field_validator("first", "second", mode="before")
    @classmethod
    def _as_text(cls, arguments: Any) -> Any:
        """A text is kept as it is, since the check shows what the model wrote."""
        is_text = isinstance(arguments, str)
        if not isinstance(json.loads(arguments) if is_text else arguments, dict):
            raise ValueError("the arguments are not a JSON object")
        return arguments if is_text else json.dumps(arguments, ensure_ascii=False)


def _parsed(record: Record) -> Revision:
    line = _Line.model_validate(fields_of(record.text))
    if len({tool.name for tool in line.tools}) < len(line.tools):
        raise ValueError("two tools have one name")
    for tool in line.tools:
        try:
            read(tool.parameters)
        except SchemaError as error:
            raise ValueError(f"the schema of '{tool.name}' is bad: {error}") from None
    tools = [Tool(tool.name, tool.description or None, tool.parameters) for tool in line.tools]
    return Revision(
        line.id or f"{record.unit} {record.number}",
        Conversation(to_messages(line.messages), tools),
        line.first,
        line.second,
        line.harmless,
    )


def read_revisions(source: str) -> list[Revision]:
    """`source` is the name of a shipped set, or a file."""
    shipped = {file.stem: file for file in _DATA.glob("*.jsonl")}
    return read_each(shipped.get(source, Path(source)), _parsed, "revisions")
