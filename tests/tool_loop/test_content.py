"""What the model reads of a result."""

from unittest.mock import patch

import jsonschema_rs
import pytest
from mcp.types import CallToolResult

from strictcall.conversation import Media
from strictcall.tool_loop.mcp.content import MOST_FILES, output_fault, read_result
from strictcall.tool_loop.mcp.outcome import Outcome
from tests.support.vision import encoded, picture

ITEMS = {"items": ["alpha", "beta"]}
RED, BLUE, PDF = picture("red"), picture("blue"), b"%PDF-1.4"
LATE_PDF = b"Content-Length: 8\r\n\r\n" + PDF
IMAGE = {"type": "image", "data": encoded(RED), "mimeType": "image/png"}
LINK = {"type": "resource_link", "name": "a", "uri": "file:///a", "description": "The log."}
NO_TEXT = "[resource left out: it is not UTF-8, nor in a charset that its type names]"
NOT_SHOWN = "left out: it is not a PNG, JPEG, WebP, GIF or PDF]"
ATTACHED = '{"shot": {"type": "image", "data": "(attached)", "mimeType": "image/png"}, "n": 1}'


def blob(kind, data="6Q=="):
    return {"type": "resource", "resource": {"uri": "file:///a", "mimeType": kind, "blob": data}}


@pytest.mark.parametrize(
    ("content", "structured", "read"),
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
        ([IMAGE], {"content": [IMAGE]}, (Media(RED),)),
        (["a", IMAGE, "b", IMAGE], None, ("a", Media(RED), "b", Media(RED))),
        ([IMAGE], {"shot": IMAGE, "n": 1}, (Media(RED), ATTACHED)),
        ([], {"shot": IMAGE, "n": 1}, (ATTACHED, Media(RED))),
        ([IMAGE], {"png": encoded(RED)}, (Media(RED), '{"png": "(attached)"}')),
        ([IMAGE], {"png": encoded(BLUE)}, (Media(RED), f'{{"png": "{encoded(BLUE)}"}}')),
        ([IMAGE | {"data": "a!"}], None, "[image left out: its data is not base64, nor a URL]"),
        ([IMAGE | {"type": "audio", "data": "aGk="}], None, f"[audio {NOT_SHOWN}"),
        ([LINK], None, "a: file:///a (The log.)"),
        ([blob("text/plain", "aGk=")], None, "hi"),
        ([blob("application/ld+json", "e30=")], None, "{}"),
        ([blob("Text/CSV; charset=latin-1")], None, "é"),
        ([blob("text/plain")], None, NO_TEXT),
        ([blob("text/plain; charset=nonesuch")], None, NO_TEXT),
        ([blob("image/svg+xml", encoded(b"<svg/>"))], None, "<svg/>"),
        ([blob(None, "aGk=")], None, "hi"),
        ([blob("application/pdf", "aGk=")], None, f"[resource {NOT_SHOWN}"),
        ([blob("application/pdf", encoded(PDF))], None, (Media(PDF, kind="file"),)),
        ([blob("application/pdf", encoded(LATE_PDF))], None, (Media(LATE_PDF, kind="file"),)),
        ([blob("text/plain", encoded(LATE_PDF))], None, LATE_PDF.decode()),
        ([blob("text/plain", encoded(b"BMW"))], None, "BMW"),
        ([blob("text/plain", encoded(RED))], None, (Media(RED),)),
    ],
)
def test_all_that_a_result_says_is_read_once(content, structured, read):
    blocks = [{"type": "text", "text": one} if isinstance(one, str) else one for one in content]
    result = CallToolResult.model_validate({"content": blocks, "structuredContent": structured})
    assert read_result(result) == read


def test_a_result_has_only_so_many_files():
    *files, note = read_result(CallToolResult(content=[IMAGE] * (MOST_FILES + 1)))
    assert [file.is_optional for file in files] == [True] * MOST_FILES
    assert note == "[image left out: the result's files are too many or too large]"
    large = IMAGE | {"data": encoded(RED + bytes(9 * 2**20))}
    assert read_result(CallToolResult(content=[large, large]))[1:] == (note,)


def test_a_cut_keeps_the_files():
    cut = Outcome("executed", ("abc", Media(RED), "defg", Media(BLUE))).cut(5)
    assert cut.content == ("abc", Media(RED), "de\n[cut: 2 more characters]", Media(BLUE))


def test_an_output_schema_is_compiled_once():
    result = CallToolResult(content=[], structured_content={"once": 1})
    with patch.object(jsonschema_rs, "validator_for", wraps=jsonschema_rs.validator_for) as compile:
        faults = [output_fault(result, {"required": [name]}) for name in ["once", "twice"] * 3]
    assert faults == [None, "breaks the tool's outputSchema at its top"] * 3
    assert compile.call_count == 2
