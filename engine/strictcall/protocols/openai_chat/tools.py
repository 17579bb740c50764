"""A request's tools and its choice among them, in Chat's shapes or in another protocol's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, model_validator

from strictcall.conversation import InputGrammar, Tool, ToolChoice, schema_of
from strictcall.errors import RequestError
from strictcall.protocols.common.misplaced import tool_schema
from strictcall.protocols.common.wire import Wire, check_not_forced
from strictcall_grammars.schema import arguments_schema

_OURS = ("function", "custom")


def _nested(entry: Any) -> Any:
    """Chat has a tool's fields under the name of its type. Other protocols have them beside it."""
    if not isinstance(entry, dict):
        return entry
    kind = entry.get("type") or ("custom" if entry.get("custom") else "function")
    # Anthropic calls a function "custom" in its definition, and "tool" in a choice.
    if kind == "tool" or (kind == "custom" and schema_of(entry) is not None):
        kind = "function"
    if kind in _OURS and "name" in entry and isinstance(inner := entry.get(kind) or {}, dict):
        entry = entry | {kind: entry | inner}
    return entry | {"type": kind}


class Function(Wire):
    name: str
    description: str | None = None
    parameters: Any = None
    defer_loading: bool = False

    @model_validator(mode="before")
    @classmethod
    def _with_schema(cls, value: Any) -> Any:
        return value | {"parameters": schema_of(value)} if isinstance(value, dict) else value


class Grammar(Wire):
    syntax: Literal["lark", "regex"] = "lark"
    definition: str


class InputFormat(Wire):
    type: Literal["text", "grammar"]
    grammar: Grammar | None = None

    @model_validator(mode="before")
    @classmethod
    def _nest(cls, value: Any) -> Any:
        is_grammar = isinstance(value, dict) and value.get("type", "grammar") == "grammar"
        return {"type": "grammar", "grammar": value} | value if is_grammar else value


class Custom(Wire):
    name: str
    description: str | None = None
    format: InputFormat = InputFormat(type="text")


class ChatTool(Wire):
    """One of any other type is a hosted tool, which this server lacks."""

    type: str = "function"
    function: Function | None = None
    custom: Custom | None = None
    defer_loading: bool = False

    @model_validator(mode="before")
    @classmethod
    def _nest(cls, value: Any) -> Any:
        return _nested(value)

    def to_tool(self, at: str, is_eager: bool) -> Tool | None:
        if self.type == "custom" and (custom := self.custom):
            given = custom.format.grammar
            grammar = InputGrammar(given.syntax, given.definition) if given else None
            schema, deferred = arguments_schema(), self.defer_loading
            return Tool(custom.name, custom.description, schema, grammar=grammar, deferred=deferred)
        if self.type != "custom" and (function := self.function):
            if (schema := function.parameters) is None:
                inner = {key: value for key, value in function if value is not None}
                schema = tool_schema((self.model_extra or {}) | inner, at)
            return Tool(
                function.name,
                function.description,
                schema,
                eager=is_eager,
                deferred=self.defer_loading or function.defer_loading,
            )
        if self.type in _OURS:
            raise RequestError(f"{at}.{self.type} is required", f"{at}.{self.type}")
        return None


class Named(BaseModel):
    name: str


class NamedTool(Wire):
    type: str = "function"
    function: Named | None = None
    custom: Named | None = None

    @model_validator(mode="before")
    @classmethod
    def _nest(cls, value: Any) -> Any:
        return _nested(value)

    def tool_name(self, at: str) -> str | None:
        """None for a hosted tool."""
        named = self.custom if self.type == "custom" else self.function
        if named is None and self.type in _OURS:
            raise RequestError(f"{at}.{self.type} is required", f"{at}.{self.type}")
        return named.name if named else None


class AllowedTools(BaseModel):
    mode: Literal["auto", "required"] = "auto"
    tools: list[NamedTool]


class ChatToolChoice(NamedTool):
    allowed_tools: AllowedTools | None = None
    disable_parallel_tool_use: bool = False  # Anthropic's

    @model_validator(mode="before")
    @classmethod
    def _from_word(cls, value: Any) -> Any:
        if isinstance(value, dict) and value.get("type") == "allowed_tools":
            return {"allowed_tools": value} | value
        return {"type": value} if isinstance(value, str) else value

    def to_choice(self, tools: Sequence[Tool], hosted: Sequence[str], parallel: bool) -> ToolChoice:
        parallel = parallel and not self.disable_parallel_tool_use
        if self.type in ("auto", "none"):
            return ToolChoice("auto" if self.type == "auto" else "none", parallel=parallel)
        if self.type in ("required", "any"):
            check_not_forced(hosted, None, bool(tools))
            return ToolChoice("required", parallel=parallel)
        if allowed := self.allowed_tools:
            given = (tool.tool_name("tool_choice.allowed_tools.tools") for tool in allowed.tools)
            return ToolChoice(allowed.mode, [name for name in given if name is not None], parallel)
        check_not_forced(hosted, self.type, has_others=True)
        # A word that is none of those above can only be a tool's name.
        return ToolChoice("required", [self.tool_name("tool_choice") or self.type], parallel=False)
