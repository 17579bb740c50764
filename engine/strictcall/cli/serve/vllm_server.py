"""What becomes of the flags of `vllm serve` that are neither our options nor the engine's.

A test holds these tables against vLLM's parser. All other flags go to the engine.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from strictcall.errors import StartupError

SHORT = {"asc": "api-server-count", "dpm": "data-parallel-multi-port-external-lb"}


@dataclass(frozen=True)
class Unused:
    """Flags that are accepted with a note, or refused, for one reason."""

    reason: str
    switches: str = ""  # names, separated by spaces
    valued: str = ""
    is_refused: bool = False  # to ignore it would be unsafe, or would change the replies
    harmless: tuple[str, ...] = ()  # values that ask for what strictcall does anyway


_NOTED = [
    Unused(
        "calls and reasoning are always read, in the format that the chat template shows",
        "enable-auto-tool-choice enable-reasoning",
        "tool-call-parser tool-parser-plugin reasoning-parser reasoning-parser-plugin "
        "reasoning-config",
    ),
    Unused(
        "strictcall enforces every schema with its own masks",
        valued="tool-strict-level structured-outputs-config guided-decoding-backend",
    ),
    Unused(
        "prompts are made with the model's tokenizer.json and its chat template",
        "cohere-is-reasoning-model",
        "tokenizer-mode chat-template-content-format cohere-format",
    ),
    Unused("a request can't bring its own template", "trust-request-chat-template"),
    Unused("a request can't change the processor's settings", "trust-request-mm-kwargs"),
    Unused("a request can't name a file on the server", valued="allowed-local-media-path"),
    Unused(
        "a request holds text, images and PDFs, and never embeddings",
        "enable-prompt-embeds enable-mm-embeds",
    ),
    Unused(
        "strictcall decodes images itself, and leaves each where it stands in its message",
        "interleave-mm-strings",
        "media-io-kwargs",
    ),
    Unused(
        "reasoning is switched off as the chat template allows",
        valued="anthropic-disabled-thinking-effort",
    ),
    Unused(
        "strictcall always does this",
        "enable-prompt-tokens-details enable-request-id-headers "
        "exclude-tools-when-tool-choice-none",
    ),
    Unused("an idle stream always gets keep-alives", valued="sse-keep-alive-interval"),
    Unused(
        "a Chat Completions stream has usage if its stream_options ask, and the log always has it",
        "enable-force-include-usage",
    ),
    Unused(
        "the log has one line for each request, and never a user's text",
        "enable-log-requests disable-log-requests enable-log-outputs enable-log-deltas "
        "log-error-stack",
        "max-log-len",
    ),
    Unused(
        "timings and load are in /metrics", "enable-per-request-metrics enable-server-load-tracking"
    ),
    Unused("replies have no fingerprint", valued="fingerprint-mode fingerprint-value"),
    Unused(
        "those routes are not served",
        "enable-tokenizer-info-endpoint enable-scale-out disable-fastapi-docs enable-offline-docs "
        "enable-flash-late-interaction enable-sleep-mode",
    ),
    Unused("restart the server when its certificate is renewed", "enable-ssl-refresh"),
    Unused(
        "the HTTP server has limits of its own",
        valued="h11-max-incomplete-event-size h11-max-header-count",
    ),
    Unused(
        "one process serves HTTP",
        "disable-frontend-multiprocessing",
        "api-server-count renderer-num-workers data-parallel-supervisor-port "
        "dp-supervisor-probe-interval-s dp-supervisor-probe-timeout-s "
        "dp-supervisor-probe-failure-threshold",
    ),
    Unused(
        "it belongs to an earlier vLLM",
        valued="swap-space max-seq-len-to-capture num-scheduler-steps",
    ),
]
_REFUSED = [
    Unused(
        "it may be what guards the server. Move it to a proxy in front",
        valued="middleware",
        is_refused=True,
    ),
    Unused("give MCP servers in --mcp-config", valued="tool-server", is_refused=True),
    Unused(
        "strictcall serves its own HTTP routes, on one port",
        "grpc tokens-only data-parallel-multi-port-external-lb",
        "grpc-port",
        is_refused=True,
    ),
    Unused(
        "a reply's role is always 'assistant'",
        valued="response-role",
        is_refused=True,
        harmless=("assistant",),
    ),
    Unused(
        "logprobs name a token by its text and bytes", "return-tokens-as-token-ids", is_refused=True
    ),
    Unused(
        "only models that generate text are served",
        valued="task",
        is_refused=True,
        harmless=("auto", "generate"),
    ),
    Unused(
        "the tokenizer is read from the model's folder. Copy its files there",
        valued="tokenizer",
        is_refused=True,
    ),
]
UNUSED = {name: row for row in _NOTED + _REFUSED for name in f"{row.switches} {row.valued}".split()}


def notes(options: Mapping[str, Any]) -> Iterator[str]:
    """Raises for a flag that can be neither applied nor ignored."""
    by_reason: dict[str, list[str]] = {}
    for name, value in options.items():
        if not (row := UNUSED.get(name)):
            continue
        harmless: tuple[Any, ...] = (None, False, [], "", "None", *row.harmless)
        is_the_model = name == "tokenizer" and value == options.get("model")
        if not row.is_refused:
            by_reason.setdefault(row.reason, []).append(f"--{name}")
        elif value not in harmless and not is_the_model:
            raise StartupError(f"--{name} is not supported, and can't be ignored: {row.reason}.")
    for reason, names in by_reason.items():
        yield f"{', '.join(names)} {'has' if len(names) == 1 else 'have'} no effect: {reason}."
    if by_reason and options.keys().isdisjoint(["host", "uds", "headless"]):
        yield "unlike vLLM, this listens only on loopback. For more, give --host and a key."
