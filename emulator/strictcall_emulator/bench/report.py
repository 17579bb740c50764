"""The figures as tables or as JSON. Each part says that it is emulated."""

from __future__ import annotations

import json
import os
import platform
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from itertools import groupby

from strictcall_bench.tables import table
from strictcall_emulator.bench.choices import Cell, Contender
from strictcall_emulator.bench.measure import Figures

_HEADER = (
    *("EMULATED", "tokens/s", "spread", "to stock", "turn ms", "first ms", "a pass"),
    *("cached", "graphs", "GPU", "CPU µs a token: server", "engine", "load", "cores"),
)
_LEGEND = """\
No GPU ran. Replies are recorded, and steps take the time that a model of an H100 gives them.
Spread is the fastest round over the slowest. A pass is the tokens that a request gets from one.
Graphs is the share of steps with a full CUDA graph, and GPU the share of the time that it is busy.
Where the busy cores near the machine's count, its CPU is the limit, and a server's would not be."""


def machine() -> str:
    cores = f"{os.cpu_count()} {platform.machine()} cores"
    return f"An emulated H100 on {cores}, with vLLM {version('vllm')}"


def as_json(results: Sequence[Figures]) -> str:
    marked = [{"is_emulated": True, **asdict(one)} for one in results]
    return json.dumps({"machine": machine(), "figures": marked}, indent=2)


def as_text(results: Sequence[Figures]) -> str:
    order = list(dict.fromkeys(one.cell for one in results))
    stock = {one.cell: one for one in results if one.contender is Contender.STOCK}
    parts = [machine()]
    by_cell = sorted(results, key=lambda one: order.index(one.cell))
    for title, group in groupby(by_cell, lambda one: title_of(one.cell)):
        rows = [_row(one, stock.get(one.cell)) for one in group]
        parts.append(f"{title}\n{table(_HEADER, rows)}")
    if alone := [one.step_to_model for cell, one in stock.items() if cell.clients == 1]:
        span = f"{min(alone):.3f} to {max(alone):.3f}"
        parts.append(f"A token of stock's single stream takes {span} of the modelled step.")
    return "\n\n".join([*parts, _LEGEND])


def title_of(cell: Cell) -> str:
    load = f"{cell.workload}, {cell.cache}, temperature {cell.temperature:g}"
    return f"Emulated {cell.pace} pace, {load}"


def _row(one: Figures, stock: Figures | None) -> list[str]:
    return [
        f"{one.cell.clients:>3} {one.contender}",
        f"{one.rate:,.0f}",
        f"{one.spread:.1%}" if len(one.tokens_a_second) > 1 else "-",
        f"{one.rate / stock.rate:.2f}" if stock else "-",
        f"{one.turn_seconds * 1e3:,.0f}",
        f"{one.first_token_seconds * 1e3:,.1f}",
        f"{one.tokens_a_pass:.2f}",
        *(f"{share:.0%}" for share in (one.cached_share, one.full_graph_share, one.gpu_share)),
        *(f"{share / one.rate * 1e6:,.0f}" for share in one.cpu_shares.values()),
        f"{sum(one.cpu_shares.values()):.2f}",
    ]
