"""A response, and the typed events that build it."""

from __future__ import annotations

import json
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from strictcall.conversation import Json, McpTool, Tool, ToolCall, Usage
from strictcall.errors import FailedAfterExecutionError, StorageError, StrictcallError
from strictcall.events import (
    ApprovalRequest,
    ArgumentsDelta,
    Begin,
    CallBegin,
    Finish,
    McpResult,
    ReasoningDelta,
    ReplyEvent,
    SkillRead,
    TextDelta,
    ToolsFound,
    ToolsListed,
)
from strictcall.protocols.common.conflicts import report
from strictcall.protocols.common.openai import error_body, logprob_entry
from strictcall.protocols.common.partial_json import PartialJson
from strictcall.protocols.common.wire import encode_reasoning
from strictcall.protocols.openai_responses.request import ResponsesRequest
from strictcall.protocols.openai_responses.skills import as_shell_items
from strictcall.protocols.openai_responses.tools import Declared, Toolbox
from strictcall.protocols.renderer import NamedEventRenderer
from strictcall_grammars.schema.text_input import INPUT

_ECHOED = (
    *("instructions", "previous_response_id", "store", "parallel_tool_calls", "max_tool_calls"),
    *("metadata", "truncation", "max_output_tokens", "temperature", "top_p", "top_logprobs"),
)
_SECRETS = ("headers", "authorization")
# For each kind of item that grows: its id's prefix, its events' stem, and the field that grows.
_GROWING = {
    "message": ("msg", "output_text", "text"),
    "reasoning": ("rs", "reasoning_text", "text"),
    "function_call": ("fc", "function_call_arguments", "arguments"),
    "custom_tool_call": ("ctc", "custom_tool_call_input", INPUT),
}


class ResponsesRenderer(NamedEventRenderer):
    """The output items that are done, and the one that is still growing."""

    def __init__(
        self, request: ResponsesRequest, toolbox: Toolbox, model: str, save: Callable[[Json], bool]
    ) -> None:
        """`save` stores the finished response, and tells whether there was room for it."""
        self._save, self.is_stored, self._is_kept = save, request.store, False
        self._request, self._declared, self._key = request, toolbox.declared, secrets.token_hex(16)
        echoed = request.model_dump(
            include={"tool_choice", "text", "reasoning"}, by_alias=True, exclude_unset=True
        )
        self._head: Json = {
            "id": f"resp_{self._key}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "status": "in_progress",
            **dict.fromkeys(["error", "incomplete_details", "usage"]),
            **{name: getattr(request, name) for name in _ECHOED},
            "tools": [{k: v for k, v in t.items() if k not in _SECRETS} for t in request.tools],
            "tool_choice": "auto",
            "text": {"format": {"type": "text"}},
            **echoed,
        }
        self._output: list[Json] = []
        self._index = -1  # of the newest item in the stream, where one that is left out counts too
        self._numbers, self._has_begun = count(), False
        self._open: Json | None = None  # the item that is growing
        self._pieces: list[str] = []
        self._logprobs: list[Json] = []
        self._input = PartialJson()

    def whole(self) -> Json:
        return self._head | {"output": list(self._output)}

    def feed(self, choice: int, event: ReplyEvent) -> Iterator[Json]:
        yield from self._begin()
        match event:
            case ReasoningDelta():
                yield from self._start("reasoning", summary=[], content=[])
                yield self._grow(event.text)
            case TextDelta():
                yield from self._start("message", role="assistant", content=[])
                logprobs = list(map(logprob_entry, event.logprobs))
                self._logprobs += logprobs
                yield self._grow(event.text) | {"logprobs": logprobs}
            case CallBegin():
                yield from self._start_call(event.id, event.name)
            case ArgumentsDelta() if self._open and self._open["type"] == "custom_tool_call":
                yield from (self._grow(scalar.value) for scalar in self._input.feed(event.text))
            case ArgumentsDelta():
                yield self._grow(event.text)
            case ToolCall():
                yield from self._call(event)
            case Finish():
                yield from self._finish(event)
            case ToolsListed() | ApprovalRequest() | McpResult() | ToolsFound():
                yield from self._close()
                yield from self._loop_items(event)
            case SkillRead():
                yield from self._close()
                for kind, prefix, fields in as_shell_items(event):
                    item = self._item(kind, prefix, **fields)
                    yield from (self._added(item), self._done(item))
            case Begin():
                pass

    def failure(self, error: StrictcallError) -> str:
        detail = error_body(error)["error"] | {"code": error.code or "server_error"}
        chunks = list(self._begin())
        # A response's own error has one of a few codes, which a typed client checks.
        code = "server_error" if isinstance(error, FailedAfterExecutionError) else detail["code"]
        self._head |= {"status": "failed", "error": detail | {"code": code}}
        # The client has the ids of these items, and may refer to them in its next request.
        if (item := self._open) and "content" in item:
            part = self._part(item, "".join(self._pieces))
            self._output.append(item | {"status": "incomplete", "content": [part]})
        with suppress(StorageError):
            self._keep()
        # SDKs raise on the nested error. Codex reads the failed response.
        chunks.append(self._event("failed", response=self.whole()))
        chunks.append(self._event("") | detail | {"type": "error", "error": detail})
        return "".join(map(self.encode, chunks))

    def _keep(self) -> None:
        """Once, since a client that leaves at the last event has not made the response fail."""
        if self.is_stored and not self._is_kept:
            self._head["store"] = False
            self._head["store"] = self._is_kept = self._save(self.whole() | {"store": True})

    def _event(self, kind: str, **fields: Any) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}

    def _about(self, item: Json, kind: str, **fields: Any) -> Json:
        place = {"content_index": 0} if "content" in item else {}
        return self._event(kind, item_id=item["id"], output_index=self._index, **place | fields)

    def _begin(self) -> Iterator[Json]:
        if not self._has_begun:
            self._has_begun = True
            yield from (self._event(k, response=self.whole()) for k in ("created", "in_progress"))

    def _item(self, kind: str, prefix: str, **fields: Any) -> Json:
        return {"type": kind, "id": f"{prefix}_{self._key}_{len(self._output)}", **fields}

    def _added(self, item: Json) -> Json:
        self._index += 1
        return self._event("output_item.added", output_index=self._index, item=item)

    def _done(self, item: Json) -> Json:
        self._output.append(item)
        return self._event("output_item.done", output_index=self._index, item=item)

    def _part(self, item: Json, text: str) -> Json:
        if item["type"] == "reasoning":
            return {"type": "reasoning_text", "text": text}
        return {
            "type": "output_text",
            "text": text,
            "annotations": [],
            "logprobs": [*self._logprobs],
        }

    def _start(self, kind: str, **fields: Any) -> Iterator[Json]:
        if self._open and self._open["type"] == kind:
            return
        yield from self._close()
        self._open = item = self._item(kind, _GROWING[kind][0], status="in_progress", **fields)
        self._pieces, self._logprobs, self._input = [], [], PartialJson()
        yield self._added(item)
        if "content" in item:
            yield self._about(item, "content_part.added", part=self._part(item, ""))

    def _grow(self, text: str) -> Json:
        assert self._open
        self._pieces.append(text)
        return self._about(self._open, f"{_GROWING[self._open['type']][1]}.delta", delta=text)

    def _close(self, status: str = "completed") -> Iterator[Json]:
        item, self._open = self._open, None
        # Clients run a call once it is done, so one that was cut never is, and is left out.
        if item is None or (status == "incomplete" and "call_id" in item):
            return
        (_, stem, field), text = _GROWING[item["type"]], "".join(self._pieces)
        if "content" not in item:
            yield self._about(item, f"{stem}.done", name=item["name"], **{field: text})
            yield self._done(item | {"status": status, field: text})
            return
        part, is_text = self._part(item, text), item["type"] == "message"
        more = {"logprobs": self._logprobs} if is_text else {}
        yield self._about(item, f"{stem}.done", text=text, **more)
        yield self._about(item, "content_part.done", part=part)
        if not is_text and "reasoning.encrypted_content" in self._request.include:
            item = item | {"encrypted_content": encode_reasoning(text)}
        yield self._done(item | {"status": status, "content": [part]})

    def _known_as(self, name: str) -> Declared:
        return self._declared.get(name) or Declared("function", name)

    def _start_call(self, call_id: str, name: str) -> Iterator[Json]:
        tool = self._known_as(name)
        kind = "custom_tool_call" if tool.type == "custom" else "function_call"
        fields = {_GROWING[kind][2]: ""} | ({"namespace": tool.namespace} if tool.namespace else {})
        yield from self._start(kind, call_id=call_id, name=tool.name, **fields)

    def _call(self, call: ToolCall) -> Iterator[Json]:
        kind = self._known_as(call.name).type
        if kind == "tool_search":
            yield from self._close()
            item = self._search_call(call, "client")
            yield from (self._added(item), self._done(item))
            return
        yield from self._start_call(call.id, call.name)
        text = call.arguments
        if kind == "custom":
            given = json.loads(text)  # without masks, it may be of any shape
            text = given[INPUT] if isinstance(given, dict) and INPUT in given else text
        if rest := str(text)[sum(map(len, self._pieces)) :]:
            yield self._grow(rest)
        yield from self._close()

    def _search_call(self, call: ToolCall, execution: str) -> Json:
        fields = {"call_id": call.id, "execution": execution, "status": "completed"}
        return self._item("tool_search_call", "ts", arguments=json.loads(call.arguments), **fields)

    def _loop_items(
        self, event: ToolsListed | ApprovalRequest | McpResult | ToolsFound
    ) -> Iterator[Json]:
        if isinstance(event, ToolsFound):
            item = self._search_call(event.call, "server")
            yield from (self._added(item), self._done(item))
            shared = {key: item[key] for key in ("call_id", "execution", "status")}
            tools = list(map(_definition, event.found))
            item = self._item("tool_search_output", "tso", tools=tools, **shared)
            yield self._added(item)
        elif isinstance(event, ApprovalRequest):
            tool = {"server_label": event.tool.label, "name": event.tool.name}
            item = self._item("mcp_approval_request", "", arguments=event.call.arguments, **tool)
            item["id"] = event.call.id
            yield self._added(item)
        elif isinstance(event, ToolsListed):
            item = self._item("mcp_list_tools", "mcpl", server_label=event.label, tools=[])
            yield from (self._added(item), self._about(item, "mcp_list_tools.in_progress"))
            yield self._about(item, "mcp_list_tools.completed")
            item = item | {"tools": list(map(_listed, event.tools))}
        else:
            arguments, status = event.call.arguments, "failed" if event.is_error else "completed"
            item = self._item("mcp_call", "mcp", server_label=event.label, name=event.name)
            item["approval_request_id"] = event.call.id if event.was_approved else None
            yield self._added(item | {"arguments": "", "status": "in_progress"})
            yield self._about(item, "mcp_call.in_progress")
            yield self._about(item, "mcp_call_arguments.delta", delta=arguments)
            yield self._about(item, "mcp_call_arguments.done", arguments=arguments)
            yield self._about(item, f"mcp_call.{status}")
            item |= {"error": _call_error(event)} if event.is_error else {"output": event.result}
            item |= {"arguments": arguments, "status": status}
        yield self._done(item)

    def _refuse(self, words: str) -> Iterator[Json]:
        item, is_json = self._open, self._request.text.format.type != "text"
        if item and item["type"] == "message" and is_json:
            # SDKs parse an answer once it is done, so one that was broken off never is.
            self._open, place = None, 1
        else:
            yield from self._close("incomplete" if item and "call_id" in item else "completed")
            item = self._item("message", "msg", status="in_progress", role="assistant", content=[])
            place = 0
            yield self._added(item)
        part = {"type": "refusal", "refusal": words}
        about = partial(self._about, item, content_index=place)
        yield about("content_part.added", part=part | {"refusal": ""})
        yield about("refusal.delta", delta=words)
        yield about("refusal.done", refusal=words)
        yield about("content_part.done", part=part)
        yield self._done(item | {"status": "completed", "content": [part]})

    def _finish(self, finish: Finish) -> Iterator[Json]:
        cause = "max_output_tokens" if finish.reason == "length" else None
        if finish.refusal and self._open and "call_id" in self._open:
            cause = "content_filter"  # OpenAI's SDK won't complete a response with an open item
        status = "incomplete" if cause else "completed"
        yield from self._refuse(finish.refusal) if finish.refusal else self._close(status)
        self._head |= {"status": status, "usage": _usage(finish.usage)} | report(finish.conflicts)
        if cause:
            self._head["incomplete_details"] = {"reason": cause}
        else:
            self._head["completed_at"] = int(time.time())
        # Before the last event, since the client may go on from this response at once.
        self._keep()
        yield self._event(status, response=self.whole())


def _listed(tool: McpTool) -> Json:
    """Vercel's AI SDK refuses a null description."""
    described = {"description": tool.description} if tool.description is not None else {}
    annotations = {"read_only": tool.is_read_only}
    return {"name": tool.name, **described, "input_schema": tool.schema, "annotations": annotations}


def _call_error(done: McpResult) -> Json:
    if done.error_code is None:
        return {"type": "mcp_tool_execution_error", "content": done.result}
    return {"type": "mcp_protocol_error", "code": done.error_code, "message": done.result}


def _definition(tool: Tool) -> Json:
    fields = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", **fields, "strict": True, "defer_loading": True}


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }
