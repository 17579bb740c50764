"""A response, built from a reply's events."""

from __future__ import annotations

import json
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from strictcall.conversation import Json, McpTool, Sampling, Tool, ToolCall, Usage
from strictcall.errors import OverloadedError, StorageError, StrictcallError
from strictcall.events import (
    ApprovalRequest,
    ArgumentsDelta,
    Begin,
    CallBegin,
    Compacted,
    Finish,
    HostedResult,
    McpResult,
    ReasoningDelta,
    ReplyEvent,
    SkillRead,
    TextDelta,
    ToolsFound,
    ToolsListed,
)
from strictcall.protocols.common.conflicts import report
from strictcall.protocols.common.explanation import explained
from strictcall.protocols.common.hosted import citations, sources_of
from strictcall.protocols.common.openai import DONE, error_body, logprob_entry
from strictcall.protocols.common.partial_json import PartialJson
from strictcall.protocols.common.wire import encode_reasoning
from strictcall.protocols.openai_responses.echo import echoed, filled
from strictcall.protocols.openai_responses.fixed_tools import CALL_ITEMS, call_fields
from strictcall.protocols.openai_responses.hosted import CODE_CALL, SEARCH_CALL, as_item
from strictcall.protocols.openai_responses.request import Translation
from strictcall.protocols.openai_responses.skills import as_shell_items
from strictcall.protocols.openai_responses.stream import (
    GROWING_CALLS,
    Stream,
    content_part,
    summary_part,
)
from strictcall.protocols.openai_responses.tools import Declared
from strictcall.protocols.renderer import Dumps, NamedEventRenderer
from strictcall_grammars.schema import INPUT

_ID_PREFIXES = {
    **{"message": "msg", "reasoning": "rs", "compaction": "cmp"},
    **{"function_call": "fc", "custom_tool_call": "ctc", "apply_patch_call": "apc"},
    **{"shell_call": "sh", "shell_call_output": "sho", "local_shell_call": "lsh"},
    **{"tool_search_call": "ts", "tool_search_output": "tso", "computer_call": "cu"},
    **{"mcp_list_tools": "mcpl", "mcp_call": "mcp", "mcp_approval_request": "mcpr"},
    **{SEARCH_CALL: "ws", CODE_CALL: "ci"},
}


class ResponsesRenderer(NamedEventRenderer):
    """The output items that are done, and the one that is still growing."""

    def __init__(
        self,
        translation: Translation,
        *,
        model: str,
        sampling: Sampling,
        is_openai_sdk: bool,
        save: Callable[[Json], bool],
    ) -> None:
        """`save` stores the finished response, and tells whether there was room for it."""
        self._translation, self._request = translation, translation.request
        self._save, self.is_stored, self._is_kept = save, self._request.store, False
        self._key, self._has_summary = secrets.token_hex(16), bool(self._request.reasoning.summary)
        head = {"id": f"resp_{self._key}", "object": "response", "created_at": int(time.time())}
        head |= {"model": model, "status": "in_progress"}
        self._head = filled(head | echoed(self._request), sampling)
        self._stream, self._has_begun = Stream(is_openai_sdk, self._has_summary), False
        self._output: list[Json] = []
        self._open: Json | None = None  # the item that is growing
        self._pieces: list[str] = []
        self._logprobs: list[Json] = []
        self._input = PartialJson()
        self._hosted: list[HostedResult] = []

    def whole(self) -> Json:
        return self._stream.shown(self._response())

    def feed(self, choice: int, event: ReplyEvent) -> Iterator[Json]:
        yield from self._begin()
        match event:
            case ReasoningDelta() if self._request.include_reasoning:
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
            case Compacted():
                contents = self._translation.compaction_of(event.messages)
                yield from self._add("compaction", encrypted_content=contents)
            case HostedResult():
                kind, fields = as_item(event)
                yield from self._add(kind, **fields)
                self._hosted.append(event)
            case ToolsListed() | ApprovalRequest() | McpResult() | ToolsFound() | SkillRead():
                for kind, fields in _loop_items(event):
                    yield from self._add(kind, **fields)
            case Begin():
                pass

    def failure(self, error: StrictcallError) -> str:
        detail = error_body(error)["error"] | {"code": error.code or "server_error"}
        chunks = list(self._begin())
        # A response's own error has one of a few codes, which a typed client checks.
        code = error.code if isinstance(error, OverloadedError) else "server_error"
        self._head |= {"status": "failed", "error": detail | {"code": code}}
        # The client has the ids of these items, and may refer to them in its next request.
        if (item := self._open) and "content" in item:
            self._output.append(self._grown(item, "incomplete"))
        with suppress(StorageError):
            self._keep()
        # SDKs raise on the nested error. Codex reads the failed response.
        chunks.append(self._stream.event("") | detail | {"type": "error", "error": detail})
        chunks.append(self._stream.ending(self._response()))
        return "".join(map(self.encode, chunks)) + DONE

    def keep_alive(self, dumps: Dumps = json.dumps) -> str:
        if self._head["status"] != "in_progress":
            return ""
        chunks = list(self._begin()) or [self._stream.keep_alive(self._response(), self._open)]
        return "".join(self.encode(chunk, dumps) for chunk in chunks)

    def ending(self) -> str:
        return DONE

    def _response(self) -> Json:
        return self._head | {"output": list(self._output)}

    def _keep(self) -> None:
        """Once, since a client that leaves at the last event has not made the response fail."""
        if self.is_stored and not self._is_kept:
            self._head["store"] = False
            self._head["store"] = self._is_kept = self._save(self._response() | {"store": True})

    def _begin(self) -> Iterator[Json]:
        if not self._has_begun:
            self._has_begun = True
            yield from self._stream.beginning(self._response())

    def _item(self, kind: str, **fields: Any) -> Json:
        item_id = f"{_ID_PREFIXES[kind]}_{self._key}_{len(self._output)}"
        return {"type": kind, "id": item_id, **fields}

    def _add(self, kind: str, **fields: Any) -> Iterator[Json]:
        """An item that is whole at once."""
        yield from self._close()
        self._output.append(item := self._item(kind, **fields))
        yield from self._stream.whole(item)

    def _start(self, kind: str, **fields: Any) -> Iterator[Json]:
        if self._open and self._open["type"] == kind:
            return
        yield from self._close()
        self._open = item = self._item(kind, status="in_progress", **fields)
        self._pieces, self._logprobs, self._input = [], [], PartialJson()
        yield self._stream.added(item)
        if "content" in item:
            yield self._stream.part_added(item)

    def _grow(self, text: str) -> Json:
        assert self._open
        self._pieces.append(text)
        return self._stream.delta(self._open, text)

    def _grown(self, item: Json, status: str) -> Json:
        text, item = "".join(self._pieces), item | {"status": status}
        if item["type"] in GROWING_CALLS:
            return item | {GROWING_CALLS[item["type"]][1]: text}
        item["content"] = [content_part(item, text, self._logprobs)]
        if item["type"] == "reasoning":
            item["summary"] = [summary_part(text)] if self._has_summary else []
            if "reasoning.encrypted_content" in self._request.include:
                item["encrypted_content"] = encode_reasoning(text)
        else:
            cited = citations(text, sources_of(self._hosted))
            item["content"][0]["annotations"] = [{"type": "url_citation"} | one for one in cited]
        return item

    def _close(self, status: str = "completed") -> Iterator[Json]:
        item, self._open = self._open, None
        # Clients run a call once it is done, so one that was cut never is, and is left out.
        if item and not (status == "incomplete" and "call_id" in item):
            self._output.append(self._grown(item, status))
            yield from self._stream.closing(self._output[-1])

    def _known_as(self, name: str) -> Declared:
        return self._translation.declared.get(name) or Declared("function", name)

    def _start_call(self, call_id: str, name: str) -> Iterator[Json]:
        tool = self._known_as(name)
        kind = "custom_tool_call" if tool.type == "custom" else "function_call"
        fields = {GROWING_CALLS[kind][1]: ""}
        fields |= {"namespace": tool.namespace} if tool.namespace else {}
        yield from self._start(kind, call_id=call_id, name=tool.name, **fields)

    def _call(self, call: ToolCall) -> Iterator[Json]:
        kind = self._known_as(call.name).type
        if kind == "tool_search" or kind in CALL_ITEMS:
            fields = call_fields(call, kind) if kind in CALL_ITEMS else _search(call, "client")
            yield from self._add(CALL_ITEMS.get(kind, "tool_search_call"), **fields)
            return
        yield from self._start_call(call.id, call.name)
        text = call.arguments
        if kind == "custom":
            given = json.loads(text)  # without masks, it may be of any shape
            text = given[INPUT] if isinstance(given, dict) and INPUT in given else text
        if rest := str(text)[sum(map(len, self._pieces)) :]:
            yield self._grow(rest)
        yield from self._close()

    def _refuse(self, words: str) -> Iterator[Json]:
        item, part = self._open, {"type": "refusal", "refusal": words}
        fields = {"status": "completed", "role": "assistant", "content": [part]}
        if item and item["type"] == "message" and self._translation.has_answer_rule:
            # SDKs parse an answer once it is done, so one that was broken off never is.
            self._open = None
            self._output.append(item | fields)
            yield from self._stream.refusal(self._output[-1], 1)
        else:
            yield from self._close("incomplete" if item and "call_id" in item else "completed")
            yield from self._add("message", **fields)

    def _finish(self, finish: Finish) -> Iterator[Json]:
        cause = "max_output_tokens" if finish.reason == "length" else None
        if finish.refusal and self._open and "call_id" in self._open:
            cause = "content_filter"  # OpenAI's SDK won't complete a response with an open item
        status = "incomplete" if cause else "completed"
        yield from self._refuse(finish.refusal) if finish.refusal else self._close(status)
        self._head |= {"status": status, "usage": _usage(finish.usage)}
        self._head |= report(finish.conflicts)
        if cause:
            self._head["incomplete_details"] = {"reason": cause}
        else:
            self._head["completed_at"] = int(time.time())
        # Before the last event, since the client may go on from this response at once.
        self._keep()
        self._head |= explained(finish)  # which is never stored
        yield self._stream.ending(self._response())


class CompactionRenderer(ResponsesRenderer):
    """For `/responses/compact`, whose reply is a few fields of a response that only compacts."""

    def whole(self) -> Json:
        response = self._response()
        kept = {name: response[name] for name in ("id", "created_at", "output", "usage")}
        return kept | {"object": "response.compaction"}


def _loop_items(
    event: ToolsListed | ApprovalRequest | McpResult | ToolsFound | SkillRead,
) -> list[tuple[str, Json]]:
    """The type of each item that tells of it, and its other fields."""
    if isinstance(event, SkillRead):
        return as_shell_items(event)
    if isinstance(event, ToolsListed):
        tools = list(map(_listed, event.tools))
        return [("mcp_list_tools", {"server_label": event.label, "tools": tools})]
    if isinstance(event, ToolsFound):
        search = _search(event.call, "server")
        shared = {key: search[key] for key in ("call_id", "execution", "status")}
        found = shared | {"tools": list(map(_definition, event.found))}
        return [("tool_search_call", search), ("tool_search_output", found)]
    fields: Json = {"arguments": event.call.arguments}
    if isinstance(event, ApprovalRequest):
        fields |= {"id": event.call.id, "server_label": event.tool.label, "name": event.tool.name}
        return [("mcp_approval_request", fields)]
    fields |= {"server_label": event.label, "name": event.name}
    fields["approval_request_id"] = event.call.id if event.was_approved else None
    if event.is_error:
        return [("mcp_call", fields | {"status": "failed", "error": _call_error(event)})]
    return [("mcp_call", fields | {"status": "completed", "output": event.result})]


def _search(call: ToolCall, execution: str) -> Json:
    fields = {"call_id": call.id, "execution": execution, "status": "completed"}
    return fields | {"arguments": json.loads(call.arguments)}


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
