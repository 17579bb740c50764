"""What the requests of Chat Completions and of plain completions have in common."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Literal

from pydantic import Field, field_validator, model_validator

from strictcall.conversation import Conversation
from strictcall.errors import RequestError
from strictcall.protocols.common.extra_fields import SYNONYMS, ExtraFields
from strictcall.protocols.common.misplaced import Setting, refuse_misplaced, refuse_text_rules
from strictcall.protocols.common.openai import NamedSchema, answer_schema
from strictcall.protocols.common.structured_outputs import TAG_ADVICE, StructuredOutputs
from strictcall.protocols.common.wire import MAX_CHOICES, Wire

_LIMITS = ("max_output_tokens", "max_new_tokens", "num_predict", "n_predict")
_PLACES: Mapping[Setting, str] = {
    "format": "'response_format'",
    "system": "the 'messages' of a chat request",
    "history": "the 'messages' of a chat request, or the 'prompt' of a plain completion",
    "tools": "the 'tools' of a chat request",
    "choice": "the 'tool_choice' of a chat request",
    "stop": "'stop'",
    "limit": "'max_tokens'",
}
_SCHEMA_WORDS = frozenset(["type", "properties", "anyOf", "oneOf", "allOf", "enum", "$ref"])


class ResponseFormat(NamedSchema):
    """Servers differ in where they have the schema: in `json_schema`, as it, or beside it."""

    type: Literal["text", "json_object", "json_schema", "regex", "grammar", "structural_tag"]
    json_schema: NamedSchema | None = None
    regex: str | None = None
    grammar: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _in_one_shape(cls, value: Any) -> Any:
        value = {"type": value} if isinstance(value, str) else value
        if not isinstance(value, dict):
            return value
        value = value | {"type": "json_object"} if value.get("type") == "json" else value
        if "value" in value:  # TGI's
            value = {
                "regex" if value.get("type") == "regex" else "json_schema": value["value"]
            } | value
        unread = {name: rule for name, rule in value.items() if name != value.get("type")}
        refuse_text_rules(unread, "response_format")
        inner = value.get("json_schema")
        is_bare = isinstance(inner, dict) and "schema" not in inner and _SCHEMA_WORDS & inner.keys()
        return value | {"json_schema": {"schema": inner}} if is_bare else value

    def applied_to(self, conversation: Conversation) -> Conversation:
        if self.type == "structural_tag":
            reason = f"a 'response_format' of type 'structural_tag' is not supported: {TAG_ADVICE}"
            raise RequestError(reason, "response_format")
        if self.type == "regex" or self.type == "grammar":
            if not isinstance(text := getattr(self, self.type) or self.body, str):
                field = f"response_format.{self.type}"
                raise RequestError(f"{field} is required", field)
            return StructuredOutputs.model_validate({self.type: text}).applied_to(conversation)
        named = self.json_schema if self.json_schema and self.body is None else self
        schema = answer_schema(self.type, named, "response_format.json_schema.schema")
        return replace(conversation, answer_schema=schema)


class StreamOptions(Wire):
    include_usage: bool = False


class SampledRequest(ExtraFields):
    synonyms: ClassVar[Mapping[str, str]] = SYNONYMS | dict.fromkeys(_LIMITS, "max_tokens")

    model: str | None = None
    response_format: ResponseFormat | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: int = Field(1, ge=1, le=MAX_CHOICES)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    echo: bool = False

    @field_validator("max_tokens", "max_completion_tokens", mode="before")
    @classmethod
    def _unless_unlimited(cls, value: Any) -> Any:
        return None if value == -1 else value

    def completed(self, conversation: Conversation) -> Conversation:
        """With every field that the two requests share."""
        if self.response_format:
            conversation = self.response_format.applied_to(conversation)
        limit = self.max_completion_tokens or self.max_tokens
        return self.extended(replace(conversation, max_tokens=limit))

    def omitted(self, *refused: str) -> list[str]:
        refuse_misplaced(self.unknown(), _PLACES)
        inner = [f"stream_options.{name}" for name in self.stream_options.unknown()]
        return [*self.unused(refused=refused), *inner]
