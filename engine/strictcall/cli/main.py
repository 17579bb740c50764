"""The `strictcall` command."""

from __future__ import annotations

import json
import logging
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated

import typer

from strictcall.cli.chat import chat
from strictcall.cli.launch import launch
from strictcall.cli.serve import ServeCommand, serve
from strictcall.version import __version__

if TYPE_CHECKING:
    from strictcall.cli.check.model import ModelReport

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
app.command()(launch)
# `bench` is found in this way because the benchmarks import this package.
app.add_typer(resolve_name("strictcall_bench.cli:app"), name="bench")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"strictcall {__version__}")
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
        Path | None,
        typer.Argument(
            help="A schema, tools or a request, as JSON or YAML, or a folder of skills. "
            "- is standard input.",
            exists=True,
            allow_dash=True,
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    openai_strict: Annotated[
        bool,
        typer.Option("--openai-strict", help="Also tell what OpenAI's strict mode would reject."),
    ] = False,
    model: Annotated[
        str | None, typer.Option(help="Check this model or folder instead. It needs no weights.")
    ] = None,
    tool_format: Annotated[str | None, typer.Option(help="As for serve.")] = None,
    chat_template: Annotated[Path | None, typer.Option(help="A Jinja file, as for serve.")] = None,
    trust_remote_code: Annotated[
        bool, typer.Option("--trust-remote-code", help="As for serve.")
    ] = False,
) -> None:
    """Tell whether tools will be enforced, skills served, or a model served in its own format.
    Exits with 1 if not, and with 2 for a bad file or model."""
    from strictcall.checking import files
    from strictcall.cli.check import ToolsReport, check_path
    from strictcall.cli.check.skills import SkillsReport
    from strictcall.errors import RequestError, StartupError

    report: ToolsReport | SkillsReport | ModelReport
    if model is None and (tool_format or chat_template or trust_remote_code):
        raise typer.BadParameter("a model's option needs --model")
    try:
        if file is not None and model is None:
            report = check_path(file, openai_strict)
        elif file is None and model is not None:
            from strictcall.cli.check.model import check_model  # it imports transformers

            report = check_model(model, tool_format, chat_template, trust_remote_code)
        else:
            raise typer.BadParameter("give either a file or --model")
    except (files.FileError, StartupError, RequestError) as error:
        if as_json:
            typer.echo(json.dumps({"ok": False, "error": str(error)}))
        typer.echo(f"error: can't check {file or model}: {error}", err=True)
        raise typer.Exit(2) from None
    typer.echo(report.as_json() if as_json else report.as_text())
    raise typer.Exit(0 if report.ok else 1)
