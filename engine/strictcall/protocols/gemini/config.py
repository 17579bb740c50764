"""A request's `generationConfig`: how to sample, how to reason, and the form of the answer."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from strictcall.conversation import Effort, JsonSchema, Sampling
from strictcall.errors import RequestError
from strictcall.protocols.common.wire import (
    MAX_CHOICES,
    Penalty,
    Seed,
    Share,
    StopStrings,
    Temperature,
    TopK,
    likeliest_only,
)
from strictcall.protocols.gemini.protobuf import Proto, Repeated, Upper
from strictcall.protocols.gemini.schema import to_json_schema

_SAMPLING = ("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty", "seed")
_MIME_TYPES = {"APPLICATION_JSON": "application/json", "TEXT_PLAIN": "text/plain"}


def _level(value: Any) -> Any:
    level = str(value).lower()
    return None if level in ("", "thinking_level_unspecified") else level


MimeType = Annotated[
    Literal["text/plain", "application/json", "text/x.enum"],
    BeforeValidator(lambda value: _MIME_TYPES.get(str(value), value)),
]


class ThinkingConfig(Proto):
    include_thoughts: bool = False
    thinking_budget: int | None = Field(default=None, ge=-1)  # -1 leaves it to the model
    thinking_level: Annotated[Effort | None, BeforeValidator(_level)] = None


class TextFormat(Proto):
    mime_type: MimeType = "text/plain"
    schema_: Any = Field(default=None, alias="schema")
    json_schema: Any = None


class ResponseFormat(Proto):
    text: TextFormat = TextFormat()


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
    response_logprobs: bool = False
    logprobs: int = Field(default=0, ge=0, le=20)
    response_mime_type: MimeType = "text/plain"
    response_schema: Any = None
    response_json_schema: Any = None
    response_format: Repeated[ResponseFormat] = []
    response_modalities: Repeated[Annotated[Literal["TEXT"], Upper]] = []
    thinking_config: ThinkingConfig = ThinkingConfig()

    @property
    def mime_types(self) -> set[str]:
        return {self.response_mime_type, *(one.text.mime_type for one in self.response_format)}

    @property
    def top_logprobs(self) -> int | None:
        return self.logprobs if self.response_logprobs or self.logprobs else None

    def sampling(self) -> Sampling:
        return Sampling(**{n: getattr(self, n) for n in _SAMPLING} | likeliest_only(self.top_p))

    def answer_schema(self) -> JsonSchema | None:
        given = [self.response_schema, self.response_json_schema]
        for one in self.response_format:
            if others := [*(one.model_extra or ()), *one.text.unknown()]:
                field = "generationConfig.responseFormat"
                reason = "takes only 'text', with a 'mimeType' and a 'schema'"
                raise RequestError(f"{field} {reason}, and not '{others[0][:100]}'", field)
            given += [one.text.schema_, one.text.json_schema]
        schemas = [to_json_schema(schema) for schema in given if schema is not None]
        schema: JsonSchema | None = schemas[0] if schemas else None
        if any(other != schema for other in schemas):
            raise RequestError("generationConfig has two different schemas", "generationConfig")
        if "text/x.enum" in self.mime_types and "enum" not in str(schema):
            field = "generationConfig.responseSchema"
            raise RequestError(f"text/x.enum needs an enum in {field}", field)
        if schema is None and "application/json" in self.mime_types:
            return {"type": ["object", "array"]}
        return schema
