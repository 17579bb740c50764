"""What the tool loop needs of a built-in tool, and what it gives one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

from strictcall.conversation import Conversation, Tool, ToolCall, ToolLoopOptions
from strictcall.events import BuiltinResult
from strictcall.tool_loop.settings import BuiltinSettings


class Caller(Protocol):
    """The API key behind a request, and what it may do."""

    @property
    def name(self) -> str: ...

    def may_call(self, tool: str) -> bool: ...

    def may_use(self, server: str) -> bool: ...

    def may_load(self, skill: str) -> bool: ...


@dataclass(frozen=True, kw_only=True)
class BuiltinContext:
    """The request that a built-in tool serves, who sent it, and the operator's settings."""

    conversation: Conversation  # its tools include those of its MCP servers
    options: ToolLoopOptions
    caller: Caller
    settings: BuiltinSettings


class BuiltinTool(ABC):
    """A tool that the server adds to a request and runs itself, made anew for each request.

    It only prepares the model for the client's task. So a call needs no approval, doesn't count
    towards the limit on calls, and doesn't meet a forced tool choice that another tool could meet.
    """

    # With such a tool on offer, a deferred tool that the model names unprompted is loaded too.
    loads_deferred_tools: ClassVar[bool] = False
    # It reaches only what the key may use anyway, so a key's list of tools need not name it.
    keeps_to_keys_limits: ClassVar[bool] = False
    # It can be called under a tool choice that names only other tools.
    joins_named_choice: ClassVar[bool] = False

    def __init__(self, context: BuiltinContext) -> None:
        """Runs in a thread, and may refuse the request."""
        self.context = context

    @staticmethod
    @abstractmethod
    def is_wanted(conversation: Conversation, options: ToolLoopOptions) -> bool:
        """Whether to offer it. Every request asks this on the event loop, so it must be quick."""

    @abstractmethod
    def definition(self) -> Tool | None:
        """What the model is shown. None if it turns out to have nothing to give."""

    def aliases(self) -> Sequence[Tool]:
        """Other names by which models tend to call it. They are not shown, and `run` gets their
        calls too. One that another tool has, or that there is no room for, is left out."""
        return ()

    @abstractmethod
    def run(self, call: ToolCall) -> BuiltinResult:
        """Runs in a thread. The arguments satisfy the definition's schema."""
