"""The continuation takes whatever a model writes without masks, and misreads none of it."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from strictcall import Conversation, Sampling
from strictcall.backends.base import Job
from strictcall.engine.conflicts.continuation import Continuation, calls_that_end
from strictcall.engine.conflicts.diagnosis import diagnose
from strictcall.engine.conflicts.wanted import WantedCall, read_answer
from strictcall.model.prompt import Prompt
from strictcall_grammars.formats import FORMATS
from strictcall_grammars.instances.values import continued
from strictcall_grammars.schema import load_schema
from strictcall_grammars.spec import Reasoning, ReplySpec
from strictcall_grammars.vocabulary import byte_vocabulary
from tests.grammars.test_generated_schemas import SCALE, values
from tests.support.judge import assert_valid
from tests.support.tools import INTEGER, STRING

RULES = {"type": "object", "properties": {"a": STRING | {"maxLength": 3}, "b": INTEGER, "c": {}}}
SCHEMA = load_schema(RULES, is_tool=True)
ARGUMENTS = {"a": "x\n北", "b": -1, "c": [{"d": None}, "\\"]}
DEBRIS = [
    *(text.encode() for text in "{}[]<>\"',:\\\n =/北"),
    *(b"\xff", b"\xe5\x8c", b"\x00", rb"\ud83d", rb"\u12", b"1e999999999", b"9" * 5000, b"NaN"),
    *(b"[" * 2000, b'{"a":' * 2000, b"</parameter>", b"</arg_value>", b"True"),
]
edits = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(DEBRIS) | st.binary(max_size=4)),
    max_size=3,
)


def damaged(text, edits):
    raw = text.encode()
    for place, length, debris in edits:
        at = int(place * len(raw))
        raw = raw[:at] + debris + raw[at + length :]
    return raw


def job_of(name):
    return Job(
        conversation=Conversation([]),
        prompt=Prompt([0], Reasoning.OFF, ""),
        spec=ReplySpec(FORMATS[name], (("f", SCHEMA),), answer=SCHEMA),
        sampling=Sampling(),
        max_tokens=1,
    )


def calls_in(text, job, is_cut=False):
    continuation = Continuation(job, byte_vocabulary())
    continuation.catch_up(list(text))
    return [part for part in continuation.finish(is_cut)[0] if isinstance(part, WantedCall)]


def assert_is_valid_or_can_be_reported(call, job):
    diagnosis = diagnose(call, job)
    json.dumps(list(map(vars, diagnosis.conflicts)), ensure_ascii=False, allow_nan=False).encode()
    if not diagnosis.faults:
        assert_valid(RULES, diagnosis.text)


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=15 * SCALE)
@given(edits, st.floats(0, 2), st.booleans())
def test_no_bytes_make_the_look_raise(name, edits, share, is_cut):
    job, text = job_of(name), damaged(FORMATS[name].write([("f", json.dumps(ARGUMENTS))]), edits)
    text = text[: int(share * len(text))]
    for call in [*calls_in(text, job, is_cut), *calls_that_end(text, job, byte_vocabulary())]:
        assert_is_valid_or_can_be_reported(call, job)


@settings(max_examples=300 * SCALE)
@given(values, edits)
def test_nor_an_answers_reader(value, edits):
    text = damaged(json.dumps(value), edits).decode(errors="replace")
    assert_is_valid_or_can_be_reported(read_answer(text), job_of("qwen"))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('{"c": [True, None,], "a": "x",}', {"c": [True, None], "a": "x"}),
        ('{"c": "None, ]\n\t"}', {"c": "None, ]\n\t"}),
        ('{"b": 1, "b": 1}', {"b": 1}),
        ('{"b": 1, "b": 2}', None),
        ('{"c": {"k": 1, "k": 2}}', None),
        ('{"b": 1,000}', None),
        ('{"c": undefined}', None),
        ('{"c": NaN}', None),
        (r'{"c": "D:\temp\Plans"}', None),
        (r'{"c": "\ud83d"}', None),
        ('{"c": "say "hi""}', None),
        ('{"c": "x"}, "dry_run": true', None),
        ('{"c": "{\\"k\\": {\\"v"}} more"}', None),
    ],
)
@pytest.mark.parametrize("name", ["qwen", "llama-3", "mistral-nemo", "kimi-k2"])
def test_json_is_respelled_only_where_it_has_one_reading(name, text, value):
    job = job_of(name)
    (call,) = calls_in(FORMATS[name].write([("f", text)]).encode(), job)
    diagnosis = diagnose(call, job)
    assert (None if diagnosis.faults else json.loads(diagnosis.text)) == value


@pytest.mark.parametrize(
    ("sent", "whole"),
    [
        ('{\n "a":"\\u00e9', '{\n "a":"\\u00e9x", "b": 1}'),
        ('{"a": "éx"', '{"a": "éx", "b": 1}'),
        ('{"b": 1', '{"b": 1, "a": "éx"}'),
        ('{"a": "é"', None),
        ('{"a": "éx", "b": 12', None),
        ('{"c"', None),
    ],
)
def test_what_was_sent_is_continued_only_if_it_still_holds(sent, whole):
    assert continued(sent, {"a": "éx", "b": 1}) == whole
