"""The commands behind the Makefile's targets. Each imports only what it needs."""

from __future__ import annotations

import json
import sys
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from strictcall.config import parse_pairs
from strictcall_bench.errors import plain_errors
from strictcall_bench.options import AsJson, ChatTemplate, ModelFiles, SharedEngineArgs

app = typer.Typer(no_args_is_help=True, add_completion=False)


class Part(StrEnum):
    COVERAGE = "coverage"
    WALKS = "walks"
    COSTS = "costs"


@app.command()
@plain_errors()
def scaling(
    model: ModelFiles, rounds: Annotated[int, typer.Option(min=1, help="Calls of each size.")] = 5
) -> None:
    """Time strictcall's own work per token, for long arguments and prompts. Runs no model."""
    from strictcall.model.files import load_model
    from strictcall_devtools.scaling import run

    typer.echo(run(load_model(model, needs_weights=False), rounds))


@app.command()
@plain_errors()
def preparation(
    model: ModelFiles, rounds: Annotated[int, typer.Option(min=1, help="Turns of each shape.")] = 5
) -> None:
    """Time the preparation of a long conversation's next turn. Runs no model."""
    from strictcall.model.files import load_model
    from strictcall_devtools.preparation import run

    typer.echo(run(load_model(model, needs_weights=False), rounds))


@app.command()
@plain_errors()
def overhead(
    tools: Annotated[list[Path], typer.Argument(help="Files that each hold a request's tools.")],
    model: ModelFiles,
    chat_template: ChatTemplate = None,
    replies: Annotated[int, typer.Option(min=1, help="For each measurement, at least.")] = 256,
    as_json: AsJson = False,
) -> None:
    """Time our work in vLLM's scheduler, beside its own xgrammar adapter. Runs no model."""
    from strictcall.model.files import load_model

    with redirect_stdout(sys.stderr):  # vLLM's log
        from strictcall_devtools.overhead import as_text, run

    loaded = load_model(model, chat_template=chat_template, needs_weights=False)
    results = run(tools, loaded, replies)
    typer.echo(json.dumps(results, indent=2) if as_json else as_text(results))


@app.command()
@plain_errors()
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
    from strictcall_devtools.schemas.run import run

    for section in run(data, only or list(Part), model, limit, walks):
        typer.echo(f"{section}\n")


@app.command()
@plain_errors()
def screenshots(
    model: Annotated[str, typer.Argument(help="A model that sees.")],
    count: Annotated[int, typer.Option(min=1, help="Screenshots before the timed turns.")] = 20,
    rounds: Annotated[int, typer.Option(min=1, help="Timed turns.")] = 7,
    engine_arg: SharedEngineArgs = None,
) -> None:
    """Time the first token of turns that each add a screenshot, beside stock vLLM."""
    from strictcall_devtools.screenshots import run

    typer.echo(run(model, count, rounds, parse_pairs(engine_arg or ())))


@app.command()
@plain_errors()
def fit_drafts(
    traces: Annotated[list[Path], typer.Argument(help="JSON Lines of `messages` and `tools`.")],
    model: Annotated[str, typer.Option(help="A model with Qwen's vocabulary.")],
    out: Annotated[Path, typer.Option(dir_okay=False, help="The file of weights to write.")],
) -> None:
    """Fit the weights of the draft index."""
    from strictcall_devtools.fit_drafts import run

    out.write_text(run(traces, model))


if __name__ == "__main__":
    app()
