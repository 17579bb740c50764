"""A request's tools and MCP servers, with the changes that its history makes to them."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from strictcall.conversation import (
    SCHEMA_KEYS,
    TOOL_SEARCH,
    HostedChoice,
    Json,
    McpServerChoice,
    McpTool,
    McpToolPolicy,
    Tool,
)
from strictcall.errors import RequestError
from strictcall.protocols.anthropic.client_tools import client_tool
from strictcall.protocols.anthropic.computer import Display, computer_tool
from strictcall.protocols.anthropic.hosted import hosted_choice
from strictcall.protocols.anthropic.messages import BlockReader
from strictcall.protocols.anthropic.toolsets import (
    Members,
    ToolConfig,
    entry_name,
    toolset_name,
    toolset_tool,
)
from strictcall.protocols.common.misplaced import function_fields, tool_schema
from strictcall.protocols.common.wire import Wire, as_text, parsed

_HARMLESS = ("type", "strict", "cache_control", "allowed_callers", *SCHEMA_KEYS)
_COMPUTER = re.compile(r"computer_(\d{8})")


class Function(Wire):
    name: str = ""
    description: str | None = None
    input_examples: list[Any] = []
    eager_input_streaming: bool | None = None  # None leaves it to the request's betas
    defer_loading: bool = False


class Toolset(Wire):
    mcp_server_name: str
    default_config: ToolConfig = ToolConfig()
    configs: dict[str, ToolConfig] = {}


class Allowance(Wire):
    enabled: bool = True
    allowed_tools: list[str] | None = None


class McpServer(Wire):
    name: str
    tool_configuration: Allowance = Allowance()


class Toolbox:
    """Sorts a request's tools into those to offer, MCP toolsets and hosted ones."""

    def __init__(
        self,
        entries: list[Json],
        reader: BlockReader,
        is_streamed: bool,
        has_eager_beta: bool,
        can_see: bool = False,
    ) -> None:
        self._reader, self._is_streamed, self._has_eager_beta = reader, is_streamed, has_eager_beta
        self._can_see = can_see
        self._toolsets: dict[str, Toolset] = {}
        self.tools: list[Tool] = []
        self.with_members: set[str] = set()  # the tools that the client knows as toolsets
        self.wanted: list[HostedChoice] = []  # hosted tools that an MCP tool may stand for
        self.hosted: list[str] = []  # the others
        self.omitted: list[str] = []
        placed = [
            (entry, f"tools[{index}]")
            for index, entry in enumerate(entries)
            if entry_name(entry) not in reader.defined
        ]
        for entry, at in [*placed, *reader.defined.values()]:
            if entry_name(entry) not in reader.removed:
                self.add(entry, at)

    def servers(self, given: list[McpServer]) -> list[McpServerChoice]:
        allowances = {server.name: server.tool_configuration for server in given}
        return [
            self._server(label, allowances.get(label, Allowance()))
            for label in {**allowances, **self._toolsets}
        ]

    def add(self, entry: Json, at: str) -> None:
        kind = str(entry.get("type") or "custom")
        if "direct" not in as_text(entry.get("allowed_callers") or "direct"):
            self.hosted.append(str(entry.get("name")))  # only hosted code may call it
        elif kind in ("custom", "function"):
            if isinstance(entry.get("function"), dict):  # as Chat Completions has it
                entry, at = function_fields(entry), f"{at}.function"
            self._offer(Tool("", parameters=tool_schema(entry, at)), entry, at)
        elif fixed := client_tool(kind):
            self._offer(fixed, entry, at)
        elif self._can_see and (versioned := _COMPUTER.fullmatch(kind)):
            tool = computer_tool(versioned[1], parsed(Display, entry, at))
            self._offer(tool, entry, at, Display.model_fields)
        elif self._can_see and (name := toolset_name(entry)):
            # Never eager, since a call's block starts with the name of its member.
            self.tools.append(toolset_tool(name, entry, at))
            self.with_members.add(name)
            unknown = parsed(Members, entry, at).unknown(_HARMLESS)
            self.omitted += [f"tools.{field}" for field in unknown]
        elif kind == "mcp_toolset":
            toolset = parsed(Toolset, entry, at)
            self._toolsets[toolset.mcp_server_name] = toolset
        elif choice := hosted_choice(entry, at):
            self.wanted.append(choice)
        elif not kind.startswith(TOOL_SEARCH):  # deferred tools bring the search with them
            self.hosted.append(str(entry.get("name") or kind))

    def _offer(self, tool: Tool, entry: Json, at: str, read: Collection[str] = ()) -> None:
        """`read` are the fields that have gone into the tool already."""
        function = parsed(Function, entry, at)
        if not (name := function.name or tool.name):
            raise RequestError(f"{at}.name is required", f"{at}.name")
        description = tool.description if function.description is None else function.description
        if examples := [f"Example input: {as_text(one)}" for one in function.input_examples]:
            description = "\n".join(filter(None, [description, *examples]))
        unknown = function.unknown([*_HARMLESS, *read], ["format"])
        self.omitted += [f"tools.{field}" for field in unknown]
        asked = function.eager_input_streaming
        self.tools.append(
            replace(
                tool,
                name=name,
                description=description,
                eager=self._is_streamed and (self._has_eager_beta if asked is None else asked),
                deferred=function.defer_loading,
            )
        )

    def _server(self, label: str, allowance: Allowance) -> McpServerChoice:
        toolset = self._toolsets.get(label)

        def policy(tool: McpTool) -> McpToolPolicy | None:
            configs = [toolset.default_config, toolset.configs.get(tool.name)] if toolset else []
            settings = {"enabled": True, "defer_loading": False}
            for config in filter(None, configs):
                settings |= config.model_dump(exclude_none=True)
            is_listed = allowance.allowed_tools is None or tool.name in allowance.allowed_tools
            is_on = allowance.enabled and is_listed and settings["enabled"]
            is_added = self._reader.is_added(label, tool.name)
            if not is_on or is_added is False:
                return None
            return McpToolPolicy(is_deferred=settings["defer_loading"] and not is_added)

        return McpServerChoice(label, policy)
