"""Random weights are the harshest test: only the masks stand between them and the client."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.judge import assert_valid
from tests.support.scripted import script_message
from tests.support.tools import VARIED, schema_of

MARKUP = ("<tool_call>", "</tool_call>", "<think>", "</think>", "<tool_response>", "<|im_")
CHECK_TOKENS = 65


def is_declined(outcome):
    return bool(outcome.refusal) or "I did not call " in outcome.content


def one_request(served, seed):
    choose = random.Random(seed)
    tools = choose.sample(VARIED, choose.randint(1, 3))
    forced = {"type": "function", "function": {"name": tools[0]["function"]["name"]}}
    fields = {
        "tools": tools,
        "tool_choice": choose.choice(["auto", "required", "required", forced]),
        "max_tokens": choose.choice([choose.randint(1, 80), 250, 250]),
        "temperature": 1,
        "seed": seed if seed % 3 else None,
    }
    answer = schema_of(VARIED, "lists") if seed % 7 == 0 else None
    if answer:
        fields["response_format"] = {"type": "json_schema", "json_schema": {"schema": answer}}
    # SmolLM2's plain-text opener never comes by chance.
    opens = fields["tool_choice"] == "auto" and seed % 2
    script = script_message(served.ids(served.model.format.opener)) if opens else ""
    messages = [{"role": "user", "content": f"Request {seed}. " * choose.randint(1, 30) + script}]
    outcome = served.outcome(messages, choose.random() < 0.5, **fields)

    for name, arguments in outcome.calls:
        assert_valid(schema_of(tools, name), arguments)
    # These weights favour the stop token, and now and then so much that it is a strong preference.
    if is_declined(outcome):
        assert not outcome.calls
        return outcome
    if answer and outcome.finish == "stop":
        assert_valid(answer, outcome.content)
    # Inside a JSON answer's strings, markers are data.
    assert answer or not any(marker in outcome.content for marker in MARKUP), outcome
    # Each of two retries has the limit again, and a check of its own.
    most = (
        3 * fields["max_tokens"] + 2 * CHECK_TOKENS if outcome.conflicts else fields["max_tokens"]
    )
    assert outcome.completion_tokens <= most, outcome
    if outcome.finish != "length":
        assert (outcome.finish == "tool_calls") == bool(outcome.calls)
        assert fields["tool_choice"] == "auto" or (outcome.calls and not outcome.content)
    return outcome


@pytest.mark.parametrize("count", [32, pytest.param(500, marks=pytest.mark.slow)])
def test_only_valid_calls_leave(served, count):
    with ThreadPoolExecutor(16) as pool:
        outcomes = list(pool.map(lambda seed: one_request(served, seed), range(count)))
    finishes = Counter(outcome.finish for outcome in outcomes)
    calls = Counter(name for outcome in outcomes for name, _ in outcome.calls)
    declines = sum(map(is_declined, outcomes))
    print(f"\n{served.backend}, {served.model.format.name}: {dict(finishes)}, calls {dict(calls)}")
    print(f"{declines} declined")
    assert declines <= count / 5
    assert finishes["length"] > count / 20
    assert calls.total() > count / 3
