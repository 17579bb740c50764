"""The request body, and its translation to a conversation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, Field, field_validator, model_validator

from strictcall.conversation import Conversation, Effort, Json, Tool, ToolChoice, ToolLoopOptions
from strictcall.errors import RequestError
from strictcall.protocols.base import ParsedRequest
from strictcall.protocols.common.history import without_prefill
from strictcall.protocols.common.misplaced import unread_on_message
from strictcall.protocols.common.skills import named_skills
from strictcall.protocols.common.wire import Wire, parsed
from strictcall.protocols.openai_chat.hosted import hosted_choices
from strictcall.protocols.openai_chat.messages import ChatMessage, to_messages
from strictcall.protocols.openai_chat.sampled import SampledRequest
from strictcall.protocols.openai_chat.tools import ChatTool, ChatToolChoice, Function, Named

_REFUSED = ("previous_response_id", "mcp_servers")  # other protocols' history and tools
_ASK_FOR_REASONING = {"reasoning_effort", "reasoning", "thinking"}


class Reasoning(Wire):
    """OpenRouter's settings, which others give as a boolean or a level."""

    enabled: bool | None = None
    effort: Effort | None = None
    max_tokens: int | None = Field(default=None, ge=0)
    exclude: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_word(cls, value: Any) -> Any:
        if isinstance(value, bool) or value in ("on", "off"):
            return {"enabled": value}
        return {"effort": value} if isinstance(value, str) else value


class UsageOptions(Wire):
    """OpenRouter's."""

    include: bool = False


class PredictedPart(BaseModel):
    text: str


class Prediction(BaseModel):
    content: str | list[PredictedPart]

    @property
    def text(self) -> str:
        content = self.content
        return content if isinstance(content, str) else "".join(part.text for part in content)


class ChatRequest(SampledRequest):
    synonyms: ClassVar[Mapping[str, str]] = {**SampledRequest.synonyms, "instructions": "system"}

    messages: list[ChatMessage] = Field(min_length=1)
    system: Any = None
    documents: list[Json | str] = []
    continue_final_message: bool = False
    add_generation_prompt: bool = True
    tools: list[ChatTool] = []
    tool_choice: ChatToolChoice | None = None
    parallel_tool_calls: bool = True
    skills: list[str] = []
    web_search_options: Wire | None = None
    functions: list[Function] = []
    function_call: Literal["auto", "none"] | Named | None = None
    prediction: Prediction | None = None
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    reasoning_effort: Effort | None = None
    reasoning: Reasoning = Reasoning()
    include_reasoning: bool = True
    usage: UsageOptions = UsageOptions()
    eager_input_streaming: bool = False

    @field_validator("reasoning_effort", mode="before")
    @classmethod
    def _unless_default(cls, value: Any) -> Any:
        return None if value in ("", "auto", "default") else value

    @classmethod
    def parse(cls, body: Any) -> ChatRequest:
        return parsed(cls, body)

    @property
    def shows_reasoning(self) -> bool:
        is_hidden = (self.model_extra or {}).get("reasoning_format") == "hidden"  # Groq's
        return self.include_reasoning and not (self.reasoning.exclude or is_hidden)

    @property
    def custom_names(self) -> set[str]:
        return {tool.custom.name for tool in self.tools if tool.custom and tool.type == "custom"}

    def translate(self) -> ParsedRequest:
        omitted = [*self.omitted(*_REFUSED), *self._hosted]
        omitted += [f"reasoning.{name}" for name in self.reasoning.unknown()]
        on_messages = (name for message in self.messages for name in message.unknown())
        omitted += unread_on_message(on_messages, "messages")
        is_limit = self.tool_choice is not None and self.tool_choice.type == "allowed_tools"
        options = ToolLoopOptions(
            skills=named_skills(self.skills),
            hosted=hosted_choices(self.web_search_options),
            keeps_names=is_limit,
        )
        return ParsedRequest(
            conversation=self.to_conversation(),
            stream=self.stream,
            choices=self.n,
            loop_options=options,
            omitted=omitted,
            reasoning_fields=sorted(self.model_fields_set & _ASK_FOR_REASONING),
        )

    @property
    def _hosted(self) -> list[str]:
        return [tool.type for tool in self.tools if not (tool.function or tool.custom)]

    def _tools(self) -> list[Tool]:
        if self.tools and self.functions:
            raise RequestError("give either 'tools' or 'functions', not both", "functions")
        given = self.tools or [ChatTool(function=function) for function in self.functions]
        is_eager = self.eager_input_streaming and self.stream
        tools = [one.to_tool(f"tools[{index}]", is_eager) for index, one in enumerate(given)]
        return list(filter(None, tools))

    def to_conversation(self) -> Conversation:
        if self.top_logprobs and not self.logprobs:
            raise RequestError("'top_logprobs' needs 'logprobs' to be true", "top_logprobs")
        tools = self._tools()
        conversation = Conversation(
            messages=to_messages(self.messages, self.system, bool(self._prefill_field())),
            tools=tools,
            tool_choice=self._choice(tools),
            top_logprobs=self.top_logprobs if self.logprobs else None,
            template_options={"documents": self.documents} if self.documents else {},
            thinking=self.reasoning.enabled,
            reasoning_effort=self.reasoning_effort or self.reasoning.effort,
            reasoning_budget=self.reasoning.max_tokens,
            prediction=self.prediction.text if self.prediction else "",
        )
        return self.completed(self._prefilled(conversation))

    def _prefill_field(self) -> str | None:
        """Unless the request says so, a last assistant message is a finished turn."""
        switches = {
            "continue_final_message": self.continue_final_message,
            "add_generation_prompt": not self.add_generation_prompt,
            f"messages[{len(self.messages) - 1}].prefix": self.messages[-1].prefix,
            f"messages[{len(self.messages) - 1}].partial": self.messages[-1].partial,
        }
        return next((name for name, is_on in switches.items() if is_on), None)

    def _prefilled(self, conversation: Conversation) -> Conversation:
        if (field := self._prefill_field()) is None:
            return conversation
        earlier, prefill = without_prefill(conversation.messages)
        if len(earlier) == len(conversation.messages):
            reason = "needs the last message to be an assistant's, with no calls"
            raise RequestError(f"'{field}' {reason}", field)
        return replace(conversation, messages=earlier, prefill=prefill)

    def _choice(self, tools: list[Tool]) -> ToolChoice:
        if not (self.functions or self.function_call):
            choice = self.tool_choice or ChatToolChoice(type="auto")
            return choice.to_choice(tools, self._hosted, self.parallel_tool_calls)
        if self.tools or self.tool_choice:
            reason = "'functions' goes with 'function_call', and 'tools' with 'tool_choice'"
            raise RequestError(reason, "function_call")
        if isinstance(self.function_call, Named):
            return ToolChoice("required", [self.function_call.name], parallel=False)
        return ToolChoice(self.function_call or "auto", parallel=False)
