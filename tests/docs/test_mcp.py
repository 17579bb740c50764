import re

import uvicorn
from mcp import types
from mcp.server.lowlevel import Server

from strictcall.tool_loop.mcp.config import (
    Limits,
    McpConfig,
    ServerConfig,
    StandInConfig,
    read_config,
)
from tests.support.docs import run_snippet, snippets
from tests.support.live import in_thread, live
from tests.support.served import ROOT

PAGE = (ROOT / "docs/mcp.md").read_text()


def files_server(url):
    """In place of the example's, which needs Node.js."""
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    tools = [types.Tool(name=n, input_schema=schema) for n in ("read_text_file", "write_file")]

    async def list_tools(context, params):
        return types.ListToolsResult(tools=tools)

    async def call_tool(context, params):
        return types.CallToolResult(content=[types.TextContent(text="Door: 7351")])

    app = Server("files", on_list_tools=list_tools, on_call_tool=call_tool).streamable_http_app()
    return uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))


def sample_servers(folder):
    servers = {}
    for text in snippets("mcp.md", "json"):
        (file := folder / "mcp.json").write_text(text)
        servers |= read_config(file).mcp_servers
    return servers


def test_the_files_are_read(tmp_path):
    servers = sample_servers(tmp_path)
    assert servers["files"].needs_approval("write_file")
    assert servers["tickets"].bind["*"] == {"tenant": "${keyName}"}
    assert servers["search"].hosted["web_search"].tool == "searxng_web_search"


def test_the_example_answers_from_a_tools_result(qwen, tmp_path, capsys):
    rules = sample_servers(tmp_path)["files"].model_dump(include={"allow", "require_approval"})
    with in_thread(files_server) as (url, _):
        config = McpConfig(mcpServers={"files": rules | {"url": f"{url}/mcp"}})
        with live(qwen, mcp=config, keys=[], names=["local"]) as server:
            server.wants(("files__read_text_file", {"path": "door.txt"}), "The door code is 7351.")
            run_snippet(*snippets("mcp.md"), server.url)
            assert "Door: 7351" in server.prompt()
    assert [capsys.readouterr().out] == snippets("mcp.md", "text")


def test_the_tables_have_each_setting():
    tables = " ".join(re.findall(r"^\| Setting \|.*?\n\n", PAGE, re.M | re.S))
    listed = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (.*?) \|", tables, re.M)))
    fields = ServerConfig.model_fields | StandInConfig.model_fields
    assert set(listed) == {field.alias or name for name, field in fields.items()} | {"disabled"}


def test_the_table_has_each_limits_default():
    rows = re.findall(r"^\| `(\w+)` \| ([\d,]+) \|", PAGE, re.M)
    defaults = {name: int(value.replace(",", "")) for name, value in rows}
    assert defaults == Limits().model_dump(by_alias=True)
