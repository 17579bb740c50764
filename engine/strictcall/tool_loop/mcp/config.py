"""The operator's file of MCP servers. See docs/mcp.md."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from strictcall.conversation import HOSTED_ARGUMENTS, MCP_SEPARATOR, HostedKind
from strictcall.engine.spec import is_tool_name
from strictcall.errors import StartupError

KEY_NAME = "${keyName}"  # in a bound value
_MAX_LABEL_CHARS = 64
_FILTERS = ("allowed_domains", "blocked_domains")
_WRAPPERS = ("mcpServers", "mcp_servers", "servers")  # the last is VS Code's
_URL_KEYS = ("url", "serverUrl", "httpUrl")  # the others are Windsurf's and Gemini CLI's
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
# What editors allow beyond JSON. Strings are matched first, so that nothing in one is touched.
_STRING = r'(?P<string>"(?:[^"\\]|\\.)*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.S)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[}}\]])")
# Other clients' settings, which the same file may hold.
_FOREIGN = {
    *("autoApprove", "alwaysAllow", "timeout", "transport", "transportType", "description"),
    *("disabled", "trust", "globalShortcut", "preferences", "$schema", "inputs"),
}


def _expanded(text: str) -> str:
    def value(match: re.Match[str]) -> str:
        found = str(Path.home()) if match[1] == "userHome" else os.environ.get(match[1], match[2])
        if found is None:
            raise ValueError(f"the environment has no {match[1]}")
        return found

    if "${" in _VARIABLE.sub("", text):
        raise ValueError("only ${NAME} and ${NAME:-default} can be filled in")
    return _VARIABLE.sub(value, text)


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Changes each string of a JSON value, but for its keys."""
    if isinstance(value, dict):
        return {key: map_texts(one, change) for key, one in value.items()}
    if isinstance(value, list):
        return [map_texts(one, change) for one in value]
    return change(value) if isinstance(value, str) else value


def _bound(value: Any) -> Any:
    """The key's name is filled in for each call."""
    return map_texts(value, lambda text: KEY_NAME.join(map(_expanded, text.split(KEY_NAME))))


def _from_home(text: str) -> str:
    return os.path.expanduser(text) if text.partition("/")[0] == "~" else text


def _header_value(text: str) -> str:
    text = text.replace("\xa0", " ")  # as in text that is copied from the web
    if not (text.isascii() and text.expandtabs().isprintable()):
        raise ValueError("a header must be one line of ASCII")
    return text


Text = Annotated[
    str,
    BeforeValidator(lambda value: json.dumps(value) if isinstance(value, bool) else value),
    AfterValidator(_expanded),
]
Word = Annotated[Text, AfterValidator(str.strip)]
_FROM_HOME = AfterValidator(_from_home)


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


class StandInConfig(Section):
    """The tool that stands for a hosted one. Its name alone says the same as `{"tool": NAME}`."""

    tool: str
    arguments: dict[str, str] = Field(default_factory=dict)  # its name for each of the hosted's
    offline: bool = False  # it reaches nothing beyond the premises

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"tool": value} if isinstance(value, str) else value


class ServerConfig(Section):
    """One server: how to reach it, and which of its tools may run."""

    allow: list[str]
    require_approval: list[str] = Field(default_factory=list)
    bind: dict[str, dict[str, Annotated[Any, AfterValidator(_bound)]]] = Field(default_factory=dict)
    hosted: dict[HostedKind, StandInConfig] = Field(default_factory=dict)
    type: Literal["stdio", "http", "sse", "streamable-http", "streamableHttp"] | None = None
    shared: bool = False  # all keys use one session
    command: Annotated[Word, _FROM_HOME] | None = None
    args: list[Annotated[Text, _FROM_HOME]] = Field(default_factory=list)
    env: dict[str, Annotated[Text, _FROM_HOME]] = Field(default_factory=dict)
    cwd: Annotated[Word, _FROM_HOME] | None = None
    stderr: Annotated[Word, _FROM_HOME] = os.devnull  # not our log: it may hold users' text
    url: Word | None = Field(None, validation_alias=AliasChoices(*_URL_KEYS))
    headers: dict[str, Annotated[Word, AfterValidator(_header_value)]] = Field(default_factory=dict)
    oauth: OAuth | None = None

    @model_validator(mode="before")
    @classmethod
    def _says_what_is_allowed(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and "allow" not in fields:
            raise ValueError('it needs "allow": a list of tool names, or ["*"] for all')
        return fields

    @field_validator("env", "headers", mode="before")
    @classmethod
    def _without_nulls(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return {name: value for name, value in values.items() if value is not None}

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
        if stray := [name for name in self.bind if name != "*" and not self.allows(name)]:
            raise ValueError(f'"bind" names {stray[0]}, which is not in "allow"')
        for kind, stand_in in self.hosted.items():
            self._check_stand_in(kind, stand_in)
        return self

    def _check_stand_in(self, kind: HostedKind, stand_in: StandInConfig) -> None:
        named = f'"hosted" names {stand_in.tool}, which'
        if not self.allows(stand_in.tool):
            raise ValueError(f'{named} is not in "allow"')
        if self.needs_approval(stand_in.tool):
            raise ValueError(f"{named} needs approval, and no protocol can ask that for {kind}")
        known = [HOSTED_ARGUMENTS[kind], *(() if kind == "code_execution" else _FILTERS)]
        if stray := [name for name in stand_in.arguments if name not in known]:
            raise ValueError(f"{kind} has no argument {stray[0]}. It has: {', '.join(known)}")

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

    mcp_servers: dict[str, ServerConfig] = Field(validation_alias=AliasChoices(*_WRAPPERS))
    limits: Limits = Limits()

    @model_validator(mode="before")
    @classmethod
    def _wrapped(cls, fields: Any) -> Any:
        """Some clients' files have the servers at the top."""
        if not isinstance(fields, dict) or not fields.keys().isdisjoint(_WRAPPERS):
            return fields
        servers = {label: one for label, one in fields.items() if _is_server(one)}
        rest = {key: value for key, value in fields.items() if key not in servers}
        return rest | {"mcpServers": servers} if servers else fields

    @field_validator("mcp_servers", mode="before")
    @classmethod
    def _only_enabled(cls, servers: Any) -> Any:
        if not isinstance(servers, dict):
            return servers
        return {label: one for label, one in servers.items() if not _is_disabled(one)}


def _is_server(value: Any) -> bool:
    return isinstance(value, dict) and not value.keys().isdisjoint(("command", *_URL_KEYS))


def _is_label(label: str) -> bool:
    """It starts the names of its tools, and must end where the first separator does."""
    is_apart = f"{label}{MCP_SEPARATOR}".index(MCP_SEPARATOR) == len(label)
    return is_apart and is_tool_name(label) and len(label) <= _MAX_LABEL_CHARS


def _is_disabled(server: Any) -> bool:
    said = server.get("disabled") if isinstance(server, dict) else None
    return bool(said) and str(said).lower() != "false"


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise ValueError(f"'{repeated[0]}' stands twice")
    return dict(pairs)


def _parsed(data: bytes) -> Any:
    text = data.decode(json.detect_encoding(data))
    for extra in (_COMMENT, _LAST_COMMA):  # they become spaces, so that an error's place is true
        text = extra.sub(lambda match: match["string"] or re.sub(".", " ", match[0]), text)
    return json.loads(text, object_pairs_hook=_unique)


def read_config(file: Path) -> McpConfig:
    """No error quotes a value, which may be a secret."""
    try:
        config = McpConfig.model_validate(_parsed(file.read_bytes()))
    except ValidationError as error:
        first = error.errors()[0]
        is_unknown = first["type"] == "extra_forbidden"
        reason = "it is not a setting" if is_unknown else first["msg"].removeprefix("Value error, ")
        place = ".".join(str(step) for step in first["loc"] if step != "[key]") or "its top"
        raise StartupError(f"{file}: {place}: {reason}") from None
    except (OSError, ValueError) as error:
        raise StartupError(f"can't read {file} as JSON: {error}") from None
    for label in config.mcp_servers:
        if not _is_label(label):
            rule = (
                f"1 to {_MAX_LABEL_CHARS} characters, with no control character, none of "
                '" \\ < > { }, no two underscores in a row, and no space or underscore at its end'
            )
            raise StartupError(f"{file}: the server name {label!r} must have {rule}")
    return config
