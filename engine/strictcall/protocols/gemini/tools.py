"""The entries of a request's `tools`, and the functions that they declare."""

from __future__ import annotations

from typing import Any

from pydantic import model_validator

from strictcall.conversation import Tool
from strictcall.protocols.common.misplaced import function_fields, tool_schema
from strictcall.protocols.gemini.protobuf import Proto, Repeated
from strictcall.protocols.gemini.schema import to_json_schema


class Declaration(Proto):
    name: str
    description: str | None = None
    parameters: Any = None
    parameters_json_schema: Any = None

    @model_validator(mode="before")
    @classmethod
    def _unwrapped(cls, value: Any) -> Any:
        """Chat Completions has a function's fields under `function`."""
        is_wrapped = isinstance(value, dict) and isinstance(value.get("function"), dict)
        return function_fields(value) if is_wrapped else value

    def to_tool(self, is_eager: bool) -> Tool:
        schema = to_json_schema(tool_schema(dict(self), "tools"))
        return Tool(self.name, self.description, schema, eager=is_eager)


class Tools(Proto):
    function_declarations: Repeated[Declaration] = []

    @model_validator(mode="before")
    @classmethod
    def _from_function(cls, value: Any) -> Any:
        """Other protocols list the functions themselves."""
        if isinstance(value, dict) and isinstance(value.get("function"), list):
            return {"function_declarations": value["function"]}
        is_function = isinstance(value, dict) and ("function" in value or "name" in value)
        return {"function_declarations": value} if is_function else value
