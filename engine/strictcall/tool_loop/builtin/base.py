"""What the tool loop needs of a built-in tool."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

from strictcall.conversation import Conversation, Tool, ToolCall
from strictcall.events import BuiltinResult


class BuiltinTool(ABC):
    """A tool that the server adds to a request and runs itself, made anew for each request.

    It only prepares the model for the client's task. So a call needs no approval, doesn't count
    towards the limit on calls, and doesn't meet a forced tool choice.
    """

    # With such a tool on offer, a deferred tool that the model names unprompted is loaded too.
    loads_deferred_tools: ClassVar[bool] = False

    def __init__(self, conversation: Conversation) -> None:
        """The conversation's tools include those of its MCP servers."""
        self.conversation = conversation

    @staticmethod
    @abstractmethod
    def is_wanted(conversation: Conversation) -> bool:
        """Whether to offer it. Every request asks this on the event loop, so it must be quick."""

    @abstractmethod
    def definition(self) -> Tool:
        """What the model is shown."""

    @abstractmethod
    def run(self, call: ToolCall) -> BuiltinResult:
        """Runs in a thread. The arguments satisfy the definition's schema."""
