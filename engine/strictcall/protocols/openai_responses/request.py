"""The request body, and its translation to a conversation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator

from strictcall.conversation import (
    Conversation,
    Effort,
    Json,
    Message,
    ToolChoice,
    ToolLoopOptions,
    mcp_tool_name,
)
from strictcall.errors import RequestError
from strictcall.protocols.base import Compaction, ParsedRequest
from strictcall.protocols.common.extra_fields import SYNONYMS, ExtraFields
from strictcall.protocols.common.misplaced import Setting, refuse_misplaced
from strictcall.protocols.common.openai import answer_schema
from strictcall.protocols.common.wire import Wire, check_not_forced
from strictcall.protocols.openai_responses import compaction
from strictcall.protocols.openai_responses.computer import builtin_name
from strictcall.protocols.openai_responses.hosted import kinds_of
from strictcall.protocols.openai_responses.items import TRIGGER, ItemReader
from strictcall.protocols.openai_responses.settings import Reasoning, Text
from strictcall.protocols.openai_responses.tools import (
    Declared,
    Toolbox,
    flat,
    flat_tool,
    full_name,
)

_HARMLESS = ("stream_options", "client_metadata")
# With what to do instead.
_REFUSED = {
    "background": "keep the connection open, with 'stream' for a long reply",
    "conversation": "use 'previous_response_id', or send the history in 'input'",
    "prompt": "give its text in 'instructions' and 'input'",
    **dict.fromkeys(["previous_input_messages", "documents"], "give them in 'input'"),
}
_PLACES: dict[Setting, str] = {
    "format": "'text.format'",
    "system": "'instructions'",
    "history": "'input'",
    "tools": "'tools'",
    "choice": "'tool_choice'",
    "stop": "'stop'",
    "limit": "'max_output_tokens'",
}


class Named(Wire):
    type: str
    name: str | None = None
    namespace: str | None = None
    server_label: str = ""

    def full_name(self) -> str | None:
        """None for all of a server's tools."""
        if self.type == "mcp":
            return self.name and mcp_tool_name(self.server_label, self.name)
        if self.type in ("function", "custom") and not self.name:
            raise RequestError("tool_choice.name is required", "tool_choice.name")
        return full_name(self.name or builtin_name(self.type), self.namespace)


class Choice(Named):
    mode: Literal["auto", "required", "none"] = "auto"
    tools: list[Annotated[Named, BeforeValidator(flat)]] = []


class ContextRule(Wire):
    type: Literal["compaction"]
    compact_threshold: int | None = Field(None, ge=1)


class ResponsesRequest(ExtraFields):
    synonyms = SYNONYMS | dict.fromkeys(
        ["max_tokens", "max_completion_tokens"], "max_output_tokens"
    )

    model: str | None = None
    input: list[Json] = []
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool = True
    stream: bool = False
    tools: list[Annotated[Json, BeforeValidator(flat_tool)]] = []
    tool_choice: Literal["auto", "required", "none"] | Choice = "auto"
    parallel_tool_calls: bool = True
    max_tool_calls: int | None = Field(None, ge=0)
    text: Text = Text()
    reasoning: Reasoning = Reasoning()
    include: list[str] = []
    metadata: Json = {}
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None
    truncation: Literal["auto", "disabled"] = "disabled"
    context_management: list[ContextRule] = []
    max_output_tokens: int | None = Field(None, ge=1)
    top_logprobs: int = Field(0, ge=0, le=20)
    n: Literal[1] = 1
    reasoning_effort: Effort | None = None
    include_reasoning: bool = True
    continue_final_message: bool = False
    eager_input_streaming: bool = False

    @field_validator("input", mode="before")
    @classmethod
    def _as_items(cls, value: Any) -> Any:
        items = [value] if isinstance(value, str | dict) else value
        if not isinstance(items, list):
            return value
        return [{"role": "user", "content": one} if isinstance(one, str) else one for one in items]

    @field_validator("tool_choice", mode="before")
    @classmethod
    def _from_other_protocols(cls, value: Any) -> Any:
        word = value.get("type") if isinstance(value, dict) and len(value) == 1 else value
        return "required" if word == "any" else word if word in ("auto", "none") else flat(value)

    def translate(self, earlier: Sequence[Json], can_see: bool = False) -> Translation:
        """`earlier` are the items up to the end of the previous response."""
        omitted = self._unused()
        if self.continue_final_message and self.input:
            self.input[-1] = self.input[-1] | {"status": "incomplete"}  # also for the store
        toolbox = Toolbox(self.eager_input_streaming and self.stream, can_see)
        toolbox.add(self.tools, "tools")
        reader = ItemReader(toolbox)
        history = reader.read(earlier, self.input)
        if self.continue_final_message and reader.prefill is None:
            reason = "'continue_final_message' needs an assistant's message as the last item"
            raise RequestError(reason, "continue_final_message")
        choice, whole_servers = self._choice(toolbox)
        answer = reader.format or self.text.format
        has_logprobs = self.top_logprobs or "message.output_text.logprobs" in self.include
        conversation = Conversation(
            messages=[Message("system", self.instructions), *history]
            if self.instructions
            else history,
            tools=toolbox.tools,
            tool_choice=choice,
            answer_schema=answer_schema(answer.type, answer, "text.format.schema"),
            prefill=reader.prefill or "",
            max_tokens=self.max_output_tokens,
            top_logprobs=self.top_logprobs if has_logprobs else None,
            thinking=self.reasoning.enabled,
            reasoning_effort=reader.effort or self.reasoning.effort or self.reasoning_effort,
            reasoning_budget=self.reasoning.max_tokens,
        )
        is_limit = isinstance(self.tool_choice, Choice) and self.tool_choice.type == "allowed_tools"
        options = ToolLoopOptions(
            servers=toolbox.servers,
            skills=toolbox.skills,
            hosted=toolbox.wanted,
            whole_servers=whole_servers,
            keeps_names=is_limit,
            approved=reader.approved,
            max_calls=self.max_tool_calls,
            can_approve=True,
        )
        parsed = ParsedRequest(
            conversation=self.extended(conversation),
            stream=self.stream,
            truncates=self.truncation == "auto",
            compaction=self._compaction(reader),
            loop_options=options,
            omitted=[*omitted, *toolbox.hosted, *toolbox.omitted, *reader.omitted],
        )
        return Translation(self, parsed, toolbox.declared, reader.settings, earlier)

    def _unused(self) -> list[str]:
        for name in self.unknown():
            if name in _REFUSED:
                raise RequestError(f"'{name}' is not supported: {_REFUSED[name]}", name)
        refuse_misplaced([*self.unknown(), *self.text.unknown()], _PLACES)
        names = self.unused([*_HARMLESS, *_REFUSED])
        return [*names, *self.text.unused(), *self.reasoning.unused()]

    def _compaction(self, reader: ItemReader) -> Compaction | None:
        if self.input and self.input[-1].get("type") == TRIGGER:
            if reader.has_open_approvals:
                reason = "a call awaits approval or has yet to run, so compact after that"
                raise RequestError(reason, "input")
            return Compaction(is_whole_reply=True)
        if not self.context_management or reader.has_open_approvals:
            return None
        given = filter(None, (rule.compact_threshold for rule in self.context_management))
        return Compaction(threshold=min(given, default=None))

    def _choice(self, toolbox: Toolbox) -> tuple[ToolChoice, list[str]]:
        choice, has_tools = (
            self.tool_choice,
            bool(toolbox.tools or toolbox.servers or toolbox.skills or toolbox.wanted),
        )
        if isinstance(choice, str):
            if choice == "required":
                check_not_forced(toolbox.hosted, None, has_tools)
            return ToolChoice(choice, parallel=self.parallel_tool_calls), []
        is_list = choice.type == "allowed_tools"
        entries: Sequence[Named] = choice.tools if is_list else [choice]
        declared = {builtin_name(one.type) for one in toolbox.declared.values()}
        kinds = {"function", "custom", "mcp"}
        kinds |= {one.type for one in entries if builtin_name(one.type) in declared}
        ours = [one for one in entries if one.type in kinds]
        named = [kind for one in entries for kind in kinds_of(one.type)][: None if is_list else 1]
        free = set(named) - {tool.name for tool in toolbox.tools}  # the client's keep their names
        hosted = [one.kind for one in toolbox.wanted if one.kind in free]
        mode = choice.mode if is_list else "required"
        if mode == "required":
            check_not_forced(
                [one.type for one in entries if one.type not in kinds], None, bool(ours or hosted)
            )
        names = [name for one in ours if (name := one.full_name())] + hosted
        labels = [one.server_label for one in ours if not one.full_name()]
        return ToolChoice(mode, names, self.parallel_tool_calls and is_list), labels


class CompactRequest(ResponsesRequest):
    def as_trigger(self) -> Self:
        """The request for a response that only compacts."""
        items = [item for item in self.input if item.get("type") != TRIGGER]
        changes = {"input": [*items, {"type": TRIGGER}], "store": False, "stream": False}
        return self.model_copy(update=changes)


@dataclass(frozen=True)
class Translation:
    """A request in neutral terms, and what its renderer needs to know of it."""

    request: ResponsesRequest
    parsed: ParsedRequest
    declared: Mapping[str, Declared]
    settings: Sequence[Json]  # the items that change the tools or the configuration
    earlier: Sequence[Json]  # the items up to the end of the previous response

    @property
    def has_answer_rule(self) -> bool:
        conversation = self.parsed.conversation
        return conversation.answer_schema is not None or conversation.answer_grammar is not None

    def compaction_of(self, messages: Sequence[Message]) -> str:
        """Without the instructions, which hold only for one request."""
        history = messages[1:] if self.request.instructions else messages
        return compaction.encoded(self.parsed.conversation.messages, history, self.settings)
