"""Replays recorded conversations with drafts, and no weights. See docs/benchmarks.md."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import Any

from strictcall.backends.base import Job, Output, Vision
from strictcall.conversation import Conversation
from strictcall.engine.engine import Engine
from strictcall.model.files import Model
from strictcall_bench.drafts.proposers import Ngrams, Ours, SuffixCache
from strictcall_bench.drafts.simulation import Proposer, passes
from strictcall_bench.drafts.turns import PARTS, Turn, turns_of
from strictcall_bench.errors import BenchError
from strictcall_bench.tables import progress, table

# The price of a drafted token where it is nearly free, and on two busier engines.
_PRICES = {"strictcall": 0.02, "strictcall_at_0.15": 0.15, "strictcall_at_0.5": 0.5}
_LABELS = {
    **{name: f"strictcall, at a price of {price}" for name, price in _PRICES.items()},
    "ngram": "vLLM's n-grams, 2 to 8 long",
    "suffix": "vLLM's suffix decoding",
}


class NoWeights:
    """A backend for an engine that only prepares requests."""

    description, context_length, max_logprobs, is_alive = "no weights", 1 << 24, 0, True
    vision: Vision | None = None

    async def prove_masks(self) -> None:
        pass

    def check(self, job: Job) -> None:
        pass

    def close(self) -> None:
        pass

    def generate(self, job: Job) -> AsyncGenerator[Output]:
        raise BenchError("a replay has no model to generate with")


@dataclass
class Tally:
    """By part of the reply. A pass is shared evenly among the tokens that it writes."""

    written: Counter[str] = field(default_factory=Counter)
    passes: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    fed: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def replay(self, turn: Turn, proposer: Proposer, limit: int) -> None:
        for draft, start, end in passes(turn.tokens, proposer, limit):
            for part in turn.parts[start:end]:
                self.written[part] += 1
                self.passes[part] += 1 / (end - start)
                self.fed[part] += (len(draft) + 1) / (end - start)

    def rates(self, parts: Sequence[str]) -> dict[str, float]:
        written = sum(self.written[part] for part in parts)
        return {
            "tokens_per_pass": written / sum(self.passes[part] for part in parts),
            "fed_per_token": sum(self.fed[part] for part in parts) / written,
        }


def run(
    conversations: Sequence[Conversation],
    model: Model,
    draft_tokens: int,
    memory: int = 0,
    counted: slice = slice(None),
) -> dict[str, Any]:
    """Only the `counted` conversations are replayed. The others still fill the memory."""
    vocabulary, tallies = model.vocabulary, defaultdict[str, Tally](Tally)
    replayed = skipped = 0
    proposers: dict[str, Callable[[Job], Proposer]] = {
        **{n: partial(Ours, vocabulary=vocabulary, least_odds=p) for n, p in _PRICES.items()},
        "ngram": lambda job: Ngrams(job.ids),
    }
    if find_spec("arctic_inference"):
        suffixes = SuffixCache(has_memory=bool(memory))
        proposers["suffix"] = lambda job: suffixes.start(job.ids)
    numbers = range(len(conversations))
    read = numbers if memory else numbers[counted]
    with Engine(model, NoWeights(), memory) as engine:
        for number in progress("conversations", read, len(read)):
            for turn in turns_of(conversations[number], engine):
                if turn is None:
                    skipped += number in numbers[counted]
                    continue
                if number in numbers[counted]:
                    replayed += 1
                    for name, proposer in proposers.items():
                        tallies[name].replay(turn, proposer(turn.job), draft_tokens)
                elif "suffix" in proposers:  # so that its memory fills as ours does
                    proposers["suffix"](turn.job).propose(turn.tokens, 1)
    if not replayed:
        raise BenchError(f"there is no reply to replay. {skipped} were invalid or were refused.")
    written = tallies["strictcall"].written
    return {
        "format": model.format.name,
        "replies": replayed,
        "skipped_replies": skipped,
        **_figures(tallies, PARTS),
        "parts": {part: _figures(tallies, [part]) for part in PARTS if written[part]},
    }


def _figures(tallies: dict[str, Tally], parts: Sequence[str]) -> dict[str, Any]:
    figures: dict[str, Any] = {"tokens": sum(tallies["strictcall"].written[p] for p in parts)}
    for name, tally in tallies.items():
        for rate, value in tally.rates(parts).items():
            figures.setdefault(rate, {})[name] = round(value, 3)
    return figures


def as_text(results: dict[str, Any]) -> str:
    columns = {"all": results, **results["parts"]}
    rows = [["tokens written", *(figures["tokens"] for figures in columns.values())]]
    for name in results["tokens_per_pass"]:
        cells = (
            f"{figures['tokens_per_pass'][name]:.2f} ({figures['fed_per_token'][name]:.1f})"
            for figures in columns.values()
        )
        rows.append([_LABELS[name], *cells])
    return (
        f"{results['replies']} replies in the {results['format']} format. "
        f"{results['skipped_replies']} more were invalid or were refused.\n"
        "Tokens a pass, and in brackets the tokens fed for each one written:\n\n"
        + table(["", *columns], rows)
    )
