"""From input items to messages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from strictcall.conversation import (
    TOOL_SEARCH,
    Content,
    Effort,
    Json,
    Message,
    ToolCall,
    found_tools_text,
    parts_of,
)
from strictcall.errors import RequestError
from strictcall.protocols.common.history import History
from strictcall.protocols.common.misplaced import refuse_on_message, unread_on_message
from strictcall.protocols.common.parts import (
    Parts,
    read_content,
    read_image,
    read_result,
    thought_text,
)
from strictcall.protocols.common.wire import Wire, as_text, decode_reasoning, parsed
from strictcall.protocols.openai_responses import compaction
from strictcall.protocols.openai_responses.computer import COMPUTER, arguments_in
from strictcall.protocols.openai_responses.fixed_tools import FIXED_TOOLS, arguments_of, output_of
from strictcall.protocols.openai_responses.hosted import read_item
from strictcall.protocols.openai_responses.mcp_items import McpItems
from strictcall.protocols.openai_responses.settings import Format, Update
from strictcall.protocols.openai_responses.skills import as_skill_read
from strictcall.protocols.openai_responses.tools import Toolbox, flat, full_name
from strictcall_grammars.schema import INPUT

TRIGGER = "compaction_trigger"
_COMPACTIONS = ("compaction", "compaction_summary")
_UNFINISHED = ("in_progress", "incomplete")
_STORED = "previous_response"
# What the model reads of an item that only tells it a fact: the item's field, and its words.
_NOTES = {
    "current_time_reminder": ("current_time", "The current time is {}."),
    "reasoning_deadline": ("deadline", "This turn must be finished by {}."),
}
# Hosted tools whose item also has the result, with the field for that.
_HOSTED_RESULTS = {
    **dict.fromkeys(["web_search_call", "file_search_call"], "results"),
    **{"code_interpreter_call": "outputs", "image_generation_call": "result"},
}
_LABELS = ("type", "id", "call_id", "status", "caller", "created_by", "fingerprint")


class Ids(Wire):
    type: str = ""
    id: str = ""
    call_id: str = ""


class Call(Ids):
    name: str
    namespace: str | None = None
    arguments: Any = None
    input: Any = ""

    def to_call(self) -> ToolCall:
        given = {INPUT: as_text(self.input)} if "custom" in self.type else self.arguments
        name = full_name(self.name, self.namespace)
        return ToolCall(self.call_id or self.id, name, as_text(given))


class Said(Wire):
    """With the fields of Chat Completions' messages, which clients also put in `input`."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Any = Field(None, validation_alias=AliasChoices("content", "parts", "text", "refusal"))
    status: Any = None
    tool_calls: list[Annotated[Call, BeforeValidator(flat)]] = []
    tool_call_id: str | None = None


class Output(Ids):
    name: str | None = None
    namespace: str | None = None
    output: Any = Field(None, validation_alias=AliasChoices("output", "content", "result"))


class ToolList(Ids):
    """Also a search, or its output."""

    execution: str = "server"
    arguments: Any = None
    tools: list[Any] = []


class ItemReader:
    """Reads a request's items into a history, and notes what else they ask for."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox, self._history, self._mcp = toolbox, History(), McpItems()
        self._call_ids: dict[str, str] = {}  # by the id of each call's item
        self._skill_reads: set[str] = set()  # whose outputs are the server's, and end no turn
        self._begun: list[str] = []  # the pieces of an assistant's message that is not finished
        # What a compaction leaves of the messages before it.
        self._rules: dict[Content, None] = {}
        self._added: list[Message] = []
        self.prefill: str | None = None
        self.effort: Effort | None = None
        self.format: Format | None = None
        self.settings: list[Json] = []  # the items that change these or the tools
        self.approved: list[ToolCall] = []
        self.omitted: list[str] = []

    @property
    def has_open_approvals(self) -> bool:
        return self._mcp.has_open_approvals

    def read(self, earlier: Sequence[Json], items: Sequence[Json]) -> list[Message]:
        """`earlier` are from the store."""
        for item in earlier:
            self._read(item, _STORED)
        for index, item in enumerate(items):
            self._read(item, f"input[{index}]")
            is_last, kind = index == len(items) - 1, item.get("type")
            if kind == TRIGGER and not (is_last or items[index + 1].get("type") in _COMPACTIONS):
                raise RequestError(f"a {TRIGGER} must be the last item", f"input[{index}]")
            if kind == "reasoning" and is_last and item.get("status") in _UNFINISHED:
                reason = (
                    "the last item is unfinished reasoning, and only a message can be continued"
                )
                raise RequestError(reason, f"input[{index}]")
        if self._begun and items:
            self.prefill, self._begun = "".join(self._begun), []
        self._end_message()
        self.approved = self._mcp.settle(self._history)
        rules = (Message("system", content) for content in self._rules)
        return [*rules, *self._added, *self._history.messages(self.prefill is not None)]

    def _read(self, item: Json, at: str) -> None:
        kind, history = item.get("type") or "message", self._history
        if kind == "message":
            self._read_message(parsed(Said, item, at), at)
            return
        self._end_message()
        match kind := parsed(Ids, {"type": kind}, at).type:
            case "reasoning":
                field = "content" if item.get("content") else "summary"
                shown = thought_text(read_content(item.get(field), f"{at}.{field}"))
                kept = decode_reasoning(as_text(item.get("encrypted_content")))
                history.assistant(reasoning=kept or shown)
            case "function_call" | "custom_tool_call":
                self._add_call(item, at, parsed(Call, item, at).to_call())
            case "function_call_output" | "custom_tool_call_output":
                output = parsed(Output, item, at)
                name = output.name and full_name(output.name, output.namespace)
                self._add_result(item, at, read_result(output.output, f"{at}.output"), name)
            case "additional_tools":
                self._add_tools(parsed(ToolList, item, at).tools, at)
            case "tool_search_call":
                search = parsed(ToolList, item, at)
                call = ToolCall(search.call_id or search.id, TOOL_SEARCH, as_text(search.arguments))
                self._add_call(item, at, call)
            case "tool_search_output":
                self._read_found(parsed(ToolList, item, at), at)
            case "mcp_approval_request" | "mcp_approval_response" | "mcp_call":
                self._mcp.read(item, at, history)
            case "configuration_update":
                self._update(parsed(Update, item, at), at)
                self.settings.append(item)
            case "compaction" | "compaction_summary":
                self._read_compaction(item, at)
            case "mcp_list_tools" | "compaction_trigger":
                pass  # each request lists the tools afresh, and only a last trigger counts
            case _ if kind in _NOTES:
                field, words = _NOTES[kind]
                history.system([words.format(as_text(item.get(field)))])
            case _ if kind.endswith("_call") or kind == "program":
                self._read_other_call(item, kind.removesuffix("_call"), at)
            case _ if kind.endswith("_output"):
                self._read_other_output(
                    item, kind.removesuffix("_output").removesuffix("_call"), at
                )
            case _ if at == _STORED:  # an earlier release took it
                self.omitted.append(kind)
            case _:
                raise RequestError(f"{at} is of the unknown type {kind[:100]!r}", f"{at}.type")

    def _read_message(self, said: Said, at: str) -> None:
        if at != _STORED:
            refuse_on_message(said.unknown(), at, "'function_call' items")
            self.omitted += unread_on_message(said.unknown(), "input")
        read = read_result if said.role == "tool" else read_content
        history, parts = self._history, read(said.content, f"{at}.content")
        texts = [part for part in parts if isinstance(part, str)]
        is_text = said.role == "assistant" and not said.tool_calls and len(texts) == len(parts)
        if is_text and (self._begun or said.status in _UNFINISHED):
            self._begun.append("\n".join(texts))
            if said.status not in _UNFINISHED:
                self._end_message()
            return
        self._end_message()
        if said.role == "assistant":
            history.assistant(parts, calls=[call.to_call() for call in said.tool_calls])
        elif said.role == "tool":
            self._mcp.end_turn()
            history.result(said.tool_call_id, parts, at=f"{at}.content")
        elif said.role == "user":
            self._mcp.end_turn()
            history.user(parts)
        else:
            history.system(parts)

    def _end_message(self) -> None:
        if self._begun:
            self._history.assistant(["".join(self._begun)])
            self._begun = []

    def _add_call(self, item: Json, at: str, call: ToolCall) -> None:
        self._history.assistant(calls=[call])
        if (item_id := parsed(Ids, item, at).id) and call.id:
            self._call_ids[item_id] = call.id

    def _add_result(
        self, item: Json, at: str, parts: Parts, name: str | None, is_error: bool = False
    ) -> None:
        """A local shell's output names its call in `id`, and some clients give the item's id."""
        ids = parsed(Ids, item, at)
        call_id = ids.call_id or ids.id
        if not self._history.has_call(call_id):
            call_id = self._call_ids.get(call_id, ids.call_id)
        if call_id not in self._skill_reads:
            self._mcp.end_turn()
        self._history.result(call_id, parts, is_error=is_error, name=name, at=f"{at}.output")

    def _read_other_call(self, item: Json, name: str, at: str) -> None:
        """To a tool that OpenAI defines. One that this server lacks is history all the same."""
        ids, holder = parsed(Ids, item, at), _HOSTED_RESULTS.get(item["type"])
        call_id = ids.call_id or ids.id
        if name in FIXED_TOOLS:
            has_shell = "shell" in self._toolbox.declared
            read = as_skill_read(item, at, has_shell) if name == "shell" else None
            self._skill_reads.update([call_id] if read else [])
            self._add_call(item, at, read or ToolCall(call_id, name, arguments_of(item, name)))
            return
        if name == COMPUTER:
            self._add_call(item, at, ToolCall(call_id, name, arguments_in(item)))
            return
        if hosted := read_item(item, at):
            call, content = hosted
            self._add_call(item, at, call)
            self._history.result(call.id, parts_of(content), name=call.name, at=at)
            return
        given = {k: v for k, v in item.items() if k not in (*_LABELS, holder) and v is not None}
        self._add_call(item, at, ToolCall(call_id, name, as_text(given)))
        if holder:
            result = item.get(holder) or item.get("status")
            is_image = name == "image_generation" and item.get(holder)
            parts = [read_image(as_text(result), at)] if is_image else read_result(result, at)
            self._history.result(call_id, parts, name=name, at=f"{at}.{holder}")

    def _read_other_output(self, item: Json, name: str, at: str) -> None:
        parts: Parts
        if name in FIXED_TOOLS:
            parts = [output_of(item, name, at)]
        else:
            parts = read_result(item.get("output", item.get("result")), f"{at}.output")
        self._add_result(item, at, parts, name, is_error=item.get("status") == "failed")

    def _add_tools(self, tools: list[Any], at: str) -> list[str]:
        self.settings.append({"type": "additional_tools", "tools": tools})
        return self._toolbox.add(tools, f"{at}.tools", may_repeat=True)

    def _read_found(self, output: ToolList, at: str) -> None:
        if output.execution == "client":
            names = self._add_tools(output.tools, at)
        else:  # what our own search found is on offer only while the request still offers it
            names = Toolbox(is_eager=False).add(output.tools, f"{at}.tools", may_repeat=True)
        text = found_tools_text(names)
        self._history.result(output.call_id, [text], found=names, name=TOOL_SEARCH)

    def _update(self, update: Update, at: str) -> None:
        self.effort = update.reasoning.effort or self.effort
        self.omitted += update.reasoning.unused()
        if update.text and "format" in update.text.model_fields_set:
            self.format = update.text.format
        if update.tools:
            self._toolbox.update(update.tools, f"{at}.tools")

    def _read_compaction(self, item: Json, at: str) -> None:
        """It replaces the history, but for the system messages and what the client has added."""
        contents = compaction.decoded(item, at)
        self._history.excuse_media()
        before, summed = self._history.messages(), set(contents.digests)
        self._added = [
            one for one in before if one.role == "user" and not compaction.is_among(one, summed)
        ]
        self._history, self._mcp, self.settings = History(), McpItems(), []
        rules = History()
        for inner in contents.items:
            if inner.get("type") in _COMPACTIONS:
                raise RequestError(f"{at} holds another compaction, so it is damaged", at)
            if inner.get("role") == "system":
                rules.system(read_content(inner.get("content"), f"{at}.encrypted_content"))
            else:
                self._read(inner, f"{at}.encrypted_content")
        self._history.excuse_media()
        said = (*before, *rules.messages())
        self._rules |= dict.fromkeys(one.content for one in said if one.role == "system")
