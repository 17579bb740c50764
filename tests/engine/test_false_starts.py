"""A JSON answer that is wrong before its first value is mended by the mask, and no other."""

import pytest

from strictcall.engine.conflicts.false_starts import is_false_start
from tests.support.wishes import reply_of

AMOUNT = {"type": "object", "properties": {"amount": {"type": "number", "minimum": 10}}}
REQUIRED = AMOUNT | {"required": ["amount"]}
STARTS = ["{amount: %s}", "{'amount': %s}", '{"type": "object", "properties": {"amount": %s}}']


def answer(model, *wishes, schema=REQUIRED):
    return reply_of(model, wishes, answer_schema=schema, on_conflict="decline", thinking=False)


@pytest.mark.parametrize("start", STARTS)
def test_the_model_writes_its_answer_after_the_masked_start(model, start):
    reply = answer(model, start % 25, '{"amount": 25}')
    assert reply.message.content == '{"amount": 25}'
    assert {one.keyword for one in reply.conflicts} == {"mask"}


@pytest.mark.parametrize("start", STARTS)
def test_its_values_are_still_watched(model, start):
    reply = answer(model, start % 9.99, '{"amount": 9.99}', '{"amount": 9.99e3}')
    assert "9.99 for amount is below the minimum" in reply.refusal


@pytest.mark.parametrize("wish", ['{"error": "unknown"}', '{"type": "array"}', "{cents: 25}"])
def test_another_key_is_a_conflict(model, wish):
    assert answer(model, wish, '{"cents": 25}', '{"amount": 25}').refusal


def test_an_answer_that_may_be_empty_is_not_masked_into_that(model):
    assert answer(model, "{amount: 25}", "{}", schema=AMOUNT).refusal


def test_a_violation_after_the_start_is_none():
    assert is_false_start(b'{"t', b'ype": "number"}', AMOUNT)
    assert not is_false_start(b'{"type": "', b'number"}', AMOUNT)


@pytest.mark.parametrize(("value", "is_recited"), [('["amount"]', True), ('["receipt"]', False)])
def test_a_keyword_is_left_out_only_if_it_is_copied_with_its_value(model, value, is_recited):
    reply = answer(model, f'{{"amount": 25, "required": {value}}}')
    assert reply.message.content == ('{"amount": 25}' if is_recited else "")


def test_a_recital_is_not_masked_into_one_of_the_schemas_values(model):
    listed = REQUIRED | {"properties": {"amount": {"enum": [10, 20]}}}
    assert answer(model, STARTS[2] % 20, '{"amount": 10}', schema=listed).refusal


def test_the_schema_alone_does_not_become_an_empty_answer(model):
    assert answer(model, '{"type": "object"}', schema=AMOUNT).refusal
