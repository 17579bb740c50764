"""The tools of one request, and which of them the model sees."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from strictcall.conversation import (
    Conflict,
    Conversation,
    McpServerChoice,
    McpTool,
    Message,
    Tool,
    ToolChoice,
    ToolLoopOptions,
    mcp_tool_name,
)
from strictcall.engine.spec import MAX_TOOLS, tool_schemas
from strictcall.errors import OverloadedError, RequestError
from strictcall.events import ToolsListed
from strictcall.tool_loop.builtin import BUILTIN_TOOLS
from strictcall.tool_loop.builtin.base import BuiltinContext, BuiltinTool, Caller
from strictcall.tool_loop.settings import BuiltinSettings


class OfferedMcpTool(NamedTuple):
    tool: McpTool
    needs_approval: bool  # by the operator's rule or the request's


class Offer:
    """All that a request may call: the client's tools, MCP servers' tools and built-in tools.

    It compiles their schemas, so it is built off the event loop.
    """

    def __init__(
        self,
        conversation: Conversation,
        options: ToolLoopOptions,
        listings: Sequence[ToolsListed],
        caller: Caller,
        settings: BuiltinSettings,
        hosted: Sequence[tuple[Tool, McpTool]] = (),
    ) -> None:
        self._tools = list(conversation.tools)
        self.mcp_tools: dict[str, OfferedMcpTool] = {}  # by the model's name for each
        self.listings: list[ToolsListed] = []  # with only the tools that are on offer
        self.omitted: list[str] = []  # tools that the model would have been offered, but can't be
        for server, listing in zip(options.servers, listings, strict=True):
            self._add_server(server, listing, caller, options.can_approve)
        for shown, stand_in in hosted:
            self._tools.append(shown)
            self.mcp_tools[shown.name] = OfferedMcpTool(stand_in, needs_approval=False)

        with_mcp = replace(conversation, tools=self._tools)
        self.builtins: dict[str, BuiltinTool] = {}  # by their names and aliases
        self._definitions: list[Tool] = []  # of those
        self._add_builtins(
            BuiltinContext(conversation=with_mcp, options=options, caller=caller, settings=settings)
        )
        builtins = self.builtins.values()
        self.loads_deferred_tools = any(builtin.loads_deferred_tools for builtin in builtins)
        if options.labels or builtins:
            # The results of a turn's server-side calls would fall into the middle of an eager one.
            self._tools = [replace(tool, eager=False) for tool in self._tools]
        # Refuses or names now what a search would load.
        usable = tool_schemas(self._tools, conversation.constrain)
        self.omitted += [tool.name for tool in self._tools if tool.name not in usable]
        self._deferred = {tool.name: tool for tool in self._tools if tool.deferred}

        choice, labels = conversation.tool_choice, options.whole_servers
        listed = (one for listing in self.listings for one in listing.tools)
        whole = [mcp_tool_name(one.label, one.name) for one in listed if one.label in labels]
        names = None if choice.names is None else [*choice.names, *whole]
        callable_names = [tool.name for tool in self._tools] if names is None else names
        self._has_other_tools = any(name not in self.builtins for name in callable_names)
        if names is not None and self._has_other_tools:
            names += [name for name, one in self.builtins.items() if one.joins_named_choice]
        self.choice = replace(choice, names=names)

    def _add_builtins(self, context: BuiltinContext) -> None:
        for kind in BUILTIN_TOOLS:
            if not kind.is_wanted(context.conversation, context.options):
                continue
            if not (tool := (builtin := kind(context)).definition()):
                continue
            if not (kind.keeps_to_keys_limits or context.caller.may_call(tool.name)):
                self.omitted.append(tool.name)
            elif any(other.name == tool.name for other in self._tools):
                reason = "is the name of a built-in tool that this request uses. Rename yours."
                raise RequestError(f"'{tool.name}' {reason}", "tools")
            else:
                self.builtins[tool.name] = builtin
                self._definitions.append(tool)
        taken = {tool.name for tool in (*self._tools, *self._definitions)}
        for builtin in list(self.builtins.values()):
            for alias in builtin.aliases():
                if alias.name not in taken and len(taken) < MAX_TOOLS:
                    taken.add(alias.name)
                    self.builtins[alias.name] = builtin
                    self._definitions.append(replace(alias, is_hidden=True))

    def _add_server(
        self, server: McpServerChoice, listing: ToolsListed, caller: Caller, can_approve: bool
    ) -> None:
        kept = []
        for one in listing.tools:
            name, policy = mcp_tool_name(one.label, one.name), server.policy(one)
            if policy is None or not caller.may_call(name):
                continue
            tool = Tool(
                name,
                one.description,
                one.schema,
                deferred=policy.is_deferred,
                is_server_run=True,
                is_read_only=one.is_read_only,
            )
            needs_approval = policy.needs_approval or one.needs_approval
            if (needs_approval and not can_approve) or not _is_enforceable(tool):
                self.omitted.append(name)
                continue
            self._tools.append(tool)
            self.mcp_tools[name] = OfferedMcpTool(one, needs_approval)
            kept.append(one)
        self.omitted += filter(caller.may_call, listing.unusable)
        self.listings.append(replace(listing, tools=kept))

    def shown(
        self, messages: Sequence[Message], choice: ToolChoice, guessed: Sequence[str] = ()
    ) -> list[Tool]:
        """Loaded tools stay out of the prompt's list, and are defined where they were loaded."""
        mentioned = [
            name
            for message in messages
            for name in (*message.found_tools, *(call.name for call in message.tool_calls))
        ]
        named = dict.fromkeys([*mentioned, *guessed, *(choice.names or ())])
        listed = [*(tool for tool in self._tools if not tool.deferred), *self._definitions]
        loaded = (self._deferred[name] for name in named if name in self._deferred)
        # With no list at all, a template would not teach the model how to call.
        return [*listed, *(replace(tool, is_hidden=bool(listed)) for tool in loaded)]

    def loadable(self, shown: Sequence[Tool], choice: ToolChoice) -> list[str]:
        """The deferred tools that a call by name would load."""
        names = {tool.name for tool in shown}
        may_load = self.loads_deferred_tools and choice.names is None
        return [name for name in self._deferred if may_load and name not in names]

    def guessed(self, conflicts: Sequence[Conflict]) -> list[str]:
        """The deferred tools that were declined only because nothing had loaded them."""
        names = {
            one.tool for one in conflicts if (one.keyword, one.outcome) == ("name", "declined")
        }
        return [name for name in self._deferred if name in names]

    def meets_choice(self, name: str) -> bool:
        """Whether a call ends a forced choice. A built-in tool's does if no other tool's could."""
        return name not in self.builtins or not self._has_other_tools

    def runs_here(self, name: str) -> bool:
        """As against at the client."""
        return name in self.mcp_tools or name in self.builtins

    def needs_approval(self, name: str) -> bool:
        return name in self.mcp_tools and self.mcp_tools[name].needs_approval


def _is_enforceable(tool: Tool) -> bool:
    """The client can't mend a server's tool, so one bad schema must not refuse its request."""
    try:
        tool_schemas([tool])
    except OverloadedError:
        raise
    except RequestError:
        return False
    return True
