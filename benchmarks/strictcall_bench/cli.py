"""The `strictcall bench` commands."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from strictcall.errors import StrictcallError

app = typer.Typer(help="Measure strictcall against its peers.", no_args_is_help=True)


@app.command()
def speed(
    model: Annotated[
        str, typer.Argument(help="A Hugging Face name or a folder.")
    ] = "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    dtype: Annotated[str, typer.Option(help="For both servers.")] = "auto",
    rounds: Annotated[int, typer.Option(min=1, help="Timed requests for each prompt.")] = 3,
    limit: Annotated[int | None, typer.Option(min=1, help="Use only the first prompts.")] = None,
) -> None:
    """Time tool calls against stock vLLM unconstrained, one request at a time, prompts cached."""
    from strictcall_bench import speed as benchmark

    try:
        typer.echo(benchmark.run(model, dtype, rounds, limit))
    except StrictcallError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None


class Part(StrEnum):
    COVERAGE = "coverage"
    WALKS = "walks"
    COSTS = "costs"


@app.command()
def schemas(
    data: Annotated[
        Path, typer.Argument(exists=True, file_okay=False, help="A folder of schemas and tools.")
    ],
    model: Annotated[
        str | None, typer.Option(help="A model whose vocabulary is used for walks and costs.")
    ] = None,
    only: Annotated[list[Part] | None, typer.Option(help="Run this part. Repeatable.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="A seeded sample of each file.")] = None,
    walks: Annotated[int, typer.Option(min=1, help="Random walks for each schema.")] = 2,
) -> None:
    """Compare schema enforcement with xgrammar's converter and llguidance. Runs no model."""
    try:
        from strictcall_bench import schemas as benchmark

        for section in benchmark.run(data, only or list(Part), model, limit, walks):
            typer.echo(f"{section}\n")
    except ModuleNotFoundError as error:
        typer.echo(f"error: {error}. Install strictcall with its 'bench' extra.", err=True)
        raise typer.Exit(1) from None
    except StrictcallError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None
