"""Drafts change how many passes a reply takes, and nothing else."""

import math
from collections import Counter

import pytest

from tests.support.scripted import script_message
from tests.support.tools import tool

LOGITS = {"a": 0.0, "b": 1.0, "c": -0.5}
TOOLS = [tool("pick", {"x": {"enum": list(LOGITS)}})]
SAMPLES = 384
CHI_SQUARED_LIMIT = 13.8  # two degrees of freedom, p = 0.001


@pytest.mark.family("smollm2")
@pytest.mark.parametrize("temperature", [0.5, 1.6])
def test_sampling_through_a_draft_keeps_its_distribution(served, temperature):
    steps = served.ids(served.spell(("pick", {"x": "a"})))
    fork = len(steps) - 1 - steps[::-1].index(served.ids("a")[0])
    steps[fork] = [[served.ids(letter)[0], logit] for letter, logit in LOGITS.items()]
    messages = [{"role": "user", "content": script_message(steps)}]
    fields = {"tools": TOOLS, "temperature": temperature, "n": 128, "max_tokens": fork + 4}
    counts, rejected = Counter(), 0
    for seed in range(SAMPLES // 128):
        completion = served.create(messages, seed=seed, **fields)
        counts.update(c.message.tool_calls[0].function.arguments[-3] for c in completion.choices)
        rejected += completion.usage.completion_tokens_details.rejected_draft_tokens
    # One letter was drafted, and the others came from rejecting it.
    assert rejected >= SAMPLES - max(counts.values())
    weights = {letter: math.exp(logit / temperature) for letter, logit in LOGITS.items()}
    expected = {
        letter: SAMPLES * weight / sum(weights.values()) for letter, weight in weights.items()
    }
    assert sum((counts[x] - mean) ** 2 / mean for x, mean in expected.items()) < CHI_SQUARED_LIMIT
