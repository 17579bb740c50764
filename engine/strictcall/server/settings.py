"""How the server runs."""

from __future__ import annotations

import operator
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from strictcall.conversation import DEFAULT_ON_CONFLICT, OnConflict
from strictcall.errors import StartupError
from strictcall.options import Option, values
from strictcall.server.keys import Key
from strictcall.tool_loop.settings import BuiltinSettings

LogLevel = Literal["debug", "info", "warning", "error", "critical"]
_KEEP_ALIVE = "VLLM_HTTP_TIMEOUT_KEEP_ALIVE"
_access = partial(Option, group="Access")
_limit = partial(Option, group="Limits")
_tools = partial(Option, group="Tools")
_log = partial(Option, group="Log")


def _keep_alive_seconds() -> int:
    text = os.environ.get(_KEEP_ALIVE, "5").strip()
    if not text.isdecimal():
        raise StartupError(f"{_KEEP_ALIVE} must be a whole number of seconds, and not '{text}'")
    return int(text)


@dataclass(frozen=True)
class Settings:
    """The options of `serve` that are not the model's: access, limits and files."""

    names: Annotated[
        Sequence[str],
        _access("The model's names for clients. By default, `MODEL`.", name="served-model-name"),
    ]
    aliases: Annotated[
        Sequence[str], _access("Other names to answer to, as `claude-*`.", name="model-alias")
    ] = ()
    adapters: Sequence[str] = ()  # the names of LoRA adapters, which a request gives as its model
    keys: Sequence[Key] = ()
    host: Annotated[str, _access("Any address but loopback needs a key.", blank="kept")] = (
        "127.0.0.1"
    )
    port: Annotated[int, _access("`0` picks a free port.", min=0, max=65535)] = 8000
    uds: Annotated[
        Path | None, _access("A Unix socket, in place of the port. It needs no key.", blank="unset")
    ] = None
    root_path: Annotated[  # a path may or may not still have it
        str, _access("The prefix of paths behind a proxy.", read=values.url_prefix, blank="unset")
    ] = ""
    ssl_certfile: Annotated[Path | None, _access("Serves TLS with this PEM file.")] = None
    ssl_keyfile: Annotated[Path | None, _access("The certificate's private key.")] = None
    ssl_ca_certs: Annotated[Path | None, _access("Who may sign clients' certificates.")] = None
    ssl_cert_reqs: Annotated[
        int, _access("A client's certificate: `1` optional, `2` required.", min=0, max=2)
    ] = 0
    ssl_ciphers: Annotated[str | None, _access("OpenSSL's list, for TLS 1.2.", blank="unset")] = (
        None
    )
    cors_origins: Annotated[
        Sequence[str],
        _access(
            "Web origins that may call the server.",
            name="cors-origin",
            alias="--allowed-origins",
            read=values.origins,
        ),
    ] = ()
    cors_methods: Annotated[
        Sequence[str],
        _access(
            "The methods that those origins may use.", name="allowed-methods", read=values.listed
        ),
    ] = ("*",)
    cors_headers: Annotated[
        Sequence[str],
        _access("The headers that they may send.", name="allowed-headers", read=values.listed),
    ] = ("*",)
    cors_credentials: Annotated[
        bool, _access("Lets them send cookies.", name="allow-credentials")
    ] = False
    forbid_unconstrained: Annotated[bool, _access('Refuses `"constrain": false`.')] = False
    forbid_explain: Annotated[bool, _access('Refuses `"explain": true`.')] = False

    max_body_mib: Annotated[int, _limit("The largest request.", min=1)] = 32
    max_requests: Annotated[
        int,
        _limit(
            "The most requests running or queued. More get a 429.",
            alias="--max-num-queued-reqs",
            min=1,
        ),
    ] = 1024
    request_seconds: Annotated[float, _limit("After this, a reply is cut.", min=0.001)] = 1800
    drain_seconds: Annotated[
        int,
        _limit(
            "How long open requests may go on after SIGTERM.", alias="--shutdown-timeout", min=0
        ),
    ] = 60
    keep_alive_seconds: int = field(default_factory=_keep_alive_seconds)  # of an idle connection
    store_seconds: Annotated[
        int, _limit("How long an unused response is stored. `0` stores none.", min=0)
    ] = 30 * 24 * 3600
    store_mib: Annotated[int, _limit("Room for each key's stored responses.", min=1)] = 256
    store_total_mib: Annotated[
        int | None, _limit("Room for the whole store. By default, 16 times `--store-mib`.", min=1)
    ] = None
    store_file: Annotated[
        Path | None, _limit("A file that keeps responses and approvals across restarts.")
    ] = None

    on_conflict: Annotated[
        OnConflict, _tools("The default policy for a call that would be invalid.")
    ] = DEFAULT_ON_CONFLICT
    fail_on_decline: Annotated[bool, _tools("Ends a declined reply as an error.")] = False
    eager_arguments: Annotated[bool, _tools("Streams calls as they are written.")] = False
    audit_log: Annotated[Path | None, _tools("A file that records each tool call.")] = None
    mcp_config: Annotated[Path | None, _tools("A JSON file of MCP servers.")] = None
    builtins: BuiltinSettings = field(default_factory=BuiltinSettings)

    log_level: Annotated[
        LogLevel,
        _log("`debug` adds vLLM's log.", alias="--uvicorn-log-level", read=values.log_level),
    ] = "info"
    logs_requests: Annotated[
        bool,
        _log(
            "Logs no line for requests.",
            name="disable-access-log",
            alias="--disable-uvicorn-access-log",
            read=operator.not_,
        ),
    ] = True
    unlogged_paths: Annotated[
        Sequence[str],
        _log(
            "Paths that get no line, separated by commas.",
            name="disable-access-log-for-endpoints",
            takes="one",
            read=values.comma_separated,
            blank="unset",
        ),
    ] = ()

    @property
    def store_total_bytes(self) -> int:
        return (self.store_total_mib or 16 * self.store_mib) << 20

    @property
    def is_shared(self) -> bool:
        return len(self.keys) > 1

    def may_explain(self, key: Key) -> bool:
        return key.explain and not self.forbid_explain

    def fails_on_decline(self, key: Key) -> bool:
        return self.fail_on_decline if key.fail_on_decline is None else key.fail_on_decline

    def is_eager_by_default(self, key: Key) -> bool:
        return self.eager_arguments if key.eager_arguments is None else key.eager_arguments

    def may_go_unconstrained(self, key: Key) -> bool:
        return key.tools is None and key.on_conflict is None and not self.forbid_unconstrained
