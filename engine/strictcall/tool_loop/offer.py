"""The tools of one request: the client's, the servers', and which of them the model sees."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from strictcall.conversation import Conflict, Conversation, Message, Tool, ToolChoice
from strictcall.engine.spec import tool_schemas
from strictcall.errors import OverloadedError, RequestError
from strictcall.tool_loop.builtin.search import Index, search_tool
from strictcall.tool_loop.plan import SEARCH, Plan, ServerTool, ToolsListed, qualified


class Caller(Protocol):
    @property
    def name(self) -> str: ...

    def may_call(self, tool: str) -> bool: ...

    def may_use(self, server: str) -> bool: ...


class Offered(NamedTuple):
    tool: ServerTool
    needs_approval: bool


class Offer:
    """Compiles schemas, so it is built off the event loop."""

    def __init__(
        self,
        conversation: Conversation,
        plan: Plan,
        listings: Sequence[ToolsListed],
        caller: Caller,
    ) -> None:
        # The results of a turn's own calls would fall into the middle of an eager one.
        has_own_calls = bool(plan.servers) or _needs_our_search(conversation.tools)
        self._tools = [replace(t, eager=t.eager and not has_own_calls) for t in conversation.tools]
        self.served: dict[str, Offered] = {}
        self.listings: list[ToolsListed] = []
        self.omitted = [listing.label for listing in listings if listing.error]
        for server, listing in zip(plan.servers, listings, strict=True):
            kept = []
            for one in listing.tools:
                name, use = qualified(one.label, one.name), server.use(one)
                if use is None or not caller.may_call(name):
                    continue
                tool = Tool(
                    name, one.description, one.schema, deferred=use.is_deferred, is_server_run=True
                )
                needs_approval = use.needs_approval or one.needs_approval
                if (needs_approval and not plan.can_approve) or not _is_enforceable(tool):
                    self.omitted.append(name)
                    continue
                self._tools.append(tool)
                self.served[name] = Offered(one, needs_approval)
                kept.append(one)
            self.listings.append(replace(listing, tools=kept))
        tool_schemas(self._tools, conversation.constrain)  # refuses now what a search would load
        choice = conversation.tool_choice
        whole = [name for name, one in self.served.items() if one.tool.label in plan.whole_servers]
        names = None if choice.names is None else [*choice.names, *whole]
        self.choice = replace(choice, names=names)
        self._deferred = [tool for tool in self._tools if tool.deferred]
        self.has_search = _needs_our_search(self._tools)
        self.index = Index(self._deferred)

    def shown(
        self, messages: Sequence[Message], choice: ToolChoice, guessed: Sequence[str] = ()
    ) -> list[Tool]:
        """Loaded tools come last and in the order of their loading, to keep the prompt's start."""
        deferred = {tool.name: tool for tool in self._deferred}
        mentioned = [
            name
            for message in messages
            for name in (*message.found_tools, *(call.name for call in message.tool_calls))
        ]
        named = dict.fromkeys([*mentioned, *guessed, *(choice.names or ())])
        loaded = [name for name in named if name in deferred]
        search = [search_tool(self._deferred)] if self.has_search else []
        return [
            *(t for t in self._tools if not t.deferred),
            *search,
            *map(deferred.__getitem__, loaded),
        ]

    def guessed(self, conflicts: Sequence[Conflict]) -> list[str]:
        """The deferred tools that were declined only because no search had loaded them."""
        names = {
            one.tool for one in conflicts if (one.keyword, one.outcome) == ("name", "declined")
        }
        return [tool.name for tool in self._deferred if tool.name in names]

    def is_ours(self, name: str) -> bool:
        return name in self.served or (self.has_search and name == SEARCH)


def _needs_our_search(tools: Sequence[Tool]) -> bool:
    """An agent with a search of its own loads tools by naming them in a result."""
    has_own = any(tool.name.replace("_", "").lower() == "toolsearch" for tool in tools)
    return not has_own and any(tool.deferred for tool in tools)


def _is_enforceable(tool: Tool) -> bool:
    """The client can't mend a server's tool, so one bad schema must not refuse its request."""
    try:
        tool_schemas([tool])
    except OverloadedError:
        raise
    except RequestError:
        return False
    return True
