"""Starts each server in turn, measures its contenders, and keeps what has been measured."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import httpx

from strictcall.backends.hardware import (
    choose_dtype,
    kv_bytes_per_token,
    vllm_arguments,
    vllm_environment,
)
from strictcall.errors import StrictcallError
from strictcall.model.files import Model, load_model
from strictcall.model.prompt import Prompter
from strictcall_bench.choices import Cache, Contender
from strictcall_bench.errors import BenchError
from strictcall_bench.machine import hardware, peak_memory
from strictcall_bench.servers import Server, started
from strictcall_bench.speed import contenders
from strictcall_bench.speed.load import Load
from strictcall_bench.speed.report import report
from strictcall_bench.speed.results import Results
from strictcall_bench.speed.workloads import (
    Batch,
    Plan,
    batches,
    tool_primers,
    warm_up_turns,
    whole_waves,
)

_CONTEXT, _LEAST_CACHED = 2048, 16384

Work = tuple[Batch, Sequence[Cache]]


def run(
    name: str,
    plan: Plan,
    only: Collection[Contender],
    *,
    dtype: str,
    engine_args: Mapping[str, Any],
    ngram_tokens: int,
    out: Path | None,
    stock_from: Path | None,
) -> str:
    """Returns the report. Each server but the last is followed by the report so far."""
    chosen, model = contenders.chosen(only), load_model(name)
    timed = list(batches(plan, Prompter(model)))
    shared = _engine_arguments(model, dtype, timed) | dict(engine_args)
    settings = {key: value for key, value in shared.items() if key != "kv_cache_memory_bytes"}
    results = Results(
        title=f"{name}, {shared['dtype']}, {hardware()}",
        settings=settings | {"ngram_tokens": ngram_tokens},
    )
    if stock_from:
        reuse_stock(results, stock_from, timed, plan.caches)
    work = {one: list(_owed(one, chosen, timed, plan, results)) for one in chosen}
    if out:
        results.save(out)  # a folder that is missing should fail now, and not after a server
    for server, group in contenders.by_server(filter(work.get, work)):
        if results.measurements:
            print(f"So far:\n\n{report(results)}\n", file=sys.stderr)
        print(f"Starting {server} ...", file=sys.stderr)
        command = contenders.command(server, str(model.folder), shared, ngram_tokens)
        try:
            with started(command, vllm_environment()) as running:
                for contender in group:
                    _measure(running, contender, model, work[contender], results, out)
        except (StrictcallError, httpx.HTTPError) as error:
            if not results.measurements:
                raise BenchError(f"{server} failed: {error}") from error
            # What has been measured is still worth having.
            results.notes.append(f"The server of {server} failed: {error}")
        if out:
            results.save(out)
    return report(results)


def _engine_arguments(model: Model, dtype: str, timed: Sequence[Batch]) -> dict[str, Any]:
    """Those that strictcall chooses for this machine, with a cache that just holds a round.
    Left to fill the GPU, the cache would hide any other use of memory."""
    tokens = max(_LEAST_CACHED, *(batch.cache_tokens for batch in timed))
    size = tokens * kv_bytes_per_token(model.config, choose_dtype(dtype))
    return vllm_arguments(model.config, dtype, _CONTEXT) | {"kv_cache_memory_bytes": size}


def reuse_stock(
    results: Results, file: Path, timed: Sequence[Batch], caches: Collection[Cache]
) -> None:
    """Takes from an earlier run stock's figures for the very requests that this one sends."""
    saved = Results.load(file)
    for mine, theirs in (results.title, saved.title), (results.settings, saved.settings):
        if mine != theirs:
            raise BenchError(f"'{file}' was measured with {theirs}, and this run has {mine}")
    sent = {(batch.digest, batch.concurrency) for batch in timed}
    kept = [
        one
        for one in saved.measurements
        if one.contender.is_stock and one.cache in caches and (one.digest, one.concurrency) in sent
    ]
    if not kept:
        advice = "Give the --limit and --max-tokens of that run."
        raise BenchError(f"'{file}' has no figures of stock for these requests. {advice}")
    results.measurements += kept
    results.notes.append(f"Stock's figures are from an earlier run, {file}, where it has them.")


def _owed(
    contender: Contender,
    chosen: Collection[Contender],
    timed: Sequence[Batch],
    plan: Plan,
    results: Results,
) -> Iterator[Work]:
    """What is still to be measured of a contender."""
    done = {(m.contender, m.workload, m.concurrency, m.cache) for m in results.measurements}
    for batch in timed:
        key = contender, batch.workload, batch.concurrency
        caches = [cache for cache in plan.caches if (*key, cache) not in done]
        if caches and contenders.is_timed(contender, batch.workload, chosen):
            yield batch, caches


def _measure(
    server: Server,
    contender: Contender,
    model: Model,
    work: Sequence[Work],
    results: Results,
    out: Path | None,
) -> None:
    load = Load(server.url, contender, model)
    prompter, timed = Prompter(model), [batch for batch, _ in work]
    load.warm_up(tool_primers(prompter, timed), 1)
    for concurrency in sorted({batch.concurrency for batch in timed}):
        load.warm_up(whole_waves(warm_up_turns(prompter), concurrency), concurrency)
    with peak_memory(server.process.pid) as memory:
        for batch, caches in work:
            results.measurements += load.measure(batch, caches)
            if out:
                results.save(out)
    results.memory[contender] = memory
