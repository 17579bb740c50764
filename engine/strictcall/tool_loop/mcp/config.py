"""The operator's file of MCP servers. See docs/mcp.md."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from strictcall.errors import StartupError

_LABEL = re.compile(r"(?!.*__)[A-Za-z0-9][\w.-]{0,63}(?<!_)", re.ASCII)


_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
# Other clients' settings, which the same file may hold.
_FOREIGN = {
    *("autoApprove", "alwaysAllow", "timeout", "transport", "transportType", "description"),
    *("disabled", "trust", "globalShortcut", "preferences", "$schema"),
}


def _expanded(text: str) -> str:
    def value(match: re.Match[str]) -> str:
        found = os.environ.get(match[1], match[2])
        if found is None:
            raise ValueError(f"the environment has no {match[1]}")
        return found

    if "${" in _VARIABLE.sub("", text):
        raise ValueError("only ${NAME} and ${NAME:-default} can be filled in")
    return _VARIABLE.sub(value, text)


Text = Annotated[
    str,
    BeforeValidator(lambda value: json.dumps(value) if isinstance(value, bool) else value),
    AfterValidator(_expanded),
]
Word = Annotated[Text, AfterValidator(str.strip)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", alias_generator=to_camel, populate_by_name=True, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _only_ours(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {k: v for k, v in fields.items() if v is not None and k not in _FOREIGN}


class OAuth(Section):
    issuer: Text
    client_id: Text
    client_secret: Text
    scopes: list[str] = Field(default_factory=list)


class ServerConfig(Section):
    """One server: how to reach it, and which of its tools may run."""

    allow: list[str]
    require_approval: list[str] = Field(default_factory=list)
    type: Literal["stdio", "http", "sse", "streamable-http", "streamableHttp"] | None = None
    shared: bool = False  # all keys use one session
    command: Word | None = None
    args: list[Text] = Field(default_factory=list)
    env: dict[str, Text] = Field(default_factory=dict)
    cwd: Text | None = None
    stderr: Text = os.devnull  # it may hold users' text, so it stays out of our log
    url: Word | None = None
    headers: dict[str, Text] = Field(default_factory=dict)
    oauth: OAuth | None = None

    @model_validator(mode="before")
    @classmethod
    def _says_what_is_allowed(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and "allow" not in fields:
            raise ValueError('it needs "allow": a list of tool names, or ["*"] for all')
        return fields

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError('it needs either "command" or "url"')
        if self.url and not self.url.startswith(("http://", "https://")):
            raise ValueError('"url" must start with http:// or https://')
        if any("*" in name and name != "*" for name in (*self.allow, *self.require_approval)):
            raise ValueError('tools are listed by their whole names, or all of them as "*"')
        if stray := [n for n in self.require_approval if n != "*" and not self.allows(n)]:
            raise ValueError(f'"requireApproval" names {stray[0]}, which is not in "allow"')
        return self

    def allows(self, name: str) -> bool:
        return not {name, "*"}.isdisjoint(self.allow)

    def needs_approval(self, name: str) -> bool:
        return not {name, "*"}.isdisjoint(self.require_approval)


class Limits(Section):
    """Of one reply's tool loop, and of each server's sessions."""

    max_rounds: int = Field(default=10, ge=1)
    call_seconds: float = Field(default=60, gt=0)
    total_seconds: float = Field(default=300, gt=0)
    max_result_chars: int = Field(default=20_000, ge=100)
    max_sessions: int = Field(default=32, ge=1)
    idle_seconds: float = Field(default=1800, gt=0)


class McpConfig(Section):
    """The whole file."""

    mcp_servers: dict[str, ServerConfig]
    limits: Limits = Limits()

    @field_validator("mcp_servers", mode="before")
    @classmethod
    def _only_enabled(cls, servers: Any) -> Any:
        if not isinstance(servers, dict):
            return servers
        return {label: one for label, one in servers.items() if not _is_disabled(one)}


def _is_disabled(server: Any) -> bool:
    said = server.get("disabled") if isinstance(server, dict) else None
    return bool(said) and str(said).lower() != "false"


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise ValueError(f"'{repeated[0]}' stands twice")
    return dict(pairs)


def read_config(file: Path) -> McpConfig:
    """No error quotes a value, which may be a secret."""
    try:
        config = McpConfig.model_validate(json.loads(file.read_bytes(), object_pairs_hook=_unique))
    except ValidationError as error:
        first = error.errors()[0]
        is_unknown = first["type"] == "extra_forbidden"
        reason = "it is not a setting" if is_unknown else first["msg"].removeprefix("Value error, ")
        raise StartupError(f"{file}: {'.'.join(map(str, first['loc']))}: {reason}") from None
    except json.JSONDecodeError as error:
        rule = "JSON has no comments, and no comma after a last member"
        raise StartupError(f"can't read {file} as JSON: {error}. {rule}.") from None
    except (OSError, ValueError) as error:
        raise StartupError(f"can't read {file} as JSON: {error}") from None
    for label in config.mcp_servers:
        if not _LABEL.fullmatch(label):
            rule = "up to 64 letters, digits, dots, dashes and single inner underscores"
            raise StartupError(f"{file}: the server name {label!r} must be {rule}")
    return config
