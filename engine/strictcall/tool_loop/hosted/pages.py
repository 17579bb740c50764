"""Finds the pages in a search tool's result, for which MCP has no standard shape."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from strictcall.conversation import Page, pages_text
from strictcall.tool_loop.hosted.urls import DomainFilter, urls_in
from strictcall.tool_loop.mcp.outcome import Outcome, cut

_URL_KEYS, _TITLE_KEYS = ("url", "link", "href", "uri"), ("title", "name")
_LABEL = re.compile(r"^\W*(\d+\.\s*|title:\s*)*", re.I)
_MAX_PAGES = 50
_MAX_PIECES = 5000  # objects or paragraphs to look through for them
_EMPTY: tuple[Any, ...] = (None, "", [], {})


def pages_of(outcome: Outcome, domains: DomainFilter, max_chars: int) -> list[Page]:
    """Under a filter, whatever can't be shown to come from a page that passes is left out."""
    pieces = list(islice(_in_json(outcome.structured), _MAX_PIECES))
    if not pieces:
        pieces = list(islice(chain.from_iterable(map(_in_block, outcome.blocks())), _MAX_PIECES))
    if not any(urls for _, urls in pieces):  # it is no list of pages, so it is read as it is
        pieces = [(Page("", "", outcome.text), [])] if outcome.text.strip("[]{} \n") else []
    pages: list[Page] = []
    for piece, urls in pieces:
        if domains.is_on and not (urls and all(map(domains.passes, urls))):
            continue
        if pages and not piece.url:
            last = pages[-1]
            if len(last.text) <= max_chars:
                pages[-1] = replace(last, text=f"{last.text}\n{piece.text}".strip())
        elif len(pages) < _MAX_PAGES:
            pages.append(piece)
        else:
            break
    return _within(pages, max_chars)


def _in_block(block: Any) -> Iterator[tuple[Page, list[str]]]:
    """Each page, with the addresses that it may have come from."""
    if any(_in_json(block)):
        return _in_json(block)
    paragraphs = (one.strip() for text in _texts(block) for one in re.split(r"\n\s*\n", text))
    return map(_of_paragraph, filter(None, paragraphs))


def _in_json(value: Any) -> Iterator[tuple[Page, list[str]]]:
    if isinstance(value, dict):
        fields = {key.lower(): one for key, one in value.items()}
        url, title = _taken(fields, _URL_KEYS), _taken(fields, _TITLE_KEYS)
        if url:
            yield Page(url, title, _described(fields)), [url]
        # An object in a page is its thumbnail or its author. A list may hold more pages.
        value = [one for one in fields.values() if isinstance(one, list) or not url]
    for one in value if isinstance(value, list) else ():
        yield from _in_json(one)


def _taken(fields: dict[str, Any], keys: Sequence[str]) -> str:
    return next((fields.pop(key) for key in keys if isinstance(fields.get(key), str)), "")


def _described(fields: dict[str, Any]) -> str:
    """A page's other fields, but for those that hold pages. One text alone needs no label."""
    kept = {k: v for k, v in fields.items() if v not in _EMPTY and not any(_in_json(v))}
    match list(kept.values()):
        case [str(text)]:
            return text
    return "\n".join(
        f"{key}: {one if isinstance(one, str) else json.dumps(one, ensure_ascii=False)}"
        for key, one in kept.items()
    )


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, str) and value:
        yield value
    for one in value if isinstance(value, list) else ():
        yield from _texts(one)


def _of_paragraph(text: str) -> tuple[Page, list[str]]:
    if not (urls := urls_in(text)):
        return Page("", "", text), []
    first, *rest = text.splitlines()
    if urls_in(first):
        return Page(urls[0], "", text), urls
    # A line that has only the address, after a label perhaps, would be read twice.
    rest = [line for line in rest if line.split()[-1:] != urls[:1] or len(line.split()) > 2]
    return Page(urls[0], _LABEL.sub("", first), "\n".join(map(str.strip, rest))), urls


def _within(pages: Sequence[Page], max_chars: int) -> list[Page]:
    """One long page must not crowd out the others."""
    if len(pages_text(pages)) <= max_chars:
        return list(pages)
    kept, left = list[Page](), max_chars
    for index, page in enumerate(pages):
        if (left := left - len(page.url) - len(page.title)) < 0:
            break
        kept.append(replace(page, text=cut(page.text, left // (len(pages) - index))))
        left -= len(kept[-1].text)
    return kept
