"""One model's trial: each server in turn, with its checks and its timings."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from strictcall.backends.hardware import fallback_kernels, vllm_arguments
from strictcall.errors import StartupError, StrictcallError
from strictcall.model.files import Model
from strictcall_bench.choices import Cache, Contender
from strictcall_bench.errors import BenchError
from strictcall_bench.gpu_check import checks, graphs
from strictcall_bench.gpu_check.checks import Finding
from strictcall_bench.gpu_check.report import Section
from strictcall_bench.servers import running
from strictcall_bench.speed import contenders
from strictcall_bench.speed.exchange import Json
from strictcall_bench.speed.load import Load
from strictcall_bench.speed.results import Reply
from strictcall_bench.speed.stock_grammar import structural_tag
from strictcall_bench.speed.workloads import Batch, Turn

_LONGEST_CAUSE = 500
_READY = re.compile(r"ready at .*\n\S+ on (.*?)\.(?: Try:)?$", re.M)
# That a subprocess failed says nothing, and its own error follows.
_ERROR = re.compile(
    r"^(?!.*(?:WARNING|subprocess)).*?\b(\w*(?:Error|Exception)(?:: .*)?|error: .*)$", re.M
)


@dataclass(kw_only=True)
class Trial:
    model: Model
    batches: Sequence[Batch]
    requests: int
    engine_args: Mapping[str, Any]
    environment: Mapping[str, str]
    has_vllm: bool
    logs: Callable[[Contender], Path]
    section: Section

    def run(self) -> Iterator[None]:
        """Yields after each server, when the section has grown."""
        chosen, turns, plain = self._contenders(), self._distinct_turns(), []
        for server, group in contenders.by_server(chosen):
            with self._step(server), self._server(server) as url:
                if server is Contender.OURS_NO_DRAFTS:
                    plain = checks.ask(url, checks.greedy_requests(turns))
                elif server is Contender.OURS:
                    self._check(url, turns, plain)
                for contender in group:
                    self._time(url, contender, chosen)
            yield

    def _contenders(self) -> list[Contender]:
        """The server without drafts is first, since its replies are what drafts must not change."""
        ours = [Contender.OURS_NO_DRAFTS, Contender.OURS]
        if not self.has_vllm:
            return ours
        try:
            structural_tag(self.model.format, [{"name": "any", "parameters": {"type": "object"}}])
        except BenchError:  # stock has no grammar for this format
            return [*ours, Contender.STOCK]
        return [*ours, Contender.STOCK, Contender.STOCK_STRICT]

    def _distinct_turns(self) -> list[Turn]:
        turns = (turn for batch in self.batches for turn in batch.turns)
        return list({tuple(turn.prompt.ids): turn for turn in turns}.values())

    @contextmanager
    def _step(self, contender: Contender) -> Iterator[None]:
        """A server that fails is a line of the report, and the others still run."""
        print(f"{self.section.title}: starting {contender} ...", file=sys.stderr)
        try:
            yield
        except StartupError:
            failure = f"did not start: {first_error(self._log(contender))}"
        except (StrictcallError, httpx.HTTPError) as error:
            logged = _ERROR.search(self._log(contender))
            failure = f"failed: {logged[1] if logged else str(error) or type(error).__name__}"
        else:
            return
        text = f"{contender} {failure[:_LONGEST_CAUSE]} (see {self.logs(contender).name})"
        self.section.findings.append(Finding(False, text))

    @contextmanager
    def _server(self, contender: Contender) -> Iterator[str]:
        arguments = dict(self.engine_args)
        if contender.is_stock:  # it gets the fit to this machine that ours makes for itself
            dtype = arguments.get("dtype", "auto")
            fit = vllm_arguments(self.model.config, dtype, None)
            arguments = fit | fallback_kernels(self.model.config, arguments) | arguments
        command = contenders.command(contender, str(self.model.folder), arguments, ngram_tokens=0)
        if not self.has_vllm:
            command.append("--backend=transformers")
        with running(command, self.logs(contender), self.environment, Path.cwd()) as server:
            yield server.url

    def _check(self, url: str, turns: Sequence[Turn], plain: Sequence[Json]) -> None:
        findings = self.section.findings
        # Random weights never stop, so an unconstrained continuation would use up all tokens.
        stops = self.model.vocabulary.stop_ids if self.section.is_random else ()
        sampled = checks.ask(url, checks.contract_requests(self.requests, stops))
        ready = _READY.search(self._log(Contender.OURS))
        findings.append(Finding(True, f"It starts on {ready[1]}." if ready else "It starts."))
        findings.append(checks.judge_contract(sampled))
        if plain:
            drafted = checks.ask(url, checks.greedy_requests(turns, plain))
            findings.append(checks.judge_drafts(plain, drafted))

    def _log(self, contender: Contender) -> str:
        return self.logs(contender).read_text(errors="replace")

    def _time(self, url: str, contender: Contender, chosen: Sequence[Contender]) -> None:
        load = Load(url, contender, self.model)
        answered: list[tuple[Turn, Reply]] = []
        for batch in self.batches:
            if not contenders.is_timed(contender, batch.workload, chosen):
                continue
            load.warm_up(batch.turns, batch.concurrency)
            before = graphs.count_steps(url)
            (measured,) = load.measure(batch, [Cache.COLD])
            share = graphs.full_share(graphs.count_steps(url) - before)
            self.section.timings.append((measured, share))
            answered += zip([*batch.turns] * batch.rounds, measured.replies, strict=True)
        if contender is Contender.OURS:
            self.section.findings.append(checks.judge_timed_calls(answered))


def first_error(log: str) -> str:
    """Later errors only say that the engine, and then the server, stopped because of it."""
    found = _ERROR.search(log)
    return found[1] if found else log.strip().rpartition("\n")[2] or "its log is empty"
