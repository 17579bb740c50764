"""What OpenAI's two protocols share."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel, Field

from strictcall.conversation import Json, JsonSchema
from strictcall.errors import RequestError, StrictcallError
from strictcall.events import TokenLogprob
from strictcall.protocols.base import ApiProtocol

# Labels and hints, which could not change the reply.
HARMLESS = {
    *("user", "safety_identifier", "metadata", "store", "service_tier"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
}
DONE = "data: [DONE]\n\n"  # a stream's last event
_LEAST_LOGPROB = -9999.0


class OpenAiProtocol(ApiProtocol):
    """What Chat Completions and Responses share: prefixes, errors and model cards."""

    prefixes = ("", "/beta")  # DeepSeek's base URLs

    def error_body(self, error: StrictcallError) -> Json:
        return error_body(error)

    def model_card(self, name: str) -> Json:
        return {
            "id": name,
            "object": "model",
            "owned_by": "strictcall",
            "created": self.server.started,
            "max_model_len": self.server.context_length,
            "supports_reasoning": self.server.can_reason,
            "supports_images": self.server.can_see,
        }


class NamedSchema(BaseModel):
    name: str | None = None
    description: str | None = None
    body: Any = Field(default=None, alias="schema")


def answer_schema(kind: str, named: NamedSchema | None, field: str) -> JsonSchema | None:
    """A schema is enforced wherever it is given, as llama.cpp does beside `json_object`."""
    if named is None or named.body is None:
        if kind != "json_schema":
            return {"type": "object"} if kind == "json_object" else None
        raise RequestError(f"{field} is required", field)
    if named.description and isinstance(named.body, dict):
        return {"description": named.description} | named.body
    schema: JsonSchema = named.body
    return schema


def error_body(error: StrictcallError) -> Json:
    kind = "invalid_request_error" if error.status < 500 else "server_error"
    return {
        "error": {"message": str(error), "type": kind, "param": error.field, "code": error.code}
    }


def logprob_entry(entry: TokenLogprob) -> Json:
    return _logprob(entry) | {"top_logprobs": list(map(_logprob, entry.top))}


def _logprob(entry: TokenLogprob) -> Json:
    return {
        "token": entry.token.decode(errors="replace"),
        "logprob": max(entry.logprob, _LEAST_LOGPROB),
        "bytes": list(entry.token),
    }
