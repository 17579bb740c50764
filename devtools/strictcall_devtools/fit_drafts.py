"""Fits the weights of the draft index.

It reads the odd lines of each file, in Qwen's JSON and tag syntaxes, and a sample
of BFCL's calls. The others are left for `strictcall bench drafts --even-lines` to report.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import distribution
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray

from strictcall import Conversation, Message, Tool, ToolCall
from strictcall.engine.engine import Engine
from strictcall.model.files import Model, load_model
from strictcall_bench.drafts import NoWeights
from strictcall_bench.drafts.proposers import Ours
from strictcall_bench.drafts.turns import Turn, read_conversations, turns_of
from strictcall_devtools.gold_calls import gold_calls
from strictcall_grammars.drafts import votes
from strictcall_grammars.drafts.drafter import MOST_VOTES
from strictcall_grammars.drafts.weights import SIZE, TABLES, load_weights
from strictcall_grammars.vocabulary import Vocabulary

MEMORY_TOKENS = 1 << 16
ROUNDS, PENALTY = 2, 0.5
TEMPLATES = ("qwen3", "qwen3_6")  # trl's, for calls in JSON and in tags

Array = NDArray[Any]
Ballot = tuple[Array, Array]


def short_calls() -> Iterator[Conversation]:
    for question, tools, calls in list(gold_calls())[::6]:
        made = [
            ToolCall(str(n), name, json.dumps(values)) for n, (name, values) in enumerate(calls)
        ]
        functions = [tool["function"] for tool in tools]
        offered = [Tool(f["name"], f["description"], f["parameters"]) for f in functions]
        yield Conversation([Message("user", question), Message("assistant", "", made)], offered)


def recorded_turns(model: Model, memory: int, conversations: Iterable[Conversation]) -> list[Turn]:
    with Engine(model, NoWeights(), memory) as engine:
        return [turn for one in conversations for turn in turns_of(one, engine) if turn]


def ballots(turn: Turn, vocabulary: Vocabulary, weights: Array) -> Iterator[Ballot]:
    """For each token, the factors of its votes, and which of those votes were right."""
    ours = Ours(turn.job, vocabulary, 0)
    ours.index.weights = weights
    for place, token in enumerate(turn.tokens):
        situation = ours.drafter.situation()
        in_string = situation.in_string(ours.constraint) if ours.constraint else 0
        ours.index.guess(situation.writing, in_string, MOST_VOTES)
        cast = ours.index.votes(situation.writing, in_string, MOST_VOTES)
        rest = b"".join(vocabulary.spellings[one] for one in turn.tokens[place : place + 4])
        closer = b"\n</parameter" if turn.job.spec.format.parameter else b'"'
        choices = cast[:, votes.CHOICE]
        is_right = choices == (
            votes.STRING_ENDS if in_string and rest.startswith(closer) else token
        )
        yield (
            cast[:, votes.FIRST_FACTOR :].astype(np.int16),
            is_right if is_right.any() else choices == votes.NOTHING,
        )
        ours.extend([token])


def fitted(examples: Sequence[Ballot]) -> Array:
    """The logarithms of the weights under which the recorded tokens are likeliest."""
    factors, is_right = (np.concatenate(column) for column in zip(*examples, strict=True))
    sizes = [len(right) for _, right in examples]
    firsts, owners = np.cumsum([0, *sizes[:-1]]), np.repeat(np.arange(len(sizes)), sizes)
    logarithms = torch.zeros(SIZE, dtype=torch.float64)
    optimiser = torch.optim.LBFGS([logarithms], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Any:
        values = logarithms.numpy()
        weights = np.exp(_summed(factors, values))
        total, right = (np.add.reduceat(one, firsts) for one in (weights, weights * is_right))
        slopes = _spread(factors, weights * (1 / total[owners] - is_right / right[owners]))
        logarithms.grad = torch.from_numpy((slopes + 2 * PENALTY * values) / len(sizes))
        return (PENALTY * values @ values - np.log(right / total).sum()) / len(sizes)

    optimiser.step(loss)
    print(f"{len(examples)} tokens, loss {loss():.4f}")
    return logarithms.numpy()[1:]


@numba.njit  # type: ignore[untyped-decorator]
def _summed(factors: Array, values: Array) -> Array:
    sums = np.zeros(len(factors))
    for vote in range(len(factors)):
        for factor in factors[vote]:
            sums[vote] += values[factor]
    return sums


@numba.njit  # type: ignore[untyped-decorator]
def _spread(factors: Array, slopes: Array) -> Array:
    gradient = np.zeros(SIZE)
    for vote in range(len(factors)):
        for factor in factors[vote]:
            gradient[factor] += slopes[vote]
    gradient[0] = 0  # that entry stands for no factor
    return gradient


def fit(turns: Sequence[Turn], vocabulary: Vocabulary) -> str:
    """The text of `weights.json`."""
    weights = load_weights()
    for _ in range(ROUNDS):  # some factors depend on earlier guesses, and so on the weights
        logarithms = fitted([one for turn in turns for one in ballots(turn, vocabulary, weights)])
        weights = np.exp([0, *logarithms], dtype=np.float32)
    bounds = pairwise(accumulate(TABLES.values(), initial=0))
    lines = [
        f"  {json.dumps(name)}: {json.dumps((logarithms[start:end].round(2) + 0).tolist())}"
        for name, (start, end) in zip(TABLES, bounds, strict=True)
    ]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def run(traces: Sequence[Path], name: str) -> str:
    recorded = [one for path in traces for one in read_conversations(path)[::2]]
    short, turns = list(short_calls()), []
    for number, template in enumerate(TEMPLATES):
        file = distribution("trl").locate_file(f"trl/chat_templates/{template}.jinja")
        model = load_model(name, chat_template=Path(str(file)), needs_weights=False)
        turns += recorded_turns(model, 0, [*recorded, *short])
        # With a memory, each syntax takes every other turn.
        turns += recorded_turns(model, MEMORY_TOKENS, recorded)[1 - number :: 2]
    return fit(turns, model.vocabulary)
