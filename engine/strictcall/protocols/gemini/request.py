"""The request body, and its translation to a conversation."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from strictcall.conversation import (
    SCHEMA_KEYS,
    Conversation,
    Json,
    OnConflict,
    ToolChoice,
    ToolLoopOptions,
)
from strictcall.protocols.base import ParsedRequest
from strictcall.protocols.common.history import without_prefill
from strictcall.protocols.common.misplaced import Setting, refuse_misplaced
from strictcall.protocols.common.skills import named_skills
from strictcall.protocols.common.wire import TemplateOptions, check_not_forced
from strictcall.protocols.gemini.config import GenerationConfig
from strictcall.protocols.gemini.contents import Content, ContentReader
from strictcall.protocols.gemini.hosted import hosted_choices
from strictcall.protocols.gemini.protobuf import Proto, Repeated, Upper
from strictcall.protocols.gemini.tools import Tools

_HARMLESS = ("model", "labels", "safetySettings", "safety_settings", "serviceTier", "store")
_REFUSED = ("cachedContent", "cached_content")
_PLACES: dict[Setting, str] = {
    "format": "'generationConfig.responseJsonSchema'",
    "system": "the request's 'systemInstruction'",
    "history": "the request's 'contents'",
    "tools": "the request's 'tools'",
    "choice": "the request's 'toolConfig.functionCallingConfig'",
    "stop": "'generationConfig.stopSequences'",
    "limit": "'generationConfig.maxOutputTokens'",
}

Mode = Literal["MODE_UNSPECIFIED", "AUTO", "ANY", "NONE", "VALIDATED"]


class Calling(Proto):
    mode: Annotated[Mode, Upper] = "AUTO"
    allowed_function_names: Repeated[str] = []
    stream_function_call_arguments: bool = False


class ToolConfig(Proto):
    function_calling_config: Calling = Calling()
    include_server_side_tool_invocations: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_calling(cls, value: Any) -> Any:
        is_bare = isinstance(value, dict) and "mode" in value
        return {"function_calling_config": value} if is_bare else value


class GenerateRequest(Proto):
    contents: Repeated[Content] = Field(min_length=1)
    system_instruction: Content | None = None
    tools: Repeated[Tools] = []
    tool_config: ToolConfig = ToolConfig()
    generation_config: GenerationConfig = GenerationConfig()
    skills: Repeated[str] = []
    chat_template_kwargs: TemplateOptions = {}
    constrain: bool = True
    explain: bool = False
    on_conflict: OnConflict | None = None
    cache_salt: str | None = None

    def translate(self, stream: bool) -> ParsedRequest:
        config, calling = self.generation_config, self.tool_config.function_calling_config
        omitted = self._unused()
        wanted, hosted = hosted_choices(self.tools)
        tools = [
            declaration.to_tool(calling.stream_function_call_arguments and stream)
            for entry in self.tools
            for declaration in entry.function_declarations
        ]
        names = calling.allowed_function_names or None
        if calling.mode == "ANY":
            check_not_forced(hosted, None, bool(tools or self.skills or wanted))
            choice = ToolChoice("required", names)
        else:
            choice = ToolChoice("none") if calling.mode == "NONE" else ToolChoice("auto", names)
        budget = config.thinking_config.thinking_budget
        reader = ContentReader()
        history = reader.read(self.system_instruction, self.contents)
        messages, prefill = without_prefill(history)
        conversation = Conversation(
            messages=messages,
            tools=tools,
            tool_choice=choice,
            answer_schema=config.answer_schema(),
            prefill=prefill,
            sampling=config.sampling(),
            max_tokens=config.max_output_tokens,
            stop=config.stop_sequences,
            top_logprobs=config.top_logprobs,
            template_options=self.chat_template_kwargs,
            constrain=self.constrain,
            explain=self.explain,
            thinking=None if budget is None else budget != 0,
            reasoning_effort=config.thinking_config.thinking_level,
            reasoning_budget=budget if budget and budget > 0 else None,
            cache_salt=self.cache_salt,
            on_conflict=self.on_conflict,
        )
        return ParsedRequest(
            conversation=conversation,
            stream=stream,
            choices=config.candidate_count,
            loop_options=ToolLoopOptions(
                skills=named_skills(self.skills), hosted=wanted, keeps_names=calling.mode != "ANY"
            ),
            omitted=omitted + hosted + reader.omitted,
        )

    def _unused(self) -> list[str]:
        """The fields to name in the header. Raises `RequestError` for one that must not be lost."""
        config = self.generation_config
        names = self.unknown(_HARMLESS, _REFUSED) + config.unknown() + self.tool_config.unknown()
        refuse_misplaced(names, _PLACES)
        names += config.thinking_config.unknown()
        names += self.tool_config.function_calling_config.unknown()
        declarations = (one for entry in self.tools for one in entry.function_declarations)
        unused = (name for one in declarations for name in one.unknown(SCHEMA_KEYS))
        return names + [f"functionDeclarations.{name}" for name in unused]


class CountRequest(Proto):
    """Or a `GenerateRequest` itself."""

    generate_content_request: Json | None = None
