"""The tools of a request, wherever in it they stand."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from strictcall.conversation import (
    TOOL_SEARCH,
    InputGrammar,
    McpServerChoice,
    McpTool,
    McpToolPolicy,
    SkillChoice,
    Tool,
)
from strictcall.errors import RequestError
from strictcall.protocols.common.wire import Wire, as_text, parsed
from strictcall.protocols.openai_responses.skills import selected_skills
from strictcall_grammars.schema.text_input import arguments_schema

_DEFAULT_NAMESPACE = "functions"


class Typed(Wire):
    type: str


class InputFormat(Wire):
    type: Literal["text", "grammar"]
    syntax: Literal["lark", "regex"] = "lark"
    definition: str = ""


class Function(Wire):
    name: str
    description: str | None = None
    parameters: Any = None
    format: InputFormat | None = None
    defer_loading: bool = False


class Namespace(Wire):
    name: str
    description: str = ""
    tools: list[Any]


class ToolSearch(Wire):
    execution: Literal["server", "client"] = "server"
    description: str | None = None
    parameters: Any = None


class Filter(Wire):
    tool_names: list[str] | None = None
    read_only: bool | None = None

    def matches(self, tool: McpTool) -> bool:
        is_named = self.tool_names is None or tool.name in self.tool_names
        return is_named and self.read_only in (None, tool.is_read_only)

    def picks(self, tool: McpTool) -> bool:
        """For approvals, where a filter that says nothing must not waive them all."""
        return bool(self.model_fields_set & {"tool_names", "read_only"}) and self.matches(tool)


class Approvals(Wire):
    always: Filter = Filter()
    never: Filter = Filter()


class Mcp(Wire):
    server_label: str
    server_description: str = ""
    allowed_tools: list[str] | Filter = Filter()
    require_approval: Literal["always", "never"] | Approvals = "always"
    defer_loading: bool = False

    def policy(self, tool: McpTool) -> McpToolPolicy | None:
        allowed, rule = self.allowed_tools, self.require_approval
        if not (tool.name in allowed if isinstance(allowed, list) else allowed.matches(tool)):
            return None
        if isinstance(rule, str):
            return McpToolPolicy(is_deferred=self.defer_loading, needs_approval=rule == "always")
        return McpToolPolicy(
            is_deferred=self.defer_loading,
            needs_approval=rule.always.picks(tool) or not rule.never.picks(tool),
        )


class Declared(NamedTuple):
    """How the client knows a tool."""

    type: str
    name: str
    namespace: str | None = None


def full_name(name: str, namespace: str | None) -> str:
    return name if namespace in (None, "", _DEFAULT_NAMESPACE) else f"{namespace}.{name}"


class Toolbox:
    """A request's tools, MCP servers and skills, and the client's name for each tool."""

    def __init__(self, is_eager: bool) -> None:
        self._is_eager = is_eager
        self.tools: list[Tool] = []
        self.declared: dict[str, Declared] = {}
        self.servers: list[McpServerChoice] = []
        self.skills: list[SkillChoice] = []
        self.hosted: list[str] = []
        self.omitted: list[str] = []

    def add(self, entries: Sequence[Any], at: str, may_repeat: bool = False) -> list[str]:
        """Returns their names. With `may_repeat`, a tool replaces an earlier one of its name."""
        names = []
        for index, entry in enumerate(entries):
            for tool, declared in self._read(entry, f"{at}[{index}]", None):
                names.append(tool.name)
                if may_repeat and tool.name in self.declared:
                    self.tools = [tool if old.name == tool.name else old for old in self.tools]
                else:
                    self.tools.append(tool)
                self.declared[tool.name] = declared
        return names

    def _read(self, entry: Any, at: str, space: str | None) -> list[tuple[Tool, Declared]]:
        kind = parsed(Typed, entry, at).type
        if "direct" not in as_text(entry.get("allowed_callers") or "direct"):
            self.hosted.append(str(entry.get("name") or kind))  # only hosted code may call it
            return []
        if kind in ("function", "custom"):
            function = parsed(Function, entry, at)
            return [(self._tool(function, kind, space, at), Declared(kind, function.name, space))]
        if kind == "namespace" and space is None:
            group = parsed(Namespace, entry, at)
            found = [
                pair
                for index, member in enumerate(group.tools)
                for pair in self._read(member, f"{at}.tools[{index}]", group.name)
            ]
            if found and group.description:
                tool, declared = found[0]
                text = f"{tool.description or ''}\n({group.name}: {group.description})".strip()
                found[0] = replace(tool, description=text), declared
            return found
        if kind == "tool_search":
            search = parsed(ToolSearch, entry, at)
            tool = Tool(TOOL_SEARCH, search.description, search.parameters)
            return [(tool, Declared(kind, TOOL_SEARCH))] if search.execution == "client" else []
        if kind == "mcp":
            mcp = parsed(Mcp, entry, at)
            self.servers.append(
                McpServerChoice(mcp.server_label, mcp.policy, mcp.server_description)
            )
            self.omitted += mcp.unknown(harmless=("type",))
        else:
            self.hosted.append(kind)  # also a shell with skills, since it runs no command
            self.skills += selected_skills(entry, at) if kind == "shell" else []
        return []

    def _tool(self, function: Function, kind: str, space: str | None, at: str) -> Tool:
        schema, grammar = function.parameters, None
        if kind == "custom":
            schema = arguments_schema()
            if (given := function.format) and given.type == "grammar":
                if not given.definition:
                    field = f"{at}.format.definition"
                    raise RequestError(f"{field} is required", field)
                grammar = InputGrammar(given.syntax, given.definition)
        name = full_name(function.name, space)
        return Tool(
            name,
            function.description,
            schema,
            grammar=grammar,
            eager=self._is_eager,
            deferred=function.defer_loading,
        )
