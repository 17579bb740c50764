"""Replays the recorded conversations under two ways to draft beside asynchronous scheduling.

It is the measurement behind `backends/vllm/steps.py`. `make bench-drafts` prints it.
"""

import asyncio
from collections import Counter

import pytest

from strictcall.backends.step_costs import Prices
from strictcall.engine.engine import Engine
from strictcall_bench.drafts import NoWeights, is_valid
from strictcall_bench.drafts.proposers import Ours
from strictcall_bench.drafts.turns import read_conversations, turns_of
from tests.grammars.test_shared_data import DATA

TOKEN_PRICE = 0.02


def written(tokens, done, draft):
    """By one pass."""
    most = min(len(draft), len(tokens) - done - 1)
    return 1 + next((n for n in range(most) if draft[n] != tokens[done + n]), most)


def taking_turns(tokens, ours, most, step_price):
    """A step waits if its draft pays. Otherwise the next is begun before its token is known."""
    prices, count = Prices(TOKEN_PRICE, step_price), Counter(passes=1)
    known, done = 0, 1  # a reply's first draft is waited for
    while done < len(tokens):
        draft = ours.propose(tokens[known:done], most)
        known = done
        count["waits"] += 1
        if draft and prices.pays(len(draft), ours.drafter.expected_tokens):
            count["passes"] += 1
            done += written(tokens, done, draft)
            continue
        count["passes"] += 1
        done += 1
        while done < len(tokens):
            draft = ours.propose(tokens[known:done], most)  # while the next step runs
            known, done = done, done + 1
            count["passes"] += 1
            if draft and prices.pays(len(draft), ours.drafter.expected_tokens):
                break
    return count


def guessing_ahead(tokens, ours, most):
    """No step waits. A draft is what a guess has left after the step that is in flight."""
    count, known, done, draft = Counter(passes=1), 0, 1, []
    while done < len(tokens):
        guess = ours.propose(tokens[known:done], 2 * most + 1)
        known, done = done, done + written(tokens, done, draft)
        count["passes"] += 1
        is_aligned = guess[: done - known] == tokens[known:done]
        draft = guess[done - known :][:most] if is_aligned else []
    return count


@pytest.mark.slow
@pytest.mark.skipif(not DATA.is_dir(), reason="needs ../shared/data")
@pytest.mark.parametrize("traces", sorted(DATA.glob("traces/*.jsonl.xz")), ids=lambda p: p.name)
def test_taking_turns_needs_fewer_passes_than_guessing_ahead(qwen, traces):
    ways = {
        **{f"turns, {k} long": (taking_turns, k, 0) for k in (3, 7, 16)},
        "turns, 16 long, a wait priced at 0.3": (taking_turns, 16, 0.3),
        "ahead, 16 long": (guessing_ahead, 16),
    }
    counts, tokens = {name: Counter() for name in ways}, 0
    with Engine(qwen, NoWeights()) as engine:
        for conversation in read_conversations(traces)[1::2]:
            for turn in asyncio.run(turns_of(conversation, engine)):
                if turn and is_valid(turn, qwen.vocabulary):
                    tokens += len(turn.tokens)
                    for name, (way, *options) in ways.items():
                        ours = Ours(turn.job, qwen.vocabulary, TOKEN_PRICE)
                        counts[name] += way(list(turn.tokens), ours, *options)
    for name, count in counts.items():
        rate, share = tokens / count["passes"], count["waits"] / count["passes"]
        print(f"\n{name}: {rate:.2f} tokens a pass, and {share:.0%} of passes wait", end="")
    assert counts["turns, 16 long"]["passes"] < counts["ahead, 16 long"]["passes"]
