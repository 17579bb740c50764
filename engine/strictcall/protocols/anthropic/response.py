"""Messages, stream events and errors in Anthropic's shapes."""

from __future__ import annotations

import json
import secrets
from collections.abc import Collection, Iterator
from typing import Any

from strictcall.conversation import Json, Media, ToolCall, Usage
from strictcall.errors import ContextLengthError, StrictcallError
from strictcall.events import (
    ArgumentsDelta,
    Begin,
    CallBegin,
    Compacted,
    Finish,
    HostedResult,
    McpResult,
    Pause,
    ReasoningDelta,
    ReplyEvent,
    SkillRead,
    TextDelta,
    ToolsFound,
)
from strictcall.media.encoded import to_base64
from strictcall.media.formats import type_of
from strictcall.protocols.anthropic.hosted import request_counts, result_content, server_call
from strictcall.protocols.anthropic.messages import BlockReader
from strictcall.protocols.anthropic.request import MessagesRequest, NoThreadsError
from strictcall.protocols.anthropic.skills import EDITOR_RESULT, as_view
from strictcall.protocols.anthropic.toolsets import as_member_call
from strictcall.protocols.common.conflicts import report
from strictcall.protocols.common.explanation import explained
from strictcall.protocols.common.wire import encode_reasoning
from strictcall.protocols.renderer import Dumps, NamedEventRenderer

# For each kind of block that grows: its deltas' type, and their field.
_DELTAS = {
    "text": ("text_delta", "text"),
    "thinking": ("thinking_delta", "thinking"),
    "tool_use": ("input_json_delta", "partial_json"),
}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


def error_body(error: StrictcallError) -> Json:
    message = str(error)
    if isinstance(error, ContextLengthError):  # agents look for these words
        counts = f"{error.prompt_tokens} tokens > {error.context_length - 1} maximum"
        message = f"prompt is too long: {counts} (the context is {error.context_length})"
    default = "invalid_request_error" if error.status < 500 else "api_error"
    kind = _ERROR_TYPES.get(error.status, default)
    details = {"details": {"error_code": error.code}} if isinstance(error, NoThreadsError) else {}
    return {"type": "error", "error": {"type": kind, "message": message, **details}}


class MessagesRenderer(NamedEventRenderer):
    """The content blocks that are done, and the one that is still open."""

    def __init__(
        self, request: MessagesRequest, model: str, toolsets: Collection[str] = ()
    ) -> None:
        self._request, self._toolsets = request, toolsets
        self._hides_thinking = bool(request.thinking and request.thinking.display == "omitted")
        self._head: Json = {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "stop_reason": None,
            "stop_sequence": None,
        }
        self._content: list[Json] = []
        self._index = -1  # of the newest block in the stream, where one that is left out counts too
        self._open: Json | None = None
        self._pieces: list[str] = []
        self._hosted: list[HostedResult] = []

    def whole(self) -> Json:
        return self._head | {"content": list(self._content)}

    def keep_alive(self, dumps: Dumps = json.dumps) -> str:
        """SDKs drop a ping, so an open block gets an empty delta too."""
        chunks: list[Json] = [{"type": "ping"}]
        if self._open and (delta := _DELTAS.get(self._open["type"])):
            chunks.append(self._delta(delta[0], **{delta[1]: ""}))
        return "".join(self.encode(chunk, dumps) for chunk in chunks)

    def failure(self, error: StrictcallError) -> str:
        return self.encode(error_body(error))

    def feed(self, choice: int, event: ReplyEvent) -> Iterator[Json]:
        if isinstance(event, Begin | Finish) and "usage" not in self._head:
            self._head["usage"] = self._usage(event.usage, is_final=False)
            yield {"type": "message_start", "message": self.whole()}
        yield from self._chunks(event)

    def _chunks(self, event: ReplyEvent) -> Iterator[Json]:
        match event:
            case ReasoningDelta() if self._request.thinking:  # else the first block must be text
                yield from self._start("thinking", thinking="", signature="")
                self._pieces.append(event.text)
                if not self._hides_thinking:
                    yield self._delta("thinking_delta", thinking=event.text)
            case TextDelta():
                yield from self._text(event.text)
            case CallBegin():
                yield from self._start("tool_use", id=event.id, name=event.name, input={})
            case ArgumentsDelta():
                yield self._input(event.text)
            case ToolCall() if event.name in self._toolsets:
                call, fields = as_member_call(event)
                yield from self._use("tool_use", call, name=call.name, **fields)
            case ToolCall():
                yield from self._use("tool_use", event, name=event.name)
            case HostedResult():
                self._hosted.append(event)
                call = server_call(event)
                yield from self._use("server_tool_use", call, name=event.kind)
                yield from self._result(f"{event.kind}_tool_result", call, result_content(event))
            case McpResult():
                yield from self._use(
                    "mcp_tool_use", event.call, name=event.name, server_name=event.label
                )
                content = list(map(_mcp_block, event.texts_and_images))
                yield from self._result(
                    "mcp_tool_result", event.call, content, is_error=event.is_error
                )
            case ToolsFound():
                yield from self._use("server_tool_use", event.call, name=self._request.search_name)
                names = [{"type": "tool_reference", "tool_name": t.name} for t in event.found]
                found = {"type": "tool_search_tool_search_result", "tool_references": names}
                yield from self._result("tool_search_tool_result", event.call, found)
            case SkillRead():
                view, viewed = as_view(event)
                yield from self._use("server_tool_use", view, name=view.name)
                yield from self._result(EDITOR_RESULT, view, viewed)
            case Finish() | Pause():
                yield from self._finish(event)

    def _about(self, kind: str, **fields: Any) -> Json:
        return {"type": f"content_block_{kind}", "index": self._index, **fields}

    def _delta(self, kind: str, **fields: str | None) -> Json:
        return self._about("delta", delta={"type": kind, **fields})

    def _text(self, text: str) -> Iterator[Json]:
        yield from self._start("text", text="")
        self._pieces.append(text)
        yield self._delta("text_delta", text=text)

    def _input(self, text: str) -> Json:
        self._pieces.append(text)
        return self._delta("input_json_delta", partial_json=text)

    def _start(self, kind: str, **fields: Any) -> Iterator[Json]:
        if not self._open or self._open["type"] != kind:
            yield from self._close()
            self._open, self._pieces = {"type": kind, **fields}, []
            self._index += 1
            yield self._about("start", content_block=self._open)

    def _close(self) -> Iterator[Json]:
        if block := self._open:
            text, self._open = "".join(self._pieces), None
            if block["type"] == "thinking":
                # Thinking that is not shown comes back to us in the signature.
                shown, hidden = ("", text) if self._hides_thinking else (text, "")
                block = block | {"thinking": shown, "signature": encode_reasoning(hidden)}
                yield self._delta("signature_delta", signature=block["signature"])
            elif block["type"] == "text":
                block = block | {"text": text}
            elif "input" in block:
                block = block | {"input": json.loads(text)}
            yield self._about("stop")
            self._content.append(block)

    def _use(self, kind: str, call: ToolCall, **fields: Any) -> Iterator[Json]:
        yield from self._start(kind, id=call.id, **fields, input={})
        if not self._pieces:
            yield self._input(call.arguments)
        yield from self._close()

    def _result(self, kind: str, call: ToolCall, content: Any, **fields: Any) -> Iterator[Json]:
        yield from self._start(kind, tool_use_id=call.id, content=content, **fields)
        yield from self._close()

    def _finish(self, end: Finish | Pause) -> Iterator[Json]:
        unfinished = []
        if self._open and "input" in self._open:  # an eager call that was cut or declined
            self._open, unfinished = None, [self._about("stop", incomplete=True)]
        yield from self._close()
        delta: Json = {"stop_reason": _stop_reason(end), "stop_sequence": None}
        if isinstance(end, Finish) and delta["stop_reason"] == "stop_sequence":
            delta["stop_sequence"] = end.stop_string
        if isinstance(end, Finish) and end.refusal:
            # As text too, since only the content comes back as history.
            yield from self._text(end.refusal)
            yield from self._close()
        # Last, since an SDK that then removes the block would renumber those after it.
        yield from unfinished
        usage = self._usage(end.usage) | request_counts(self._hosted)
        totals = {"usage": usage} | report(end.conflicts) | explained(end)
        yield from self._stop(delta, totals)

    def _usage(self, usage: Usage, is_final: bool = True) -> Json:
        """The size of the context is that of the last iteration, and not the sum."""
        each = [{"type": "message"} | _counts(one) for one in usage.rounds or [usage]]
        return _totals(usage) | ({"iterations": each} if is_final else {})

    def _stop(self, delta: Json, totals: Json) -> Iterator[Json]:
        self._head |= delta | totals
        yield {"type": "message_delta", "delta": delta, **totals}
        yield {"type": "message_stop"}


class WarmUpRenderer(MessagesRenderer):
    """For `max_tokens: 0`, whose one token is never shown."""

    def _chunks(self, event: ReplyEvent) -> Iterator[Json]:
        if isinstance(event, Finish | Pause):
            delta = {"stop_reason": "max_tokens", "stop_sequence": None}
            read = Usage(event.usage.prompt_tokens, cached_tokens=event.usage.cached_tokens)
            usage = self._usage(read)
            yield from self._stop(delta, {"usage": usage} | explained(event))


class SummaryRenderer(MessagesRenderer):
    """For `compaction`, whose reply is one block that holds the whole summary."""

    def __init__(self, request: MessagesRequest, model: str) -> None:
        super().__init__(request, model)
        # The client drops the messages that changed its tools, so the block must carry the changes.
        (reader := BlockReader()).read(request.system, request.messages)
        self._tool_changes = list(reader.tool_changes.values())
        self._summary: str | None = None  # null tells the client that nothing replaces its history

    def _usage(self, usage: Usage, is_final: bool = True) -> Json:
        """Anthropic counts a compaction only in `iterations`, and clients add that to the rest."""
        each = [{"type": "compaction"} | _counts(usage)]
        return _totals(Usage(0)) | ({"iterations": each} if is_final else {})

    def _chunks(self, event: ReplyEvent) -> Iterator[Json]:
        if isinstance(event, Compacted):
            self._summary = event.summary
        elif isinstance(event, Finish | Pause):
            summary, reason = self._summary, _stop_reason(event)
            changes = {"tool_changes": self._tool_changes} if summary and self._tool_changes else {}
            yield from self._start("compaction", content=None, **changes)
            yield self._delta("compaction_delta", content=summary)
            self._open = {"type": "compaction", "content": summary, **changes}
            yield from self._close()
            delta = {"stop_reason": "compaction" if summary else reason, "stop_sequence": None}
            yield from self._stop(delta, {"usage": self._usage(event.usage)} | explained(event))


def renderer_for(
    request: MessagesRequest, model: str, toolsets: Collection[str] = ()
) -> MessagesRenderer:
    if request.max_tokens == 0:
        return WarmUpRenderer(request, model)
    if request.compaction:
        return SummaryRenderer(request, model)
    return MessagesRenderer(request, model, toolsets)


def _mcp_block(part: str | Media) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    source = {"type": "base64", "media_type": type_of(part.data), "data": to_base64(part.data)}
    return {"type": "image", "source": source}


def _stop_reason(finish: Finish | Pause) -> str:
    if isinstance(finish, Pause):
        return "pause_turn"
    if finish.reason == "refusal":
        return "schema_enforcement_failed"
    if finish.reason == "length":
        return "model_context_window_exceeded" if finish.is_context_full else "max_tokens"
    if finish.reason == "tool_calls":
        return "tool_use"
    return "stop_sequence" if finish.stop_string else "end_turn"


def _totals(usage: Usage) -> Json:
    return _counts(usage) | {"output_tokens_details": {"thinking_tokens": usage.reasoning_tokens}}


def _counts(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion_tokens,
    }
