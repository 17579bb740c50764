"""Fits the weights of the draft index: `python -m tests.support.fit_drafts TRACES...`.

It reads the odd lines of each file, in Qwen's JSON and tag syntaxes, and a sample
of BFCL's calls. The others are left for `strictcall bench drafts --even-lines` to report.
"""

import asyncio
import json
import sys
from importlib.resources import files
from itertools import accumulate, pairwise
from pathlib import Path

import numba
import numpy as np
import torch

from strictcall import Conversation, Message, Tool, ToolCall
from strictcall.engine.engine import Engine
from strictcall_bench.drafts import NoWeights, is_valid
from strictcall_bench.drafts.proposers import Ours
from strictcall_bench.drafts.turns import read_conversations, turns_of
from strictcall_grammars.drafts import votes
from strictcall_grammars.drafts.drafter import MOST_VOTES
from strictcall_grammars.drafts.weights import SIZE, TABLES, load_weights
from tests.support import bfcl
from tests.support.families import model_of

MEMORY_TOKENS = 1 << 16
ROUNDS, PENALTY = 2, 0.5


def short_calls():
    for question, tools, calls in list(bfcl.gold_calls())[::6]:
        made = [
            ToolCall(str(n), name, json.dumps(values)) for n, (name, values) in enumerate(calls)
        ]
        functions = [tool["function"] for tool in tools]
        offered = [Tool(f["name"], f["description"], f["parameters"]) for f in functions]
        yield Conversation([Message("user", question), Message("assistant", "", made)], offered)


def recorded_turns(name, memory, conversations):
    model = model_of(name)
    with Engine(model, NoWeights(), memory) as engine:
        for conversation in conversations:
            turns = asyncio.run(turns_of(conversation, engine))
            for turn in turns:
                if turn and is_valid(turn, model.vocabulary):
                    engine.draft_sources.remember(conversation, turn.tokens)
                    yield turn


def ballots(turn, vocabulary, weights):
    """For each token, the factors of its votes, and which of those votes were right."""
    ours = Ours(turn.job, vocabulary, 0)
    ours.index.weights = weights
    for place, token in enumerate(turn.tokens):
        situation = ours.drafter.situation()
        in_string = situation.in_string(ours.constraint)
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


def fitted(examples):
    """The logarithms of the weights under which the recorded tokens are likeliest."""
    factors, is_right = (np.concatenate(column) for column in zip(*examples, strict=True))
    sizes = [len(right) for _, right in examples]
    firsts, owners = np.cumsum([0, *sizes[:-1]]), np.repeat(np.arange(len(sizes)), sizes)
    logarithms = torch.zeros(SIZE, dtype=torch.float64)
    optimiser = torch.optim.LBFGS([logarithms], max_iter=100, line_search_fn="strong_wolfe")

    def loss():
        values = logarithms.numpy()
        weights = np.exp(_summed(factors, values))
        total, right = (np.add.reduceat(one, firsts) for one in (weights, weights * is_right))
        slopes = _spread(factors, weights * (1 / total[owners] - is_right / right[owners]))
        logarithms.grad = torch.from_numpy((slopes + 2 * PENALTY * values) / len(sizes))
        return (PENALTY * values @ values - np.log(right / total).sum()) / len(sizes)

    optimiser.step(loss)
    print(f"{len(examples)} tokens, loss {loss():.4f}")
    return logarithms.numpy()[1:]


@numba.njit
def _summed(factors, values):
    sums = np.zeros(len(factors))
    for vote in range(len(factors)):
        for factor in factors[vote]:
            sums[vote] += values[factor]
    return sums


@numba.njit
def _spread(factors, slopes):
    gradient = np.zeros(SIZE)
    for vote in range(len(factors)):
        for factor in factors[vote]:
            gradient[factor] += slopes[vote]
    gradient[0] = 0  # that entry stands for no factor
    return gradient


def fit(turns):
    vocabulary, weights = model_of("qwen").vocabulary, load_weights()
    for _ in range(ROUNDS):  # some factors depend on earlier guesses, and so on the weights
        logarithms = fitted([one for turn in turns for one in ballots(turn, vocabulary, weights)])
        weights = np.exp([0, *logarithms], dtype=np.float32)
    bounds = pairwise(accumulate(TABLES.values(), initial=0))
    lines = [
        f"  {json.dumps(name)}: {json.dumps((logarithms[start:end].round(2) + 0).tolist())}"
        for name, (start, end) in zip(TABLES, bounds, strict=True)
    ]
    text = "{\n" + ",\n".join(lines) + "\n}\n"
    Path(files("strictcall_grammars.drafts"), "weights.json").write_text(text)


def main(paths):
    recorded = [one for path in paths for one in read_conversations(Path(path))[::2]]
    short = list(short_calls())
    turns = []
    for name in ("qwen", "qwen-xml"):
        turns += recorded_turns(name, 0, [*recorded, *short])
        turns += list(recorded_turns(name, MEMORY_TOKENS, recorded))[name == "qwen" :: 2]
    fit(turns)


if __name__ == "__main__":
    main(sys.argv[1:])
