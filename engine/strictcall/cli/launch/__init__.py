"""`strictcall launch`: a coding agent on a running server."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from strictcall.cli.launch.agents import AGENTS, KEY_VARIABLE, AgentName, Setup
from strictcall.cli.launch.process import as_script, run, without_proxy
from strictcall.cli.launch.server import LaunchError, ServedModel, served_model
from strictcall.cli.terminal import plain


def launch(
    agent: Annotated[AgentName, typer.Argument(help="The agent, which must be installed.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(help="The agent's own, after --.", metavar="[-- ARGS]")
    ] = None,
    url: Annotated[str, typer.Option(help="The server.")] = "http://127.0.0.1:8000",
    api_key: Annotated[str | None, typer.Option(envvar=[KEY_VARIABLE, "VLLM_API_KEY"])] = None,
    model: Annotated[
        str | None, typer.Option(help="An adapter's name. By default, the server's model.")
    ] = None,
    only_prints: Annotated[
        bool,
        typer.Option("--print", help="Show the settings as shell commands, and start nothing."),
    ] = False,
) -> None:
    """Start a coding agent on a running server's model, with the agent's telemetry off."""
    api_key = api_key and api_key.strip()
    try:
        own = AGENTS[agent].arguments(arguments or [])
        served = served_model(url, api_key, model)
        if only_prints:
            setup = _setup(agent, served, Path(typer.get_app_dir("strictcall")))
            typer.echo(as_script([agent, *setup.arguments, *own], setup, bool(api_key)))
            return
        if not shutil.which(agent):
            advice = f"Install it with `npm install -g {AGENTS[agent].package}`."
            raise LaunchError(f"'{agent}' is not on the PATH. {advice}")
        with TemporaryDirectory(prefix="strictcall-") as folder:
            setup = _setup(agent, served, Path(folder))
            raise typer.Exit(run([agent, *setup.arguments, *own], setup, api_key))
    except (LaunchError, OSError) as error:
        typer.echo(plain(f"error: {error}"), err=True)
        raise typer.Exit(1) from None


def _setup(agent: AgentName, model: ServedModel, folder: Path) -> Setup:
    setup = AGENTS[agent].setup(model, folder)
    return replace(setup, environment={**setup.environment, **without_proxy(model.url)})
