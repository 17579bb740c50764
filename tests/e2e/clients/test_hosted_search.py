"""Real clients ask for their provider's web search, and get the operator's."""

import json
import sys
from pathlib import Path

import pytest

from strictcall.tool_loop.mcp.config import McpConfig
from tests.e2e.clients.test_clients import TOOLS, run, run_agent
from tests.support import intranet_mcp_server
from tests.support.intranet_mcp_server import DOOR
from tests.support.live import live
from tests.support.responses import both_ways
from tests.support.served import KEY

pytestmark = pytest.mark.slow

QUERY, ANSWER = {"query": "door code"}, f"It is 4711, says {DOOR}."
SEARCH = ("web_search", QUERY)


@pytest.fixture(scope="module")
def server(qwen, tmp_path_factory):
    intranet = {
        "command": sys.executable,
        "args": [intranet_mcp_server.__file__, str(tmp_path_factory.mktemp("mcp") / "calls")],
        "allow": ["find"],
        "bind": {"find": {"tenant": "${keyName}"}},
        "hosted": {"web_search": {"tool": "find", "offline": True}},
    }
    config = McpConfig(mcpServers={"intranet": intranet})
    with live(qwen, context_length=1 << 17, mcp=config, aliases=["*"]) as running:
        yield running


def test_codex_searches_and_goes_on(server, tmp_path):
    server.wants(SEARCH, ("exec_command", {"cmd": "echo $((6 * 7))"}), ANSWER)
    codex = ["codex", "exec", "--skip-git-repo-check", "-m", "local"]
    assert ANSWER in run_agent(server, tmp_path, *codex, "What is the door code?")
    assert "The door code is 4711." in server.prompt(-2)
    assert '{"query": "door code"}' in server.prompt()
    assert "no longer in the conversation" in server.prompt()  # Codex keeps no results


@pytest.mark.parametrize(
    ("command", "calls"),
    [
        (
            ["claude", "--allowedTools=WebSearch", "-p"],
            [("ToolSearch", {"query": "select:WebSearch", "max_results": 1}), ("WebSearch", QUERY)],
        ),
        (["gemini", "-m", "local", "-p"], [("google_web_search", QUERY)]),
    ],
    ids=["claude", "gemini"],
)
def test_an_agents_own_search_tool_gets_its_sources(server, tmp_path, command, calls):
    server.wants(*calls, SEARCH, "It is 4711.", "Type 4711.")
    assert "Type 4711." in run_agent(server, tmp_path, *command, "What is the door code?")
    assert "The door code is 4711." in server.prompt(-2)
    assert DOOR in server.prompt()


@both_ways
def test_the_ai_sdk_searches_and_sends_the_results_back(server, tmp_path, stream):
    server.wants(*[SEARCH, ANSWER, "Welcome."] * 2)
    script = Path(__file__).with_name("ai_sdk_search.mjs")
    output = run(["node", script, TOOLS, server.url, KEY, str(stream)], tmp_path)
    assert list(map(json.loads, output.splitlines())) == [[DOOR, "Welcome."]] * 2
    assert all("The door code is 4711." in server.prompt(index) for index in (-1, -4))
