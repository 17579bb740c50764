"""The request body, and its translation to a conversation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field, field_validator

from strictcall.conversation import (
    Conversation,
    Effort,
    Json,
    OnConflict,
    Sampling,
    ToolChoice,
    ToolLoopOptions,
    mcp_tool_name,
)
from strictcall.errors import RequestError
from strictcall.protocols.base import ParsedRequest
from strictcall.protocols.common.openai import HARMLESS, NamedSchema, answer_schema
from strictcall.protocols.common.wire import (
    Penalty,
    Seed,
    Share,
    Temperature,
    TopK,
    Wire,
    check_not_forced,
    likeliest_only,
)
from strictcall.protocols.openai_responses.items import ItemReader
from strictcall.protocols.openai_responses.tools import Toolbox, full_name

_HARMLESS = {*HARMLESS, "stream_options", "client_metadata"}
_REFUSED = ("background", "conversation", "prompt")


class Format(NamedSchema):
    type: Literal["text", "json_object", "json_schema"] = "text"


class Text(Wire):
    format: Format = Format()


class Reasoning(Wire):
    effort: Effort | None = None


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
        return full_name(self.name or self.type, self.namespace)


class Choice(Named):
    mode: Literal["auto", "required"] = "auto"
    tools: list[Named] = []


class ResponsesRequest(Wire):
    model: str | None = None
    input: list[Json] = []
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool = True
    stream: bool = False
    tools: list[Json] = []
    tool_choice: Literal["auto", "required", "none"] | Choice = "auto"
    parallel_tool_calls: bool = True
    max_tool_calls: int | None = Field(None, ge=0)
    text: Text = Text()
    reasoning: Reasoning = Reasoning()
    include: list[str] = []
    metadata: Json = {}
    truncation: Literal["auto", "disabled"] = "disabled"
    max_output_tokens: int | None = Field(None, ge=1)
    temperature: Temperature | None = None
    top_p: Share | None = None
    top_k: TopK | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    seed: Seed | None = None
    top_logprobs: int = Field(0, ge=0, le=20)
    chat_template_kwargs: Json = {}
    eager_input_streaming: bool = False
    constrain: bool = True
    on_conflict: OnConflict | None = None
    cache_salt: str | None = None

    @field_validator("input", mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return [{"role": "user", "content": value}] if isinstance(value, str) else value

    def translate(self, earlier: Sequence[Json]) -> tuple[ParsedRequest, Toolbox]:
        """`earlier` are the items up to the end of the previous response."""
        omitted = self.unknown(_HARMLESS, _REFUSED) + self.text.unknown()
        omitted += [f"reasoning.{name}" for name in self.reasoning.unknown()]
        omitted += ["truncation"] if self.truncation == "auto" else []
        toolbox = Toolbox(self.eager_input_streaming and self.stream)
        toolbox.add(self.tools, "tools")
        reader = ItemReader(toolbox, self.instructions)
        messages = reader.read([*earlier, *self.input], len(earlier))
        choice, whole_servers = self._choice(toolbox)
        names = ("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty", "seed")
        has_logprobs = self.top_logprobs or "message.output_text.logprobs" in self.include
        conversation = Conversation(
            messages=messages,
            tools=toolbox.tools,
            tool_choice=choice,
            answer_schema=answer_schema(
                self.text.format.type, self.text.format, "text.format.schema"
            ),
            sampling=Sampling(
                **{name: getattr(self, name) for name in names} | likeliest_only(self.top_p)
            ),
            max_tokens=self.max_output_tokens,
            top_logprobs=self.top_logprobs if has_logprobs else None,
            template_options=self.chat_template_kwargs,
            constrain=self.constrain,
            reasoning_effort=self.reasoning.effort,
            cache_salt=self.cache_salt,
            on_conflict=self.on_conflict,
        )
        is_limit = isinstance(self.tool_choice, Choice) and self.tool_choice.type == "allowed_tools"
        options = ToolLoopOptions(
            servers=toolbox.servers,
            skills=toolbox.skills,
            whole_servers=whole_servers,
            keeps_names=is_limit,
            approved=reader.approved,
            max_calls=self.max_tool_calls,
            can_approve=True,
        )
        omitted += [*toolbox.hosted, *toolbox.omitted, *reader.omitted]
        return ParsedRequest(
            conversation=conversation, stream=self.stream, loop_options=options, omitted=omitted
        ), toolbox

    def _choice(self, toolbox: Toolbox) -> tuple[ToolChoice, list[str]]:
        choice, has_tools = (
            self.tool_choice,
            bool(toolbox.tools or toolbox.servers or toolbox.skills),
        )
        if isinstance(choice, str):
            if choice == "required":
                check_not_forced(toolbox.hosted, None, has_tools)
            return ToolChoice(choice, parallel=self.parallel_tool_calls), []
        is_list = choice.type == "allowed_tools"
        entries: Sequence[Named] = choice.tools if is_list else [choice]
        ours = [one for one in entries if one.type in ("function", "custom", "mcp")]
        mode = choice.mode if is_list else "required"
        if mode == "required":
            check_not_forced([one.type for one in entries if one not in ours], None, bool(ours))
        names = [name for one in ours if (name := one.full_name())]
        labels = [one.server_label for one in ours if not one.full_name()]
        return ToolChoice(mode, names, self.parallel_tool_calls and is_list), labels
