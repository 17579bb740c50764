"""`strictcall serve`. Its options are the fields that `declared.py` finds."""

from __future__ import annotations

import os
from typing import Any

import typer
from typer.core import TyperCommand

from strictcall.cli.terminal import plain
from strictcall.errors import StrictcallError


class ServeCommand(TyperCommand):
    """Hands the line over unread, since Typer knows none of vLLM's flags or spellings."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.args = args
        return []


def serve(context: typer.Context) -> None:
    """Serve a model over OpenAI's, Anthropic's and Gemini's protocols."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from strictcall.cli.serve.declared import UsageError, help_text

    if any(word == "-h" or word.partition("=")[0] == "--help" for word in context.args):
        typer.echo(help_text(context.command.help or ""), nl=False)
        return
    from strictcall.cli.serve.command import configure

    try:
        command, config, settings = configure(context.args)
        typer.echo(f"Loading {config.model} ...", err=True)
        from strictcall.server import run

        (run.headless if command.headless else run.serve)(config, settings)
    except StrictcallError as error:
        typer.echo(plain(f"error: {' '.join(str(error).split())}"), err=True)
        raise typer.Exit(2 if isinstance(error, UsageError) else 1) from None
