from dataclasses import replace

import pytest

from strictcall import GenerationError
from strictcall_bench.speed import Timing, report

OURS = Timing(seconds=1, prompt_tokens=100, tokens=30, passes=6, calls=[("f", {"a": 1})])
STOCK = replace(OURS, seconds=4, passes=30)


def test_only_prompts_with_the_same_calls_are_compared():
    rambling = replace(STOCK, seconds=100, calls=[])
    text = report([OURS, OURS], [STOCK, rambling])
    assert "the same calls on 1 of 2 prompts" in text
    assert "takes 0.25 of the time" in text
    assert text.splitlines()[3].split() == ["strictcall", "1.00", "30", "6", "5.00"]


def test_no_figure_is_given_without_a_like_pair():
    assert "nothing to compare" in report([OURS], [replace(STOCK, calls=[("f", {"a": 2})])])
    with pytest.raises(GenerationError, match="same prompts"):
        report([OURS], [replace(STOCK, prompt_tokens=99)])
