"""What the protocols share of hosted tools: their settings, their calls and their sources."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Annotated, Any

from pydantic import Field

from strictcall.conversation import HOSTED_ARGUMENTS, HostedKind, Json, Page, ToolCall
from strictcall.events import HostedResult
from strictcall.protocols.common.wire import Wire, as_text

Domains = Annotated[list[Annotated[str, Field(max_length=2000)]], Field(max_length=2000)]


def unmet(settings: Wire, known: Collection[str] = ()) -> list[str]:
    """Any setting that we don't know may be a restriction, even one that is false."""
    return [name for name in settings.model_extra or () if name not in known]


def hints(settings: Wire, names: Collection[str]) -> list[str]:
    """Those of `names` that it has. They only tune a tool, and have no effect here."""
    return [name for name in settings.model_extra or () if name in names]


def argument_of(done: HostedResult) -> str:
    return str(json.loads(done.call.arguments)[HOSTED_ARGUMENTS[done.kind]])


def hosted_call(call_id: str, kind: HostedKind, argument: Any) -> ToolCall:
    return ToolCall(call_id, kind, as_text({HOSTED_ARGUMENTS[kind]: argument}))


def sources_of(results: Iterable[HostedResult]) -> list[Page]:
    """The pages that were found or fetched, each once."""
    pages: dict[str, Page] = {}
    for done in results:
        is_fetched = done.kind == "web_fetch" and not done.is_error
        for page in [Page(argument_of(done))] if is_fetched else done.pages:
            pages.setdefault(page.url, page)
    return [page for page in pages.values() if page.url]


def citations(text: str, sources: Iterable[Page]) -> Iterator[Json]:
    """OpenAI's, for each source whose address the text gives."""
    for page in sources:
        if found := re.search(rf"{re.escape(page.url)}(?![\w/%=&-]|[.?]\w)", text):
            yield citation(page, *found.span())


def citation(page: Page, start: int, end: int) -> Json:
    return {
        "url": page.url,
        "title": page.title or page.url,
        "start_index": start,
        "end_index": end,
    }
