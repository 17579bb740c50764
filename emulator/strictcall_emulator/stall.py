"""Times how long a new set of tools holds up the streams of others. `make bench-stall` runs it."""

from __future__ import annotations

import asyncio
import json
import secrets
import time
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median
from typing import Annotated, Any

import aiohttp
import typer
import uvloop
from transformers import AutoTokenizer

from strictcall_bench.choices import Shape
from strictcall_bench.errors import BenchError, plain_errors
from strictcall_bench.tables import table
from strictcall_devtools.schemas.corpus import read_tools
from strictcall_emulator import servers
from strictcall_emulator.gpu.script import Reply, Script, cue
from strictcall_emulator.shapes import save_shape

_STREAMS, _STREAM_TOKENS = 8, 8000
_SETTLING_SECONDS = 0.5
# Reading the whole prompt would hold up any server's streams for far longer than its tools do.
_KEPT_PROMPT_TOKENS = 32


def _request(name: str, **more: Any) -> bytes:
    messages, settings = [{"role": "user", "content": cue(name)}], {"enable_thinking": False}
    request = {"model": servers.NAME, "messages": messages, "chat_template_kwargs": settings}
    return json.dumps(request | more).encode()


def _renewed(function: dict[str, Any]) -> dict[str, Any]:
    """With a parameter that no server has seen."""
    schema = function["parameters"]
    properties = schema.get("properties", {}) | {f"p{secrets.token_hex(4)}": {"type": "string"}}
    parameters = schema | {"properties": properties}
    return {"type": "function", "function": function | {"parameters": parameters}}


async def _delay(url: str, body: bytes) -> tuple[float, float]:
    """The streams' longest gap while that request is answered, less their usual one. And the
    request's own time."""
    arrivals: list[list[float]] = [[] for _ in range(_STREAMS)]

    async def listen(times: list[float]) -> None:
        async with http.post("chat/completions", data=_request("long", stream=True)) as response:
            async for _ in response.content.iter_any():
                times.append(time.perf_counter())

    headers = {"Content-Type": "application/json"}
    async with aiohttp.ClientSession(f"{url}/v1/", headers=headers) as http:
        streams = [asyncio.create_task(listen(times)) for times in arrivals]
        await asyncio.sleep(_SETTLING_SECONDS)
        began = time.perf_counter()
        async with http.post("chat/completions", data=body) as response:
            if not response.ok:
                raise BenchError(f"it answered {response.status}: {await response.text()}")
        ended = time.perf_counter()
        await asyncio.sleep(_SETTLING_SECONDS)
        for stream in streams:
            stream.cancel()
    gaps = [(first, second) for times in arrivals for first, second in pairwise(times)]
    usual = median(second - first for first, second in gaps)
    longest = max(second - first for first, second in gaps if second > began and first < ended)
    return longest - usual, ended - began


def _row(name: str, url: str, functions: Sequence[dict[str, Any]], rounds: int) -> list[str]:
    def with_new_tools() -> bytes:
        tools = list(map(_renewed, functions))
        return _request("short", tools=tools, truncate_prompt_tokens=_KEPT_PROMPT_TOKENS)

    delays, times = zip(
        *(uvloop.run(_delay(url, with_new_tools())) for _ in range(rounds)), strict=True
    )
    figures = delays[0], median(delays), max(delays), median(times)
    return [name, *(f"{seconds * 1e3:,.1f}" for seconds in figures)]


def main(
    tools: Annotated[Path, typer.Argument(help="A JSON list of tools.")],
    tokenizer: Annotated[
        Path, typer.Option(exists=True, help="A folder with a tokenizer and Qwen3's template.")
    ],
    rounds: Annotated[int, typer.Option(min=1, help="Each has tools that are new.")] = 7,
    out: Annotated[Path, typer.Option(file_okay=False, help="For the logs.")] = Path("emulated"),
) -> None:
    """Time the delay that new tools cause to other streams, on an emulated H100."""
    with plain_errors():
        functions, loaded, out = (
            read_tools(tools),
            AutoTokenizer.from_pretrained(tokenizer),
            out.absolute(),
        )
        prose = loaded.encode(" ".join(" ".join(topics.values()).split()))[:_STREAM_TOKENS]
        texts = {"long": prose, "short": loaded.encode("Done.")}
        replies = {cue(name): Reply([*ids, loaded.eos_token_id]) for name, ids in texts.items()}
        machine, model = servers.Machine(out), save_shape(Shape.DENSE, out / "dense", loaded)
        commands = {
            "stock": servers.stock(model, servers.STOCK_TOOLS),
            "ours": servers.ours(model, {}, "--draft-tokens=0"),  # which would hide the gaps
        }
        rows, script = [], Script(replies=replies, pace=Shape.DENSE)
        for name, command in commands.items():
            with machine.serving(command, script, out / f"stall-{name}.log") as server:
                rows.append(_row(name, server.url, functions, rounds))
    header = ("EMULATED, in ms", "first delay", "median", "longest", "the request itself")
    typer.echo(f"{len(functions)} new tools beside {_STREAMS} streams\n{table(header, rows)}")


if __name__ == "__main__":
    typer.run(main)
