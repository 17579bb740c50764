"""From content blocks to messages."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from strictcall.conversation import (
    TOOL_SEARCH,
    Json,
    Message,
    ToolCall,
    found_tools_text,
    mcp_tool_name,
)
from strictcall.errors import RequestError
from strictcall.protocols.anthropic.skills import EDITOR_RESULT, from_view
from strictcall.protocols.common.history import History, Media
from strictcall.protocols.common.wire import Wire, as_text, decode_reasoning, parsed

# Claude Code's first system block differs in every request, and would defeat the prefix cache.
_BILLING = "x-anthropic-billing-header:"


def _as_blocks(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


Blocks = Annotated[list[Json], BeforeValidator(_as_blocks)]


class InputMessage(Wire):
    role: Literal["user", "assistant", "system"]
    content: Blocks


class Text(Wire):
    text: str


class Thinking(Wire):
    thinking: str = ""
    signature: str = ""


class Use(Wire):
    id: str
    name: str
    input: Any = {}
    server_name: str | None = None


class Result(Wire):
    tool_use_id: str
    content: Blocks = []
    is_error: bool = False


class Reference(Wire):
    tool_name: str


class Found(Wire):
    tool_references: list[Reference] = []


class SearchResult(Wire):
    tool_use_id: str
    content: Found


class Viewed(Wire):
    content: str = ""


class ViewResult(Wire):
    tool_use_id: str
    content: Viewed


class ChangedTool(Wire):
    type: Literal[
        "tool_reference", "tool_definition", "mcp_tool_reference", "mcp_toolset_reference"
    ]
    name: str = ""
    server_name: str = ""
    definition: Json = {}


class ToolChange(Wire):
    tool: ChangedTool


class Source(Wire):
    type: str = ""
    data: str = ""
    content: Blocks = []


class Document(Wire):
    """Also a search result."""

    title: str = ""
    context: str = ""
    source: Source | str = ""
    content: Blocks = []


def _placed(blocks: Sequence[Json], at: str) -> Iterator[tuple[Any, Json, str]]:
    return ((block.get("type"), block, f"{at}[{index}]") for index, block in enumerate(blocks))


def _parts(kind: Any, block: Json, at: str) -> list[str | Media]:
    if kind == "text":
        return [parsed(Text, block, at).text]
    if kind == "tool_reference":
        return [found_tools_text([parsed(Reference, block, at).tool_name])]
    if not isinstance(kind, str):
        raise RequestError(f"{at}.type is required", f"{at}.type")
    if kind not in ("document", "search_result"):
        return [Media(kind, at)]
    document = parsed(Document, block, at)
    source, head = document.source, list(filter(None, [document.title, document.context]))
    if isinstance(source, str):
        return [*head, source, *_all_parts(document.content, f"{at}.content")]
    if source.type == "content":
        return [*head, *_all_parts(source.content, f"{at}.source.content")]
    return [*head, source.data if source.type == "text" else Media(kind, at)]


def _all_parts(blocks: Sequence[Json], at: str) -> list[str | Media]:
    return [part for placed in _placed(blocks, at) for part in _parts(*placed)]


class BlockReader:
    """Reads a request's blocks into a history, and notes the tools that they add or remove."""

    def __init__(self) -> None:
        self._history = History()
        self.omitted: list[str] = []
        self.defined: dict[str, Json] = {}  # tools that the history adds
        self.removed: set[str] = set()
        self.mcp_changes: list[tuple[str, bool]] = []  # a name or LABEL__*, and whether it is added

    def read(self, system: Sequence[Json], turns: Sequence[InputMessage]) -> list[Message]:
        parts = [
            part.partition("\n")[2] if isinstance(part, str) and part.startswith(_BILLING) else part
            for part in _all_parts(system, "system")
        ]
        if parts := list(filter(None, parts)):
            self._history.system(parts)
        for index, turn in enumerate(turns):
            at = f"messages[{index}].content"
            self.omitted += [f"messages.{name}" for name in turn.unknown()]
            if turn.role == "system":
                self._read_system(turn.content, at)
            elif turn.role == "user":
                self._read_user(turn.content, at)
            else:
                for placed in _placed(turn.content, at):
                    self._read_assistant(*placed)
        return self._history.messages()

    def is_added(self, label: str, name: str) -> bool | None:
        """By the last change to an MCP tool or to its whole toolset. None if there was none."""
        names = mcp_tool_name(label, name), mcp_tool_name(label, "*")
        return next((added for one, added in reversed(self.mcp_changes) if one in names), None)

    def _read_system(self, blocks: Sequence[Json], at: str) -> None:
        parts, added = list[str | Media](), []
        for kind, block, place in _placed(blocks, at):
            if kind not in ("tool_addition", "tool_removal"):
                parts += _parts(kind, block, place)
                continue
            tool = parsed(ToolChange, block, place).tool
            name = str(tool.definition.get("name")) if tool.definition else tool.name
            if tool.server_name:
                name = mcp_tool_name(tool.server_name, tool.name or "*")
                self.mcp_changes.append((name, kind == "tool_addition"))
            if tool.definition:
                self.defined[name] = tool.definition
            if kind == "tool_removal":
                self.removed.add(name)
                parts.append(f"The tool {name} is no longer available.")
            else:
                self.removed.discard(name)
                added.append(name)
        parts += [found_tools_text(added)] if added else []
        self._history.system(parts, added)

    def _read_user(self, blocks: Sequence[Json], at: str) -> None:
        parts, has_results = list[str | Media](), False
        for kind, block, place in _placed(blocks, at):
            if kind == "tool_result":
                self._read_result(block, place)
                has_results = True
            else:
                parts += _parts(kind, block, place)
        if parts or not has_results:
            self._history.user(parts)

    def _read_result(self, block: Json, at: str) -> None:
        result = parsed(Result, block, at)
        parts = _all_parts(result.content, f"{at}.content")
        found = [one["tool_name"] for one in result.content if one["type"] == "tool_reference"]
        self._history.result(result.tool_use_id, parts, at, result.is_error, found)

    def _read_assistant(self, kind: Any, block: Json, at: str) -> None:
        history = self._history
        is_search = kind == "server_tool_use" and str(block.get("name")).startswith(TOOL_SEARCH)
        if kind == "text":
            history.assistant(_parts(kind, block, at))
        elif kind == "compaction":
            history.assistant([as_text(block.get("content"))])
        elif kind == "thinking":
            thought = parsed(Thinking, block, at)
            history.assistant(reasoning=thought.thinking or decode_reasoning(thought.signature))
        elif kind in ("tool_use", "mcp_tool_use") or is_search:
            use = parsed(Use, block, at)
            name = mcp_tool_name(use.server_name, use.name) if use.server_name else use.name
            call = ToolCall(use.id, TOOL_SEARCH if is_search else name, as_text(use.input))
            history.assistant(calls=[call])
        elif kind == "mcp_tool_result":
            self._read_result(block, at)
        elif kind == "tool_search_tool_result":
            search = parsed(SearchResult, block, at)
            names = [reference.tool_name for reference in search.content.tool_references]
            history.result(search.tool_use_id, [found_tools_text(names)], at, found=names)
        elif kind == "server_tool_use" and (read := from_view(block)):
            history.assistant(calls=[read])
        elif kind == EDITOR_RESULT and history.has_call(str(block.get("tool_use_id"))):
            view = parsed(ViewResult, block, at)
            history.result(view.tool_use_id, [view.content.content], at)
        else:
            self.omitted.append(str(kind))
