"""The `strictcall bench` commands."""

from __future__ import annotations

from typing import Annotated

import typer

from strictcall.errors import StrictcallError

app = typer.Typer(help="Measure strictcall against stock vLLM.", no_args_is_help=True)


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
