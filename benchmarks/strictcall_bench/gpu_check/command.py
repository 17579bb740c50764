"""`strictcall bench gpu-check`. It imports the check only to run it, so that `--help` is quick."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from strictcall.config import parse_pairs
from strictcall_bench.choices import Shape
from strictcall_bench.options import SharedEngineArgs


def gpu_check(
    model: Annotated[
        str | None, typer.Argument(help="Your model. Without one, weights are random.")
    ] = None,
    shape: Annotated[
        list[Shape] | None,
        typer.Option(help="Of random weights. Repeatable. By default all, or none beside a model."),
    ] = None,
    layers: Annotated[
        int | None, typer.Option(min=1, help="Of random weights. Fewer take less memory.")
    ] = None,
    concurrency: Annotated[
        list[int] | None, typer.Option(min=1, help="Repeatable. By default 1, 32 and 256.")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Times to repeat each measurement.")] = 3,
    requests: Annotated[int, typer.Option(min=1, help="Sampled calls to check.")] = 32,
    engine_arg: SharedEngineArgs = None,
    out: Annotated[
        Path, typer.Option(file_okay=False, help="A folder for the report and the servers' logs.")
    ] = Path("gpu-check"),
    cpu: Annotated[bool, typer.Option("--cpu", help="Run with no GPU, on tiny shapes.")] = False,
) -> None:
    """Check the contract and drafts on this machine, and time it beside stock vLLM. Offline."""
    from strictcall_bench.gpu_check.run import Options, run

    options = Options(
        layers=layers,
        concurrencies=concurrency or [1, 32, 256],
        rounds=rounds,
        requests=requests,
        engine_args=parse_pairs(engine_arg or ()),
        out=out,
        is_tiny=cpu,
    )
    report = run(model, shape or ([] if model else list(Shape)), options)
    typer.echo(report.text)
    raise typer.Exit(1 if report.failures else 0)
