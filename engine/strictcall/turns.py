"""Checks a conversation's tools and choice, and states what its reply may hold."""

from __future__ import annotations

import json
import re
from collections.abc import Callable

from strictcall.conversation import Conversation, JsonSchema
from strictcall.errors import RequestError, UnenforceableSchemaError
from strictcall_grammars import SchemaError
from strictcall_grammars.formats import Format
from strictcall_grammars.schema import answer_schema, arguments_schema
from strictcall_grammars.turn import Turn

MAX_TOOLS = 512

# Wider than OpenAI's rule, since MCP servers and benchmarks use dots, colons and slashes.
_NAME = re.compile(r"[\w.:/-]{1,128}")
_NO_ARGUMENTS = {"type": "object", "properties": {}}


def plan_turn(conversation: Conversation, family: Format) -> Turn:
    choice, tools = conversation.tool_choice, conversation.tools
    if len(tools) > MAX_TOOLS:
        raise RequestError(f"{len(tools)} tools are past the limit of {MAX_TOOLS}", "tools")
    enforced = conversation.constrain
    schemas: dict[str, str] = {}
    for index, tool in enumerate(tools):
        field = f"tools[{index}]"
        if not _NAME.fullmatch(tool.name):
            rule = "1 to 128 letters, digits and _ . : / -"
            raise RequestError(f"tool name {tool.name[:200]!r} must be {rule}", field)
        if tool.name in schemas:
            raise RequestError(f"two tools are named '{tool.name}'", field)
        parameters = _NO_ARGUMENTS if tool.parameters in (None, {}) else tool.parameters
        load = arguments_schema if enforced else str
        schemas[tool.name] = _checked(parameters, load, f"tool '{tool.name}'", field)
    if unknown := [name for name in choice.names or () if name not in schemas]:
        raise RequestError(
            f"tool_choice names '{unknown[0]}', which is not in tools", "tool_choice"
        )
    names = () if choice.mode == "none" else schemas if choice.names is None else choice.names
    if choice.mode == "required" and not names:
        raise RequestError("tool_choice requires a call, but no tool is offered", "tool_choice")
    answer = None
    if conversation.answer_schema is not None:
        load = answer_schema if enforced else str
        answer = _checked(conversation.answer_schema, load, "response_format", "response_format")
    return Turn(
        family,
        tuple((name, schema) for name, schema in schemas.items() if name in names),
        required=choice.mode == "required",
        parallel=choice.parallel,
        answer=answer,
        knows_tools=bool(tools) or any(message.tool_calls for message in conversation.messages),
    )


def _checked(
    schema: JsonSchema | None, load: Callable[[str], object], owner: str, field: str
) -> str:
    try:
        text = json.dumps(schema)
        load(text)
    except SchemaError as error:
        raise UnenforceableSchemaError(f"invalid schema for {owner}: {error}", field) from error
    except RecursionError:
        raise UnenforceableSchemaError(f"the schema for {owner} nests too deeply", field) from None
    return text
