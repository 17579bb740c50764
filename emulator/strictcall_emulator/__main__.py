"""The emulated benchmark's command, which `make bench-emulated` runs."""

from __future__ import annotations

from itertools import product
from pathlib import Path
from typing import Annotated

import typer

from strictcall.config import parse_pairs
from strictcall_bench.choices import Cache, Shape
from strictcall_bench.errors import plain_errors
from strictcall_emulator.bench.choices import Cell, Contender, Workload


def main(
    files: Annotated[
        list[Path],
        typer.Argument(help="JSON Lines of `messages` and `tools`. Each may end in .xz."),
    ],
    tokenizer: Annotated[
        Path, typer.Option(exists=True, help="A folder with a tokenizer and Qwen3's template.")
    ],
    pace: Annotated[list[Shape] | None, typer.Option(help="By default, dense.")] = None,
    workload: Annotated[list[Workload] | None, typer.Option(help="By default, agent.")] = None,
    cache: Annotated[list[Cache] | None, typer.Option(help="By default, cached.")] = None,
    temperature: Annotated[list[float] | None, typer.Option(min=0, help="By default, 0.")] = None,
    clients: Annotated[
        list[int] | None, typer.Option(min=1, max=1024, help="By default, 1, 8, 32, 128 and 256.")
    ] = None,
    only: Annotated[list[Contender] | None, typer.Option(help="By default, all.")] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Of each load.")] = 2,
    turns: Annotated[int, typer.Option(min=1, help="To take from each file.")] = 24,
    longest_prompt: Annotated[int, typer.Option(min=1, help="Of a turn, in tokens.")] = 8192,
    longest_reply: Annotated[int, typer.Option(min=1, help="Of a turn, in tokens.")] = 1024,
    tuning: Annotated[
        bool, typer.Option("--tuning", help="Take the odd lines, which are for tuning on.")
    ] = False,
    engine_arg: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="For all servers.")
    ] = None,
    gpu: Annotated[
        bool, typer.Option("--gpu", help="Run on this machine's real GPU, at full size.")
    ] = False,
    out: Annotated[
        Path, typer.Option(file_okay=False, help="For figures.json and the servers' logs.")
    ] = Path("emulated"),
) -> None:
    """Time strictcall beside stock vLLM on an emulated H100, or on a real GPU. An option with a
    choice of values can be repeated, and every combination is run."""
    from strictcall_emulator.bench.report import Report
    from strictcall_emulator.bench.run import Plan, Run
    from strictcall_emulator.bench.workloads import Sample

    loads = product(
        pace or [Shape.DENSE],
        workload or [Workload.AGENT],
        cache or [Cache.CACHED],
        temperature or [0],
        clients or [1, 8, 32, 128, 256],
    )
    plan = Plan(
        tokenizer=tokenizer,
        sample=Sample(
            files=files,
            turns=turns,
            longest_prompt=longest_prompt,
            longest_reply=longest_reply,
            is_for_tuning=tuning,
        ),
        cells=[Cell(*load) for load in dict.fromkeys(loads)],
        contenders=[one for one in Contender if one in (only or Contender)],
        rounds=rounds,
        engine_args=parse_pairs(engine_arg or ()),
        is_gpu_real=gpu,
        folder=out.absolute(),
    )
    report = Report(gpu)
    try:
        with plain_errors():
            for one in Run(plan).figures():
                report.results.append(one)
                (out / "figures.json").write_text(report.as_json())
                load = f"{report.title_of(one.cell)}, {one.cell.clients} at a time"
                typer.echo(f"  {load}: {one.rate:,.0f} tokens a second", err=True)
    finally:
        if report.results:
            typer.echo(report.as_text())


if __name__ == "__main__":
    typer.run(main)
