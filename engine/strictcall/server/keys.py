"""API keys, and what each may do."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, get_args

from strictcall.conversation import LOAD_SKILL, OnConflict
from strictcall.errors import StartupError
from strictcall.server.toml import read_toml

_VARIABLE = re.compile(r"STRICTCALL_API_KEY(?:_(\w+))?")
_VLLM_VARIABLE = "VLLM_API_KEY"
_LISTS = ("tools", "mcp_servers", "skills")
_SWITCHES = ("explain", "fail_on_decline", "eager_arguments", "all_metrics")
_POLICIES = get_args(OnConflict)


def digest(secret: str) -> bytes:
    """Keys are looked up by it, so that timing tells nothing of them."""
    return hashlib.sha256(secret.strip().encode(errors="replace")).digest()


@dataclass(frozen=True)
class Key:
    """An API key's name and digest, and the tools, MCP servers and skills that it may use."""

    name: str
    digest: bytes = field(default=b"", repr=False)
    tools: Sequence[str] | None = None  # patterns. None allows all.
    mcp_servers: Sequence[str] | None = None
    skills: Sequence[str] | None = None
    explain: bool = True
    on_conflict: OnConflict | None = None  # its default, and the loosest that a request may ask for
    fail_on_decline: bool | None = None  # None leaves it to the server
    eager_arguments: bool | None = None  # likewise
    all_metrics: bool = False  # it reads each key's series, and not just the others' sums

    def may_ask_for(self, policy: OnConflict) -> bool:
        return _POLICIES.index(policy) <= _POLICIES.index(self.on_conflict or policy)

    def may_call(self, tool: str) -> bool:
        return _matches(tool, self.tools)

    def may_use(self, server: str) -> bool:
        return _matches(server, self.mcp_servers)

    def may_load(self, skill: str) -> bool:
        """A key that is limited to some tools does not gain skills when the server gets them."""
        return self.may_call(LOAD_SKILL) if self.skills is None else _matches(skill, self.skills)


ANONYMOUS = Key("anonymous")


def _matches(name: str, patterns: Sequence[str] | None) -> bool:
    return patterns is None or any(fnmatchcase(name, pattern) for pattern in patterns)


def _key(name: str, secret: Any, **limits: Any) -> Key:
    if not isinstance(secret, str) or not secret.strip():
        raise StartupError(f"the key '{name}' must be text, and must not be empty")
    if not (secret.isascii() and secret.strip().isprintable()):
        raise StartupError(f"the key '{name}' must be printable ASCII, to fit in a header")
    return Key(name, digest(secret), **limits)


def _from_file(file: Path) -> Iterator[Key]:
    if not (entries := read_toml(file)):
        raise StartupError(f"{file} has no keys")
    for name, entry in entries.items():
        fields = entry if isinstance(entry, dict) else {"key": entry}
        fields = {setting.replace("-", "_"): value for setting, value in fields.items()}
        secret = fields.pop("key", None)
        for setting, value in fields.items():
            if setting == "on_conflict":
                if value not in _POLICIES:
                    policies = ", ".join(_POLICIES)
                    raise StartupError(f"{file}: '{setting}' of '{name}' must be one of {policies}")
            elif setting in _SWITCHES:
                if not isinstance(value, bool):
                    raise StartupError(f"{file}: '{setting}' of '{name}' must be true or false")
            elif setting not in _LISTS:
                raise StartupError(f"{file}: '{setting}' of '{name}' is not a setting")
            elif not isinstance(value, list) or not all(isinstance(one, str) for one in value):
                raise StartupError(f"{file}: '{setting}' of '{name}' must be a list of names")
        yield _key(name, secret, **fields)


def gather_keys(flags: Sequence[str], file: Path | None) -> list[Key]:
    keys = [_key(f"key-{number}", secret) for number, secret in enumerate(flags, 1)]
    for variable in sorted(os.environ):
        if match := _VARIABLE.fullmatch(variable):
            # Taken out, so that no child process inherits it.
            keys.append(_key((match[1] or "default").lower(), os.environ.pop(variable)))
    keys += _from_file(file) if file else ()
    # As in vLLM, it yields to the flag and may be empty. A key with its secret keeps its limits.
    secret = os.environ.pop(_VLLM_VARIABLE, "")
    if secret and not flags and all(key.digest != digest(secret) for key in keys):
        keys.append(_key(_VLLM_VARIABLE.lower(), secret))
    names, secrets = set[str](), dict[bytes, str]()
    for key in keys:
        if key.name in names:
            raise StartupError(f"two keys are named '{key.name}'")
        if secrets.setdefault(key.digest, key.name) != key.name:
            raise StartupError(f"the keys '{secrets[key.digest]}' and '{key.name}' are the same")
        names.add(key.name)
    return keys
