"""Vercel's AI SDK on what only Responses has: `make test-clients`."""

import json
from pathlib import Path

import pytest

from tests.e2e.clients.test_clients import TOOLS, run
from tests.support.live import live
from tests.support.responses import both_ways

pytestmark = pytest.mark.slow

PATCH = {"type": "create_file", "path": "a.txt", "diff": "+one\n"}
CALLS = [("shell", {"commands": ["ls"]}), ("local_shell", {"command": ["pwd"]})]


@both_ways
@pytest.mark.parametrize("store", [True, False], ids=["stored", "stateless"])
def test_it_runs_its_tools_and_reads_the_reasoning(qwen, tmp_path, stream, store):
    job = {"stream": stream, "store": store}
    with live(qwen) as server:
        last = "<think>\nAll ran.\n</think>\n\nDone."
        server.wants(CALLS, ("apply_patch", PATCH), last)
        script = Path(__file__).with_name("ai_sdk_responses.mjs")
        result = json.loads(
            run(["node", script, TOOLS, json.dumps(job | {"url": server.url})], tmp_path)
        )
        prompt = server.prompt()
    assert (result["text"], result["reasoning"].strip()) == ("Done.", "All ran.")
    assert result["ran"] == [CALLS[0][1], {"type": "exec", "env": {}} | CALLS[1][1], PATCH]
    read = ("Go.", "From the shell.", "From the local shell.", "Patched.")
    assert [prompt.count(text) for text in read] == [1] * len(read)
