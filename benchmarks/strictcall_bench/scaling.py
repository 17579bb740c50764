"""How strictcall's own time per token grows with an argument and with the prompt."""

from __future__ import annotations

import asyncio
import json
import random
import time
from collections.abc import AsyncGenerator, Sequence
from itertools import cycle
from statistics import median

import numpy as np

from strictcall.backends.base import Job, Output, Vision
from strictcall.config import DEFAULT_DRAFT_TOKENS
from strictcall.conversation import Conversation, Message, Tool
from strictcall.engine.engine import Engine
from strictcall.model.files import Model, load_model
from strictcall_bench import preparation
from strictcall_bench.errors import BenchError
from strictcall_bench.tables import table
from strictcall_grammars.drafts.drafter import Drafter
from strictcall_grammars.drafts.index import Index
from strictcall_grammars.masks.constraint import Constraint
from strictcall_grammars.masks.grammar import grammar_of

_SIZES = ((200, 1000), (2000, 1000), (200, 10_000))  # tokens of the argument, and of the prompt
_LEAST_ODDS = 0.02  # the lowest price that an engine sets
_STRINGS = {
    "string": {"type": "string"},
    "bounded string": {"type": "string", "maxLength": 50_000},
    "array of strings": {"type": "array", "items": {"type": "string"}},
}


class Dictated:
    """Does what vLLM's scheduler does with a grammar, around a model that costs nothing."""

    description, context_length, max_logprobs, is_alive = "dictated", 1 << 20, 0, True
    vision: Vision | None = None

    def __init__(self, model: Model) -> None:
        self._vocabulary = model.vocabulary
        self.reply: Sequence[int] = ()

    async def prove_masks(self) -> None:
        pass

    def check(self, job: Job) -> None:
        pass

    def close(self) -> None:
        pass

    async def generate(self, job: Job) -> AsyncGenerator[Output]:
        constraint = Constraint(grammar_of(job.spec, self._vocabulary), job.start)
        assert job.sources
        index = Index(self._vocabulary, job.ids, job.sources.texts)
        drafter = Drafter(index, constraint, job.sources.question)
        mask, reply = np.empty_like(self._vocabulary.stops), self.reply
        while (done := len(constraint.tokens)) < len(reply):
            draft = drafter.propose(DEFAULT_DRAFT_TOKENS, _LEAST_ODDS)
            for token in draft:
                constraint.fill_mask(mask)
                constraint.accept(token)
            constraint.fill_mask(mask)
            constraint.rollback(len(draft))
            wanted = reply[done : done + len(draft) + 1]
            right = next((n for n, t in enumerate(draft) if t not in wanted[n : n + 1]), len(draft))
            tokens = wanted[: right + 1]
            if constraint.accept_prefix(tokens) < len(tokens):
                raise BenchError("the constraint refused the dictated call")
            drafter.extend(tokens)
            yield Output(tokens, finish="stop" if done + len(tokens) == len(reply) else None)


def _seconds_a_token(
    engine: Engine, backend: Dictated, kind: str, size: tuple[int, int], seed: int
) -> float:
    model, draw = engine.model, random.Random(f"{size} {seed}")
    words = [t.decode() for t in model.vocabulary.texts if t[:1] == b" " and t[1:].isalpha()][:5000]
    chosen = draw.choices(words, k=size[0])
    value = ["".join(chosen[n : n + 10]) for n in range(0, len(chosen), 10)]
    arguments = json.dumps({"text": value if kind.startswith("array") else "".join(value)})
    backend.reply = [
        *model.vocabulary.encode_marked(model.format.write([("save", arguments)])),
        min(model.vocabulary.stop_ids),
    ]
    conversation = Conversation(
        [Message("user", "".join(draw.choices(words, k=size[1])))],
        [Tool("save", None, {"type": "object", "properties": {"text": _STRINGS[kind]}})],
        thinking=False,
    )

    async def timed() -> float:
        job = await engine.prepare(conversation)
        start = time.perf_counter()
        async for _ in engine.run(job):
            pass
        return time.perf_counter() - start

    return asyncio.run(timed()) / len(backend.reply)


def run(name: str, rounds: int) -> str:
    model, rows = load_model(name), []
    backend = Dictated(model)
    with Engine(model, backend) as engine:
        for kind in _STRINGS:
            runs = zip(range((rounds + 1) * len(_SIZES)), cycle(_SIZES))
            times = [_seconds_a_token(engine, backend, kind, size, seed) for seed, size in runs]
            # The first round fills the mask caches.
            base, *longer = (median(times[len(_SIZES) + n :: len(_SIZES)]) for n in range(3))
            rows.append([kind, f"{base * 1e6:.0f}", *(f"{one / base:.2f}" for one in longer)])
        next_turn = preparation.run(engine, rounds)
    header = ["", "µs a token", "argument 10 times", "prompt 10 times"]
    return f"{table(header, rows)}\n\n{next_turn}"
