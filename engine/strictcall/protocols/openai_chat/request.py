"""The request body, and its translation to a conversation."""

from __future__ import annotations

from dataclasses import fields
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from strictcall.conversation import Conversation, Effort, JsonSchema, Sampling, Tool, ToolChoice
from strictcall.errors import RequestError
from strictcall.protocols.openai_chat.messages import ChatMessage, to_messages

MAX_CHOICES = 128

# Labels and hints, which could not change the reply.
_HARMLESS = {
    *("user", "safety_identifier", "metadata", "store", "service_tier", "prediction"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
}
# Fields that we can honour only at their default.
_DEFAULTS = {"modalities": ["text"], "verbosity": "medium"}

Penalty = Annotated[float, Field(ge=-2, le=2)]
StopString = Annotated[str, Field(max_length=1024)]


class Function(BaseModel):
    name: str
    description: str | None = None
    parameters: Any = None


class ChatTool(BaseModel):
    type: Literal["function"] = "function"
    function: Function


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


class NamedSchema(BaseModel):
    description: str | None = None
    body: Any = Field(None, alias="schema")


class ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class Thinking(BaseModel):
    type: Literal["enabled", "disabled"]
    budget_tokens: int | None = Field(None, ge=0)


class ChatRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    model: str | None = None
    messages: list[ChatMessage] = Field(min_length=1)
    tools: list[ChatTool] = []
    tool_choice: ChatToolChoice | None = None
    parallel_tool_calls: bool = True
    functions: list[Function] = []
    function_call: Literal["auto", "none"] | Named | None = None
    response_format: ResponseFormat | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: int = Field(1, ge=1, le=MAX_CHOICES)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    stop: list[StopString] = Field([], max_length=64)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=-1, lt=2**31)
    min_p: float | None = Field(None, ge=0, le=1)
    repetition_penalty: float | None = Field(None, ge=0.01, le=100)
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] | None = None
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    reasoning_effort: Effort | None = None
    thinking: Thinking | None = None
    thinking_token_budget: int | None = Field(None, ge=0)
    chat_template_kwargs: dict[str, Any] = {}
    constrain: bool = True
    cache_salt: str | None = Field(None, min_length=1, max_length=1024)

    @classmethod
    def parse(cls, body: Any) -> ChatRequest:
        if not isinstance(body, dict):
            raise RequestError("the request body must be a JSON object")
        given = {
            name: [value] if name == "stop" and isinstance(value, str) else value
            for name, value in body.items()
            if value is not None and name not in _HARMLESS and value != _DEFAULTS.get(name)
        }
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise _refusal(error) from None

    def to_conversation(self) -> Conversation:
        if self.tools and self.functions:
            raise RequestError("give either 'tools' or 'functions', not both", "functions")
        if self.top_logprobs and not self.logprobs:
            raise RequestError("'top_logprobs' needs 'logprobs' to be true", "top_logprobs")
        functions = self.functions or [tool.function for tool in self.tools]
        sampling = {field.name: getattr(self, field.name) for field in fields(Sampling)}
        if self.top_p == 0:  # OpenAI reads it as the likeliest token alone
            sampling |= {"top_p": None, "temperature": 0.0}
        budgets = [
            self.thinking_token_budget,
            self.thinking.budget_tokens if self.thinking else None,
        ]
        return Conversation(
            to_messages(self.messages),
            [Tool(f.name, f.description, f.parameters) for f in functions],
            self._legacy_choice() if self.functions or self.function_call else self._choice(),
            self._answer_schema(),
            Sampling(**sampling),
            self.max_completion_tokens or self.max_tokens,
            self.stop,
            self.top_logprobs if self.logprobs else None,
            self.chat_template_kwargs,
            self.constrain,
            self.thinking.type == "enabled" if self.thinking else None,
            self.reasoning_effort,
            min((budget for budget in budgets if budget is not None), default=None),
            self.cache_salt,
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

    def _answer_schema(self) -> JsonSchema | None:
        if self.response_format is None or self.response_format.type == "text":
            return None
        if self.response_format.type == "json_object":
            return {"type": "object"}
        named = self.response_format.json_schema
        if named is None or named.body is None:
            field = "response_format.json_schema.schema"
            raise RequestError(f"{field} is required", field)
        if named.description and isinstance(named.body, dict):
            return {"description": named.description} | named.body
        schema: JsonSchema = named.body
        return schema


def _refusal(error: ValidationError) -> RequestError:
    """Names the field, and never quotes its value."""
    first = error.errors(include_input=False)[0]
    # Pydantic puts the name of a union's branch in the path.
    path = [p for p in first["loc"] if isinstance(p, int) or "[" not in p]
    field = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in path).lstrip(".")
    if first["type"] == "extra_forbidden":
        return RequestError(f"'{field}' is not supported", field)
    reason = "Input should be an object" if first["type"] == "model_type" else first["msg"]
    return RequestError(f"invalid '{field}': {reason}", field)
