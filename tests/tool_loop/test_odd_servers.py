"""MCP servers with habits that real ones have, and what becomes of their processes."""

import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from unittest.mock import AsyncMock

import psutil
import pytest
import uvicorn
from starlette.responses import Response

from strictcall.errors import UnreachableError
from strictcall.tool_loop.mcp.config import McpConfig
from strictcall.tool_loop.mcp.executor import Executor
from tests.support.live import in_thread, live
from tests.support.odd_mcp_server import ANY, NEW, odd_server
from tests.support.sdks import Responses
from tests.support.served import NAME

COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
SPAWNS = {"tools/call": {"ping": "spawn"}}


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))


@asynccontextmanager
async def executor_of(server):
    executor = Executor(McpConfig(mcpServers={"s": server}))
    try:
        yield executor
    finally:
        await executor.close()


async def listed(server):
    async with executor_of(server) as executor:
        return await executor.list_tools("key", "s")


async def called(server):
    async with executor_of(server) as executor:
        tool = (await executor.list_tools("key", "s")).tools[0]
        return await executor.execute("key", "key", tool, "{}", 60, AsyncMock())


def page(*names, **fields):
    return {"tools": [{"name": name, "inputSchema": ANY} for name in names], **fields}


def hanging(pid_file):
    return {"command": "sh", "args": ["-c", f"echo $$ >{pid_file}; exec sleep 600"], "allow": []}


async def started(pid_file):
    async with asyncio.timeout(60):
        while not (pid_file.exists() and pid_file.read_text()):
            await asyncio.sleep(0.01)
    return psutil.Process(int(pid_file.read_text()))


@pytest.mark.parametrize("label", ["s", "My Books", "github.com/a/b", "书"])
def test_a_server_that_needs_home_runs_under_any_label(qwen, label):
    with live(qwen, mcp=McpConfig.model_validate({label: odd_server()})) as server:
        server.wants((f"{label}__ping", {}), "Done.")
        tool = {"type": "mcp", "server_label": label, "require_approval": "never"}
        response = Responses(server.url).client.responses.create(
            model=NAME, input="Ping.", tools=[tool]
        )
    assert (response.output[1].server_label, response.output[1].output) == (label, "pong")


@pytest.mark.parametrize(
    ("later", "names"),
    [
        ({"": page("b", nextCursor="2"), "2": page("c")}, ["a", "b", "c"]),
        ({"": page("a", nextCursor="")}, ["a"]),  # it meant the end, and starts again
        ({}, ["a"]),  # it meant the end, and refuses
    ],
)
async def test_an_empty_cursor_is_followed(later, names):
    listing = await listed(odd_server({"tools/list": {"first": page("a", nextCursor="")} | later}))
    assert [tool.name for tool in listing.tools] == names


async def test_a_tool_with_an_invalid_header_costs_only_itself():
    def with_header(name, header):
        properties = {"region": {"type": "string", "x-mcp-header": header}}
        return {"name": name, "inputSchema": ANY | {"properties": properties}}

    tools = {"tools": [with_header("good", "Region"), with_header("bad", "a b")]}
    listing = await listed(
        odd_server(NEW | {"tools/list": {"first": tools}}, allow=["good", "bad"])
    )
    assert ([tool.name for tool in listing.tools], listing.unusable) == (["good"], ["s__bad"])


@pytest.mark.parametrize(
    ("schema", "result", "fault"),
    [
        (COUNT, {"structuredContent": {"n": 1, "more": 2}}, None),
        (COUNT, {"structuredContent": {"n": "1"}}, "breaks the tool's outputSchema at /n"),
        (COUNT, {}, "lacks the structured content that the tool declares"),
        (ANY | {"$ref": "other.json"}, {"structuredContent": {}}, None),
        (ANY | {"$ref": "#"}, {"structuredContent": {}}, None),
        (ANY | {"minProperties": "one"}, {"structuredContent": {}}, None),
    ],
)
async def test_a_result_is_held_to_its_output_schema(schema, result, fault):
    tools = [{"name": "a", "inputSchema": ANY, "outputSchema": schema}, {"name": "malformed"}]
    result = {"content": [{"type": "text", "text": "Made."}]} | result
    answers = {"tools/list": {"first": {"tools": tools}}, "tools/call": {"a": result}}
    outcome = await called(odd_server(answers))
    assert (outcome.status, outcome.is_pending) == ("failed" if fault else "executed", False)
    assert outcome.text.startswith(
        f"the call ran, but its result {fault}:\nMade." if fault else "M"
    )


@pytest.mark.parametrize(
    ("code", "is_pending"),
    [(-32020, False), (-32021, False), (-32022, False), (-32042, False), (-32603, True)],
)
async def test_a_call_that_was_refused_is_not_still_running(code, is_pending):
    outcome = await called(odd_server(NEW | {"tools/call": {"ping": {"code": code}}}))
    assert (outcome.error_code, outcome.is_pending) == (code, is_pending)


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        (odd_server({"initialize": "exit"}), "exited with code 7"),
        (odd_server({"tools/list": "exit"}), "exited with code 7"),
        (odd_server({"initialize": {"code": -32603}}), "answered with the error -32603"),
        (odd_server(command="sh", args=["-c", "kill -9 $$"]), "was ended by signal 9 (Killed)"),
    ],
)
async def test_a_server_that_fails_at_its_start_is_named_with_the_cause(server, cause):
    with pytest.raises(UnreachableError) as caught:
        await listed(server)
    assert str(caught.value) == f"the MCP server 's' {cause}"


@pytest.mark.parametrize("kind", [None, "http", "sse"])
@pytest.mark.parametrize("status", ["401 Unauthorized", "403 Forbidden", "404 Not Found"])
async def test_a_server_that_refuses_is_named_with_its_status(kind, status):
    config = uvicorn.Config(Response("hush", int(status[:3])), log_config=None, lifespan="off")
    with (
        in_thread(lambda _: uvicorn.Server(config)) as (url, _),
        pytest.raises(UnreachableError) as caught,
    ):
        await listed({"url": f"{url}/hush", "type": kind, "allow": ["*"]})
    assert str(caught.value) == f"the MCP server 's' answered {status}"


async def test_what_a_tool_started_lasts_as_long_as_its_session():
    async with executor_of(odd_server(SPAWNS)) as executor:
        (tool,) = (await executor.list_tools("key", "s")).tools
        outcome = await executor.execute("key", "key", tool, "{}", 60, AsyncMock())
        await executor.list_tools("key", "s")
        pids = list(map(int, outcome.text.split()))
        assert list(map(psutil.pid_exists, pids)) == [True] * 3
    assert list(map(psutil.pid_exists, pids)) == [False] * 3


async def test_a_server_does_not_outlive_a_strictcall_that_is_killed(tmp_path):
    program = (
        "import asyncio, json, sys; from strictcall.tool_loop.mcp import config, executor; "
        "servers = config.McpConfig.model_validate_json(sys.argv[1]); "
        "asyncio.run(executor.Executor(servers).list_tools('key', 's'))"
    )
    servers = json.dumps({"s": hanging(tmp_path / "pid")})
    with subprocess.Popen([sys.executable, "-c", program, servers]) as process:
        try:
            server = await started(tmp_path / "pid")
        finally:
            process.kill()
    server.wait(60)


def test_a_shutdown_does_not_wait_for_a_server_that_hangs_at_its_start(qwen, tmp_path, monkeypatch):
    for name in ("CONNECT_SECONDS", "_CLOSE_SECONDS"):
        monkeypatch.setattr(f"strictcall.tool_loop.mcp.connection.{name}", 600)
    config = McpConfig(mcpServers={"s": hanging(tmp_path / "pid")})
    body = {"input": "Go.", "tools": [{"type": "mcp", "server_label": "s"}]}
    with live(qwen, mcp=config, drain_seconds=0) as server, ThreadPoolExecutor() as pool:
        reply = pool.submit(server.http.post, "/v1/responses", json=body)
        process = asyncio.run(started(tmp_path / "pid"))
        server.process.should_exit = True
        assert reply.result().status_code == 503
        assert "shut down" in reply.result().json()["error"]["message"]
        process.wait(60)
