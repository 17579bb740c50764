"""Replies, stream chunks and errors in OpenAI's shapes."""

from __future__ import annotations

import secrets
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from strictcall.conversation import Json, ToolCall, Usage
from strictcall.errors import StrictcallError
from strictcall.events import (
    ArgumentsDelta,
    Begin,
    CallBegin,
    Event,
    Finish,
    FinishReason,
    ReasoningDelta,
    Reply,
    ReplyEvent,
    SkillRead,
    TextDelta,
    TokenLogprob,
)
from strictcall.protocols.common.conflicts import report
from strictcall.protocols.common.openai import error_body, logprob_entry
from strictcall.protocols.openai_chat.request import ChatRequest
from strictcall.protocols.renderer import Renderer


class ChatRenderer(Renderer):
    """Each choice's events for a whole reply, or where each choice stands in a stream."""

    def __init__(self, request: ChatRequest, model: str) -> None:
        self._request = request
        self._head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": model,
        }
        self._events: list[list[Event]] = [[] for _ in range(request.n)]
        self._reads: list[list[Json]] = [[] for _ in range(request.n)]
        self._calls: Counter[int] = Counter()
        self._has_output: set[int] = set()
        self._is_eager: set[int] = set()  # the choices whose newest call streams in pieces
        self._finishes: dict[int, Finish] = {}

    def whole(self) -> Json:
        choices = [
            {
                "index": index,
                "message": self._message(reply, self._reads[index]),
                "logprobs": self._logprobs(reply.logprobs),
                "finish_reason": self._reason(reply.finish_reason),
                **report(reply.conflicts),
            }
            for index, reply in enumerate(map(Reply.from_events, self._events))
        ]
        body = {"object": "chat.completion", "choices": choices, "usage": self._usage()}
        return self._head | body | self._report()

    def feed(self, choice: int, event: ReplyEvent) -> Iterator[Json]:
        if isinstance(event, Event) and not self._request.stream:
            self._events[choice].append(event)
        match event:
            case Begin():
                yield self._delta(choice, {"role": "assistant", "content": None})
            case ReasoningDelta():
                yield self._delta(choice, {"reasoning_content": event.text})
            case TextDelta():
                self._has_output.add(choice)
                logprobs = self._logprobs(event.logprobs)
                yield self._delta(choice, {"content": event.text}, logprobs=logprobs)
            case CallBegin():
                self._is_eager.add(choice)
                yield self._new_call(choice, ToolCall(event.id, event.name, ""))
            case ArgumentsDelta():
                yield self._call_delta(choice, {"function": {"arguments": event.text}})
            case ToolCall() if choice in self._is_eager:
                self._is_eager.remove(choice)
            case ToolCall():
                yield self._new_call(choice, event)
            case SkillRead():
                read = {"id": event.call.id, **_function(event.call), "content": event.result}
                place = {"index": len(self._reads[choice])}  # by which SDKs gather a list's deltas
                self._reads[choice].append(read)
                yield self._delta(choice, {"skill_reads": [place | read]})
            case Finish():
                yield from self._finish(choice, event)

    def ending(self) -> str:
        done = "data: [DONE]\n\n"
        if not self._request.stream_options.include_usage:
            return done
        return self.encode(self._chunk([]) | {"usage": self._usage()}) + done

    def failure(self, error: StrictcallError) -> str:
        return self.encode(error_body(error))

    def _finish(self, choice: int, finish: Finish) -> Iterator[Json]:
        self._finishes[choice] = finish
        if finish.refusal:
            self._has_output.add(choice)
            yield self._delta(choice, {"refusal": finish.refusal})
        last = {} if choice in self._has_output else {"content": ""}
        reason = self._reason(finish.reason)
        chunk = self._delta(choice, last, finish_reason=reason, **report(finish.conflicts))
        yield chunk | (self._report() if len(self._finishes) == self._request.n else {})

    def _report(self) -> Json:
        return report(*(self._finishes[index].conflicts for index in range(self._request.n)))

    def _usage(self) -> Json:
        return _usage([finish.usage for finish in self._finishes.values()])

    def _new_call(self, choice: int, call: ToolCall) -> Json:
        self._has_output.add(choice)
        self._calls[choice] += 1
        return self._call_delta(choice, _tool_call(call))

    def _call_delta(self, choice: int, call: Json) -> Json:
        if self._request.functions:
            return self._delta(choice, {"function_call": call["function"]})
        return self._delta(choice, {"tool_calls": [{"index": self._calls[choice] - 1} | call]})

    def _chunk(self, choices: list[Json]) -> Json:
        usage = {"usage": None} if self._request.stream_options.include_usage else {}
        return self._head | {"object": "chat.completion.chunk", "choices": choices} | usage

    def _delta(self, index: int, delta: Json, **choice: Any) -> Json:
        blank = {"index": index, "delta": delta, "logprobs": None, "finish_reason": None}
        return self._chunk([blank | choice])

    def _message(self, reply: Reply, skill_reads: list[Json]) -> Json:
        calls = reply.message.tool_calls
        content = reply.message.content or (None if calls or reply.refusal else "")
        message: Json = {"role": "assistant", "content": content, "refusal": reply.refusal}
        if reply.message.reasoning:
            message["reasoning_content"] = reply.message.reasoning
        if skill_reads:
            message["skill_reads"] = skill_reads
        if calls and self._request.functions:
            message["function_call"] = _function(calls[0])
        elif calls:
            message["tool_calls"] = [_tool_call(call) for call in calls]
        return message

    def _reason(self, reason: FinishReason) -> str:
        if reason == "refusal":
            return "stop"
        return "function_call" if reason == "tool_calls" and self._request.functions else reason

    def _logprobs(self, logprobs: Sequence[TokenLogprob]) -> Json | None:
        if not self._request.logprobs:
            return None
        return {"content": list(map(logprob_entry, logprobs)), "refusal": None}


def _function(call: ToolCall) -> Json:
    return {"name": call.name, "arguments": call.arguments}


def _tool_call(call: ToolCall) -> Json:
    return {"id": call.id, "type": "function", "function": _function(call)}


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
