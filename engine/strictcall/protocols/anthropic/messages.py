"""From content blocks to messages."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, BeforeValidator, Field, model_validator

from strictcall.conversation import (
    TOOL_SEARCH,
    Effort,
    Json,
    Message,
    ToolCall,
    found_tools_text,
    mcp_tool_name,
)
from strictcall.protocols.anthropic.hosted import read_hosted
from strictcall.protocols.anthropic.skills import from_view
from strictcall.protocols.anthropic.toolsets import entry_name, from_member_call
from strictcall.protocols.common.compaction import summary_text
from strictcall.protocols.common.history import History
from strictcall.protocols.common.misplaced import refuse_on_message, unread_on_message
from strictcall.protocols.common.parts import Part, read_content, read_part, read_result
from strictcall.protocols.common.wire import Wire, as_text, parsed

# Claude Code's first system block differs in every request, and would defeat the prefix cache.
_BILLING = "x-anthropic-billing-header:"
_UNREADABLE = ("redacted_thinking", "mcp_tool_listing", "fallback")  # Anthropic's notes to itself
_RUNNING = "This call is still running."


def _as_blocks(content: Any) -> Any:
    blocks = content if isinstance(content, list) else [content]
    return [{"type": "text", "text": one} if isinstance(one, str) else one for one in blocks]


Blocks = Annotated[list[Json], BeforeValidator(_as_blocks)]


class TurnConfig(Wire):
    effort: Effort | None = None


class InputMessage(Wire):
    role: Literal["user", "assistant", "system"]
    content: Blocks = []
    clear_at: Literal["next_user_message", "never"] = "never"
    output_config: TurnConfig = TurnConfig()

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.model_fields_set.isdisjoint(["content", "output_config"]):
            raise ValueError("a message needs its 'content'")
        return self


class Use(Wire):
    id: str = ""
    name: str
    input: Any = Field({}, validation_alias=AliasChoices("input", "arguments", "args"))
    server_name: str | None = None
    toolset_name: str | None = None


class Result(Wire):
    tool_use_id: str = ""
    content: Any = None
    is_error: bool = False
    status: str = ""


class Reference(Wire):
    tool_name: str


class Found(Wire):
    tool_references: list[Reference] = []


class SearchResult(Wire):
    tool_use_id: str = ""
    content: Found


class Summary(Wire):
    content: str = ""
    tool_changes: list[Json] = []


class ChangedTool(Wire):
    type: Literal[
        "tool_reference", "tool_definition", "mcp_tool_reference", "mcp_toolset_reference"
    ]
    name: str = ""
    server_name: str = ""
    definition: Json = {}


class ToolChange(Wire):
    tool: ChangedTool


def _placed(blocks: Sequence[Json], at: str) -> Iterator[tuple[Any, Json, str]]:
    return ((block.get("type"), block, f"{at}[{index}]") for index, block in enumerate(blocks))


def _readable(value: Any) -> Any:
    """The result of a tool that Anthropic ran, without what only its own models can read."""
    if isinstance(value, list):
        return list(map(_readable, value))
    if not isinstance(value, dict):
        return value
    if value.get("file_type") == "text":  # a view, which is how we show a skill's file too
        return value.get("content")
    return {key: _readable(one) for key, one in value.items() if not key.startswith("encrypted_")}


class BlockReader:
    """Reads a request's blocks into a history, and notes the tools that they add or remove."""

    def __init__(self) -> None:
        self._history = History()
        self._mcp_changes: list[tuple[str, bool]] = []  # a name or LABEL__*, and whether added
        self.omitted: list[str] = []
        self.defined: dict[str, tuple[Json, str]] = {}  # tools that the history adds, and where
        self.removed: set[str] = set()
        self.tool_changes: dict[str, Json] = {}  # the last for each tool, in their order
        self.effort: Effort | None = None  # the last that a message sets

    def read(
        self, system: Sequence[Json], turns: Sequence[InputMessage], may_be_prefilled: bool = True
    ) -> list[Message]:
        parts = (
            part.partition("\n")[2] if isinstance(part, str) and part.startswith(_BILLING) else part
            for part in read_content(list(system), "system")
        )
        if shown := list(filter(None, parts)):
            self._history.system(shown)
        last_user = max((n for n, turn in enumerate(turns) if turn.role == "user"), default=0)
        for index, turn in enumerate(turns):
            at = f"messages[{index}].content"
            refuse_on_message(turn.unknown(), f"messages[{index}]", "'tool_use' blocks")
            self.omitted += unread_on_message(turn.unknown(), "messages")
            self.effort = turn.output_config.effort or self.effort
            if turn.role == "system":
                is_cleared = turn.clear_at == "next_user_message" and index < last_user
                self._read_system(turn.content, at, is_cleared)
            elif turn.role == "user":
                self._read_user(turn.content, at)
            else:
                for placed in _placed(turn.content, at):
                    self._read_assistant(*placed)
        return self._history.messages(may_be_prefilled)

    def is_added(self, label: str, name: str) -> bool | None:
        """By the last change to an MCP tool or to its whole toolset. None if there was none."""
        names = mcp_tool_name(label, name), mcp_tool_name(label, "*")
        return next((added for one, added in reversed(self._mcp_changes) if one in names), None)

    def _parts(self, block: Json, at: str) -> list[Part]:
        self._note_citations(block)
        return read_part(block, at)

    def _note_citations(self, block: Json) -> None:
        if isinstance(citations := block.get("citations"), dict) and citations.get("enabled"):
            self.omitted.append("citations")

    def _read_system(self, blocks: Sequence[Json], at: str, is_cleared: bool = False) -> None:
        parts, added = list[Part](), []
        for kind, block, place in _placed(blocks, at):
            if kind not in ("tool_addition", "tool_removal"):
                parts += [] if is_cleared else self._parts(block, place)
                continue
            tool = parsed(ToolChange, block, place).tool
            label = tool.server_name or as_text(tool.definition.get("mcp_server_name"))
            name = entry_name(tool.definition) if tool.definition else tool.name
            if label:
                name = mcp_tool_name(label, tool.name or "*")
                self._mcp_changes.append((name, kind == "tool_addition"))
            if tool.definition:
                self.defined[name] = tool.definition, f"{place}.tool.definition"
            self._note_change(name, kind, block["tool"])
            if kind == "tool_removal":
                self.removed.add(name)
                parts.append(f"The tool {name} is no longer available.")
            else:
                self.removed.discard(name)
                added.append(name)
        if parts := parts + ([found_tools_text(added)] if added else []):
            self._history.system(parts, added)

    def _note_change(self, name: str, kind: str, tool: Json) -> None:
        if kind == "tool_addition" and name in self.defined:  # this one block must stand for all
            tool = {"type": "tool_definition", "definition": self.defined[name][0]}
        self.tool_changes.pop(name, None)
        self.tool_changes[name] = {"type": kind, "tool": tool}

    def _read_user(self, blocks: Sequence[Json], at: str) -> None:
        parts, has_others = list[Part](), False
        for kind, block, place in _placed(blocks, at):
            if kind in ("tool_result", "compaction"):
                (self._read_result if kind == "tool_result" else self._read_summary)(block, place)
                has_others = True
            else:
                parts += self._parts(block, place)
        if parts or not has_others:
            self._history.user(parts)

    def _read_result(self, block: Json, at: str) -> None:
        result = parsed(Result, block, at)
        parts, found = list[Part]([_RUNNING] if result.status == "running" else []), []
        if result.content is not None:
            parts += read_result(result.content, f"{at}.content")
        for index, one in enumerate(_as_blocks(result.content)):
            if isinstance(one, dict):
                self._note_citations(one)
                if one.get("type") == "tool_reference":
                    found.append(parsed(Reference, one, f"{at}.content[{index}]").tool_name)
        is_error = result.is_error or result.status == "failed"
        self._history.result(
            result.tool_use_id, parts, is_error=is_error, found=found, at=f"{at}.content"
        )

    def _read_summary(self, block: Json, at: str) -> None:
        """It stands for all before it but system messages. One without content has failed."""
        summary = parsed(Summary, block, at)
        if summary.content:
            self._history.forget()
            self._history.user([summary_text(summary.content)])
            self._read_system(summary.tool_changes, f"{at}.tool_changes")

    def _read_assistant(self, kind: Any, block: Json, at: str) -> None:
        history = self._history
        if kind == "compaction":
            self._read_summary(block, at)
        elif kind in ("tool_use", "mcp_tool_use", "server_tool_use"):
            history.assistant(calls=[_call(kind, block, at)])
        elif kind in ("tool_result", "mcp_tool_result"):
            self._read_result(block, at)
        elif kind == "tool_search_tool_result":
            search = parsed(SearchResult, block, at)
            names = [reference.tool_name for reference in search.content.tool_references]
            history.result(search.tool_use_id, [found_tools_text(names)], found=names)
        elif str(kind).endswith("_tool_result"):
            result = parsed(Result, block, at)
            ours = read_hosted(kind, result.content, f"{at}.content")
            read = as_text(_readable(result.content)) if ours is None else ours
            history.result(result.tool_use_id, [read], at=f"{at}.content")
        elif kind in _UNREADABLE:
            self.omitted.append(kind)
        else:
            history.assistant(self._parts(block, at))


def _call(kind: str, block: Json, at: str) -> ToolCall:
    use = parsed(Use, block, at)
    if use.toolset_name:
        return from_member_call(use.id, use.toolset_name, use.name, use.input)
    name = mcp_tool_name(use.server_name, use.name) if use.server_name else use.name
    if kind == "server_tool_use":
        if read := from_view(block):
            return read
        name = TOOL_SEARCH if name.startswith(TOOL_SEARCH) else name
    return ToolCall(use.id, name, as_text(use.input))
