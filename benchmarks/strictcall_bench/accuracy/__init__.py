"""Scores strict against unconstrained tool calling. See docs/accuracy.md."""

from __future__ import annotations

import asyncio
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from strictcall_bench.accuracy import bfcl, suite
from strictcall_bench.accuracy.cases import Case, read_cases, sample
from strictcall_bench.accuracy.client import ask_all
from strictcall_bench.accuracy.comparison import Comparison, Run
from strictcall_bench.accuracy.report import write_comparison, write_report
from strictcall_bench.accuracy.results import Header, read_results, resumed
from strictcall_bench.accuracy.summary import Summary
from strictcall_bench.errors import BenchError
from strictcall_bench.servers import started, strictcall_command

_DATA = Path(__file__).with_name("data")  # each file in it is a source, named by its stem


def _shipped() -> dict[str, Path]:
    return {file.stem: file for file in _DATA.glob("*.jsonl")}


def default_sources() -> list[str]:
    return ["bfcl", "constraints", *(_shipped().keys() & {"conflicts"})]


def gather(
    sources: Sequence[str],
    bfcl_path: Path | None,
    limit: int | None,
    seed: int,
    max_tools: int | None = None,
) -> list[Case]:
    def load(source: str) -> list[Case]:
        if source in ("bfcl", "bfcl-multi-turn"):
            return bfcl.load(bfcl_path or bfcl.fetch(), multi_turn=source != "bfcl")
        if source == "constraints":
            return suite.CASES
        return read_cases(_shipped().get(source, Path(source)))

    def chosen(source: str) -> list[Case]:
        small = [c for c in load(source) if max_tools is None or len(c.all_tools) <= max_tools]
        if not small:
            raise BenchError(f"every case of {source} has more than {max_tools} tools")
        return sample(small, limit, seed)

    cases = [case for source in dict.fromkeys(sources) for case in chosen(source)]
    ((commonest, count),) = Counter(case.id for case in cases).most_common(1)
    if count > 1:
        raise BenchError(f"two sources have a case with the id '{commonest}'")
    return cases


def run(
    header: Header,
    file: Path,
    url: str | None,
    key: str | None,
    concurrency: int,
    bfcl_path: Path | None = None,
) -> None:
    is_simulated = any(case.scenario for case in header.cases)
    package = bfcl.package_of(bfcl_path or bfcl.fetch()) if is_simulated else None
    with resumed(file, header) as (results, add):
        modes = header.settings.modes
        done = [results.is_done(case, mode) for case in header.cases for mode in modes]
        if any(done):
            print(f"Resuming {file}: {sum(done)} of {len(done)} replies are in.", file=sys.stderr)
        if all(done):
            return
        if url:
            asyncio.run(ask_all(url, key, results, add, concurrency, package))
            return
        print(f"Starting {header.settings.model} ...", file=sys.stderr)
        with started(
            strictcall_command(header.settings.model, *header.settings.serve_args)
        ) as server:
            asyncio.run(ask_all(f"{server.url}/v1", key, results, add, concurrency, package))


def report(file: Path) -> tuple[Summary, Path]:
    summary = Summary(read_results(file))
    page = file.with_name(f"{file.name.removesuffix('.jsonl')}.html")
    write_report(summary, page)
    return summary, page


def compare(a: Path, b: Path, modes: Sequence[str], page: Path) -> Comparison:
    if page.suffix not in (".html", ".htm"):  # so that no results are overwritten
        raise BenchError("--out is a page, and must end in .html")
    runs = Run("A", str(a), read_results(a)), Run("B", str(b), read_results(b))
    comparison = Comparison(*runs, modes)
    write_comparison(comparison, page)
    return comparison
