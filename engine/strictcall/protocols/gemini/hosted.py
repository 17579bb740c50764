"""Gemini's Google Search, URL context and code execution."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pydantic.alias_generators import to_snake

from strictcall.conversation import HostedChoice, HostedKind, Json, ToolCall
from strictcall.events import HostedResult
from strictcall.protocols.common.hosted import (
    Domains,
    argument_of,
    hints,
    hosted_call,
    sources_of,
    unmet,
)
from strictcall.protocols.common.wire import parsed
from strictcall.protocols.gemini.protobuf import Proto

HOSTED_KINDS: dict[str, HostedKind] = {
    **dict.fromkeys(["google_search", "google_search_retrieval"], "web_search"),
    "url_context": "web_fetch",
    "code_execution": "code_execution",
}
_SEARCH, _FETCH = "GOOGLE_SEARCH_WEB", "URL_CONTEXT"
_HINTS = ("dynamicRetrievalConfig", "dynamic_retrieval_config")


class Settings(Proto):
    exclude_domains: Domains = []


def hosted_choices(entries: Sequence[Proto]) -> tuple[list[HostedChoice], list[str]]:
    """Also the names of the tools that no MCP tool can stand for."""
    choices, others = [], []
    for index, entry in enumerate(entries):
        for name, given in (entry.model_extra or {}).items():
            if not (kind := HOSTED_KINDS.get(to_snake(name))):
                others.append(name)
                continue
            settings = parsed(Settings, given, f"tools[{index}].{name}")
            choice = HostedChoice(
                kind,
                name,
                blocked_domains=settings.exclude_domains,
                unmet=unmet(settings, _HINTS),
                hints=hints(settings, _HINTS),
            )
            choices.append(choice)
    return choices, others


def as_parts(done: HostedResult, shows_invocations: bool) -> Iterator[Json]:
    about, argument = {"id": done.call.id}, argument_of(done)
    if done.kind == "code_execution":
        outcome = "OUTCOME_FAILED" if done.is_error else "OUTCOME_OK"
        yield {"executableCode": about | {"language": "PYTHON", "code": argument}}
        yield {"codeExecutionResult": about | {"outcome": outcome, "output": done.result}}
    elif shows_invocations:
        tool, field = (_SEARCH, "queries") if done.kind == "web_search" else (_FETCH, "urls")
        response = {"error" if done.is_error else "output": done.result}
        yield {"toolCall": about | {"toolType": tool, "args": {field: [argument]}}}
        yield {"toolResponse": about | {"toolType": tool, "response": response}}


def as_hosted_call(call_id: str, tool_type: str, args: Json) -> ToolCall | None:
    """The call that a `toolCall` from `as_parts` stands for."""
    match args:
        case {"queries": [query]} if tool_type == _SEARCH:
            return hosted_call(call_id, "web_search", query)
        case {"urls": [url]} if tool_type == _FETCH:
            return hosted_call(call_id, "web_fetch", url)
    return None


def metadata(results: Sequence[HostedResult]) -> Json:
    """A candidate's fields that tell of its searches and fetches."""
    fields: Json = {}
    if pages := sources_of(results):
        chunks = [{"web": {"uri": one.url, "title": one.title or one.url}} for one in pages]
        fields["groundingMetadata"] = {"groundingChunks": chunks}
    if queries := [argument_of(done) for done in results if done.kind == "web_search"]:
        fields.setdefault("groundingMetadata", {})["webSearchQueries"] = queries
    if fetches := [_retrieval(done) for done in results if done.kind == "web_fetch"]:
        fields["urlContextMetadata"] = {"urlMetadata": fetches}
    return fields


def _retrieval(done: HostedResult) -> Json:
    status = f"URL_RETRIEVAL_STATUS_{'ERROR' if done.is_error else 'SUCCESS'}"
    return {"retrievedUrl": argument_of(done), "urlRetrievalStatus": status}
