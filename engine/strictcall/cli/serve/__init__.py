"""`strictcall serve`: its own options. `command.py` reads them, and vLLM's, from the line."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

from strictcall.cli.serve import values
from strictcall.cli.serve.command import ENGINE_ARGS, naming, one_line_errors
from strictcall.config import MAX_DRAFT_MEMORY, BackendName, Config
from strictcall.conversation import OnConflict, template_options
from strictcall.errors import StartupError
from strictcall.server.keys import gather_keys
from strictcall.server.settings import LogLevel, Settings
from strictcall.tool_loop.settings import BuiltinSettings
from strictcall.tool_loop.skills.library import read_library


def _option(panel: str, meaning: str, *names: str, **checks: Any) -> Any:
    return typer.Option(*names, help=meaning, rich_help_panel=panel, **checks)


def _template_file(context: typer.Context, given: str | None) -> Path | None:
    if given is None or not values.is_template(given):
        return Path(given) if given else None
    file = Path(context.with_resource(tempfile.TemporaryDirectory()), "--chat-template")
    file.write_text(given, "utf-8")
    return file


def serve(
    context: typer.Context,
    model: Annotated[str, typer.Argument(help="A Hugging Face name or a folder.")],
    config: Annotated[Path | None, typer.Option(help="A TOML or YAML file of options.")] = None,
    served_model_name: Annotated[
        list[str] | None, _option("Model", "The names that clients use.")
    ] = None,
    model_alias: Annotated[
        list[str] | None, _option("Model", "Other names to answer to, as 'claude-*'. Repeatable.")
    ] = None,
    revision: Annotated[str | None, _option("Model", "A branch, tag or commit on the hub.")] = None,
    download_dir: Annotated[str | None, _option("Model", "Where downloads are kept.")] = None,
    lora_modules: Annotated[
        list[str] | None, _option("Model", "LoRA adapters to serve.", metavar="NAME=PATH")
    ] = None,
    backend: Annotated[
        BackendName, _option("Model", "auto: vLLM on a GPU if installed, else transformers.")
    ] = "auto",
    dtype: Annotated[str, _option("Model", "auto, bfloat16, float16 or float32.")] = "auto",
    max_model_len: Annotated[
        int | None, _option("Model", "As 32768 or 32K. By default, the longest that fits.", min=2)
    ] = None,
    tensor_parallel_size: Annotated[
        int, _option("Model", "GPUs to split it over.", "--tensor-parallel-size", "-tp", min=1)
    ] = 1,
    draft_tokens: Annotated[
        int | None,
        _option(
            "Model",
            "The most drafted tokens that one pass verifies. 0 turns drafts off. By default it "
            "suits the model and the device.",
            min=0,
            max=64,
        ),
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
        str | None, _option("Model", "A Jinja file or text, in place of the model's template.")
    ] = None,
    trust_remote_code: Annotated[
        bool, _option("Model", "Run the Python files that come with it.", "--trust-remote-code")
    ] = False,
    engine_arg: Annotated[
        list[str] | None,
        _option("Model", "Another way to give a flag of vLLM. Repeatable.", metavar="NAME=VALUE"),
    ] = None,
    headless: Annotated[
        bool, _option("Model", "Lend this node's GPUs to a server on another.", "--headless")
    ] = False,
    generation_config: Annotated[
        str | None,
        _option("Defaults", "For sampling: auto (the model's), vllm (none) or a folder."),
    ] = None,
    override_generation_config: Annotated[
        str | None, _option("Defaults", """As '{"temperature": 0.2}'.""", metavar="JSON")
    ] = None,
    default_chat_template_kwargs: Annotated[
        str | None, _option("Defaults", """As '{"enable_thinking": false}'.""", metavar="JSON")
    ] = None,
    language_model_only: Annotated[
        bool, _option("Images", "Load no vision tower, and read text.", "--language-model-only")
    ] = False,
    limit_mm_per_prompt: Annotated[
        str | None, _option("Images", """The most images, as '{"image": 20}'.""", metavar="JSON")
    ] = None,
    mm_processor_kwargs: Annotated[
        str | None, _option("Images", "Settings of the model's processor.", metavar="JSON")
    ] = None,
    mm_processor_cache_gb: Annotated[
        float | None, _option("Images", "GiB of processed images to keep. By default 4.", min=0)
    ] = None,
    allowed_media_domains: Annotated[
        list[str] | None, _option("Images", "Hosts whose URLs are fetched. By default, none.")
    ] = None,
    host: Annotated[str, _option("Access", "Beyond loopback, it needs a key.")] = Settings.host,
    port: Annotated[
        int, _option("Access", "0 picks a free one.", min=0, max=65535)
    ] = Settings.port,
    uds: Annotated[Path | None, _option("Access", "A Unix socket, in place of a port.")] = None,
    root_path: Annotated[str, _option("Access", "The prefix of paths behind a proxy.")] = "",
    api_key: Annotated[
        list[str] | None, _option("Access", "Required on every route but /health and /ping.")
    ] = None,
    keys_file: Annotated[Path | None, _option("Access", "A TOML file of named keys.")] = None,
    ssl_certfile: Annotated[Path | None, _option("Access", "Serve TLS with this PEM.")] = None,
    ssl_keyfile: Annotated[Path | None, _option("Access", "The certificate's key.")] = None,
    ssl_ca_certs: Annotated[
        Path | None, _option("Access", "Who may sign clients' certificates.")
    ] = None,
    ssl_cert_reqs: Annotated[
        int, _option("Access", "Clients' certificates: 0 none, 1 optional, 2 needed.", min=0, max=2)
    ] = Settings.ssl_cert_reqs,
    ssl_ciphers: Annotated[str | None, _option("Access", "OpenSSL's list, for TLS 1.2.")] = None,
    cors_origin: Annotated[
        list[str] | None, _option("Access", "A web origin that may call it. Repeatable.")
    ] = None,
    allowed_methods: Annotated[
        list[str] | None, _option("Access", "For those origins. By default, all.")
    ] = None,
    allowed_headers: Annotated[
        list[str] | None, _option("Access", "For those origins. By default, all.")
    ] = None,
    allow_credentials: Annotated[
        bool, _option("Access", "Let those origins send cookies.", "--allow-credentials")
    ] = False,
    forbid_unconstrained: Annotated[
        bool, _option("Access", "Refuse 'constrain': false.", "--forbid-unconstrained")
    ] = False,
    forbid_explain: Annotated[
        bool, _option("Access", "Refuse 'explain': true.", "--forbid-explain")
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
    store_total_mib: Annotated[
        int | None, _option("Limits", "Of the whole store. By default 16 times --store-mib.", min=1)
    ] = None,
    store_file: Annotated[
        Path | None, _option("Limits", "Keep responses and approvals here, across restarts.")
    ] = None,
    on_conflict: Annotated[
        OnConflict, _option("Tools", "For an invalid call, if the request and its key are silent.")
    ] = Settings.on_conflict,
    fail_on_decline: Annotated[
        bool, _option("Tools", "End a declined reply as an error.", "--fail-on-decline")
    ] = False,
    eager_arguments: Annotated[
        bool, _option("Tools", "Stream a call as it is written, by default.", "--eager-arguments")
    ] = False,
    audit_log: Annotated[Path | None, _option("Tools", "A file for one line a tool call.")] = None,
    mcp_config: Annotated[Path | None, _option("Tools", "A JSON file of MCP servers.")] = None,
    skills: Annotated[Path | None, _option("Tools", "A folder of Agent Skills.")] = None,
    log_level: Annotated[
        LogLevel, _option("Log", "info has a line for each request, and debug adds vLLM's log.")
    ] = Settings.log_level,
    disable_access_log: Annotated[
        bool, _option("Log", "Write no line for requests.", "--disable-access-log")
    ] = False,
    disable_access_log_for_endpoints: Annotated[
        str, _option("Log", "Paths that get no line, separated by commas.")
    ] = "",
) -> None:
    """Serve a model over OpenAI's, Anthropic's and Gemini's protocols.

    It also takes the flags and YAML files of `vllm serve`, such as --gpu-memory-utilization.
    """
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from strictcall.server.log import configure_log

    configure_log(log_level)  # before the skills are read, for their warnings
    with one_line_errors():
        names = list(dict.fromkeys(served_model_name or [model]))
        with naming("lora-modules"):
            adapters = values.adapters(lora_modules or ())
        with naming("override-generation-config"):
            sampling = values.json_object(override_generation_config or "{}")
        with naming("default-chat-template-kwargs"):
            options = template_options(values.json_object(default_chat_template_kwargs or "{}"))
        with naming("limit-mm-per-prompt"):
            most_media = values.json_object(limit_mm_per_prompt or "{}")
        with naming("mm-processor-kwargs"):
            processing = values.json_object(mm_processor_kwargs or "{}")
        if taken := adapters.keys() & names:
            raise StartupError(f"'{min(taken)}' names both the model and an adapter")
        settings = Settings(
            names=names,
            adapters=list(adapters),
            aliases=model_alias or (),
            host=host,
            port=port,
            uds=uds,
            root_path=f"/{root_path.strip('/')}".rstrip("/"),
            keys=gather_keys(api_key or (), keys_file),
            ssl_certfile=ssl_certfile,
            ssl_keyfile=ssl_keyfile,
            ssl_ca_certs=ssl_ca_certs,
            ssl_cert_reqs=ssl_cert_reqs,
            ssl_ciphers=ssl_ciphers,
            cors_origins=[origin.rstrip("/") for origin in cors_origin or ()],
            cors_methods=Settings.cors_methods if allowed_methods is None else allowed_methods,
            cors_headers=Settings.cors_headers if allowed_headers is None else allowed_headers,
            cors_credentials=allow_credentials,
            forbid_unconstrained=forbid_unconstrained,
            forbid_explain=forbid_explain,
            max_body_mib=max_body_mib,
            max_requests=max_requests,
            request_seconds=request_seconds,
            drain_seconds=drain_seconds,
            store_seconds=store_seconds,
            store_mib=store_mib,
            store_total_mib=store_total_mib,
            store_file=store_file,
            on_conflict=on_conflict,
            fail_on_decline=fail_on_decline,
            eager_arguments=eager_arguments,
            audit_log=audit_log,
            mcp_config=mcp_config,
            builtins=BuiltinSettings(skills=read_library(skills)),
            log_level=log_level,
            logs_requests=not disable_access_log,
            unlogged_paths=disable_access_log_for_endpoints.replace(",", " ").split(),
        )
        on_any_backend = {
            "revision": revision,
            "download_dir": download_dir,
            "generation_config": generation_config,
            "override_generation_config": sampling or None,
            "language_model_only": language_model_only or None,
            "limit_mm_per_prompt": most_media or None,
            "mm_processor_kwargs": processing or None,
            "mm_processor_cache_gb": mm_processor_cache_gb,
            "allowed_media_domains": allowed_media_domains or None,
        }
        given = {name: value for name, value in on_any_backend.items() if value is not None}
        loading = Config(
            model=model,
            served_name=names[0],
            backend=backend,
            dtype=dtype,
            max_model_len=max_model_len,
            tensor_parallel_size=tensor_parallel_size,
            draft_tokens=draft_tokens,
            draft_memory=draft_memory,
            engine_args=context.meta[ENGINE_ARGS] | given,
            tool_format=tool_format,
            chat_template=_template_file(context, chat_template),
            template_options=options,
            adapters=adapters,
            trust_remote_code=trust_remote_code,
        )
        typer.echo(f"Loading {model} ...", err=True)
        from strictcall.server import run

        if headless:
            run.headless(loading, settings)
        else:
            run.serve(loading, settings)
