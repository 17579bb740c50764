"""Checks a conversation's tools and choice, and states what its reply may hold."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from strictcall.conversation import Conversation, InputGrammar, JsonSchema, Tool
from strictcall.errors import OverloadedError, RequestError, UnenforceableSchemaError
from strictcall_grammars import SchemaError, UnsatisfiableSchemaError
from strictcall_grammars.formats import Format
from strictcall_grammars.schema import (
    CompilerBusyError,
    Kind,
    Schema,
    SchemaCompiler,
    arguments_schema,
)
from strictcall_grammars.spec import ReplySpec

MAX_TOOLS = 512
MAX_COMPILE_SECONDS = 30  # for all of a request's schemas

# Whatever every format can write as it stands, and tell from the markup around it.
_NAME = re.compile(r'(?!\s)[^"\\<>{}\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]{1,128}(?<!\s)')
_NO_ARGUMENTS = {"type": "object", "properties": {}}

compiler = SchemaCompiler()


class Checked(NamedTuple):
    conversation: Conversation  # without the tools that can never be called
    spec: ReplySpec
    omitted: list[str]  # those tools, and the parts of schemas that are never written


def reply_spec(conversation: Conversation, tool_format: Format) -> ReplySpec:
    return checked(conversation, tool_format).spec


def checked(conversation: Conversation, tool_format: Format) -> Checked:
    tools = conversation.tools
    schemas = tool_schemas(tools, conversation.constrain)
    spec = _spec(conversation, schemas, tool_format)
    omitted = [tool.name for tool in tools if tool.name not in schemas]
    owners = [*schemas.items(), *([("response_format", spec.answer)] if spec.answer else [])]
    omitted += [f"{owner}#{pointer}" for owner, schema in owners for pointer in schema.omitted]
    if len(schemas) < len(tools):
        choice = conversation.tool_choice
        names = choice.names and [name for name in choice.names if name in schemas]
        kept = [tool for tool in tools if tool.name in schemas]
        conversation = replace(conversation, tools=kept, tool_choice=replace(choice, names=names))
    return Checked(conversation, spec, omitted)


def _spec(
    conversation: Conversation, schemas: Mapping[str, Schema], tool_format: Format
) -> ReplySpec:
    choice, tools = conversation.tool_choice, conversation.tools
    declared = {tool.name for tool in tools}
    if unknown := [name for name in choice.names or () if name not in declared]:
        raise RequestError(
            f"tool_choice names '{unknown[0]}', which is not in tools", "tool_choice"
        )
    names = () if choice.mode == "none" else schemas if choice.names is None else choice.names
    if choice.mode == "required" and not names:
        raise RequestError("tool_choice requires a call, but no tool is offered", "tool_choice")
    if choice.mode == "required" and schemas.keys().isdisjoint(names):
        tool_schemas([tool for tool in tools if tool.name in names])  # refuses, with the cause
    has_rule = conversation.answer_schema is not None or conversation.answer_grammar
    is_forced = choice.mode == "required"
    if conversation.prefill and (has_rule or (is_forced and tool_format.block_separator is None)):
        other = "a rule for the answer" if has_rule else "a forced call, in this model's format"
        raise RequestError(f"a prefilled reply can't go with {other}", "messages")
    return ReplySpec(
        tool_format,
        tuple((name, schema) for name, schema in schemas.items() if name in names),
        required=is_forced,
        parallel=choice.parallel,
        answer=_answer(conversation),
        text=_answer_text(conversation),
        text_ends=frozenset(() if has_rule else conversation.stop_token_ids),
        knows_tools=bool(tools) or any(message.tool_calls for message in conversation.messages),
        is_name_forced=is_forced and len(names) == 1 and not conversation.loadable_tools,
        eager=frozenset(tool.name for tool in tools if tool.eager),
    )


def _answer(conversation: Conversation) -> Schema | None:
    if conversation.answer_schema is None:
        return None
    if conversation.answer_grammar:
        raise RequestError("an answer has a schema or a grammar, not both", "response_format")
    try:
        return compile_cached(
            conversation.answer_schema if conversation.constrain else True, "answer"
        )
    except SchemaError as error:
        raise _refusal(error, "response_format", "response_format") from error


def _answer_text(conversation: Conversation) -> Schema | None:
    if not ((grammar := conversation.answer_grammar) and conversation.constrain):
        return None
    try:
        return compile_grammar(grammar)
    except SchemaError as error:
        reason = f"the {grammar.syntax} grammar for the answer {error.reason}"
        raise UnenforceableSchemaError(reason, "structured_outputs") from error


def is_tool_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def check_name(name: str, earlier: Container[str], field: str | None = None) -> None:
    if not is_tool_name(name):
        rule = 'have no " \\ < > { } or control character, and no space at either end'
        raise RequestError(f"tool name {name[:200]!r} must be 1 to 128 characters, {rule}", field)
    if name in earlier:
        raise RequestError(f"two tools are named '{name}'", field)


def tool_schemas(tools: Sequence[Tool], constrain: bool = True) -> dict[str, Schema]:
    """Without those that can never be called, unless that leaves none."""
    if len(tools) > MAX_TOOLS:
        raise RequestError(f"{len(tools)} tools are past the limit of {MAX_TOOLS}", "tools")
    deadline = time.monotonic() + MAX_COMPILE_SECONDS
    schemas: dict[str, Schema] = {}
    names: set[str] = set()
    for index, tool in enumerate(tools):
        field = f"tools[{index}]"
        check_name(tool.name, names, field)
        names.add(tool.name)
        if time.monotonic() > deadline:
            reason = f"the tools did not compile within {MAX_COMPILE_SECONDS} seconds"
            raise UnenforceableSchemaError(reason, field)
        try:
            schemas[tool.name] = _of_tool(tool)
        except SchemaError as error:
            others_may_remain = schemas or index + 1 < len(tools)
            if not constrain:  # without masks, a schema only types raw values
                schemas[tool.name] = compile_cached(True, "tool")
            elif not (isinstance(error, UnsatisfiableSchemaError) and others_may_remain):
                raise _refusal(error, f"tool '{tool.name}'", field) from error
    return schemas


def _of_tool(tool: Tool) -> Schema:
    if tool.grammar:
        return compile_grammar(tool.grammar)
    return compile_cached(tool.parameters, "eager tool" if tool.eager else "tool")


def compile_grammar(grammar: InputGrammar) -> Schema:
    """As the arguments of a tool that takes free text. Raises `SchemaError`."""
    if grammar.syntax == "choice":  # thousands of texts would be too many for a regex
        return compile_cached(arguments_schema(enum=json.loads(grammar.definition)), "tool")
    return _compile(grammar.definition, grammar.syntax)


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
