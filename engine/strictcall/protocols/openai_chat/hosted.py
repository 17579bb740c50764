"""Chat's web search, which has no calls to show, and only names its sources."""

from __future__ import annotations

from dataclasses import replace

from strictcall.conversation import HostedChoice, Json
from strictcall.events import HostedResult, ReplyEvent, TextDelta
from strictcall.protocols.common.hosted import citation, citations, hints, sources_of, unmet
from strictcall.protocols.common.wire import Wire

_HINTS = ("user_location", "search_context_size")


def hosted_choices(options: Wire | None) -> list[HostedChoice]:
    """As at OpenAI, such a request searches before it answers."""
    if options is None:
        return []
    search = HostedChoice("web_search", "web_search_options", runs_first=True)
    return [replace(search, unmet=unmet(options, _HINTS), hints=hints(options, _HINTS))]


class Sources:
    """The pages that one choice's searches found, and where its text names them."""

    def __init__(self, start: str) -> None:
        self._texts, self._results = [start], list[HostedResult]()

    def hear(self, event: ReplyEvent) -> None:
        if isinstance(event, TextDelta):
            self._texts.append(event.text)
        elif isinstance(event, HostedResult):
            self._results.append(event)

    def fields(self) -> Json:
        """Of the message. A page that the text does not name has an empty span at its end."""
        text, pages = "".join(self._texts), sources_of(self._results)
        named = {one["url"]: one for one in citations(text, pages)}
        every = [named.get(page.url) or citation(page, len(text), len(text)) for page in pages]
        listed = [{"type": "url_citation", "url_citation": one} for one in every]
        return {"annotations": listed} if listed else {}
