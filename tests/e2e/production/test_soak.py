"""One vLLM server under a long mixed load, overload, oversized input and Schemathesis."""

import asyncio
import json
import os
import random
import resource
import subprocess
import time
from collections import Counter
from pathlib import Path

import httpx
import psutil
import pytest

from strictcall_bench.servers import running
from strictcall_grammars.formats.plain import SMOLLM2
from tests.e2e.production.conftest import SWITCH, command
from tests.support.judge import assert_valid
from tests.support.live import metric, until, validator_catches
from tests.support.logs import logged_errors
from tests.support.models import save_random_model, smollm2_tokenizer
from tests.support.served import KEY, ROOT
from tests.support.tools import STRING, tool

pytestmark = pytest.mark.slow

HEADERS = {"Authorization": f"Bearer {KEY}"}
REQUESTS, AT_A_TIME, LIMIT = int(os.environ.get("SOAK_REQUESTS", 5000)), 64, 96
CHAT = "/v1/chat/completions"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    log = tmp_path_factory.mktemp("soak") / "server.log"
    # With a real vocabulary, a CPU would spend the soak on sampling.
    texts = [SMOLLM2.tool_prompt.system, SMOLLM2.write([("pick", json.dumps(SWITCH))])] * 2
    tokenizer = smollm2_tokenizer().train_new_from_iterator(texts, 1000)
    model = save_random_model(log.parent / "model", tokenizer, lambda text: -9 * text.isspace())
    flags = [f"--max-requests={LIMIT}", "--max-model-len=1024", "--model-alias=*"]
    with running(command(model, "vllm", *flags), log) as started:
        yield started
        assert httpx.get(f"{started.url}/health").is_success
    assert not logged_errors(log.read_text())
    assert "failed" not in log.read_text()


def request_for(one, **fields):
    named = {"type": "function", "function": {"name": one["function"]["name"]}}
    messages = [{"role": "user", "content": "Go."}]
    return {"messages": messages, "tools": [one], "tool_choice": named, "max_tokens": 120} | fields


def new_tool(name, number):
    pattern = f"^[ab]{{2}}{number}$"
    return tool(name, {"n": {"enum": [number, f"n{number}"]}, "c": STRING | {"pattern": pattern}})


async def one_request(client, number, seen):
    draw = random.Random(number)
    (kind,) = draw.choices(["plain", "new", "bad", "leaves", "slow"], [45, 25, 10, 10, 10])
    tools = [tool("pick", {"n": {"minimum": f"{number}"}})] if kind == "bad" else [SWITCH]
    if kind == "new":  # enough of them to fill every cache in the first half
        tools = [new_tool(f"pick{index}", 10 * number + index) for index in range(4)]
    chosen = tools[0]
    body = request_for(chosen, tools=tools, stream=kind == "slow" or draw.random() < 0.5)
    seen[kind] += 1
    try:
        async with (
            asyncio.timeout(draw.random() * 2 if kind == "leaves" else None),
            client.stream("POST", CHAT, json=body) as response,
        ):
            text = ""
            async for piece in response.aiter_text():
                text += piece
                await asyncio.sleep(0.5 * (kind == "slow"))
    except TimeoutError:
        seen["left early"] += 1
        return
    assert response.status_code == (400 if kind == "bad" else 200), text
    if kind != "bad":
        assert not body["stream"] or text.endswith("data: [DONE]\n\n"), text
        lines = [line[6:] for line in text.splitlines() if line.startswith("data: {")] or [text]
        for (choice,) in (json.loads(line)["choices"] for line in lines):
            for call in (choice.get("delta") or choice.get("message", {})).get("tool_calls", ()):
                assert_valid(chosen["function"]["parameters"], call["function"]["arguments"])
                seen["valid calls"] += 1


def own_mib(pid):
    """Without libraries, whose share depends on what else is running."""
    root = psutil.Process(pid)
    sizes = [process.memory_info() for process in (root, *root.children(recursive=True))]
    return sum(size.rss - size.shared for size in sizes) >> 20


def client_of(url):
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    return httpx.AsyncClient(base_url=url, headers=HEADERS, timeout=300, limits=limits)


async def test_a_long_mixed_load(server):
    numbers, seen, memory = iter(range(REQUESTS)), Counter(), []

    async def work():
        for number in numbers:
            if number % (REQUESTS // 10) == 0:
                memory.append(own_mib(server.process.pid))
            await one_request(client, number, seen)

    async with client_of(server.url) as client:
        await asyncio.gather(*(work() for _ in range(AT_A_TIME)))
    memory.append(own_mib(server.process.pid))
    print(f"\n{dict(seen)}\nMiB after each tenth: {memory}")
    assert seen["valid calls"] > REQUESTS * 0.7
    assert seen["left early"]
    busy = ("strictcall_open_requests", "strictcall_queued_requests", "vllm:num_requests_")
    until(lambda: metric(server.url, busy) == 0)
    assert validator_catches(server.url) == 0
    assert memory[-1] < memory[5] * 1.02


async def test_overload_gives_429_and_then_recovers(server):
    async with client_of(server.url) as client:
        flood = (client.post(CHAT, json=request_for(SWITCH)) for _ in range(LIMIT * 3))
        replies = await asyncio.gather(*flood)
        assert {reply.status_code for reply in replies} == {200, 429}
        assert all(r.headers["Retry-After"] for r in replies if r.status_code == 429)
        assert (await client.post(CHAT, json=request_for(SWITCH))).status_code == 200


def test_ten_times_each_limit_is_refused_quickly_under_a_memory_cap(server):
    def schema(**properties):
        return json.dumps(request_for(tool("f", properties)))

    bodies = {
        "body": (b" " * (1 << 20) for _ in range(320)),
        "tools": json.dumps(request_for(SWITCH, tools=[tool(f"t{n}") for n in range(5120)])),
        "choices": json.dumps(request_for(SWITCH, n=1280)),
        "stop strings": json.dumps(request_for(SWITCH, stop=["x"] * 640)),
        "context": json.dumps(
            request_for(SWITCH, messages=[{"role": "user", "content": "a " * 10240}])
        ),
        "text": json.dumps(
            request_for(SWITCH, messages=[{"role": "user", "content": "a " * 15_000_000}])
        ),
        "nesting": schema(a="N").replace('"N"', '{"items": ' * 640 + "{}" + "}" * 640),
        "subschemas": schema(**{f"k{n}": {"const": n} for n in range(500_000)}),
        "values": '{"messages": [' + "0," * 10_000_000 + "0]}",
        "enum": schema(a={"enum": list(range(200_000))}),
        "pattern": schema(a={"pattern": "a" * 100_000}),
    }
    size = (
        int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[0])
        * resource.getpagesize()
    )
    resource.prlimit(
        server.process.pid, resource.RLIMIT_AS, (size + (2 << 30), resource.RLIM_INFINITY)
    )
    try:
        for name, body in bodies.items():
            start = time.monotonic()
            reply = httpx.post(server.url + CHAT, content=body, headers=HEADERS, timeout=60)
            print(f"\n{name}: {reply.status_code} in {time.monotonic() - start:.2f} s", end="")
            assert reply.status_code == (
                413 if name in ("body", "subschemas", "values") else 400
            ), reply.text
    finally:
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)


def test_schemathesis_finds_no_crash(server, tmp_path):
    program = ROOT / ".venv/tools/bin/schemathesis"
    options = [
        "--checks=not_a_server_error",
        "--max-examples=60",
        "--seed=0",
        "--phases=fuzzing",
        "--workers=2",
    ]
    arguments = [f"{server.url}/openapi.json", "-H", f"Authorization: Bearer {KEY}", *options]
    subprocess.run(
        [program, "run", *arguments, "--suppress-health-check=all"], cwd=tmp_path, check=True
    )
