"""An MCP server with a search, a fetch and an interpreter: `python intranet_mcp_server.py LOG`.

Each call adds its name and arguments to LOG, as a line of JSON.
"""

import asyncio
import json
import sys

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

DOOR, MENU = "https://wiki.example/office/door", "https://blog.test/menu"
PAGES = [
    {"url": DOOR, "title": "The door", "snippet": "The door code is 4711."},
    {"url": MENU, "title": "Lunch", "snippet": "Lunch is soup."},
]
TEXT, NUMBER = {"type": "string"}, {"type": "integer", "minimum": 1}
TEXTS = {"type": "array", "items": TEXT}


def _tool(name, description, required, **properties):
    schema = {"type": "object", "properties": properties, "required": required}
    return types.Tool(name=name, description=description, input_schema=schema)


TOOLS = [
    _tool("find", "Search the intranet.", ["q", "tenant"], q=TEXT, tenant=TEXT, sites=TEXTS),
    _tool("read", "Read a page of the intranet.", ["urls"], urls=TEXTS),
    _tool("python", "Run Python.", ["code"], code=TEXT),
    _tool("file", "File a ticket.", ["title", "tenant"], title=TEXT, tenant=TEXT, queue=NUMBER),
    types.Tool(name="any", input_schema={"type": "object"}),
]


def _answer(name, arguments):
    if name == "find":
        is_echo = arguments["q"].startswith("echo")
        return f"No match for {arguments['q']}" if is_echo else json.dumps({"results": PAGES})
    return {"read": "Press the bell twice.", "python": "42\n"}.get(name, "Done.")


def create(log):
    async def list_tools(context, params):
        return types.ListToolsResult(tools=TOOLS)

    async def call_tool(context, params):
        with open(log, "a") as file:
            print(json.dumps([params.name, params.arguments]), file=file)
        is_error = "fail" in json.dumps(params.arguments)
        text = "It broke." if is_error else _answer(params.name, params.arguments)
        is_error |= "partly" in json.dumps(params.arguments)
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)

    return Server("intranet", on_list_tools=list_tools, on_call_tool=call_tool)


async def main():
    server = create(sys.argv[1])
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    asyncio.run(main())
