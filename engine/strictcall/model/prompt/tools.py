"""Tool definitions, in a shape that a chat template shows in full."""

from __future__ import annotations

import json
from typing import Any

from strictcall.conversation import Tool
from strictcall.model.samples import Fields
from strictcall.model.template import Template

# What every template shows of a property, even one that prints it as a TypeScript type.
_SHOWN = {"type", "description", "enum", "default", "title"}
_NOTE = "The arguments follow this JSON Schema:"


def takeable(tool: Fields, template: Template) -> Fields:
    """A definition whose schema the template fails on, with that schema in its description."""
    if template.attempt(tools=[tool]):
        return tool
    function = tool["function"]
    description, schema = function.get("description", ""), function.get("parameters")
    if _NOTE not in description:
        description = _noted(description, schema)
    parameters = {"type": "object", "properties": {}}
    return {**tool, "function": function | {"description": description, "parameters": parameters}}


def _noted(description: str | None, schema: Any) -> str:
    return f"{description or ''} {_NOTE} {json.dumps(schema, ensure_ascii=False)}".lstrip()


def definition(tool: Tool, template: Template | None = None) -> Fields:
    """For a template's list of tools, or else for the text of a message."""
    description, schema = tool.description, tool.shown_parameters or tool.parameters
    if grammar := tool.grammar:
        rule = f"All of the input follows this {grammar.syntax} grammar:\n{grammar.definition}"
        description = f"{description or ''}\n{rule}".strip()
    if template and template.shows_tools:
        if not template.shows_schemas and not _is_simple(schema):
            description, schema = _noted(description, schema), _with_plain_defaults(schema)
        if template.needs_every_field:
            description, schema = description or "", schema or {"type": "object", "properties": {}}
    function = {"name": tool.name, "description": description, "parameters": schema}
    return {"type": "function", "function": {k: v for k, v in function.items() if v is not None}}


def _is_simple(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return True
    if not schema.keys() <= {*_SHOWN, "properties", "required", "additionalProperties", "$schema"}:
        return False
    return not schema.get("additionalProperties") and all(
        isinstance(member, dict)
        and member.keys() <= _SHOWN
        and isinstance(member.get("type"), str)
        and ("enum" not in member or member["type"] == "string")
        and ("enum" not in member or isinstance(member.get("default", ""), str))
        for member in (schema.get("properties") or {}).values()
    )


def _with_plain_defaults(schema: Any) -> Any:
    """Such a template fails on a default that is not a string, beside `enum` or `oneOf`."""
    if isinstance(schema, list):
        return list(map(_with_plain_defaults, schema))
    if not isinstance(schema, dict):
        return schema
    plain = {key: _with_plain_defaults(value) for key, value in schema.items()}
    is_choice = any(isinstance(schema.get(keyword), list) for keyword in ("enum", "oneOf"))
    if is_choice and not isinstance(schema.get("default", ""), str):
        plain["default"] = json.dumps(schema["default"], ensure_ascii=False)
    return plain
