"""Anthropic's server tools: web search, web fetch and code execution."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import Field

from strictcall.conversation import (
    HOSTED_ARGUMENTS,
    HOSTED_FAULTS,
    HostedChoice,
    Json,
    Media,
    Page,
    ToolCall,
    pages_text,
    result_text,
)
from strictcall.events import HostedResult
from strictcall.media.encoded import read_file, to_base64
from strictcall.media.formats import PDF, type_of
from strictcall.protocols.common.hosted import Domains, argument_of, hints, unmet
from strictcall.protocols.common.wire import Wire, decode_reasoning, encode_reasoning, parsed

_HARMLESS = ("type", "name", "strict", "cache_control", "allowed_callers", "response_inclusion")
_HINTS = ("user_location", "citations", "use_cache")


class ServerTool(Wire):
    max_uses: int | None = Field(None, ge=0)
    allowed_domains: Domains = []
    blocked_domains: Domains = []
    max_content_tokens: int | None = Field(None, ge=1)
    defer_loading: bool = False


class Found(Wire):
    url: str = ""
    title: str = ""
    encrypted_content: str = ""


def hosted_choice(entry: Json, at: str) -> HostedChoice | None:
    """None for a tool that no MCP tool can stand for. A type is a name and a version."""
    name = str(entry.get("type")).rpartition("_")[0]
    kind = next((one for one in HOSTED_ARGUMENTS if one == name == entry.get("name", name)), None)
    if kind is None:
        return None
    tool = parsed(ServerTool, entry, at)
    return HostedChoice(
        kind,
        kind,
        max_uses=tool.max_uses,
        allowed_domains=tool.allowed_domains,
        blocked_domains=tool.blocked_domains,
        max_content_tokens=tool.max_content_tokens,
        is_deferred=tool.defer_loading,
        unmet=unmet(tool, (*_HARMLESS, *_HINTS)),
        hints=hints(tool, _HINTS),
    )


def server_call(done: HostedResult) -> ToolCall:
    """LiteLLM tells such a call from the client's own by the start of its id."""
    return replace(done.call, id=f"srvtoolu_{done.call.id}")


def result_content(done: HostedResult) -> Any:
    """Of the block whose type is the tool's name and `_tool_result`."""
    if done.kind == "code_execution" and not done.fault:
        out, error = ("", done.result) if done.is_error else (done.result, "")
        ending = {"stdout": out, "stderr": error, "return_code": int(done.is_error)}
        return {"type": "code_execution_result", **ending, "content": []}
    if done.is_error:
        usual = "url_not_accessible" if done.kind == "web_fetch" else "unavailable"
        is_known = done.kind != "code_execution"  # it has no code for a limit on uses
        code = done.fault if done.fault and is_known else usual
        return {"type": f"{done.kind}_tool_result_error", "error_code": code}
    if done.kind == "web_search":
        return list(map(_found, done.pages))
    source = {"type": "text", "media_type": "text/plain", "data": done.result}
    match done.content:
        case [Media(data=data)] if type_of(data) == PDF:
            source = {"type": "base64", "media_type": PDF, "data": to_base64(data)}
    document = {"type": "document", "source": source}
    return {"type": "web_fetch_result", "url": argument_of(done), "content": document}


def _found(page: Page) -> Json:
    """A page's text comes back to us in the field that clients return unread."""
    named = {"type": "web_search_result", "url": page.url, "title": page.title, "page_age": None}
    return named | {"encrypted_content": encode_reasoning(page.text)}


def read_hosted(kind: str, content: Any, at: str) -> str | Media | None:
    """What the model read, of content in a shape that `result_content` gives."""
    match content:
        case list() if kind == "web_search_tool_result":
            found = (parsed(Found, one, f"{at}[{n}]") for n, one in enumerate(content))
            return pages_text(
                [Page(one.url, one.title, decode_reasoning(one.encrypted_content)) for one in found]
            )
        case {
            "type": "web_fetch_result",
            "content": {"source": {"type": "text", "data": str(text)}},
        }:
            return text
        case {
            "type": "web_fetch_result",
            "content": {"source": {"type": "base64", "data": str(data)}},
        }:
            file = read_file(data, PDF, at)
            return file if isinstance(file, str) else replace(file, kind="file")
        case {"type": "code_execution_result", "return_code": 0, "stdout": str(text), "stderr": ""}:
            return text
        case {"type": "code_execution_result", "return_code": 1, "stdout": "", "stderr": str(text)}:
            return result_text(text, is_error=True)
        case {"error_code": str(code)} if code in HOSTED_FAULTS:
            return result_text(HOSTED_FAULTS[code], is_error=True)
    return None


def request_counts(results: Sequence[HostedResult]) -> Json:
    """For `usage`. As at Anthropic, a call that failed does not count."""
    kinds = [done.kind for done in results if not done.is_error]
    counts = {f"{kind}_requests": kinds.count(kind) for kind in ("web_search", "web_fetch")}
    return {"server_tool_use": counts} if results else {}
