"""The tolerant readers take whatever a model writes without masks."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from strictcall_grammars.formats import FORMATS
from strictcall_grammars.formats.tags import tags_of
from strictcall_grammars.schema import load_schema
from strictcall_grammars.wanted.calls import CallReader, read_answer
from strictcall_grammars.wanted.faults import find_faults
from strictcall_grammars.wanted.loose_json import Progress, read_json
from strictcall_grammars.wanted.respelling import respelled
from strictcall_grammars.wanted.values import MISSING, continued, dumps, plain
from tests.grammars.test_generated_schemas import SCALE, values
from tests.support.tools import INTEGER, STRING

SCHEMA = load_schema({"properties": {"a": STRING | {"maxLength": 3}, "b": INTEGER, "c": {}}})
ARGUMENTS = {"a": "x\n北", "b": -1.5, "c": [{"d": None}, "\\"]}
DEBRIS = [
    *(text.encode() for text in "{}[]<>\"',:\\\n =/北"),
    *(b"\xff", b"\xe5\x8c", b"\x00", rb"\ud83d", rb"\u12", b"1e999999999", b"9" * 5000, b"NaN"),
    *(b"[" * 2000, b'{"a":' * 2000, b"</parameter>", b"</arg_value>", b"True"),
]
edits = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(DEBRIS) | st.binary(max_size=4)),
    max_size=4,
)


def damaged(text, edits):
    raw = text.encode()
    for place, length, debris in edits:
        at = int(place * len(raw))
        raw = raw[:at] + debris + raw[at + length :]
    return raw


def assert_can_be_reported(call, text, tool_format):
    assert 0 <= call.end <= len(text)
    for tool in (None, SCHEMA.value):
        value = call.arguments(tool, tool_format).value
        json.dumps(plain(value), ensure_ascii=False, allow_nan=False).encode()
    for fault in find_faults(SCHEMA, value) if value is not MISSING else ():
        respelled(SCHEMA, value, fault)


def typed(value):
    """For comparing, since to Python `True` equals 1."""
    return json.loads(json.dumps(value), parse_int=as_number, parse_float=as_number)


def as_number(text):
    return "number", float(text)


def call_in(tool_format):
    """From the call's start, which is past its block's opener."""
    text = tool_format.write([("f", json.dumps(ARGUMENTS, ensure_ascii=False))])
    return text[text.index(tool_format.call[0].split("$")[0].split("~")[0].split("!")[0] or "f(") :]


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=60 * SCALE)
@given(edits, st.floats(0, 2), st.booleans())
def test_no_bytes_make_a_calls_reader_raise(name, edits, share, is_last):
    tool_format = FORMATS[name]
    text = damaged(call_in(tool_format), edits)
    text = text[: int(share * len(text))]
    quoted = tags_of(tool_format).passages([call_in(tool_format)]) if tool_format.parameter else b""
    reader = CallReader(tool_format, {"f": SCHEMA.value}, quoted)
    assert_can_be_reported(reader.read(text, is_last), text, tool_format)
    block = tool_format.opener.encode() + text
    for call in reader.last_calls(block):
        assert_can_be_reported(call, block, tool_format)


@settings(max_examples=300 * SCALE)
@given(values, edits, st.booleans())
def test_nor_an_answers(value, edits, is_last):
    text = damaged(json.dumps(value), edits)
    assert_can_be_reported(read_answer(text, is_last), text, FORMATS["qwen"])


@pytest.mark.parametrize("name", FORMATS)
def test_a_call_is_unfinished_until_it_is_whole(name):
    tool_format = FORMATS[name]
    reader, text = CallReader(tool_format, {"f": SCHEMA.value}, b""), call_in(tool_format).encode()
    calls = [reader.read(text[:size], is_last=False) for size in range(len(text) + 1)]
    whole = [call for call in calls if call.progress is not Progress.UNFINISHED]
    assert whole == calls[-len(whole) :]
    for call in whole:
        assert (call.name, call.progress) == ("f", Progress.WHOLE)
        assert plain(call.arguments(SCHEMA.value, tool_format).value) == ARGUMENTS


@settings(max_examples=100 * SCALE)
@given(values, st.booleans(), st.sampled_from([None, 2]))
def test_json_is_read_as_json(value, escaped, indent):
    reading = read_json(json.dumps(value, ensure_ascii=escaped, indent=indent))
    assert (typed(plain(reading.value)), reading.progress) == (typed(value), Progress.WHOLE)


@pytest.mark.parametrize(
    ("text", "value", "progress"),
    [
        ("{'a': True, 'b': None,}", {"a": True, "b": None}, Progress.WHOLE),
        ('{"a": 1,000, "b": 1/2}', {"a": "1,000", "b": "1/2"}, Progress.WHOLE),
        ('["a\nb", "\\d"]', ["a\nb", "\\d"], Progress.WHOLE),
        ('{"a": [1, "tw', {"a": [1, "tw"]}, Progress.UNFINISHED),
        ('["a\\ud83d\\ude', ["a"], Progress.UNFINISHED),
        ('{"a": 1 "b": 2}', {"a": 1}, Progress.BROKEN),
    ],
)
def test_json_as_a_model_writes_it(text, value, progress):
    reading = read_json(text, is_last=False)
    assert (typed(plain(reading.value)), reading.progress) == (typed(value), progress)


@pytest.mark.parametrize(
    ("sent", "whole"),
    [
        ('{\n "a":"\\u00e9', '{\n "a":"\\u00e9x", "b": 1}'),
        ('{"a": "éx"', '{"a": "éx", "b": 1}'),
        ('{"a": "é"', None),
        ('{"a": "éx", "b": 12', None),
        ('{"b"', None),
    ],
)
def test_what_was_sent_is_continued_only_if_it_still_holds(sent, whole):
    assert continued(sent, dumps({"a": "éx", "b": 1})) == whole
