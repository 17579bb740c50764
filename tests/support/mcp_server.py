"""An MCP server. `python mcp_server.py LOG` speaks stdio. Each call adds a line to LOG."""

import asyncio
import base64
import json
import os
import sys
import time

from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.sse import SseServerTransport
from mcp.server.stdio import stdio_server
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

NAMES = ["echo", "fail", "hang", "block", "die", "big", "env", "grow", "meet", "picture", "wipe"]
NAMES += ["note", "append", "stall", "reject", "count"]
READ_ONLY = ["echo", "meet", "hang", "big"]
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}
PAGE = 4


def create(log):
    tools = [
        types.Tool(
            name=name,
            description=f"Does {name}.",
            input_schema=SCHEMA,
            annotations=types.ToolAnnotations(read_only_hint=name in READ_ONLY),
        )
        for name in NAMES
    ]
    tools.append(types.Tool(name="odd", input_schema={"type": "object", "$ref": "other.json"}))
    meeting = asyncio.Barrier(2)
    kept = {"note": "", "append": ""}

    async def list_tools(context, params):
        start = int(params.cursor) if params and params.cursor else 0
        more = str(start + PAGE) if start + PAGE < len(tools) else None
        return types.ListToolsResult(tools=tools[start : start + PAGE], next_cursor=more)

    async def call_tool(context, params):
        name, text = params.name, (params.arguments or {}).get("text", "")
        with open(log, "a") as file:
            print(name, file=file)
        if name in ("hang", "stall"):
            await asyncio.sleep(600)
        elif name == "block":
            time.sleep(600)
        elif name == "die":
            os._exit(1)
        elif name == "meet":
            await meeting.wait()
        elif name in kept:
            before = kept[name]
            await asyncio.sleep(0.05 if name == "append" else 0)  # a call beside it would be lost
            text = kept[name] = before + text
        elif name == "reject":
            raise MCPError(-32602, "no such row")
        elif name == "count":
            summary = [types.TextContent(text="2 items")]
            return types.CallToolResult(content=summary, structured_content={"ids": [7, 8], "n": 2})
        elif name == "grow":
            tools.append(types.Tool(name=text, input_schema=SCHEMA))
        elif name == "picture":
            return types.CallToolResult(
                content=[types.ImageContent(data="aGk=", mime_type="image/png")]
            )
        text = {"big": "x" * 10_000_000, "env": json.dumps(dict(os.environ))}.get(name, text)
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=name == "fail")

    return Server("test", on_list_tools=list_tools, on_call_tool=call_tool)


def over_http(server):
    """Streamable HTTP at /mcp, and the older SSE transport at /sse."""
    streamable, sse = server.streamable_http_app(), SseServerTransport("/messages")

    async def app(scope, receive, send):
        route = scope.get("method"), scope.get("path")
        if route == ("GET", "/sse"):
            async with sse.connect_sse(scope, receive, send) as streams:
                await server.run(*streams, server.create_initialization_options())
        else:
            handler = sse.handle_post_message if route == ("POST", "/messages") else streamable
            await handler(scope, receive, send)

    return app


def guarded(app, url):
    """Takes a token, which it gives for client credentials. It is its own authorisation server."""
    basic = "Basic " + base64.b64encode(b"client:hush").decode()

    async def guard(scope, receive, send):
        if scope["type"] != "http":
            return await app(scope, receive, send)
        request = Request(scope, receive)
        given, status, body = request.headers.get("authorization"), 401, {"error": "invalid_client"}
        if "/.well-known/oauth-authorization-server" in scope["path"]:
            status, body = (
                200,
                {
                    "issuer": url,
                    "authorization_endpoint": f"{url}/authorize",
                    "token_endpoint": f"{url}/token",
                    "response_types_supported": ["code"],
                    "grant_types_supported": ["client_credentials"],
                    "token_endpoint_auth_methods_supported": ["client_secret_basic"],
                },
            )
        elif scope["path"] == "/token" and given == basic:
            assert b"grant_type=client_credentials" in await request.body()
            status, body = 200, {"access_token": "token", "token_type": "Bearer", "expires_in": 600}
        elif given == "Bearer token":
            return await app(scope, receive, send)
        return await JSONResponse(body, status, {"WWW-Authenticate": "Bearer"})(
            scope, receive, send
        )

    return guard


def behind_a_gateway(app):
    """At /gateway, it is /mcp behind a proxy that gives up on each call of `stall`."""

    async def gateway(scope, receive, send):
        if scope.get("path") != "/gateway":
            return await app(scope, receive, send)
        body = await Request(scope, receive).body()
        if b'"stall"' in body:
            return await Response("Gateway Timeout", 504)(scope, receive, send)
        unread = [{"type": "http.request", "body": body}]

        async def replay():
            return unread.pop() if unread else await receive()

        return await app(scope | {"path": "/mcp"}, replay, send)

    return gateway


async def main():
    server = create(sys.argv[1])
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    asyncio.run(main())
