"""What vLLM's own speculators would propose. It is worked out beforehand, since on a GPU it costs
the host nothing."""

from __future__ import annotations

import random
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

import numpy as np

from strictcall_bench.drafts.proposers import Ngrams, Ours
from strictcall_bench.drafts.simulation import Proposer, accepted, verify
from strictcall_bench.drafts.turns import Turn
from strictcall_emulator.gpu.paces import Pace, sampling_seconds
from strictcall_emulator.gpu.script import Reply
from strictcall_grammars.vocabulary import Vocabulary

Drafts = Sequence[Sequence[int]]  # for each count of written tokens

# Generous: MTP has been reported at 2.86 tokens a pass on coding (llama.cpp's pull request 27342).
SPECULATOR_TOKENS, SPECULATOR_TOKENS_A_PASS = 3, 2.9
# Widths that are powers of two keep their full graphs beside each other.
_NGRAM_TOKENS = (0, 1, 3, 7, 15)
_GRAPH_TOKENS = 512
_ODDS = [step / 200 for step in range(201)]


def replies(turns: Sequence[Turn], vocabulary: Vocabulary) -> list[Reply]:
    """The speculator is right wherever our drafter is. Elsewhere it is right by chance, with the
    odds that give it its mean over these turns."""
    copied = [_proposals(Ours(t.job, vocabulary, 0.02), t, SPECULATOR_TOKENS) for t in turns]

    def speculated(odds: float) -> list[Drafts]:
        draw = random.Random(0)
        return [_guessed(t.tokens, d, odds, draw) for t, d in zip(turns, copied, strict=True)]

    def mean(odds: float) -> float:
        return tokens_a_pass(zip((t.tokens for t in turns), speculated(odds), strict=True))

    odds = _ODDS[min(bisect_left(_ODDS, SPECULATOR_TOKENS_A_PASS, key=mean), len(_ODDS) - 1)]
    return [
        Reply(
            turn.tokens,
            ngram_drafts=_proposals(Ngrams(turn.job.ids, True), turn, max(_NGRAM_TOKENS)),
            speculator_drafts=drafts,
        )
        for turn, drafts in zip(turns, speculated(odds), strict=True)
    ]


def _proposals(proposer: Proposer, turn: Turn, limit: int) -> Drafts:
    return [[], *(proposer.propose([token], limit) for token in turn.tokens[:-1])]


def _guessed(tokens: Sequence[int], copied: Drafts, odds: float, draw: random.Random) -> Drafts:
    # Another token than the right one, and a valid id.
    guesses = [token if draw.random() < odds else token ^ 1 for token in tokens]
    drafts = []
    for written, ours in enumerate(copied):
        right = written + accepted(ours, tokens, written)
        drafts.append([*tokens[written:right], *guesses[right : written + SPECULATOR_TOKENS]])
    return drafts


def tokens_a_pass(drafted: Iterable[tuple[Sequence[int], Drafts]], limit: int = 64) -> float:
    tokens_written = passes = 0
    for tokens, drafts in drafted:
        written = 0
        while written < len(tokens):
            written = verify(drafts[written][:limit], tokens, written).end
            passes += 1
        tokens_written += len(tokens)
    return tokens_written / passes


def best_ngram_tokens(
    pace: Pace, turns: Sequence[Turn], played: Sequence[Reply]
) -> Callable[[int], int]:
    """For a number of clients, the length at which the pace says that n-grams gain the most."""
    context = fmean(len(turn.job.ids) for turn in turns)
    drafted = [(reply.tokens, reply.ngram_drafts) for reply in played]
    gains = {length: tokens_a_pass(drafted, length) for length in _NGRAM_TOKENS}

    def rate(length: int, clients: int) -> float:
        fed, contexts = np.full(clients, length + 1), np.full(clients, context)
        graph = "FULL" if fed.sum() <= _GRAPH_TOKENS else "NONE"
        forward = pace.forward_seconds(fed, contexts, clients * length, graph)
        return gains[length] / (forward + sampling_seconds(int(fed.sum())))

    return lambda clients: max(_NGRAM_TOKENS, key=lambda length: rate(length, clients))
