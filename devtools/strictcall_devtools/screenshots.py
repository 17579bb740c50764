"""Times the first token of an agent's turns that each add a screenshot, beside stock vLLM."""

from __future__ import annotations

import json
import random
import time
from collections.abc import Mapping, Sequence
from io import BytesIO
from statistics import median
from typing import Any, NamedTuple

import httpx
from PIL import Image, ImageDraw

from strictcall.backends.hardware import vllm_arguments, vllm_environment
from strictcall.media.encoded import to_data_url
from strictcall.model.files import load_model
from strictcall_bench.choices import Contender
from strictcall_bench.servers import started
from strictcall_bench.speed.clients import NAME
from strictcall_bench.speed.contenders import command
from strictcall_bench.speed.exchange import Json

_SCREEN, _PHOTO = (1280, 800), (320, 240)
_CONTEXT = 8192


class Turn(NamedTuple):
    seconds: float
    computed: int  # tokens of the prompt that were not cached


def _screenshot(seed: int) -> Json:
    """Lines of text and a photo, which make a PNG of about 300 KB."""
    draw, image, file = random.Random(seed), Image.new("RGB", _SCREEN, "white"), BytesIO()
    for top in range(0, _SCREEN[1], 16):
        ImageDraw.Draw(image).text((8, top), draw.randbytes(60).hex(" ", 3), "black")
    image.paste(Image.frombytes("RGB", _PHOTO, draw.randbytes(3 * _PHOTO[0] * _PHOTO[1])), (900, 0))
    image.save(file, "PNG")
    return {"type": "image_url", "image_url": {"url": to_data_url(file.getvalue())}}


def _history(shots: Sequence[Json]) -> list[Json]:
    messages: list[Json] = []
    for shot in shots:
        seen = [shot, {"type": "text", "text": "What is next?"}]
        messages += [{"role": "user", "content": seen}, {"role": "assistant", "content": "Scroll."}]
    return messages[:-1]


def _turn(client: httpx.Client, messages: Sequence[Json]) -> Turn:
    body = json.dumps({"model": NAME, "messages": messages, "max_tokens": 1, "temperature": 0})
    start = time.perf_counter()
    response = client.post("/v1/chat/completions", content=body)
    seconds, usage = time.perf_counter() - start, response.raise_for_status().json()["usage"]
    return Turn(seconds, usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"])


def run(name: str, count: int, rounds: int, engine_args: Mapping[str, Any]) -> str:
    model = load_model(name)
    shared = vllm_arguments(model.config, "auto", _CONTEXT) | dict(engine_args)
    shots = [_screenshot(seed) for seed in range(count + rounds)]
    grown = [_history(shots[: count + added]) for added in range(1, rounds + 1)]
    cases = {
        f"A new screenshot after {count} or more": grown,
        "The same request again": grown,
        "Text alone": [[{"role": "user", "content": f"Count to {n}."}] for n in range(5 * rounds)],
    }
    lines, headers = [], {"content-type": "application/json"}
    for contender in Contender.STOCK, Contender.OURS:
        with (
            started(command(contender, str(model.folder), shared, 0), vllm_environment()) as server,
            httpx.Client(base_url=server.url, headers=headers, timeout=None) as client,
        ):
            _turn(client, _history(shots[:count]))
            for case, requests in cases.items():
                turns = [_turn(client, messages) for messages in requests]
                milliseconds = 1000 * median(one.seconds for one in turns)
                computed = median(one.computed for one in turns)
                lines.append(f"{case}, {contender}: {milliseconds:.0f} ms, {computed:.0f} computed")
    return "\n".join(sorted(lines))
