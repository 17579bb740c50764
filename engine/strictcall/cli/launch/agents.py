"""Each agent's settings for a served model. They override the user's own, which stay on disk."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile
from pathlib import Path
from typing import Literal, NamedTuple

from strictcall.cli.launch.server import LaunchError, ServedModel

# Every agent reads the key from here, so that it is in no file and on no command line.
KEY_VARIABLE = "STRICTCALL_API_KEY"
_PROVIDER = "strictcall"

# Codex takes a model's metadata only with instructions, and its own are for OpenAI's models.
_CODEX_INSTRUCTIONS = """\
You are a coding agent in the Codex CLI, and you work in the user's project through your tools.

- Read the relevant code before you change it. Search with `rg`, if it is installed.
- Follow the project's conventions and its AGENTS.md files. Change only what the task needs.
- Never undo changes that you did not make. Commit, or destroy data, only when you are asked to.
- Go on until the task is done, and check your work with the project's tests where you can.
- End with a short account of what you changed, and of anything that you could not do or check.

Edit files with `apply_patch`. Paths are relative, and a change has a few unchanged lines around it:

*** Begin Patch
*** Update File: src/app.py
@@ def greet():
     name = ask()
-    print("Hi")
+    print(f"Hi, {name}")
*** Add File: notes.txt
+Each line of a new file starts with a plus sign.
*** Delete File: old.txt
*** End Patch
"""


@dataclass(frozen=True, kw_only=True)
class Setup:
    """How to start an agent. The user's own arguments follow these."""

    arguments: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[Path, str] = field(default_factory=dict)


def _claude(model: ServedModel, folder: Path) -> Setup:
    roles = ("DEFAULT_FABLE", "DEFAULT_OPUS", "DEFAULT_SONNET", "DEFAULT_HAIKU", "SMALL_FAST")
    clouds = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS")
    environment = {
        "ANTHROPIC_BASE_URL": model.url,
        # The user's credentials for other servers would take the place of our key.
        "ANTHROPIC_API_KEY": "",
        "ANTHROPIC_AUTH_TOKEN": "",
        **{f"CLAUDE_CODE_USE_{cloud}": "" for cloud in clouds},
        "ANTHROPIC_MODEL": model.name,
        **{f"ANTHROPIC_{role}_MODEL": model.name for role in roles},
        "CLAUDE_CODE_SUBAGENT_MODEL": model.name,
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(model.context_length),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(model.reply_tokens),
        **({} if model.can_reason else {"CLAUDE_CODE_DISABLE_THINKING": "1"}),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    # The `env` of the user's settings overrides the process's, and only this file overrides that.
    settings = {
        "env": environment,
        "apiKeyHelper": f"printenv {KEY_VARIABLE}",
        "skipWebFetchPreflight": True,  # it tells Anthropic each host that the agent fetches from
    }
    file = folder / "claude-settings.json"
    # It gives up after 10 minutes of pings, and a server allows a request 30 by default.
    idle_limit = "CLAUDE_STREAM_IDLE_TIMEOUT_MS"
    return Setup(
        arguments=["--settings", str(file)],
        environment=environment | {idle_limit: os.environ.get(idle_limit) or "1800000"},
        files={file: json.dumps(settings, indent=2)},
    )


def _claude_arguments(given: Sequence[str]) -> Sequence[str]:
    if any(word.partition("=")[0] == "--settings" for word in takewhile("--".__ne__, given)):
        reason = "would replace those that keep Claude Code on this server"
        raise LaunchError(f"your --settings {reason}. Put them in its settings files.")
    return given


def _codex(model: ServedModel, folder: Path) -> Setup:
    efforts = ("none", "low", "medium", "high") if model.can_reason else ()
    metadata = {
        "slug": model.name,
        "display_name": model.name,
        "base_instructions": _CODEX_INSTRUCTIONS,
        "context_window": model.context_length,
        "max_context_window": model.context_length,
        "auto_compact_token_limit": model.context_length - model.reply_tokens,
        "truncation_policy": {"mode": "tokens", "limit": min(model.reply_tokens // 2, 10_000)},
        "supported_reasoning_levels": [{"effort": one, "description": one} for one in efforts],
        "input_modalities": model.inputs,
        "shell_type": "unified_exec",
        "apply_patch_tool_type": "freeform",
        "include_skills_usage_instructions": True,
        "experimental_supported_tools": [],
        "support_verbosity": False,
        "supported_in_api": True,
        "visibility": "list",
        "priority": 0,
    }
    file = folder / "codex-models.json"
    settings = {
        "model": model.name,
        "review_model": model.name,
        "model_catalog_json": str(file),
        "model_provider": _PROVIDER,
        f"model_providers.{_PROVIDER}.name": _PROVIDER,
        f"model_providers.{_PROVIDER}.base_url": f"{model.url}/v1",
        f"model_providers.{_PROVIDER}.env_key": KEY_VARIABLE,
        "check_for_update_on_startup": False,
        "analytics.enabled": False,
        "feedback.enabled": False,
        "features.plugins": False,  # it fetches their catalogue as it starts
        "features.apps": False,
    }
    # TOML reads JSON's strings and booleans, but not its escapes of surrogate pairs.
    pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in settings.items())
    return Setup(
        arguments=[f"--config={pair}" for pair in pairs],
        files={file: json.dumps({"models": [metadata]}, indent=2)},
    )


def _codex_arguments(given: Sequence[str]) -> Sequence[str]:
    """With each `--config` first. One that follows a subcommand makes Codex drop all that precede
    it, and so turn to OpenAI (openai/codex#39012)."""
    settings, others, words = list[str](), list[str](), iter(given)
    for word in takewhile("--".__ne__, words):
        if word in ("-c", "--config"):
            settings += [word, *islice(words, 1)]
        else:
            (settings if word.startswith(("-c", "--config=")) else others).append(word)
    return [*settings, *others, *given[len(settings) + len(others) :]]


def _opencode(model: ServedModel, _: Path) -> Setup:
    metadata = {
        "limit": {"context": model.context_length, "output": model.reply_tokens},
        "modalities": {"input": model.inputs, "output": ["text"]},
        "attachment": model.can_see,
        "reasoning": model.can_reason,
        "tool_call": True,
    }
    provider = {
        "npm": "@ai-sdk/openai-compatible",  # which it bundles
        "options": {"baseURL": f"{model.url}/v1"},
        "env": [KEY_VARIABLE],
        "models": {model.name: metadata},
    }
    settings = {
        "model": f"{_PROVIDER}/{model.name}",
        "small_model": f"{_PROVIDER}/{model.name}",
        "enabled_providers": [_PROVIDER],
        "provider": {_PROVIDER: provider},
        "share": "disabled",
    }
    return Setup(
        environment={
            "OPENCODE_CONFIG_CONTENT": json.dumps(settings),
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
        }
    )


def _pi(model: ServedModel, folder: Path) -> Setup:
    metadata = {
        "id": model.name,
        "name": model.name,
        "contextWindow": model.context_length,
        "maxTokens": model.reply_tokens,
        "reasoning": model.can_reason,
        "thinkingLevelMap": {"off": "none"},
        "input": model.inputs,
        "cost": dict.fromkeys(["input", "output", "cacheRead", "cacheWrite"], 0),
    }
    provider = {
        "api": "openai-completions",
        "baseUrl": f"{model.url}/v1",
        "apiKey": f"!printenv {KEY_VARIABLE}",  # its releases differ in how they name a variable
        "models": [metadata],
    }
    # Its only other place for a provider is in the user's own folder.
    file = folder / "pi-provider.js"
    registration = f'pi.registerProvider("{_PROVIDER}", {json.dumps(provider, indent=2)})'
    return Setup(
        arguments=["--extension", str(file), "--provider", _PROVIDER, "--model", model.name],
        environment={"PI_OFFLINE": "1", "PI_TELEMETRY": "0"},
        files={file: f"export default (pi) => {registration};"},
    )


class Agent(NamedTuple):
    package: str  # on npm
    setup: Callable[[ServedModel, Path], Setup]  # given a folder for its files
    arguments: Callable[[Sequence[str]], Sequence[str]] = (
        list  # the user's, as they may follow ours
    )


AgentName = Literal["claude", "codex", "opencode", "pi"]  # each is also the name of its program
AGENTS: Mapping[AgentName, Agent] = {
    "claude": Agent("@anthropic-ai/claude-code", _claude, _claude_arguments),
    "codex": Agent("@openai/codex", _codex, _codex_arguments),
    "opencode": Agent("opencode-ai", _opencode),
    "pi": Agent("@earendil-works/pi-coding-agent", _pi),
}
