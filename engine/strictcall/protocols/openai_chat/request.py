"""The request body, and its translation to a conversation."""

from __future__ import annotations

from dataclasses import fields
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from strictcall.conversation import (
    Conversation,
    Effort,
    OnConflict,
    Sampling,
    Tool,
    ToolChoice,
    ToolLoopOptions,
)
from strictcall.errors import RequestError
from strictcall.protocols.base import ParsedRequest
from strictcall.protocols.common.openai import HARMLESS, NamedSchema, answer_schema
from strictcall.protocols.common.skills import named_skills
from strictcall.protocols.common.wire import (
    MAX_CHOICES,
    Penalty,
    Seed,
    Share,
    StopStrings,
    Temperature,
    TopK,
    likeliest_only,
    parsed,
)
from strictcall.protocols.openai_chat.messages import ChatMessage, to_messages

# Fields that we can honour only at their default.
_DEFAULTS = {
    "modalities": ["text"],
    "verbosity": "medium",
    # vLLM's router adds these to every request.
    **dict.fromkeys(["no_stop_trim", "ignore_eos", "continue_final_message"], False),
    **dict.fromkeys(["skip_special_tokens", "separate_reasoning", "stream_reasoning"], True),
    "return_hidden_states": False,
    "include_reasoning": True,
}


class Function(BaseModel):
    name: str
    description: str | None = None
    parameters: Any = None
    defer_loading: bool | None = None


class ChatTool(BaseModel):
    type: Literal["function"] = "function"
    function: Function
    defer_loading: bool | None = None


class Named(BaseModel):
    name: str


class NamedTool(BaseModel):
    type: Literal["function"] = "function"
    function: Named


class AllowedTools(BaseModel):
    mode: Literal["auto", "required"]
    tools: list[NamedTool]


class ChatToolChoice(BaseModel):
    type: Literal["auto", "required", "none", "function", "allowed_tools"] = "function"
    function: Named | None = None
    allowed_tools: AllowedTools | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_word(cls, value: Any) -> Any:
        return {"type": value} if isinstance(value, str) else value


class ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class Thinking(BaseModel):
    type: Literal["enabled", "disabled"]
    budget_tokens: int | None = Field(None, ge=0)


class PredictedPart(BaseModel):
    text: str


class Prediction(BaseModel):
    content: str | list[PredictedPart]

    @property
    def text(self) -> str:
        content = self.content
        return content if isinstance(content, str) else "".join(part.text for part in content)


class ChatRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    model: str | None = None
    messages: list[ChatMessage] = Field(min_length=1)
    tools: list[ChatTool] = []
    tool_choice: ChatToolChoice | None = None
    parallel_tool_calls: bool = True
    skills: list[str] = []
    functions: list[Function] = []
    function_call: Literal["auto", "none"] | Named | None = None
    response_format: ResponseFormat | None = None
    prediction: Prediction | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: int = Field(1, ge=1, le=MAX_CHOICES)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    stop: StopStrings = []
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    temperature: Temperature | None = None
    top_p: Share | None = None
    top_k: TopK | None = None
    min_p: Share | None = None
    repetition_penalty: float | None = Field(None, ge=0.01, le=100)
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] | None = None
    seed: Seed | None = None
    reasoning_effort: Effort | None = None
    thinking: Thinking | None = None
    thinking_token_budget: int | None = Field(None, ge=0)
    chat_template_kwargs: dict[str, Any] = {}
    constrain: bool = True
    on_conflict: OnConflict | None = None
    cache_salt: str | None = None
    eager_input_streaming: bool = False

    @classmethod
    def parse(cls, body: Any) -> ChatRequest:
        if isinstance(body, dict):
            body = {
                name: [value] if name == "stop" and isinstance(value, str) else value
                for name, value in body.items()
                if value is not None and name not in HARMLESS and value != _DEFAULTS.get(name)
            }
        return parsed(cls, body)

    def translate(self) -> ParsedRequest:
        is_limit = self.tool_choice is not None and self.tool_choice.type == "allowed_tools"
        options = ToolLoopOptions(skills=named_skills(self.skills), keeps_names=is_limit)
        return ParsedRequest(
            conversation=self.to_conversation(),
            stream=self.stream,
            choices=self.n,
            loop_options=options,
            insists_on_reasoning=True,
        )

    def _tools(self) -> list[Tool]:
        is_eager = self.eager_input_streaming and self.stream
        tools = self.tools or [ChatTool(function=function) for function in self.functions]
        return [
            Tool(
                tool.function.name,
                tool.function.description,
                tool.function.parameters,
                eager=is_eager,
                deferred=bool(tool.defer_loading or tool.function.defer_loading),
            )
            for tool in tools
        ]

    def to_conversation(self) -> Conversation:
        if self.tools and self.functions:
            raise RequestError("give either 'tools' or 'functions', not both", "functions")
        if self.top_logprobs and not self.logprobs:
            raise RequestError("'top_logprobs' needs 'logprobs' to be true", "top_logprobs")
        answer = self.response_format or ResponseFormat(type="text")
        sampling = {field.name: getattr(self, field.name, None) for field in fields(Sampling)}
        budgets = [
            self.thinking_token_budget,
            self.thinking.budget_tokens if self.thinking else None,
        ]
        return Conversation(
            messages=to_messages(self.messages),
            tools=self._tools(),
            tool_choice=self._legacy_choice()
            if self.functions or self.function_call
            else self._choice(),
            answer_schema=answer_schema(
                answer.type, answer.json_schema, "response_format.json_schema.schema"
            ),
            sampling=Sampling(**sampling | likeliest_only(self.top_p)),
            max_tokens=self.max_completion_tokens or self.max_tokens,
            stop=self.stop,
            top_logprobs=self.top_logprobs if self.logprobs else None,
            template_options=self.chat_template_kwargs,
            constrain=self.constrain,
            thinking=self.thinking.type == "enabled" if self.thinking else None,
            reasoning_effort=self.reasoning_effort,
            reasoning_budget=min(
                (budget for budget in budgets if budget is not None), default=None
            ),
            cache_salt=self.cache_salt,
            on_conflict=self.on_conflict,
            prediction=self.prediction.text if self.prediction else "",
        )

    def _legacy_choice(self) -> ToolChoice:
        if self.tools or self.tool_choice:
            reason = "'functions' goes with 'function_call', and 'tools' with 'tool_choice'"
            raise RequestError(reason, "function_call")
        if isinstance(self.function_call, Named):
            return ToolChoice("required", [self.function_call.name], parallel=False)
        return ToolChoice(self.function_call or "auto", parallel=False)

    def _choice(self) -> ToolChoice:
        choice = self.tool_choice or ChatToolChoice(type="auto")
        if choice.type == "auto" or choice.type == "required" or choice.type == "none":
            return ToolChoice(choice.type, parallel=self.parallel_tool_calls)
        if choice.type == "function" and choice.function:
            return ToolChoice("required", [choice.function.name], parallel=False)
        if choice.type == "allowed_tools" and choice.allowed_tools:
            names = [tool.function.name for tool in choice.allowed_tools.tools]
            return ToolChoice(choice.allowed_tools.mode, names, self.parallel_tool_calls)
        raise RequestError(f"tool_choice.{choice.type} is required", f"tool_choice.{choice.type}")
