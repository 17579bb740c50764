"""The pages in the shapes that search tools give, and the addresses that a filter passes."""

import json

import pytest
from mcp.types import CallToolResult

from strictcall.conversation import Page, pages_text
from strictcall.tool_loop.hosted.pages import pages_of
from strictcall.tool_loop.hosted.urls import DomainFilter, is_mentioned
from strictcall.tool_loop.mcp.content import blocks_of, read_result
from strictcall.tool_loop.mcp.outcome import Outcome

A, B = "https://a.test/one", "https://b.test/two"
BOTH = [Page(A, "One", "First."), Page(B, "Two", "Second.")]
LISTED = [{"link": one.url, "Title": one.title, "snippet": one.text} for one in BOTH]


def pages(*content, structured=None, allowed=(), max_chars=1000):
    blocks = [{"type": "text", "text": one} if isinstance(one, str) else one for one in content]
    result = CallToolResult.model_validate({"content": blocks, "structuredContent": structured})
    text = read_result(result)
    outcome = Outcome("executed", text, structured=structured, blocks=lambda: blocks_of(result))
    return pages_of(outcome, DomainFilter(allowed, ()), max_chars)


@pytest.mark.parametrize(
    ("content", "structured"),
    [
        (["2 results"], {"web": {"results": LISTED}}),
        ([json.dumps(LISTED)], None),
        ([json.dumps(one | {"thumbnail": {"url": f"{A}.png"}}) for one in LISTED], None),
        (["\n\n".join(f"Title: {p.title}\nURL: {p.url}\n{p.text}" for p in BOTH)], None),
        ([f"{n}. {p.title}\n   {p.text}\n   {p.url}" for n, p in enumerate(BOTH, 1)], None),
        (
            [
                {"type": "resource_link", "uri": p.url, "name": p.title, "description": p.text}
                for p in BOTH
            ],
            None,
        ),
    ],
)
def test_each_shape_gives_the_same_pages(content, structured):
    assert pages(*content, structured=structured) == BOTH
    assert pages(*content, structured=structured, allowed=["b.test"]) == BOTH[1:]


def test_a_pages_other_fields_keep_their_names_and_numbers():
    (page,) = pages(json.dumps({"url": A, "price": 0, "tags": ["new"], "note": None}))
    assert page.text == 'price: 0\ntags: ["new"]'


def test_a_result_without_addresses_is_read_whole_unless_there_is_a_filter():
    assert pages('[{"id": 7, "text": "Ring."}]') == [Page("", "", '[{"id": 7, "text": "Ring."}]')]
    assert pages("Ring.", allowed=["a.test"]) == pages("[]") == []


def test_one_long_page_does_not_crowd_out_the_others():
    found = pages(json.dumps([LISTED[0] | {"snippet": "x" * 100_000}, LISTED[1]]))
    assert (found[1], len(pages_text(found)) < 1000) == (BOTH[1], True)


@pytest.mark.parametrize(
    ("rule", "url", "is_covered"),
    [
        ("a.test", "http://docs.A.test./x", True),
        ("https://a.test/", A, True),
        ("bücher.test", "https://xn--bcher-kva.test", True),
        ("a.test", "https://aa.test", False),
        ("a.test", "https://a.test.b.test", False),
        ("a.test/docs", "https://a.test/docs/x", True),
        ("a.test/docs", "https://a.test/%64ocs", True),
        ("a.test/docs", "https://a.test/docs2", False),
        ("a.test/docs", "https://a.test/docs/../x", False),
    ],
)
def test_a_domain_covers_what_is_below_it(rule, url, is_covered):
    assert DomainFilter([rule], []).passes(url) == is_covered
    assert DomainFilter([], [rule]).passes(url) != is_covered


@pytest.mark.parametrize("url", ["https://a.test@b.test", "https://b.test\\.a.test", "a.test"])
def test_an_address_without_one_clear_host_passes_no_filter(url):
    assert not DomainFilter([], []).passes(url)


@pytest.mark.parametrize(
    ("text", "is_given"),
    [(f"({A}).", True), ("see a.test/one/", True), (f"{A}s", False), ("aa.test/one", False)],
)
def test_an_address_is_given_only_whole(text, is_given):
    assert is_mentioned(A, [text]) == is_given
