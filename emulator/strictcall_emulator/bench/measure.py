"""Puts one load on a server that is running, and reduces what happened to figures."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

import numpy as np
import psutil
import uvloop

from strictcall_bench.choices import Cache
from strictcall_bench.errors import BenchError
from strictcall_bench.servers import Server
from strictcall_emulator.bench.choices import Cell, Contender
from strictcall_emulator.bench.load import Load, Replayed
from strictcall_emulator.bench.workloads import Replay
from strictcall_emulator.gpu.journal import read_journal
from strictcall_emulator.gpu.paces import PACES, sampling_seconds

# A round has as many turns for each client as keep it steady. Many clients even each other out.
_TURNS_A_CLIENT, _ENOUGH_TURNS, _LEAST_TURNS_A_CLIENT = 24, 240, 3
_IDLE_SECONDS = 0.3  # without a step, after which the last load's aborts have all gone through


@dataclass(frozen=True, kw_only=True)
class Figures:
    cell: Cell
    contender: Contender
    tokens_a_second: list[float]  # of each round: the clients' tokens over their turns' own times
    turn_seconds: float  # the mean
    first_token_seconds: float  # the median
    tokens_a_pass: float
    cached_share: float  # of the prompts' tokens
    full_graph_share: float  # of the steps
    gpu_share: float  # of the time
    cpu_shares: dict[str, float]  # for each process, its CPU seconds in a second
    step_to_model: float  # a token's time after the first, over the pace's for a lone request

    @property
    def rate(self) -> float:
        return fmean(self.tokens_a_second)

    @property
    def spread(self) -> float:
        return max(self.tokens_a_second) / min(self.tokens_a_second) - 1


class Meter:
    """For one server."""

    def __init__(self, server: Server, contender: Contender, journal: Path, rounds: int) -> None:
        self._server, self._contender = server, contender
        self._journal, self._rounds = journal, rounds
        self._warmed: object = None

    def measure(self, cell: Cell, replays: Sequence[Replay]) -> Figures:
        load = Load(self._server.url, replays, cell.temperature)
        # A cold load may have evicted the prompts.
        if self._warmed != (kind := (cell.workload, cell.cache, cell.temperature)):
            uvloop.run(load.warm_up())
            self._warmed = kind
        wanted = min(_TURNS_A_CLIENT * cell.clients, _ENOUGH_TURNS)
        wanted = max(wanted, _LEAST_TURNS_A_CLIENT * cell.clients)
        wanted = wanted // 3 if cell.cache is Cache.COLD else wanted  # each takes that much longer
        size = -(-max(wanted, cell.clients) // len(replays)) * len(replays)
        # All clients start at once, and it takes some turns until they are spread out.
        first = max(_LEAST_TURNS_A_CLIENT * cell.clients, wanted // 2)
        timed, edges = range(first, first + self._rounds * size), []

        def note_edge() -> None:
            edges.append((time.monotonic(), self._cpu_seconds()))

        exchanges = uvloop.run(load.run(cell.clients, timed, cell.cache is Cache.COLD, note_edge))
        self._wait_until_idle()
        (start, cpu_before), (end, cpu_after) = edges
        steps = [one for one in read_journal(self._journal, "step") if start < one["time"] < end]
        for one in exchanges:
            one.check()
        cached = sum(one.cached_tokens for one in exchanges)
        rounds = (exchanges[n : n + size] for n in range(0, len(exchanges), size))
        return Figures(
            cell=cell,
            contender=self._contender,
            tokens_a_second=[cell.clients * _tokens_a_second(one) for one in rounds],
            turn_seconds=fmean(one.seconds for one in exchanges),
            first_token_seconds=median(one.first_token for one in exchanges),
            tokens_a_pass=sum(s["tokens"] for s in steps) / sum(s["writers"] for s in steps),
            cached_share=cached / sum(one.usage["prompt_tokens"] for one in exchanges),
            full_graph_share=fmean(step["graph"] == "FULL" for step in steps),
            gpu_share=sum(step["seconds"] for step in steps) / (end - start),
            cpu_shares={n: (cpu_after[n] - cpu_before[n]) / (end - start) for n in cpu_after},
            step_to_model=_step_to_model(cell, exchanges),
        )

    def _cpu_seconds(self) -> dict[str, float]:
        """The engine is vLLM's core with its worker, and the puppet in that."""
        server = psutil.Process(self._server.process.pid)
        if not server.is_running():
            raise BenchError("a server died")
        seconds = {"server": _cpu(server), "engine": 0.0, "load": _cpu(psutil.Process())}
        for child in server.children(recursive=True):
            seconds["engine" if child.name().startswith("VLLM") else "server"] += _cpu(child)
        return seconds

    def _wait_until_idle(self) -> None:
        size = -1
        while size != (size := self._journal.stat().st_size):
            time.sleep(_IDLE_SECONDS)


def _cpu(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def _tokens_a_second(exchanges: Sequence[Replayed]) -> float:
    return sum(len(one.replay.turn.tokens) for one in exchanges) / sum(o.seconds for o in exchanges)


def _step_to_model(cell: Cell, exchanges: Sequence[Replayed]) -> float:
    pace, modelled = PACES[cell.pace], 0.0
    for turn in (one.replay.turn for one in exchanges):
        context = len(turn.job.ids) + len(turn.tokens) / 2
        step = pace.forward_seconds(np.ones(1), np.array([context])) + sampling_seconds(1)
        modelled += step * (len(turn.tokens) - 1)
    return sum(one.seconds - one.first_token for one in exchanges) / modelled
