"""Replies, stream chunks and errors in OpenAI's shapes."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

from strictcall.conversation import Json, ToolCall, Usage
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
from strictcall.protocols.common.explanation import explained, explained_choice
from strictcall.protocols.common.openai import logprob_entry
from strictcall.protocols.common.wire import as_text
from strictcall.protocols.openai_chat.chunks import ChoicesRenderer
from strictcall.protocols.openai_chat.hosted import Sources
from strictcall.protocols.openai_chat.messages import to_messages
from strictcall.protocols.openai_chat.request import ChatRequest
from strictcall_grammars.schema import INPUT

# The headers of `chat.completions.stream` in OpenAI's Python SDK. It fails on a call whose type is
# "custom", and keeps one that has no type.
_STREAM_HELPER = {
    "x-stainless-lang": "python",
    "x-stainless-helper-method": "chat.completions.stream",
}


class ChatRenderer(ChoicesRenderer):
    """Each choice's events for a whole reply, or where each choice stands in a stream."""

    id_prefix, chunk_kind = "chatcmpl", "chat.completion.chunk"

    def __init__(self, request: ChatRequest, model: str, headers: Mapping[str, str]) -> None:
        super().__init__(model, request.stream_options.include_usage or request.usage.include)
        self._request, self._custom_names = request, request.custom_names
        self._is_stream_helper = all(headers.get(k) == v for k, v in _STREAM_HELPER.items())
        last = request.messages[-1]
        self._echo = (
            to_messages([last])[-1].text if request.echo and last.role == "assistant" else ""
        )
        self._events: list[list[Event]] = [[] for _ in range(request.n)]
        self._reads: list[list[Json]] = [[] for _ in range(request.n)]
        self._sources = [Sources(self._echo) for _ in range(request.n)]
        self._calls: Counter[int] = Counter()
        self._has_role: set[int] = set()
        self._has_output: set[int] = set()
        self._is_eager: set[int] = set()  # the choices whose newest call streams in pieces
        self._finishes: dict[int, Finish] = {}

    def whole(self) -> Json:
        choices = [
            {
                "index": index,
                "message": self._message(reply, self._reads[index]) | self._sources[index].fields(),
                "logprobs": self._logprobs(reply.logprobs),
                "finish_reason": self._reason(reply.finish_reason),
                **report(reply.conflicts),
                **explained_choice(self._finishes[index], self._request.n),
            }
            for index, reply in enumerate(map(Reply.from_events, self._events))
        ]
        body = {"object": "chat.completion", "choices": choices, "usage": self._usage()}
        return self._head | body | self._report()

    def feed(self, choice: int, event: ReplyEvent) -> Iterator[Json]:
        if isinstance(event, Event) and not self._request.stream:
            self._events[choice].append(event)
        self._sources[choice].hear(event)
        match event:
            case Begin():
                yield self._delta(choice, self._role(choice) | {"content": self._echo or None})
            case ReasoningDelta() if self._request.shows_reasoning:
                yield self._delta(choice, _reasoning(event.text))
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

    def _empty_chunk(self) -> Json | None:
        choice = next((n for n in range(self._request.n) if n not in self._finishes), None)
        return None if choice is None else self._delta(choice, self._role(choice))

    def _role(self, choice: int) -> Json:
        """In a choice's first chunk, where clients look for it. SDKs would join two into one."""
        is_first = choice not in self._has_role
        self._has_role.add(choice)
        return {"role": "assistant"} if is_first else {}

    def _finish(self, choice: int, finish: Finish) -> Iterator[Json]:
        self._finishes[choice] = finish
        if finish.refusal:
            self._has_output.add(choice)
            yield self._delta(choice, {"refusal": finish.refusal})
        if sources := self._sources[choice].fields():
            yield self._delta(choice, sources)
        last = {} if choice in self._has_output else {"content": ""}
        reason = self._reason(finish.reason)
        about = report(finish.conflicts) | explained_choice(finish, self._request.n)
        chunk = self._delta(choice, last, finish_reason=reason, **about)
        yield chunk | (self._report() if len(self._finishes) == self._request.n else {})

    def _report(self) -> Json:
        finishes = [self._finishes[index] for index in range(self._request.n)]
        return report(*(finish.conflicts for finish in finishes)) | explained(*finishes)

    def _total(self) -> Usage:
        return reduce(Usage.plus, (finish.usage for finish in self._finishes.values()))

    def _new_call(self, choice: int, call: ToolCall) -> Json:
        self._has_output.add(choice)
        self._calls[choice] += 1
        return self._call_delta(choice, self._tool_call(call))

    def _call_delta(self, choice: int, call: Json) -> Json:
        if self._request.functions:
            return self._delta(choice, {"function_call": call["function"]})
        return self._delta(choice, {"tool_calls": [{"index": self._calls[choice] - 1} | call]})

    def _delta(self, index: int, delta: Json, **choice: Any) -> Json:
        blank = {"index": index, "delta": delta, "logprobs": None, "finish_reason": None}
        return self._chunk([blank | choice])

    def _message(self, reply: Reply, skill_reads: list[Json]) -> Json:
        calls = reply.message.tool_calls
        content = self._echo + reply.message.text or (None if calls or reply.refusal else "")
        message: Json = {"role": "assistant", "content": content, "refusal": reply.refusal}
        if reply.message.reasoning and self._request.shows_reasoning:
            message |= _reasoning(reply.message.reasoning)
        if skill_reads:
            message["skill_reads"] = skill_reads
        if calls and self._request.functions:
            message["function_call"] = _function(calls[0])
        elif calls:
            message["tool_calls"] = [self._tool_call(call) for call in calls]
        return message

    def _tool_call(self, call: ToolCall) -> Json:
        if call.name not in self._custom_names:
            return {"id": call.id, "type": "function", "function": _function(call)}
        kind = {} if self._is_stream_helper else {"type": "custom"}
        return {"id": call.id, **kind, "custom": {"name": call.name, "input": _input(call)}}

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


def _input(call: ToolCall) -> str:
    """Without masks, a model may have written any arguments."""
    with suppress(ValueError, LookupError, TypeError):
        return as_text(json.loads(call.arguments)[INPUT])
    return call.arguments


def _reasoning(text: str) -> Json:
    """Under DeepSeek's name and under vLLM's, since a client reads only one."""
    return {"reasoning_content": text, "reasoning": text}
