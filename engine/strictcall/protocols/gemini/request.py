"""The request body, and its translation to a conversation."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import Field

from strictcall.conversation import (
    Conversation,
    Effort,
    Json,
    JsonSchema,
    OnConflict,
    Sampling,
    Tool,
    ToolChoice,
    ToolLoopOptions,
)
from strictcall.errors import RequestError
from strictcall.protocols.base import ParsedRequest
from strictcall.protocols.common.skills import named_skills
from strictcall.protocols.common.wire import (
    MAX_CHOICES,
    Penalty,
    Seed,
    Share,
    StopStrings,
    Temperature,
    TopK,
    check_not_forced,
    likeliest_only,
)
from strictcall.protocols.gemini.contents import Content, ContentReader
from strictcall.protocols.gemini.protobuf import Proto, Repeated, Upper
from strictcall.protocols.gemini.schema import to_json_schema

_HARMLESS = ("model", "labels", "safetySettings", "safety_settings", "serviceTier", "store")
_REFUSED = ("cachedContent", "cached_content")
_EFFORTS: dict[str, Effort] = {
    "MINIMAL": "minimal",
    "LOW": "low",
    "MEDIUM": "medium",
    "HIGH": "high",
}
_SAMPLING = ("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty", "seed")

Mode = Literal["MODE_UNSPECIFIED", "AUTO", "ANY", "NONE", "VALIDATED"]


class Declaration(Proto):
    name: str
    description: str | None = None
    parameters: Any = None
    parameters_json_schema: Any = None


class Tools(Proto):
    function_declarations: Repeated[Declaration] = []


class Calling(Proto):
    mode: Annotated[Mode, Upper] = "AUTO"
    allowed_function_names: Repeated[str] = []
    stream_function_call_arguments: bool = False


class ToolConfig(Proto):
    function_calling_config: Calling = Calling()


class ThinkingConfig(Proto):
    include_thoughts: bool = False
    thinking_budget: int | None = Field(default=None, ge=-1)  # -1 leaves it to the model
    thinking_level: Annotated[str, Upper] = ""


class GenerationConfig(Proto):
    candidate_count: int = Field(default=1, ge=1, le=MAX_CHOICES)
    max_output_tokens: int | None = Field(default=None, ge=1)
    stop_sequences: StopStrings = []
    temperature: Temperature | None = None
    top_p: Share | None = None
    top_k: TopK | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    seed: Seed | None = None
    response_mime_type: Literal["text/plain", "application/json", "text/x.enum"] = "text/plain"
    response_schema: Any = None
    response_json_schema: Any = None
    response_modalities: Repeated[Annotated[Literal["TEXT"], Upper]] = []
    thinking_config: ThinkingConfig = ThinkingConfig()

    def answer_schema(self) -> JsonSchema | None:
        given = self.response_json_schema if self.response_schema is None else self.response_schema
        schema: JsonSchema | None = to_json_schema(given)
        if self.response_mime_type == "text/x.enum" and "enum" not in str(schema):
            field = "generationConfig.responseSchema"
            raise RequestError(f"text/x.enum needs an enum in {field}", field)
        if schema is None and self.response_mime_type == "application/json":
            return {"type": ["object", "array"]}
        return schema


class GenerateRequest(Proto):
    contents: Repeated[Content] = Field(min_length=1)
    system_instruction: Content | None = None
    tools: Repeated[Tools] = []
    tool_config: ToolConfig = ToolConfig()
    generation_config: GenerationConfig = GenerationConfig()
    skills: Repeated[str] = []
    chat_template_kwargs: Json = {}
    constrain: bool = True
    on_conflict: OnConflict | None = None
    cache_salt: str | None = None

    def translate(self, stream: bool) -> ParsedRequest:
        config, calling = self.generation_config, self.tool_config.function_calling_config
        omitted = self.unknown(_HARMLESS, _REFUSED) + config.unknown() + self.tool_config.unknown()
        hosted = [name for entry in self.tools for name in entry.model_extra or ()]
        tools = [
            Tool(
                one.name,
                one.description,
                to_json_schema(
                    one.parameters_json_schema if one.parameters is None else one.parameters
                ),
                eager=calling.stream_function_call_arguments and stream,
            )
            for entry in self.tools
            for one in entry.function_declarations
        ]
        names = calling.allowed_function_names or None
        if calling.mode == "ANY":
            check_not_forced(hosted, None, bool(tools or self.skills))
            choice = ToolChoice("required", names)
        else:
            choice = ToolChoice("none") if calling.mode == "NONE" else ToolChoice("auto", names)
        budget = config.thinking_config.thinking_budget
        sampling = {name: getattr(config, name) for name in _SAMPLING}
        conversation = Conversation(
            messages=ContentReader().read(self.system_instruction, self.contents),
            tools=tools,
            tool_choice=choice,
            answer_schema=config.answer_schema(),
            sampling=Sampling(**sampling | likeliest_only(config.top_p)),
            max_tokens=config.max_output_tokens,
            stop=config.stop_sequences,
            template_options=self.chat_template_kwargs,
            constrain=self.constrain,
            thinking=None if budget is None else budget != 0,
            reasoning_effort=_EFFORTS.get(config.thinking_config.thinking_level),
            reasoning_budget=budget if budget and budget > 0 else None,
            cache_salt=self.cache_salt,
            on_conflict=self.on_conflict,
        )
        return ParsedRequest(
            conversation=conversation,
            stream=stream,
            choices=config.candidate_count,
            loop_options=ToolLoopOptions(
                skills=named_skills(self.skills), keeps_names=calling.mode != "ANY"
            ),
            omitted=omitted + hosted,
        )


class CountRequest(Proto):
    """Or a `GenerateRequest` itself."""

    generate_content_request: Json | None = None
