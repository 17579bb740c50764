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

from strictcall.backends.base import Job, Output
from strictcall.config import DEFAULT_DRAFT_TOKENS
from strictcall.conversation import Conversation, Message, Tool
from strictcall.engine.engine import Engine
from strictcall.model.files import Model
from strictcall_bench.drafts import NoWeights
from strictcall_bench.drafts.proposers import Ours
from strictcall_bench.drafts.simulation import passes
from strictcall_bench.tables import table

_SIZES = ((200, 1000), (2000, 1000), (200, 10_000))  # tokens of the argument, and of the prompt
_LEAST_ODDS = 0.02  # the lowest price that an engine sets
_STRINGS = {
    "string": {"type": "string"},
    "bounded string": {"type": "string", "maxLength": 50_000},
    "array of strings": {"type": "array", "items": {"type": "string"}},
}


class Dictated(NoWeights):
    """Does what vLLM's scheduler does with a grammar, around a model that costs nothing."""

    def __init__(self, model: Model) -> None:
        self._vocabulary = model.vocabulary
        self.reply: Sequence[int] = ()

    async def generate(self, job: Job) -> AsyncGenerator[Output]:
        ours, reply = Ours(job, self._vocabulary, _LEAST_ODDS), self.reply
        constraint, mask = ours.constraint, np.empty_like(self._vocabulary.stops)
        assert constraint
        for draft, start, end in passes(reply, ours, DEFAULT_DRAFT_TOKENS):
            for token in draft:
                constraint.fill_mask(mask)
                constraint.accept(token)
            constraint.fill_mask(mask)
            constraint.rollback(len(draft))
            yield Output(reply[start:end], finish="stop" if end == len(reply) else None)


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


def run(model: Model, rounds: int) -> str:
    backend, rows = Dictated(model), []
    with Engine(model, backend) as engine:
        for kind in _STRINGS:
            runs = zip(range((rounds + 1) * len(_SIZES)), cycle(_SIZES))
            times = [_seconds_a_token(engine, backend, kind, size, seed) for seed, size in runs]
            # The first round fills the mask caches.
            base, *longer = (median(times[len(_SIZES) + n :: len(_SIZES)]) for n in range(3))
            rows.append([kind, f"{base * 1e6:.0f}", *(f"{one / base:.2f}" for one in longer)])
    return table(["", "µs a token", "argument 10 times", "prompt 10 times"], rows)
