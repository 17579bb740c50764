"""On each backend, an explanation changes nothing of a reply, and counts its passes exactly."""

import pytest

from tests.support.tools import STRING, tool

pytestmark = pytest.mark.family("qwen")

TOOLS = [tool("pay", {"memo": STRING, "amount": {"type": "number", "minimum": 10}})]


def explained(served, messages, **fields):
    """The explanation and the reply, which must be the same without one."""
    plain = served.create(messages, tools=TOOLS, **fields)
    before = len(served.passes())
    reply = served.create(messages, tools=TOOLS, extra_body={"explain": True}, **fields)
    said = [
        (one.content, [call.function for call in one.tool_calls or ()])
        for one in (plain.choices[0].message, reply.choices[0].message)
    ]
    assert said[0] == said[1]
    assert plain.usage.completion_tokens == reply.usage.completion_tokens
    explanation = reply.explanation
    assert "".join(token["text"] for token in explanation["tokens"]) == explanation["output"]
    return explanation, reply, len(served.passes()) - before


def test_passes_and_drafts_are_the_backends_own(served):
    call = served.spell(("pay", {"memo": "rent", "amount": 25}))
    explanation, reply, passes = explained(served, served.wants(call))
    assert explanation["output"] == call + served.model.tokenizer.eos_token
    assert explanation["passes"] == passes
    drafted = sum(token["drafted"] for token in explanation["tokens"])
    assert drafted == reply.usage.completion_tokens_details.accepted_prediction_tokens > 0
    assert explanation["calls"][0]["confidence"] == pytest.approx(1)


def test_a_decline_shows_the_call_that_was_wanted(served):
    call = served.spell(("pay", {"memo": "rent", "amount": 9.99}))
    explanation, *_ = explained(served, served.wants(call))
    assert explanation["output"].startswith(call)
    assert [token["text"][0] for token in explanation["tokens"] if token["departed"]] == ["}"]


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_seeded_reply_of_random_weights_is_the_same(served, choice):
    fields = {"temperature": 1, "seed": 7, "max_tokens": 30, "tool_choice": choice}
    explanation, *_ = explained(served, [{"role": "user", "content": "Hi"}], **fields)
    assert all(0 < token["probability"] <= 1 for token in explanation["tokens"])
