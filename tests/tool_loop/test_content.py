"""What the model reads of a result."""

from unittest.mock import patch

import jsonschema_rs
import pytest
from mcp.types import CallToolResult

from strictcall.tool_loop.mcp.content import output_fault, result_as_text

ITEMS = {"items": ["alpha", "beta"]}
IMAGE = {"type": "image", "data": "aGk=", "mimeType": "image/png"}
LINK = {"type": "resource_link", "name": "a", "uri": "file:///a", "description": "The log."}
NO_TEXT = "[resource left out: this model reads only text]"


def blob(kind, data="6Q=="):
    return {"type": "resource", "resource": {"uri": "file:///a", "mimeType": kind, "blob": data}}


@pytest.mark.parametrize(
    ("content", "structured", "text"),
    [
        (["2 items"], ITEMS, '2 items\n{"items": ["alpha", "beta"]}'),
        ([""], ITEMS, '{"items": ["alpha", "beta"]}'),
        ([], {"items": []}, '{"items": []}'),
        (["1 made"], {"id": 1}, '1 made\n{"id": 1}'),
        (['{"b":1,\n"a":2}'], {"a": 2, "b": 1}, '{"b":1,\n"a":2}'),
        (["1"], {"ok": True}, '1\n{"ok": true}'),
        (['{"a": [false]}'], {"a": [0]}, '{"a": [false]}\n{"a": [0]}'),
        (["true"], {"result": True}, "true"),
        (["42"], {"result": "42"}, "42"),
        (["alpha", "beta"], ITEMS, "alpha\nbeta"),
        ([IMAGE], {"content": [IMAGE]}, "[image left out: this model reads only text]"),
        ([LINK], None, "a: file:///a (The log.)"),
        ([blob("text/plain", "aGk=")], None, "hi"),
        ([blob("application/ld+json", "e30=")], None, "{}"),
        ([blob("Text/CSV; charset=latin-1")], None, "é"),
        ([blob("text/plain")], None, NO_TEXT),
        ([blob("text/plain; charset=nonesuch")], None, NO_TEXT),
        ([blob("application/pdf", "aGk=")], None, NO_TEXT),
        ([blob(None, "aGk=")], None, NO_TEXT),
    ],
)
def test_all_that_a_result_says_is_read_once(content, structured, text):
    blocks = [{"type": "text", "text": one} if isinstance(one, str) else one for one in content]
    result = CallToolResult.model_validate({"content": blocks, "structuredContent": structured})
    assert result_as_text(result) == text


def test_an_output_schema_is_compiled_once():
    result = CallToolResult(content=[], structured_content={"once": 1})
    with patch.object(jsonschema_rs, "validator_for", wraps=jsonschema_rs.validator_for) as compile:
        faults = [output_fault(result, {"required": [name]}) for name in ["once", "twice"] * 3]
    assert faults == [None, "breaks the tool's outputSchema at its top"] * 3
    assert compile.call_count == 2
