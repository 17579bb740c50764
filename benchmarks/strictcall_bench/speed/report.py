"""The speed benchmark's tables."""

from __future__ import annotations

from collections.abc import Mapping
from statistics import mean, median

from strictcall_bench.choices import Contender
from strictcall_bench.errors import BenchError
from strictcall_bench.speed.load import Load, Measurements, Work
from strictcall_bench.tables import table

_COLUMNS = ("s/call", "first token s", "calls/s", "tokens/pass", "same calls", "speed-up")


def _tokens(load: Load) -> int:
    return sum(answer.tokens for _, answer in load.replies)


def _calls_row(load: Load, stock: Load) -> list[str]:
    """The speed-up counts only requests on which both made the same calls, and so did the same
    work."""
    pairs = list(zip(load.replies, stock.replies, strict=True))
    if any(one.prompt_tokens != other.prompt_tokens for (_, one), (_, other) in pairs):
        raise BenchError("the servers were not given the same prompts")
    alike = [
        (mine.seconds, theirs.seconds)
        for (mine, one), (theirs, other) in pairs
        if one.calls and one.calls == other.calls
    ]
    calls = sum(len(answer.calls) for _, answer in load.replies)
    waited = sum(exchange.seconds for exchange, _ in load.replies)
    return [
        f"{waited / calls:.3g}" if calls else "-",
        f"{median(exchange.first_token for exchange, _ in load.replies):.3g}",
        f"{calls / load.seconds:.3g}",
        f"{_tokens(load) / (_tokens(load) - load.drafted):.2f}",
        f"{len(alike)}/{len(pairs)}",
        f"{mean(t for _, t in alike) / mean(m for m, _ in alike):.2f}" if alike else "-",
    ]


def report(results: Mapping[Contender, Measurements]) -> str:
    contenders = [contender for contender in Contender if contender in results]
    stock, sections, chat_rows = results[Contender.STOCK], [], []
    for (work, concurrency), base in sorted(stock.loads.items()):
        loads = {c: load for c in contenders if (load := results[c].loads.get((work, concurrency)))}
        if work is not Work.CHAT:
            rows = ([name, *_calls_row(load, base)] for name, load in loads.items())
            sections.append(table([f"Prompts {work}, {concurrency} at a time", *_COLUMNS], rows))
        elif ours := loads.get(Contender.OURS):
            mine, theirs = (_tokens(load) / load.seconds for load in (ours, base))
            cells = f"{mine:.1f}", f"{theirs:.1f}", f"{mine / theirs:.2f}"
            chat_rows.append([f"{concurrency} at a time", *cells])
    if chat_rows:
        sections.append(table(["Plain chat, tokens/s", "ours", "stock", "ratio"], chat_rows))
    for place, base_peak in stock.memory.items():
        peaks = {contender: results[contender].memory.get(place, 0) for contender in contenders}
        rows = ([name, f"{p / 2**30:.2f}", f"{p / base_peak:.2f}"] for name, p in peaks.items())
        sections.append(table([f"Peak {place} memory", "GiB", "ratio"], rows))
    return "\n\n".join(sections)
