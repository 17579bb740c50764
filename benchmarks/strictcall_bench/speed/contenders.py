"""Which contenders run, and the server and client of each."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from importlib.util import find_spec
from itertools import groupby
from typing import Any

from strictcall.model.files import Model
from strictcall_bench.choices import Contender, Workload
from strictcall_bench.errors import BenchError
from strictcall_bench.servers import engine_flags, stock_command, strictcall_command
from strictcall_bench.speed.clients import NAME, Client, Ours, Stock

_NGRAM = {"method": "ngram", "prompt_lookup_min": 2, "prompt_lookup_max": 8}
# With its memory of earlier requests, it would draft each repeated reply from the last one.
_SUFFIX = {"method": "suffix", "suffix_decoding_max_cached_requests": 0}


def chosen(only: Collection[Contender]) -> list[Contender]:
    """Those named, and plain stock. With none named, all that can run here."""
    has_suffix = find_spec("arctic_inference") is not None
    able = [c for c in Contender if has_suffix or c.unconstrained is not Contender.STOCK_SUFFIX]
    if unable := set(only).difference(able):
        raise BenchError(f"{min(unable)} needs the package arctic-inference")
    return [c for c in able if not only or c in only or c is Contender.STOCK]


def by_server(contenders: Iterable[Contender]) -> Iterator[tuple[Contender, Iterator[Contender]]]:
    """Each server to start, with the contenders that are measured on it."""
    return groupby(contenders, lambda contender: contender.unconstrained)


def is_timed(contender: Contender, workload: Workload, chosen: Collection[Contender]) -> bool:
    """Prose has no tools and so no grammar: a strict mode would send its twin's very requests."""
    has_twin = contender is not contender.unconstrained and contender.unconstrained in chosen
    return not (has_twin and workload is Workload.PROSE)


def command(
    contender: Contender, folder: str, shared: Mapping[str, Any], ngram_tokens: int
) -> list[str]:
    """`shared` has the engine arguments that all servers get."""
    if not contender.is_stock:
        flags = engine_flags(shared)
        if contender is Contender.OURS_NO_DRAFTS:
            flags.append("--draft-tokens=0")
        return strictcall_command(folder, f"--served-model-name={NAME}", "--backend=vllm", *flags)
    arguments = {
        "served_model_name": NAME,
        "enable_prefix_caching": True,
        "enable_prompt_tokens_details": True,
        **shared,
    }
    if contender.unconstrained is Contender.STOCK_NGRAM:
        arguments["speculative_config"] = _NGRAM | {"num_speculative_tokens": ngram_tokens}
    elif contender.unconstrained is Contender.STOCK_SUFFIX:
        arguments["speculative_config"] = _SUFFIX
    return stock_command(folder, arguments)


def client(contender: Contender, model: Model) -> Client:
    if not contender.is_stock:
        return Ours()
    return Stock(model, is_strict=contender is not contender.unconstrained)
