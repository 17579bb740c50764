"""Starts each contender in turn at each pace, and measures every load on it."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from strictcall.engine.engine import Engine
from strictcall.model.files import load_model
from strictcall_bench.choices import Shape
from strictcall_bench.drafts import NoWeights
from strictcall_bench.drafts.proposers import NGRAM_LENGTHS
from strictcall_emulator import servers
from strictcall_emulator.bench import peers
from strictcall_emulator.bench.choices import Cell, Contender
from strictcall_emulator.bench.measure import Figures, Meter
from strictcall_emulator.bench.workloads import Sample, Workloads
from strictcall_emulator.gpu.paces import PACES
from strictcall_emulator.gpu.script import Reply, Script
from strictcall_emulator.shapes import save_shape, speculator

_MOST_CLIENTS = 1024  # vLLM's limit on an H100
_STOCK_REASONING = {"reasoning_parser": "qwen3"}


@dataclass(frozen=True, kw_only=True)
class Plan:
    tokenizer: Path
    sample: Sample
    cells: Sequence[Cell]
    contenders: Sequence[Contender]
    rounds: int
    engine_args: Mapping[str, Any]
    is_gpu_real: bool
    folder: Path  # for the models and the servers' logs


class Run:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._tokenizer = plan, AutoTokenizer.from_pretrained(plan.tokenizer)
        self._machine = servers.Machine(plan.folder, plan.is_gpu_real)
        shapes = {Shape.DENSE, *(cell.pace for cell in plan.cells)}
        self._models = {
            one: save_shape(one, plan.folder / one, self._tokenizer, plan.is_gpu_real)
            for one in shapes
        }
        model = load_model(str(self._models[Shape.DENSE]), needs_weights=False)
        with Engine(model, NoWeights()) as engine:
            workloads = Workloads(plan.sample, engine)
            kinds = dict.fromkeys(cell.workload for cell in plan.cells)
            self.replays = {kind: workloads.replays(kind) for kind in kinds}
        self._replies: dict[str, Reply] = {}
        for replays in self.replays.values():
            played = peers.replies([one.turn for one in replays], model.vocabulary)
            self._replies |= {one.cue: reply for one, reply in zip(replays, played, strict=True)}

    def figures(self) -> Iterator[Figures]:
        plan = self._plan
        for pace in dict.fromkeys(cell.pace for cell in plan.cells):
            for contender in plan.contenders:
                print(f"{pace}: starting {contender} ...", file=sys.stderr)
                log = plan.folder / f"{pace}-{contender}.log"
                (journal := log.with_suffix(".jsonl")).write_text("")
                script = Script(
                    replies=self._replies, pace=pace, is_gpu_real=plan.is_gpu_real, journal=journal
                )
                with self._machine.serving(self._command(pace, contender), script, log) as server:
                    meter = Meter(server, contender, journal, plan.rounds)
                    for cell in (cell for cell in plan.cells if cell.pace is pace):
                        yield meter.measure(cell, self.replays[cell.workload])

    def _command(self, pace: Shape, contender: Contender) -> list[str]:
        arguments = dict(self._plan.engine_args)
        if contender.has_speculator:
            head, length = self._plan.folder / "head", peers.SPECULATOR_TOKENS
            arguments["speculative_config"] = speculator(
                pace, head, self._tokenizer, length, self._plan.is_gpu_real
            )
        elif contender is Contender.STOCK_NGRAM:
            arguments["speculative_config"] = self._ngrams(pace)
        if not contender.is_stock:
            return servers.ours(self._models[pace], arguments)
        reasons = any(one.reasons for replays in self.replays.values() for one in replays)
        parsers = servers.STOCK_TOOLS | (_STOCK_REASONING if reasons else {})
        return servers.stock(self._models[pace], parsers | arguments)

    def _ngrams(self, pace: Shape) -> dict[str, Any]:
        """With the best length for each load of the first workload."""
        replays = next(iter(self.replays.values()))
        played = [self._replies[one.cue] for one in replays]
        best = peers.best_ngram_tokens(PACES[pace], [one.turn for one in replays], played)
        loads = sorted({0, _MOST_CLIENTS, *(cell.clients for cell in self._plan.cells)})
        tiers = [(below + 1, clients, best(clients)) for below, clients in pairwise(loads)]
        print(f"  n-grams' lengths, from and to a number of requests: {tiers}", file=sys.stderr)
        return {
            "method": "ngram_gpu",
            "prompt_lookup_min": min(NGRAM_LENGTHS),
            "prompt_lookup_max": max(NGRAM_LENGTHS),
            "num_speculative_tokens": max(1, *(length for *_, length in tiers)),
            "num_speculative_tokens_per_batch_size": tiers,
        }
