"""More than one engine: vLLM's own parallelism, and replicas behind its router."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from strictcall_bench.servers import free_port, running
from tests.e2e.production.conftest import SWITCH, command, loop_in_every_protocol
from tests.support.live import metric, until, validator_catches
from tests.support.sdks import Chat
from tests.support.served import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["tensor", "data", "pipeline"])
def test_parallelism_of_size_2(start, kind):
    with start("vllm", f"--engine-arg={kind}-parallel-size=2", "--max-model-len=1024") as (url, _):
        loop_in_every_protocol(url)
        drafted = metric(url, 'strictcall_draft_tokens_total{result="accepted"}')
        assert bool(drafted) == (kind != "pipeline")
        assert validator_catches(url) == 0


def test_a_reply_and_its_rewinds_stay_on_one_rank(start):
    """Random weights break the schema, so a reply takes several generations."""
    with start("vllm", "--engine-arg=data-parallel-size=2", "--max-model-len=1024") as (url, _):

        def looked_up():
            return [metric(url, f'vllm:prefix_cache_queries_total{{engine="{n}"') for n in (0, 1)]

        ranks, generations = set(), []
        for number in range(6):
            before, prompts = looked_up(), metric(url, "strictcall_prompt_tokens_total")
            Chat(url).user(f"Lights on in room {number}").ask([SWITCH], "switch", max_tokens=40)
            gains = [now - then for now, then in zip(looked_up(), before, strict=True)]
            assert min(gains) == 0
            ranks.add(gains.index(0))
            generations.append(
                max(gains) / (metric(url, "strictcall_prompt_tokens_total") - prompts)
            )
        assert ranks == {0, 1} and max(generations) >= 2


def test_two_nodes(start, tiny_folders, monkeypatch):
    """Both are processes on loopback."""
    monkeypatch.setenv("VLLM_HOST_IP", "127.0.0.1")
    shared = [
        "data-parallel-size=2",
        "data-parallel-size-local=1",
        "data-parallel-address=127.0.0.1",
    ]
    flags = [f"--engine-arg={pair}" for pair in [*shared, f"data-parallel-rpc-port={free_port()}"]]
    flags.append("--max-model-len=1024")
    second = ["--headless", "--engine-arg=data-parallel-start-rank=1"]
    with subprocess.Popen(command(tiny_folders["smollm2"], "vllm", *flags, *second)) as node:
        try:
            with start("vllm", *flags) as (url, _), ThreadPoolExecutor() as pool:
                list(pool.map(loop_in_every_protocol, [url] * 4))
                served = (f'vllm:generation_tokens_total{{engine="{rank}"' for rank in (0, 1))
                until(lambda series=list(served): all(metric(url, one) for one in series))
        finally:
            node.terminate()


def test_service_goes_on_when_a_replica_is_killed(start, tmp_path):
    """The replicas are of the embedded backend, so that two fit a small machine."""
    with start("transformers", name="a") as one, start("transformers", name="b") as other:
        router = [ROOT / ".venv/tools/bin/vllm-router", "--worker-urls", one.url, other.url]
        router += [
            "--policy=consistent_hash",
            "--cb-failure-threshold=2",
            "--prometheus-host=127.0.0.1",
            f"--prometheus-port={free_port()}",
        ]
        with running(router, tmp_path / "router.log") as (url, _):

            def call(session):
                sdk = Chat(url).user("Lights on")
                return sdk.ask(
                    [SWITCH], "switch", extra_headers={"X-Session-ID": str(session)}
                ).calls

            def served():
                return [
                    metric(replica.url, "strictcall_tool_calls_total") for replica in (one, other)
                ]

            assert all(call("same") for _ in range(4))
            assert sorted(served()) == [0, 4]
            assert all(map(call, range(12)))
            assert min(served()) > 0
            assert (
                httpx.post(f"{url}/v1/chat/completions", json={"messages": []}).status_code == 401
            )
            loop_in_every_protocol(url, [Chat, Chat])
            os.killpg(one.process.pid, signal.SIGKILL)
            assert all(map(call, range(12)))
