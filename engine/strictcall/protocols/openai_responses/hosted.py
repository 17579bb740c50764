"""OpenAI's web search, which also opens pages, and its code interpreter."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from strictcall.conversation import (
    Content,
    HostedChoice,
    HostedKind,
    Json,
    Media,
    Page,
    ToolCall,
    content_of,
    pages_text,
    result_content,
)
from strictcall.events import HostedResult
from strictcall.media.encoded import to_data_url
from strictcall.protocols.common.hosted import Domains, argument_of, hints, hosted_call, unmet
from strictcall.protocols.common.parts import read_image
from strictcall.protocols.common.wire import Wire, parsed

SEARCH_CALL, CODE_CALL = "web_search_call", "code_interpreter_call"
_CONTAINER = "cntr_mcp"  # the key's session with the MCP server
_HINTS = ("user_location", "search_context_size", "search_content_types", "image_settings")
_HARMLESS = ("type", "allowed_callers")
_NOT_KEPT = "The call ended, but its result is no longer in the conversation."


class Filters(Wire):
    allowed_domains: Domains = []
    blocked_domains: Domains = []


class WebSearch(Wire):
    filters: Filters = Filters()
    external_web_access: bool = True


class Container(Wire):
    file_ids: list[str] = []
    network_policy: Json = {}


class CodeInterpreter(Wire):
    container: str | Container = Container()


class Output(Wire):
    type: str = ""
    url: str = ""
    title: str = ""
    snippet: str = ""
    logs: str = ""


class Action(Wire):
    type: str = "search"
    query: str = ""
    queries: list[str] = []
    url: str = ""
    sources: list[Output] | None = None


class Call(Wire):
    id: str = ""
    status: str = ""
    action: Action = Action()
    code: str = ""
    results: list[Output] | None = None
    outputs: list[Output] | None = None


def kinds_of(tool_type: str) -> list[HostedKind]:
    """The tool that a type asks for, and then any that comes with it."""
    if tool_type.startswith("web_search"):
        return ["web_search", "web_fetch"]
    return ["code_execution"] if tool_type == "code_interpreter" else []


def hosted_choices(entry: Json, at: str) -> list[HostedChoice]:
    """Of a tool whose type has kinds."""
    if entry["type"] == "code_interpreter":
        return [_code_choice(parsed(CodeInterpreter, entry, at))]
    tool = parsed(WebSearch, entry, at)
    search = HostedChoice(
        "web_search",
        entry["type"],
        allowed_domains=tool.filters.allowed_domains,
        blocked_domains=tool.filters.blocked_domains,
        offline_field="" if tool.external_web_access else "external_web_access",
        unmet=unmet(tool, (*_HARMLESS, *_HINTS)) + [f"filters.{n}" for n in unmet(tool.filters)],
        hints=hints(tool, _HINTS),
    )
    return [search, replace(search, kind="web_fetch", is_implied=True, hints=())]


def _code_choice(tool: CodeInterpreter) -> HostedChoice:
    given, names = tool.container, unmet(tool, _HARMLESS)
    if isinstance(given, str):
        names += [] if given in ("auto", _CONTAINER) else ["container"]
        given = Container()
    names += [f"container.{name}" for name in unmet(given, (*_HARMLESS, "memory_limit"))]
    names += ["container.file_ids"] if given.file_ids else []
    # A tool that reaches no network keeps to any policy for one.
    offline_field = "container.network_policy" if given.network_policy else ""
    return HostedChoice(
        "code_execution",
        "code_interpreter",
        offline_field=offline_field,
        unmet=names,
        hints=[f"container.{name}" for name in hints(given, ["memory_limit"])],
    )


def as_item(done: HostedResult) -> tuple[str, Json]:
    """Its type and fields. It has the result whatever `include` says, to be whole as history."""
    argument, status = argument_of(done), {"status": "failed" if done.is_error else "completed"}
    if done.kind == "code_execution":
        return CODE_CALL, status | {
            "code": argument,
            "container_id": _CONTAINER,
            "outputs": list(map(_code_output, done.texts_and_images)),
        }
    action: Json = {"type": "open_page", "url": argument}
    if done.kind == "web_search":
        sources = [{"type": "url", "url": page.url} for page in done.pages if page.url]
        action = {"type": "search", "query": argument, "queries": [argument], "sources": sources}
    is_list = done.kind == "web_search" and not done.is_error
    results = [
        {"type": "text_result", "url": one.url or None, "title": one.title, "snippet": one.text}
        for one in (done.pages if is_list else [Page("", "", done.result)])
    ]
    return SEARCH_CALL, status | {"action": action, "results": results}


def _code_output(part: str | Media) -> Json:
    if isinstance(part, str):
        return {"type": "logs", "logs": part}
    return {"type": "image", "url": to_data_url(part.data)}


def as_begun(item: Json) -> Json:
    ended = {"results": None} if item["type"] == SEARCH_CALL else {"code": "", "outputs": None}
    return item | ended | {"status": "in_progress"}


def steps(item: Json) -> Iterator[tuple[str, dict[str, Any]]]:
    """The events of an item between its being added and done."""
    yield f"{item['type']}.in_progress", {}
    if item["type"] == SEARCH_CALL:
        yield f"{SEARCH_CALL}.searching", {}
    else:
        yield f"{CODE_CALL}_code.delta", {"delta": item["code"]}
        yield f"{CODE_CALL}_code.done", {"code": item["code"]}
        yield f"{CODE_CALL}.interpreting", {}
    if item["status"] == "completed":
        yield f"{item['type']}.completed", {}


def read_item(item: Json, at: str) -> tuple[ToolCall, Content] | None:
    """The call and what the model read of it. None for what only OpenAI's own tools do."""
    if item["type"] not in (SEARCH_CALL, CODE_CALL):
        return None
    given = parsed(Call, item, at)
    action, outputs = given.action, given.results if given.outputs is None else given.outputs
    outputs = action.sources if outputs is None else outputs
    if item["type"] == SEARCH_CALL and any("image" in one.type for one in outputs or ()):
        return None
    pages = [Page(one.url, one.title, one.snippet or one.logs) for one in outputs or ()]
    content = content_of(
        read_image(one.url, at) if one.type == "image" else one.snippet or one.logs
        for one in outputs or ()
    )
    if item["type"] == CODE_CALL:
        call = hosted_call(given.id, "code_execution", given.code)
    elif action.type == "open_page":
        call = hosted_call(given.id, "web_fetch", action.url)
    elif action.type == "search":
        call = hosted_call(given.id, "web_search", "; ".join(action.queries) or action.query)
        content = pages_text(pages)
    else:
        return None
    return call, result_content(_NOT_KEPT if outputs is None else content, given.status == "failed")
