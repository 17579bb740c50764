"""How the server runs. docs/serving.md explains each setting."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from strictcall.conversation import DEFAULT_ON_CONFLICT, OnConflict
from strictcall.errors import StartupError
from strictcall.server.keys import Key
from strictcall.tool_loop.settings import BuiltinSettings

LogLevel = Literal["debug", "info", "warning", "error", "critical"]
_KEEP_ALIVE = "VLLM_HTTP_TIMEOUT_KEEP_ALIVE"


def _keep_alive_seconds() -> int:
    text = os.environ.get(_KEEP_ALIVE, "5").strip()
    if not text.isdecimal():
        raise StartupError(f"{_KEEP_ALIVE} must be a whole number of seconds, and not '{text}'")
    return int(text)


@dataclass(frozen=True)
class Settings:
    """The options of `serve` that are not the model's: access, limits and files."""

    names: Sequence[str]
    aliases: Sequence[str] = ()  # patterns
    host: str = "127.0.0.1"
    port: int = 8000
    keys: Sequence[Key] = ()
    ssl_certfile: Path | None = None
    ssl_keyfile: Path | None = None
    cors_origins: Sequence[str] = ()
    forbid_unconstrained: bool = False
    forbid_explain: bool = False
    max_body_mib: int = 32
    max_requests: int = 1024
    request_seconds: float = 1800
    drain_seconds: int = 60
    keep_alive_seconds: int = field(default_factory=_keep_alive_seconds)  # of an idle connection
    store_seconds: int = 30 * 24 * 3600
    store_mib: int = 256
    store_total_mib: int | None = None
    store_file: Path | None = None
    on_conflict: OnConflict = DEFAULT_ON_CONFLICT
    fail_on_decline: bool = False
    eager_arguments: bool = False
    audit_log: Path | None = None
    mcp_config: Path | None = None
    builtins: BuiltinSettings = field(default_factory=BuiltinSettings)
    adapters: Sequence[str] = ()  # the names of LoRA adapters, which a request gives as its model
    uds: Path | None = None  # a Unix socket, in place of the host and port
    root_path: str = ""  # a proxy's prefix, which a path may or may not still have
    ssl_ca_certs: Path | None = None
    ssl_cert_reqs: int = 0  # an `ssl.VerifyMode`
    ssl_ciphers: str | None = None
    cors_methods: Sequence[str] = ("*",)
    cors_headers: Sequence[str] = ("*",)
    cors_credentials: bool = False
    log_level: LogLevel = "info"
    logs_requests: bool = True
    unlogged_paths: Sequence[str] = ()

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
