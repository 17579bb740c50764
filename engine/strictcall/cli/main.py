"""The `strictcall` command."""

from __future__ import annotations

import json
import logging
from importlib.metadata import entry_points, version
from pathlib import Path
from typing import Annotated

import typer

from strictcall.cli.chat import chat
from strictcall.cli.serve import serve
from strictcall.cli.serve.command import ServeCommand

# vLLM's processes import this module again, and vLLM warns on import, before it reads its level.
logging.getLogger("vllm").setLevel(logging.ERROR)

app = typer.Typer(
    help="A private endpoint whose tool calls always satisfy their schema.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, which hold users' text
)
app.command(cls=ServeCommand)(serve)
app.command()(chat)
# `bench` is found in this way because the benchmarks import this package.
for group in entry_points(group="strictcall.commands"):
    app.add_typer(group.load(), name=group.name)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"strictcall {version('strictcall')}")
        raise typer.Exit


@app.callback()
def main(
    _: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass  # it only carries the options that come before a command


@app.command()
def check(
    file: Annotated[
        Path,
        typer.Argument(
            help="A schema, tools or a request, as JSON or YAML, or a folder of skills. "
            "- is standard input.",
            exists=True,
            allow_dash=True,
        ),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    openai_strict: Annotated[
        bool,
        typer.Option("--openai-strict", help="Also tell what OpenAI's strict mode would reject."),
    ] = False,
) -> None:
    """Tell whether tools will be enforced, or skills served. Exits with 1 if any is refused, 2 for
    a bad file."""
    from strictcall.checking import files
    from strictcall.cli.check import check_path

    try:
        report = check_path(file, openai_strict)
    except files.FileError as error:
        if as_json:
            typer.echo(json.dumps({"ok": False, "error": str(error)}))
        typer.echo(f"error: can't check {file}: {error}", err=True)
        raise typer.Exit(2) from None
    typer.echo(report.as_json() if as_json else report.as_text())
    raise typer.Exit(0 if report.ok else 1)
