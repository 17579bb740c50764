"""Checks a conversation's tools and choice, and states what its reply may hold."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Container, Sequence

from strictcall.conversation import Conversation, JsonSchema, Tool
from strictcall.errors import OverloadedError, RequestError, UnenforceableSchemaError
from strictcall_grammars import SchemaError
from strictcall_grammars.formats import Format
from strictcall_grammars.schema import Schema
from strictcall_grammars.schema.isolated import CompilerBusyError, Kind, SchemaCompiler
from strictcall_grammars.spec import ReplySpec

MAX_TOOLS = 512
MAX_COMPILE_SECONDS = 30  # for all of a request's schemas

# Wider than OpenAI's rule, since MCP servers and benchmarks use dots, colons and slashes.
_NAME = re.compile(r"[\w.:/-]{1,128}")
_NO_ARGUMENTS = {"type": "object", "properties": {}}

compiler = SchemaCompiler()


def reply_spec(conversation: Conversation, tool_format: Format) -> ReplySpec:
    choice, tools = conversation.tool_choice, conversation.tools
    schemas = tool_schemas(tools, conversation.constrain)
    if unknown := [name for name in choice.names or () if name not in schemas]:
        raise RequestError(
            f"tool_choice names '{unknown[0]}', which is not in tools", "tool_choice"
        )
    names = () if choice.mode == "none" else schemas if choice.names is None else choice.names
    if choice.mode == "required" and not names:
        raise RequestError("tool_choice requires a call, but no tool is offered", "tool_choice")
    answer = None
    if conversation.answer_schema is not None:
        schema = conversation.answer_schema if conversation.constrain else True
        try:
            answer = compile_cached(schema, "answer")
        except SchemaError as error:
            raise _refusal(error, "response_format", "response_format") from error
    return ReplySpec(
        tool_format,
        tuple((name, schema) for name, schema in schemas.items() if name in names),
        required=choice.mode == "required",
        parallel=choice.parallel,
        answer=answer,
        knows_tools=bool(tools) or any(message.tool_calls for message in conversation.messages),
        is_name_forced=choice.mode == "required" and len(choice.names or ()) == 1,
        eager=frozenset(tool.name for tool in tools if tool.eager),
    )


def check_name(name: str, earlier: Container[str], field: str | None = None) -> None:
    if not _NAME.fullmatch(name):
        rule = "1 to 128 letters, digits and _ . : / -"
        raise RequestError(f"tool name {name[:200]!r} must be {rule}", field)
    if name in earlier:
        raise RequestError(f"two tools are named '{name}'", field)


def tool_schemas(tools: Sequence[Tool], constrain: bool = True) -> dict[str, Schema]:
    if len(tools) > MAX_TOOLS:
        raise RequestError(f"{len(tools)} tools are past the limit of {MAX_TOOLS}", "tools")
    deadline = time.monotonic() + MAX_COMPILE_SECONDS
    schemas: dict[str, Schema] = {}
    for index, tool in enumerate(tools):
        field = f"tools[{index}]"
        check_name(tool.name, schemas, field)
        if time.monotonic() > deadline:
            reason = f"the tools did not compile within {MAX_COMPILE_SECONDS} seconds"
            raise UnenforceableSchemaError(reason, field)
        try:
            schemas[tool.name] = _of_tool(tool)
        except SchemaError as error:
            if constrain:
                raise _refusal(error, f"tool '{tool.name}'", field) from error
            schemas[tool.name] = compile_cached(
                True, "tool"
            )  # without masks, it only types raw values
    return schemas


def _of_tool(tool: Tool) -> Schema:
    if tool.grammar:
        return _compile(tool.grammar.definition, tool.grammar.syntax)
    return compile_cached(tool.parameters, "eager tool" if tool.eager else "tool")


def compile_cached(schema: JsonSchema | None, kind: Kind) -> Schema:
    """Raises `SchemaError`."""
    try:
        text = json.dumps(_NO_ARGUMENTS if kind != "answer" and schema in (None, {}) else schema)
    except RecursionError:
        raise SchemaError("", "$schema", "nests too deeply") from None
    return _compile(text, kind)


def _compile(text: str, kind: Kind) -> Schema:
    try:
        return compiler.compile(text, kind)
    except CompilerBusyError:
        raise OverloadedError("the server is busy compiling other schemas") from None


def _refusal(error: SchemaError, owner: str, field: str) -> UnenforceableSchemaError:
    return UnenforceableSchemaError(f"invalid schema for {owner}: {error}", field)
