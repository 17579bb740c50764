"""`strictcall serve`: its flags, and the file that can hold them."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import typer

from strictcall.config import MAX_DRAFT_MEMORY, BackendName, Config, parse_pairs
from strictcall.conversation import OnConflict
from strictcall.errors import StartupError, StrictcallError
from strictcall.server.keys import gather_keys, read_toml
from strictcall.server.settings import Settings
from strictcall.tool_loop.settings import BuiltinSettings
from strictcall.tool_loop.skills.library import read_library

_PATHS = (
    *("chat_template", "keys_file", "ssl_certfile", "ssl_keyfile"),
    *("store_file", "audit_log", "mcp_config", "skills"),
)


@contextmanager
def _one_line_errors() -> Iterator[None]:
    try:
        yield
    except StrictcallError as error:
        typer.echo(f"error: {' '.join(str(error).split())}", err=True)
        raise typer.Exit(1) from None


def _defaults_from(context: typer.Context, file: Path | None) -> None:
    """A flag on the command line replaces the file's."""
    if file is None:
        return
    flags = {
        flag.name: flag for flag in context.command.params if flag.name not in ("config", "help")
    }
    defaults: dict[str, Any] = {}
    with _one_line_errors():
        for written, value in read_toml(file).items():
            name = written.replace("-", "_")
            if name not in flags:
                close = get_close_matches(name, [str(flag) for flag in flags], 1)
                hint = f" Is '{close[0].replace('_', '-')}' meant?" if close else ""
                raise StartupError(f"{file}: '{written}' is not a setting.{hint}")
            if name in defaults:
                raise StartupError(f"{file}: '{written}' is set twice")
            if name == "engine_arg" and isinstance(value, dict):
                value = [
                    f"{key}={json.dumps(member, default=str)}" for key, member in value.items()
                ]
            values = value if isinstance(value, list) and flags[name].multiple else [value]
            if not all(isinstance(one, str | int | float) for one in values):
                raise StartupError(f"{file}: '{written}' takes a text, a number or true or false")
            # As text, each value gets the checks that it would get on the command line.
            texts = [str(one) for one in values]
            if name in _PATHS or (name == "model" and (file.parent / texts[0]).is_dir()):
                texts = [str(file.parent / Path(texts[0]).expanduser())]
            defaults[name] = texts if flags[name].multiple else texts[0]
    context.default_map = defaults


def _option(panel: str, meaning: str, *names: str, **checks: Any) -> Any:
    return typer.Option(*names, help=meaning, rich_help_panel=panel, **checks)


def serve(
    model: Annotated[str, typer.Argument(help="A Hugging Face name or a folder.")],
    config: Annotated[
        Path | None,
        typer.Option(is_eager=True, callback=_defaults_from, help="A TOML file of these options."),
    ] = None,
    served_model_name: Annotated[
        list[str] | None, _option("Model", "The name that clients use. Repeatable.")
    ] = None,
    model_alias: Annotated[
        list[str] | None, _option("Model", "Other names to answer to, as 'claude-*'. Repeatable.")
    ] = None,
    backend: Annotated[
        BackendName, _option("Model", "auto: vLLM on a GPU if installed, else transformers.")
    ] = "auto",
    dtype: Annotated[str, _option("Model", "auto, bfloat16, float16 or float32.")] = "auto",
    max_model_len: Annotated[
        int | None, _option("Model", "By default, the longest context that fits.", min=2)
    ] = None,
    tensor_parallel_size: Annotated[
        int, _option("Model", "GPUs to split it over.", "--tensor-parallel-size", "-tp", min=1)
    ] = 1,
    draft_tokens: Annotated[
        int | None, _option("Model", "The longest draft. 0 turns drafts off.", min=0, max=64)
    ] = Config.draft_tokens,
    draft_memory: Annotated[
        int,
        _option(
            "Model",
            "Tokens of a key's earlier replies that drafts may copy. Its users could then read "
            "each other's.",
            min=0,
            max=MAX_DRAFT_MEMORY,
        ),
    ] = Config.draft_memory,
    tool_format: Annotated[
        str | None, _option("Model", "By default, recognised from the chat template.")
    ] = None,
    chat_template: Annotated[
        Path | None, _option("Model", "A Jinja file to use in place of the model's template.")
    ] = None,
    trust_remote_code: Annotated[
        bool, _option("Model", "Run the Python files that come with it.", "--trust-remote-code")
    ] = False,
    engine_arg: Annotated[
        list[str] | None,
        _option("Model", "Any other vLLM engine argument. Repeatable.", metavar="NAME=VALUE"),
    ] = None,
    headless: Annotated[
        bool, _option("Model", "Lend this node's GPUs to a server on another.", "--headless")
    ] = False,
    host: Annotated[str, _option("Access", "Beyond loopback, it needs a key.")] = Settings.host,
    port: Annotated[
        int, _option("Access", "0 picks a free one.", min=0, max=65535)
    ] = Settings.port,
    api_key: Annotated[
        list[str] | None, _option("Access", "Required on every route but /health. Repeatable.")
    ] = None,
    keys_file: Annotated[Path | None, _option("Access", "A TOML file of named keys.")] = None,
    ssl_certfile: Annotated[Path | None, _option("Access", "Serve TLS with this PEM.")] = None,
    ssl_keyfile: Annotated[Path | None, _option("Access", "The certificate's key.")] = None,
    cors_origin: Annotated[
        list[str] | None, _option("Access", "A web origin that may call it. Repeatable.")
    ] = None,
    forbid_unconstrained: Annotated[
        bool, _option("Access", "Refuse 'constrain': false.", "--forbid-unconstrained")
    ] = False,
    max_body_mib: Annotated[int, _option("Limits", "Of a request.", min=1)] = Settings.max_body_mib,
    max_requests: Annotated[
        int, _option("Limits", "Running or queued. More get a 429.", min=1)
    ] = Settings.max_requests,
    request_seconds: Annotated[
        float, _option("Limits", "After this, a reply is cut.", min=0.001)
    ] = Settings.request_seconds,
    drain_seconds: Annotated[
        int, _option("Limits", "For open requests to end after SIGTERM.", min=0)
    ] = Settings.drain_seconds,
    store_seconds: Annotated[
        int, _option("Limits", "How long an unused response is kept. 0 keeps none.", min=0)
    ] = Settings.store_seconds,
    store_mib: Annotated[
        int, _option("Limits", "Of stored responses, for each key.", min=1)
    ] = Settings.store_mib,
    store_file: Annotated[
        Path | None, _option("Limits", "Keep responses and approvals here, across restarts.")
    ] = None,
    on_conflict: Annotated[
        OnConflict, _option("Tools", "For a value that the schema forbids, if a request is silent.")
    ] = Settings.on_conflict,
    audit_log: Annotated[Path | None, _option("Tools", "A file for one line a tool call.")] = None,
    mcp_config: Annotated[Path | None, _option("Tools", "A JSON file of MCP servers.")] = None,
    skills: Annotated[Path | None, _option("Tools", "A folder of Agent Skills.")] = None,
) -> None:
    """Serve a model over OpenAI's, Anthropic's and Gemini's protocols."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    with _one_line_errors():
        settings = Settings(
            names=served_model_name or [model],
            aliases=model_alias or (),
            host=host,
            port=port,
            keys=gather_keys(api_key or (), keys_file),
            ssl_certfile=ssl_certfile,
            ssl_keyfile=ssl_keyfile,
            cors_origins=[origin.rstrip("/") for origin in cors_origin or ()],
            forbid_unconstrained=forbid_unconstrained,
            max_body_mib=max_body_mib,
            max_requests=max_requests,
            request_seconds=request_seconds,
            drain_seconds=drain_seconds,
            store_seconds=store_seconds,
            store_mib=store_mib,
            store_file=store_file,
            on_conflict=on_conflict,
            audit_log=audit_log,
            mcp_config=mcp_config,
            builtins=BuiltinSettings(skills=read_library(skills)),
        )
        loading = Config(
            model=model,
            backend=backend,
            dtype=dtype,
            max_model_len=max_model_len,
            tensor_parallel_size=tensor_parallel_size,
            draft_tokens=draft_tokens,
            draft_memory=draft_memory,
            engine_args=parse_pairs(engine_arg or ()),
            tool_format=tool_format,
            chat_template=chat_template,
            trust_remote_code=trust_remote_code,
        )
        typer.echo(f"Loading {model} ...", err=True)
        from strictcall.server import run

        if headless:
            run.headless(loading)
        else:
            run.serve(loading, settings)
