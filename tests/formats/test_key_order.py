"""An answer keeps its schema's order of keys, and loses no value for it."""

import json
import random

import pytest

from strictcall import Reply
from strictcall.events import TextDelta
from strictcall_grammars import CompiledSchema
from strictcall_grammars.schema import load_schema
from tests.formats.test_conflicts import report
from tests.support.judge import assert_valid
from tests.support.tools import INTEGER, STRING
from tests.support.wishes import events_of


def shape(required=None, **properties):
    required = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": required}


SUM = shape(steps=STRING, answer=INTEGER | {"maximum": 9})
LAX = SUM | {"required": []}
RIGHT, WRONG = '{"steps": "2 and 2", "answer": 4}', '{"answer": 4, "steps": "2 and 2"}'


def heard(model, schema, *wishes, **fields):
    return events_of(model, wishes, answer_schema=schema, thinking=False, **fields)


def reply(*wishes, **fields):
    return Reply.from_events(heard(*wishes, **fields))


@pytest.mark.parametrize("eager", [False, True])
def test_the_model_is_held_to_write_its_steps_first(qwen, eager):
    got = reply(qwen, SUM, '{"answer": 5, "steps": "a guess"}', RIGHT, eager=eager)
    assert (got.message.content, report(got)) == (RIGHT, [])


@pytest.mark.parametrize("eager", [False, True])
@pytest.mark.parametrize("schema", [SUM, LAX, LAX | {"minProperties": 2}])
def test_where_it_cannot_be_held_its_answer_is_sorted(qwen, schema, eager):
    got = reply(qwen, schema, WRONG, eager=eager)
    assert (got.message.content, got.finish_reason, report(got)) == (RIGHT, "stop", [])


def test_objects_are_sorted_at_any_depth_and_among_unique_items(qwen):
    schema = shape(all={"items": SUM}, set={"items": SUM, "uniqueItems": True})
    for wish in (f'{{"all": [{one}], "set": [{WRONG}]}}' for one in (RIGHT, WRONG)):
        assert reply(qwen, schema, wish).message.content == wish.replace(WRONG, RIGHT)


def test_a_forbidden_value_out_of_order_is_still_a_conflict(qwen):
    got = reply(qwen, SUM, WRONG.replace("4", "40"), RIGHT, asked="It is 40.")
    assert report(got) == [("/answer", "maximum", 40, "declined", None)]


def test_a_stream_waits_only_so_long_for_a_passed_key_and_still_takes_it(qwen):
    wish = json.dumps({"text": "word " * 100, "title": "late"})
    stream = heard(qwen, shape(["text"], title=STRING, text=STRING), wish, eager=True)
    assert Reply.from_events(stream).message.content == wish
    assert sum(isinstance(event, TextDelta) for event in stream) > 2


def test_each_branch_of_a_union_has_its_own_order():
    schema = {"anyOf": [shape(a=INTEGER, b=INTEGER), shape(b=STRING, a=STRING)]}
    accepts = CompiledSchema(load_schema(schema, keeps_order=True)).accepts
    texts = '{"a":1,"b":1}', '{"b":"","a":""}', '{"b":1,"a":1}', '{"a":"","b":""}'
    assert list(map(accepts, texts)) == [True, True, False, False]


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"maxProperties": 3},
        {"additionalProperties": INTEGER},
        {"dependentRequired": {"a": ["e"]}},
    ],
)
def test_every_walk_keeps_the_order(more):
    keys = random.Random(0).sample("abcdef", 6)
    schema = shape(["b", "d"], **dict.fromkeys(keys, INTEGER)) | more
    compiled = CompiledSchema(load_schema(schema, keeps_order=True))
    for text in map(compiled.sample, range(8)):
        assert_valid(schema, text)
        written = [key for key in json.loads(text) if key in keys]
        assert written == sorted(written, key=keys.index)
