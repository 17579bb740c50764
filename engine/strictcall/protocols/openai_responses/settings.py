"""The settings that a request has, and that a `configuration_update` item can change."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from strictcall.conversation import Effort
from strictcall.protocols.common.misplaced import refuse_text_rules
from strictcall.protocols.common.openai import NamedSchema
from strictcall.protocols.common.wire import Wire
from strictcall.protocols.openai_responses.tools import ToolUpdate, flat


class Format(NamedSchema):
    type: Literal["text", "json_object", "json_schema"] = "text"
    strict: bool | None = None


def _flat_format(value: Any) -> Any:
    """A schema under Chat's `json_schema` holds whatever the type says."""
    if isinstance(value, dict):
        refuse_text_rules(value, "text.format")
    if not (isinstance(value, dict) and isinstance(value.get("json_schema"), dict)):
        return flat(value)
    return flat(value | {"type": "json_schema"})


class Text(Wire):
    format: Annotated[Format, BeforeValidator(_flat_format)] = Format()
    verbosity: Literal["low", "medium", "high"] | None = None

    def unused(self) -> list[str]:
        return self.unknown() + (["verbosity"] if self.verbosity in ("low", "high") else [])


def _unless_none(value: Any) -> Any:
    return None if value == "none" else value


class Reasoning(Wire):
    effort: Effort | None = None
    summary: Annotated[
        Literal["auto", "concise", "detailed"] | None, BeforeValidator(_unless_none)
    ] = Field(default=None, validation_alias=AliasChoices("summary", "generate_summary"))
    # OpenRouter's.
    enabled: bool | None = None
    max_tokens: int | None = Field(default=None, ge=0)

    def unused(self) -> list[str]:
        return [f"reasoning.{name}" for name in self.unknown()]


class Update(Wire):
    reasoning: Reasoning = Reasoning()
    text: Text | None = None
    tools: ToolUpdate | None = None
