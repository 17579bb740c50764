"""Starts an agent with its setup, or writes the shell's commands that would."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
from collections.abc import Sequence

import httpx

from strictcall.cli.launch.agents import KEY_VARIABLE, Setup

_NO_KEY = "none"  # agents insist on one


def without_proxy(url: str) -> dict[str, str]:
    """The variables that keep an agent's requests to the server away from the user's proxy."""
    names = ("NO_PROXY", "no_proxy")  # programs differ in which they read
    lists = dict.fromkeys(filter(None, [*map(os.environ.get, names), httpx.URL(url).host]))
    return dict.fromkeys(names, "*" if "*" in lists else ",".join(lists))


def run(command: Sequence[str], setup: Setup, api_key: str | None) -> int:
    """Returns the agent's exit status, as a shell would give it."""
    for file, text in setup.files.items():
        file.write_text(text, encoding="utf-8")
    environment = {**os.environ, **setup.environment, KEY_VARIABLE: api_key or _NO_KEY}
    with subprocess.Popen(command, env=environment) as agent:
        for number in (signal.SIGINT, signal.SIGQUIT):  # the terminal sends it these itself
            signal.signal(number, signal.SIG_IGN)
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda received, _: agent.send_signal(received))
    return agent.returncode if agent.returncode >= 0 else 128 - agent.returncode


def as_script(command: Sequence[str], setup: Setup, has_key: bool) -> str:
    """For a POSIX shell. It names the key's variable, and never shows the key."""
    lines = []
    for file, text in setup.files.items():
        lines += [shlex.join(["mkdir", "-p", str(file.parent)])]
        lines += [f"cat > {shlex.quote(str(file))} <<'END'", text, "END"]
    key = f'"${{{KEY_VARIABLE}:?set it to your key}}"' if has_key else _NO_KEY
    variables = [f"{name}={shlex.quote(value)}" for name, value in setup.environment.items()]
    words = [f"{KEY_VARIABLE}={key}", *variables, shlex.join(command)]
    return "\n".join([*lines, " \\\n".join(words)])
