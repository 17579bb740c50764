"""Replies, stream chunks and errors in OpenAI's shapes."""

from __future__ import annotations

import secrets
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, TypeAlias

from strictcall.conversation import (
    Begin,
    FinishReason,
    ReasoningDelta,
    Reply,
    ServerEvent,
    TextDelta,
    TokenLogprob,
    ToolCall,
    Usage,
)
from strictcall.errors import (
    ContextLengthError,
    RequestError,
    StrictcallError,
    UnenforceableSchemaError,
    UnknownModelError,
)
from strictcall.protocols.openai_chat.request import ChatRequest

Json: TypeAlias = dict[str, Any]

_LEAST_LOGPROB = -9999.0
_CODES: dict[type[StrictcallError], str] = {
    UnenforceableSchemaError: "invalid_json_schema",
    ContextLengthError: "context_length_exceeded",
    UnknownModelError: "model_not_found",
}


def error_body(
    status: int, message: str, field: str | None = None, code: str | None = None
) -> Json:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": field, "code": code}}


def render_error(error: StrictcallError) -> tuple[int, Json]:
    if not isinstance(error, RequestError):
        return 500, error_body(500, str(error))
    status = 404 if isinstance(error, UnknownModelError) else 400
    return status, error_body(status, str(error), error.field, _CODES.get(type(error)))


class ChatResponse:
    """Renders one request's reply, whole or as chunks."""

    def __init__(self, request: ChatRequest, model: str) -> None:
        self._request = request
        self._head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": model,
        }
        self._calls: Counter[int] = Counter()
        self._has_output: set[int] = set()
        self._usages: list[Usage] = []

    def completion(self, replies: Sequence[Reply]) -> Json:
        choices = [
            {
                "index": index,
                "message": self._message(reply),
                "logprobs": self._logprobs(reply.logprobs),
                "finish_reason": self._reason(reply.finish_reason),
            }
            for index, reply in enumerate(replies)
        ]
        usage = _usage([reply.usage for reply in replies])
        return self._head | {"object": "chat.completion", "choices": choices, "usage": usage}

    def chunk(self, index: int, event: ServerEvent) -> Json:
        if isinstance(event, Begin):
            return self._delta(index, {"role": "assistant", "content": None})
        if isinstance(event, ReasoningDelta):
            return self._delta(index, {"reasoning_content": event.text})
        if isinstance(event, TextDelta | ToolCall):
            self._has_output.add(index)
        if isinstance(event, TextDelta):
            return self._delta(
                index, {"content": event.text}, logprobs=self._logprobs(event.logprobs)
            )
        if isinstance(event, ToolCall):
            if self._request.functions:
                return self._delta(index, {"function_call": _function(event)})
            self._calls[index] += 1
            call = {"index": self._calls[index] - 1} | _tool_call(event)
            return self._delta(index, {"tool_calls": [call]})
        self._usages.append(event.usage)
        last = {} if index in self._has_output else {"content": ""}
        return self._delta(index, last, finish_reason=self._reason(event.reason))

    def last_chunks(self) -> Iterator[Json]:
        if self._request.stream_options.include_usage:
            yield self._chunk([]) | {"usage": _usage(self._usages)}

    def _chunk(self, choices: list[Json]) -> Json:
        usage = {"usage": None} if self._request.stream_options.include_usage else {}
        return self._head | {"object": "chat.completion.chunk", "choices": choices} | usage

    def _delta(self, index: int, delta: Json, **choice: Any) -> Json:
        blank = {"index": index, "delta": delta, "logprobs": None, "finish_reason": None}
        return self._chunk([blank | choice])

    def _message(self, reply: Reply) -> Json:
        calls = reply.message.tool_calls
        content = reply.message.content or (None if calls else "")
        message: Json = {"role": "assistant", "content": content, "refusal": None}
        if reply.message.reasoning:
            message["reasoning_content"] = reply.message.reasoning
        if calls and self._request.functions:
            message["function_call"] = _function(calls[0])
        elif calls:
            message["tool_calls"] = [_tool_call(call) for call in calls]
        return message

    def _reason(self, reason: FinishReason) -> str:
        return "function_call" if reason == "tool_calls" and self._request.functions else reason

    def _logprobs(self, logprobs: Sequence[TokenLogprob]) -> Json | None:
        if not self._request.logprobs:
            return None
        content = [_logprob(p) | {"top_logprobs": list(map(_logprob, p.top))} for p in logprobs]
        return {"content": content, "refusal": None}


def _function(call: ToolCall) -> Json:
    return {"name": call.name, "arguments": call.arguments}


def _tool_call(call: ToolCall) -> Json:
    return {"id": call.id, "type": "function", "function": _function(call)}


def _logprob(entry: TokenLogprob) -> Json:
    return {
        "token": entry.token.decode(errors="replace"),
        "logprob": max(entry.logprob, _LEAST_LOGPROB),
        "bytes": list(entry.token),
    }


def _usage(usages: Sequence[Usage]) -> Json:
    usage = reduce(Usage.plus, usages)
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {
            "reasoning_tokens": usage.reasoning_tokens,
            "accepted_prediction_tokens": usage.accepted_drafts,
            "rejected_prediction_tokens": usage.rejected_drafts,
        },
    }
