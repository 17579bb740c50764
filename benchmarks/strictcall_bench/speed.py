"""Times strictcall against stock vLLM, unconstrained, on the same prompt ids."""

from __future__ import annotations

import json
import os
import platform
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import httpx
import torch

from strictcall.backends.hardware import vllm_arguments, vllm_environment
from strictcall.conversation import Conversation, Message
from strictcall.errors import GenerationError
from strictcall.model import Model, load_model
from strictcall.prompt import Prompter
from strictcall.turns import plan_turn
from strictcall_bench.cases import CASES
from strictcall_bench.servers import running, stock_command, strictcall_command
from strictcall_grammars.parser import Call, Parser
from strictcall_grammars.turn import Reasoning

_NAME = "bench"
_MAX_TOKENS = 256
_CONTEXT = 2048
_NO_THINKING = {"enable_thinking": False}

Json = dict[str, Any]


@dataclass(frozen=True)
class Timing:
    seconds: float  # the median of the rounds
    prompt_tokens: int
    tokens: int
    passes: int
    calls: list[tuple[str, Any]]


def run(name: str, dtype: str, rounds: int, limit: int | None) -> str:
    model = load_model(name)
    folder = str(model.folder)
    conversations = [
        Conversation([Message("user", question)], tools, template_options=_NO_THINKING)
        for question, tools in CASES[:limit]
    ]
    # Both servers get the engine arguments that strictcall chooses for this machine.
    shared = vllm_arguments(model.config, dtype, _CONTEXT)
    flags = ["--backend=vllm", f"--dtype={dtype}", f"--max-model-len={_CONTEXT}"]
    ours_command = strictcall_command(folder, f"--served-model-name={_NAME}", *flags)
    stock_flags = shared | {"served_model_name": _NAME, "enable_prefix_caching": True}

    def measure(label: str, command: list[str], ask: Callable[..., Timing]) -> list[Timing]:
        print(f"Starting {label} ...", file=sys.stderr)
        with (
            tempfile.TemporaryDirectory() as scratch,
            running(command, Path(scratch, "server.log"), vllm_environment()) as url,
            httpx.Client(base_url=url, timeout=600, trust_env=False) as client,
        ):
            timings = []
            for number, conversation in enumerate(conversations, 1):
                timings.append(ask(client, model, conversation, rounds))
                progress = f"{number}/{len(conversations)}: {timings[-1].seconds:.2f} s"
                print(f"  {progress}", file=sys.stderr)
            return timings

    ours = measure("strictcall", ours_command, _ask_ours)
    stock = measure("stock vLLM", stock_command(folder, stock_flags), _ask_stock)
    return f"{name}, {shared['dtype']}, {_hardware()}\n{report(ours, stock)}"


def _timed(client: httpx.Client, path: str, request: Json, rounds: int) -> tuple[float, Json]:
    def post(max_tokens: int) -> Json:
        greedy = {"model": _NAME, "temperature": 0, "max_tokens": max_tokens}
        response = client.post(path, json=request | greedy)
        if response.is_error:
            raise GenerationError(f"{path} answered {response.status_code}: {response.text}")
        body: Json = response.json()
        return body

    post(1)  # caches the prompt
    seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        body = post(_MAX_TOKENS)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), body


def _ask_ours(client: httpx.Client, _: Model, conversation: Conversation, rounds: int) -> Timing:
    request = {
        "messages": [{"role": m.role, "content": m.content} for m in conversation.messages],
        "tools": [{"type": "function", "function": asdict(tool)} for tool in conversation.tools],
        "chat_template_kwargs": conversation.template_options,
    }
    seconds, body = _timed(client, "/v1/chat/completions", request, rounds)
    usage, calls = body["usage"], body["choices"][0]["message"].get("tool_calls", ())
    tokens = usage["completion_tokens"]
    # Each pass yields one token besides the drafts that it accepts.
    passes = tokens - usage["completion_tokens_details"]["accepted_prediction_tokens"]
    made = [(call["function"]["name"], json.loads(call["function"]["arguments"])) for call in calls]
    return Timing(seconds, usage["prompt_tokens"], tokens, passes, made)


def _ask_stock(
    client: httpx.Client, model: Model, conversation: Conversation, rounds: int
) -> Timing:
    """By ids, since stock vLLM has no tool prompt for a template without one."""
    prompter = Prompter(model)
    ids = prompter.encode(prompter.render(conversation), conversation).ids
    request = {"prompt": ids, "return_token_ids": True}
    seconds, body = _timed(client, "/v1/completions", request, rounds)
    tokens = body["choices"][0]["token_ids"]
    parser = Parser(plan_turn(conversation, model.format), model.vocabulary, Reasoning.OFF, True)
    calls = [piece for token in tokens for piece in parser.feed(token) if isinstance(piece, Call)]
    made = [(call.name, json.loads(call.arguments)) for call in calls]
    return Timing(seconds, len(ids), len(tokens), len(tokens), made)


def report(ours: Sequence[Timing], stock: Sequence[Timing]) -> str:
    """Compares only prompts on which both made the same calls, so that both did the same work."""
    pairs = list(zip(ours, stock, strict=True))
    if any(one.prompt_tokens != other.prompt_tokens for one, other in pairs):
        raise GenerationError("the two servers were not given the same prompts")
    alike = [(one, other) for one, other in pairs if one.calls and one.calls == other.calls]
    lines = [f"Both servers made the same calls on {len(alike)} of {len(pairs)} prompts."]
    if not alike:
        return f"{lines[0]} There is nothing to compare."
    lines += ["", f"{'':26}{'s/reply':>8}{'tokens':>8}{'passes':>8}{'tokens/pass':>13}"]
    means = []
    for side, label in enumerate(["strictcall", "stock vLLM, unconstrained"]):
        timings = [pair[side] for pair in alike]
        means.append(statistics.mean(timing.seconds for timing in timings))
        tokens, passes = sum(t.tokens for t in timings), sum(t.passes for t in timings)
        lines.append(f"{label:26}{means[-1]:8.2f}{tokens:8}{passes:8}{tokens / passes:13.2f}")
    ratio = means[0] / means[1]
    lines += ["", f"strictcall takes {ratio:.2f} of the time: {1 / ratio:.2f} times as fast."]
    return "\n".join(lines)


def _hardware() -> str:
    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    return (
        f"{os.cpu_count()} {platform.machine()} cores ({torch.backends.cpu.get_cpu_capability()})"
    )
