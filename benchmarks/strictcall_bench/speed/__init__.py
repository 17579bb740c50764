"""Times strictcall against stock vLLM, on the same prompt ids. See docs/benchmarks.md."""

from __future__ import annotations

import asyncio
import json
import sys
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import httpx

from strictcall.backends.hardware import (
    choose_dtype,
    kv_bytes_per_token,
    vllm_arguments,
    vllm_environment,
)
from strictcall.errors import StrictcallError
from strictcall.model.files import load_model
from strictcall_bench.choices import Contender
from strictcall_bench.errors import BenchError
from strictcall_bench.machine import hardware, peak_memory
from strictcall_bench.servers import started, stock_command, strictcall_command
from strictcall_bench.speed.clients import NAME, Ours, Stock
from strictcall_bench.speed.load import Measurements, Plan, measure
from strictcall_bench.speed.report import report

__all__ = ["Plan", "run"]

_CONTEXT = 2048
_REQUEST_TOKENS, _LEAST_CACHED = 512, 16384
_NGRAM = {
    "method": "ngram",
    "num_speculative_tokens": 8,
    "prompt_lookup_min": 2,
    "prompt_lookup_max": 4,
}


def _servers(folder: str, shared: Mapping[str, Any]) -> Iterator[tuple[list[str], list[Contender]]]:
    """Each command, and the contenders that it serves."""
    flags = [f"--engine-arg={name}={json.dumps(value)}" for name, value in shared.items()]
    ours = strictcall_command(folder, f"--served-model-name={NAME}", "--backend=vllm", *flags)
    stock = {**shared, "served_model_name": NAME, "enable_prefix_caching": True}
    yield ours, [Contender.OURS]
    yield stock_command(folder, stock), [Contender.STOCK, Contender.STOCK_STRICT]
    yield [*ours, "--draft-tokens=0"], [Contender.OURS_NO_DRAFTS]
    speculating = stock_command(folder, stock | {"speculative_config": _NGRAM})
    yield speculating, [Contender.STOCK_STRICT_NGRAM]


def run(
    name: str,
    dtype: str,
    engine_args: Mapping[str, Any],
    contenders: Collection[Contender],
    plan: Plan,
) -> str:
    model = load_model(name)
    # All servers get the engine arguments that strictcall chooses for this machine.
    shared = vllm_arguments(model.config, dtype, _CONTEXT)
    # It holds every prompt of a round. Left to fill the GPU, it would hide any other use of memory.
    cached = max(_LEAST_CACHED, _REQUEST_TOKENS * max(plan.concurrencies))
    size = cached * kv_bytes_per_token(model.config, choose_dtype(dtype))
    shared |= {"kv_cache_memory_bytes": size, **engine_args}
    clients = {
        contender: Ours()
        if contender in (Contender.OURS, Contender.OURS_NO_DRAFTS)
        else Stock(model, is_strict=contender is not Contender.STOCK)
        for contender in contenders
    }
    results: dict[Contender, Measurements] = {}
    failures = []
    for command, served in _servers(str(model.folder), shared):
        if not (served := [contender for contender in served if contender in contenders]):
            continue
        print(f"Starting {served[0]} ...", file=sys.stderr)
        try:
            with started(command, vllm_environment()) as (url, process):
                for contender in served:
                    with peak_memory(process.pid) as memory:
                        loads = asyncio.run(measure(url, contender, clients[contender], plan))
                    results[contender] = Measurements(loads, memory)
        except (StrictcallError, httpx.HTTPError) as error:
            if Contender.STOCK not in results:
                raise BenchError(f"{served[0]} failed: {error}") from error
            # What has been measured is still worth having.
            failures.append(f"{next(one for one in served if one not in results)} failed: {error}")
    return "\n\n".join([f"{name}, {shared['dtype']}, {hardware()}", report(results), *failures])
