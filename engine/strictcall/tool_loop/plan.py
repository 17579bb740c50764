"""What a request asks of the loop, and what the loop tells it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from strictcall.conversation import Conflict, ServerEvent, Tool, ToolCall, ToolChoice, Usage

SEARCH = "tool_search"
SEPARATOR = "__"


def qualified(label: str, name: str) -> str:
    """What the model calls a server's tool."""
    return f"{label}{SEPARATOR}{name}"


@dataclass(frozen=True)
class ServerTool:
    label: str
    name: str
    description: str | None
    schema: Mapping[str, Any]
    is_read_only: bool = False
    needs_approval: bool = False  # by the operator's rule


class Use(NamedTuple):
    is_deferred: bool = False
    needs_approval: bool = False


@dataclass(frozen=True)
class ServerChoice:
    """A request knows one of the operator's servers by its label, and by nothing else."""

    label: str
    use: Callable[[ServerTool], Use | None]  # None leaves the tool out


@dataclass(frozen=True)
class Plan:
    servers: Sequence[ServerChoice] = ()
    whole_servers: Sequence[str] = ()  # labels whose tools all join the tool choice's names
    keeps_names: bool = False  # those names are a limit for every round, and not a forced choice
    approved: Sequence[ToolCall] = ()  # calls in the history that the client now lets run
    max_calls: int | None = None
    can_approve: bool = False  # the protocol has a step for it
    can_pause: bool = False

    def later_choice(self, first: ToolChoice) -> ToolChoice:
        names = first.names if self.keeps_names else None
        return ToolChoice("none" if first.mode == "none" else "auto", names, first.parallel)


@dataclass(frozen=True)
class ToolsListed:
    label: str
    tools: Sequence[ServerTool]
    error: str | None = None


@dataclass(frozen=True)
class ApprovalRequest:
    call: ToolCall
    tool: ServerTool


@dataclass(frozen=True)
class Execution:
    """A call to a server's tool, with its result."""

    call: ToolCall
    label: str
    name: str
    result: str
    is_error: bool
    was_approved: bool = False


@dataclass(frozen=True)
class Search:
    call: ToolCall
    found: Sequence[Tool]


@dataclass(frozen=True)
class Pause:
    """In place of `Finish`: the loop met a limit, and the client may ask it to go on."""

    usage: Usage
    conflicts: Sequence[Conflict] = ()


LoopEvent: TypeAlias = ServerEvent | ToolsListed | ApprovalRequest | Execution | Search | Pause


def search_result(names: Sequence[str]) -> str:
    if not names:
        return "No tool matches. Try other words."
    return f"You can now call these tools: {', '.join(names)}"


def placeholder(kind: str) -> str:
    """What the model reads in place of content that is not text."""
    return f"[{kind} left out: this model reads only text]"
