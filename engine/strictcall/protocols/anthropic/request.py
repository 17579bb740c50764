"""The request body, and its translation to a conversation."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from strictcall.conversation import (
    TOOL_SEARCH,
    Conversation,
    Effort,
    Json,
    ToolChoice,
    ToolLoopOptions,
)
from strictcall.errors import RequestError
from strictcall.protocols.anthropic.messages import BlockReader, Blocks, InputMessage
from strictcall.protocols.anthropic.skills import Container, selected_skills
from strictcall.protocols.anthropic.tools import McpServer, Toolbox
from strictcall.protocols.base import Compaction as CompactionRule
from strictcall.protocols.base import ParsedRequest
from strictcall.protocols.common import extra_fields
from strictcall.protocols.common.history import without_prefill
from strictcall.protocols.common.misplaced import Setting, refuse_misplaced, refuse_text_rules
from strictcall.protocols.common.wire import StopStrings, Wire, check_not_forced

_HARMLESS = ("cache_control", "speed", "inference_geo")
_PLACES: dict[Setting, str] = {
    "format": "'output_config.format'",
    "system": "'system'",
    "history": "'messages'",
    "tools": "'tools'",
    "choice": "'tool_choice'",
    "stop": "'stop_sequences'",
    "limit": "'max_tokens'",
}
# With a lower `max_tokens`, reasoning that nobody asked for would leave no room for the reply.
_ROOM_TO_REASON = 64


class NoThreadsError(RequestError):
    """Anthropic's SDK knows this code, and then sends the whole conversation instead."""

    code = "thread_unsupported_request"


class Choice(Wire):
    type: Literal["auto", "any", "required", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_word(cls, value: Any) -> Any:
        if isinstance(value, dict) and value.get("name"):
            return {"type": "tool"} | value
        return {"type": value} if isinstance(value, str) else value


class Thinking(extra_fields.Thinking):
    display: str = ""

    @field_validator("type", mode="before")
    @classmethod
    def _at_any_time(cls, value: Any) -> Any:
        return "adaptive" if value == "between_tools" else value


class Format(Wire):
    type: Literal["json_schema"] = "json_schema"
    body: Any = Field(alias="schema")

    def model_post_init(self, context: Any) -> None:
        refuse_text_rules(self.model_extra or {}, "output_config.format")


class OutputConfig(Wire):
    effort: Effort | None = None
    format: Format | None = None


class Compaction(Wire):
    type: Literal["summarize"] = "summarize"
    instructions: str | None = None


class Edit(Wire):
    type: str


class ContextManagement(Wire):
    edits: list[Edit] = []


@dataclass(frozen=True, kw_only=True)
class ParsedMessages(ParsedRequest):
    toolsets: Collection[str]  # the tools whose actions the client knows as members


class MessagesRequest(extra_fields.ExtraFields):
    model: str | None = None
    messages: list[InputMessage] = Field(min_length=1)
    system: Blocks = []
    max_tokens: int | None = Field(None, ge=0)  # 0 only warms the cache
    stream: bool = False
    tools: list[Json] = []
    tool_choice: Choice = Choice()
    parallel_tool_calls: bool = True
    mcp_servers: list[McpServer] = []
    container: Container = Container()
    thinking: Thinking | None = None
    reasoning_effort: Effort | None = None
    output_config: OutputConfig = OutputConfig()
    output_format: Format | None = None
    stop_sequences: StopStrings = []
    compaction: Compaction | None = None
    context_management: ContextManagement = ContextManagement()

    @property
    def search_name(self) -> str:
        names = (t.get("name") for t in self.tools if str(t.get("type")).startswith(TOOL_SEARCH))
        return str(next(names, None) or "tool_search_tool_bm25")

    def translate(
        self, is_count: bool = False, has_eager_beta: bool = False, can_see: bool = False
    ) -> ParsedMessages:
        omitted, reader = self._unused(is_count), BlockReader()
        # A summary is of a history that ends there, and no reply goes on from its last message.
        history = reader.read(self.system, self.messages, may_be_prefilled=not self.compaction)
        messages, prefill = without_prefill(history)
        toolbox = Toolbox(self.tools, reader, self.stream, has_eager_beta, can_see)
        servers, skills = toolbox.servers(self.mcp_servers), selected_skills(self.container)
        options = ToolLoopOptions(
            servers=servers,
            skills=skills,
            hosted=toolbox.wanted,
            can_pause=True,
            limits_each_round=True,
        )
        choice = self._choice(
            toolbox.hosted, bool(toolbox.tools or servers or skills or toolbox.wanted)
        )
        is_resumed = self.messages[-1].role == "assistant" and any(
            message.role == "tool" for message in messages[-1:]
        )
        conversation = Conversation(
            messages=messages,
            tools=toolbox.tools,
            tool_choice=options.later_choice(choice) if is_resumed else choice,
            answer_schema=self._answer_schema(),
            prefill=prefill,
            # The prompt is cached in the pass that gives the first token.
            max_tokens=1 if self.max_tokens == 0 else self.max_tokens,
            reasoning_effort=reader.effort or self.output_config.effort or self.reasoning_effort,
        )
        conversation = self._with_thinking(self.extended(conversation))
        conversation = replace(conversation, stop=[*conversation.stop, *self.stop_sequences])
        rule = None
        if self.compaction and not is_count:
            rule = CompactionRule(is_next_turn=True, instructions=self.compaction.instructions)
            # Already here, since the server's own tools are chosen before any stage runs.
            conversation = replace(conversation, tool_choice=ToolChoice("none"))
        omitted += [*toolbox.hosted, *toolbox.omitted, *reader.omitted]
        return ParsedMessages(
            conversation=conversation,
            stream=self.stream,
            compaction=rule,
            loop_options=options,
            omitted=omitted,
            toolsets=toolbox.with_members,
        )

    def _unused(self, is_count: bool) -> list[str]:
        """The fields to name in the header. Raises `RequestError` for one that must not be lost."""
        refuse_misplaced([*self.unknown(), *self.output_config.unknown()], _PLACES)
        names = self.unused(_HARMLESS)
        if "thread" in names:
            reason = "'thread' is not supported: this server keeps no threads. Send all messages."
            raise NoThreadsError(reason, "thread")
        edits = self.context_management.edits
        if not is_count and any(edit.type.startswith("compact") for edit in edits):
            reason = "this server never compacts by itself. Ask for a summary with 'compaction'."
            raise RequestError(
                f"'context_management' is not supported: {reason}", "context_management"
            )
        names += ["context_management"] if edits else []
        names += self.output_config.unknown()
        names += [name for server in self.mcp_servers for name in server.unknown(["type"])]
        names += [f"tool_choice.{name}" for name in self.tool_choice.unknown((), ["function"])]
        return names + [f"thinking.{name}" for name in (self.thinking or Wire()).unknown()]

    def _answer_schema(self) -> Any:
        schemas = [one.body for one in (self.output_config.format, self.output_format) if one]
        if schemas and schemas[0] != schemas[-1]:
            reason = "'output_format' and 'output_config.format' give two different schemas"
            raise RequestError(reason, "output_format")
        return schemas[0] if schemas else None

    def _with_thinking(self, conversation: Conversation) -> Conversation:
        if self.thinking and self.thinking.type != "disabled":
            return replace(conversation, thinking=True)
        if self.thinking or 0 < (self.max_tokens or 0) < _ROOM_TO_REASON:
            return replace(conversation, thinking=False, reasoning_effort=None)
        # A client that asked for no thinking has left no room for it.
        budgets = conversation.reasoning_budget, self.max_tokens and self.max_tokens // 2
        budget = min((one for one in budgets if one is not None), default=None)
        return replace(conversation, reasoning_budget=budget)

    def _choice(self, hosted: list[str], has_tools: bool) -> ToolChoice:
        choice = self.tool_choice
        parallel = self.parallel_tool_calls and not choice.disable_parallel_tool_use
        if choice.type == "auto" or choice.type == "none":
            return ToolChoice(choice.type, parallel=parallel)
        if choice.type == "tool" and not choice.name:
            raise RequestError("tool_choice.name is required", "tool_choice.name")
        check_not_forced(hosted, choice.name, has_tools)
        return ToolChoice("required", [choice.name] if choice.name else None, parallel)
