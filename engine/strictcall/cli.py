"""The `strictcall` command."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from strictcall.config import BackendName, Config, parse_pairs
from strictcall.errors import StartupError
from strictcall_bench.cli import app as bench

app = typer.Typer(
    help="A private endpoint whose tool calls always satisfy their schema.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, which hold users' text
)
app.add_typer(bench, name="bench")


@app.command()
def check(
    file: Annotated[
        typer.FileBinaryRead,
        typer.Argument(help="A schema, tools or a request, as JSON or YAML. - is standard input."),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Tell whether tools will be enforced. Exits with 1 if any is refused, 2 for a bad file."""
    from strictcall.check import check, files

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


@app.command()
def serve(
    model: Annotated[str, typer.Argument(help="A Hugging Face name or a folder.")],
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    api_key: Annotated[
        list[str] | None, typer.Option(help="Required on every route but /health. Repeatable.")
    ] = None,
    served_model_name: Annotated[
        list[str] | None, typer.Option(help="The name that clients use. Repeatable.")
    ] = None,
    backend: Annotated[
        BackendName, typer.Option(help="auto: vLLM on a GPU if installed, else transformers.")
    ] = "auto",
    dtype: Annotated[str, typer.Option(help="auto, bfloat16, float16 or float32.")] = "auto",
    max_model_len: Annotated[
        int | None, typer.Option(min=2, help="By default, the longest context that fits.")
    ] = None,
    tensor_parallel_size: Annotated[
        int, typer.Option("--tensor-parallel-size", "-tp", min=1, help="GPUs to split it over.")
    ] = 1,
    draft_tokens: Annotated[
        int, typer.Option(min=0, max=64, help="The longest draft. 0 turns drafts off.")
    ] = Config.draft_tokens,
    tool_format: Annotated[
        str | None, typer.Option(help="By default, recognised from the chat template.")
    ] = None,
    chat_template: Annotated[
        Path | None, typer.Option(help="A Jinja file to use in place of the model's template.")
    ] = None,
    engine_arg: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Any other vLLM engine argument. Repeatable."),
    ] = None,
) -> None:
    """Serve a model over OpenAI's Chat Completions protocol."""
    if api_key and not all(key.strip() for key in api_key):
        raise typer.BadParameter("a key must not be empty", param_hint="--api-key")
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    typer.echo(f"Loading {model} ...", err=True)
    from strictcall.server import run

    engine_args = parse_pairs(engine_arg or ())
    config = Config(
        model,
        backend,
        dtype,
        max_model_len,
        tensor_parallel_size,
        draft_tokens,
        engine_args,
        tool_format,
        chat_template,
    )
    try:
        run.serve(config, host, port, served_model_name or [model], api_key or ())
    except StartupError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None
