"""`strictcall bench speed`. It imports the benchmark only to run it, so that `--help` is quick."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from strictcall.config import parse_pairs
from strictcall_bench.choices import Cache, Contender, Workload
from strictcall_bench.options import SharedEngineArgs


def speed(
    model: Annotated[
        str, typer.Argument(help="A Hugging Face name or a folder.")
    ] = "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    dtype: Annotated[str, typer.Option(help="For all servers.")] = "auto",
    workload: Annotated[
        list[Workload] | None, typer.Option(help="Repeatable. By default, all.")
    ] = None,
    concurrency: Annotated[
        list[int] | None, typer.Option(min=1, help="Repeatable. By default 1, 8 and 32.")
    ] = None,
    cache: Annotated[Cache | None, typer.Option(help="Time only such prompts.")] = None,
    only: Annotated[
        list[Contender] | None, typer.Option(help="Repeatable. Stock unconstrained always runs.")
    ] = None,
    chat_only: Annotated[
        bool, typer.Option("--chat-only", help="The same as --workload prose.")
    ] = False,
    rounds: Annotated[int, typer.Option(min=1, help="Times to repeat each measurement.")] = 3,
    solo_rounds: Annotated[
        int | None, typer.Option(min=1, help="Rounds at one at a time, where they take longest.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Use only the first prompts of each workload.")
    ] = None,
    max_tokens: Annotated[int, typer.Option(min=1, help="Cut every reply at this length.")] = 256,
    ngram_tokens: Annotated[
        int, typer.Option(min=1, help="Stock's speculative tokens for each n-gram that it finds.")
    ] = 8,
    engine_arg: SharedEngineArgs = None,
    out: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Save the figures here as they come.")
    ] = None,
    stock_from: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="Reuse stock's figures from an --out file."),
    ] = None,
) -> None:
    """Time short calls, agent turns and prose against stock vLLM, on the same prompt ids."""
    from strictcall_bench.speed.run import run
    from strictcall_bench.speed.workloads import Plan

    plan = Plan(
        workloads=[Workload.PROSE] if chat_only else workload or list(Workload),
        concurrencies=concurrency or [1, 8, 32],
        caches=[cache] if cache else list(Cache),
        rounds=rounds,
        solo_rounds=solo_rounds or rounds,
        limit=limit,
        max_tokens=max_tokens,
    )
    report = run(
        model,
        plan,
        only or (),
        dtype=dtype,
        engine_args=parse_pairs(engine_arg or ()),
        ngram_tokens=ngram_tokens,
        out=out,
        stock_from=stock_from,
    )
    typer.echo(report)
