"""The `strictcall` command."""

from __future__ import annotations

import json
from importlib.metadata import entry_points, version
from typing import Annotated

import typer

from strictcall.cli.chat import chat
from strictcall.cli.serve import serve

app = typer.Typer(
    help="A private endpoint whose tool calls always satisfy their schema.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, which hold users' text
)
app.command()(serve)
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
        typer.FileBinaryRead,
        typer.Argument(help="A schema, tools or a request, as JSON or YAML. - is standard input."),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Tell whether tools will be enforced. Exits with 1 if any is refused, 2 for a bad file."""
    from strictcall.cli.check import check, files

    name = getattr(file, "name", "-")
    try:
        document = files.parse(file.read(files.MAX_BYTES + 1), name.lower().endswith(".json"))
        report = check(files.entries(document))
    except files.FileError as error:
        if as_json:
            typer.echo(json.dumps({"ok": False, "error": str(error)}))
        typer.echo(f"error: can't check {name}: {error}", err=True)
        raise typer.Exit(2) from None
    typer.echo(report.as_json() if as_json else report.as_text())
    raise typer.Exit(0 if report.ok else 1)
