import json
from dataclasses import dataclass
from pathlib import Path

import pytest
import uvicorn

from strictcall.tool_loop.mcp.config import McpConfig
from tests.support import intranet_mcp_server
from tests.support.live import Live, in_thread, key, live
from tests.support.sdks import Anthropic, Responses
from tests.support.served import KEY, NAME

BIND = {"*": {"tenant": "team-${keyName}"}, "file": {"queue": 7}}
HOSTED = {
    "web_search": {"tool": "find", "arguments": {"query": "q", "allowed_domains": "sites"}},
    "web_fetch": "read",
    "code_execution": {"tool": "python", "offline": True},
}
# Each has a key of its name, which may use no other server.
MISCONFIGURED = {
    "no-tool": {"hosted": {"web_search": "fnd"}},
    "unbound": {"hosted": {"web_search": HOSTED["web_search"]}},
    "unnamed": {"hosted": {"web_search": "file"}},
    "no-argument": {"hosted": HOSTED, "bind": {"find": {"tennant": "a"}}},
    "no-bound-tool": {"hosted": HOSTED, "bind": BIND | {"fil": {"queue": 7}}},
    "wrong-type": {"hosted": HOSTED, "bind": BIND | {"file": {"queue": "7"}}},
    "too-low": {"bind": BIND | {"file": {"queue": -4711}}},
}


@dataclass
class Intranet:
    server: Live
    log: Path

    def ran(self):
        return [tuple(json.loads(line)) for line in self.log.read_text().splitlines()]

    def respond(self, *tools, stream=False, secret=KEY, **fields):
        responses = Responses(self.server.url, key=secret).client.responses
        fields = {"model": NAME, "input": "Go.", "tools": list(tools)} | fields
        if not stream:
            return responses.create(**fields)
        with responses.stream(**fields) as events:
            self.events = list(events)
            return events.get_final_response()

    def message(self, *tools, stream=False, secret=KEY, **fields):
        messages = Anthropic(self.server.url, key=secret).client.messages
        fields = {"messages": [{"role": "user", "content": "Go."}], "max_tokens": 600} | fields
        if not stream:
            return messages.create(model=NAME, tools=list(tools), **fields)
        with messages.stream(model=NAME, tools=list(tools), **fields) as events:
            return events.get_final_message()

    def omitted(self, *tools, secret=KEY, **fields):
        """What the header of a Responses request names."""
        responses = Responses(self.server.url, key=secret).client.responses.with_raw_response
        reply = responses.create(model=NAME, input="Go.", tools=list(tools), **fields)
        return set(filter(None, reply.headers.get("x-strictcall-omitted", "").split(", ")))


@pytest.fixture(scope="package")
def whole_intranet(qwen, tmp_path_factory):
    log = tmp_path_factory.mktemp("intranet") / "calls"

    def remote(url):
        app = intranet_mcp_server.create(log).streamable_http_app()
        return uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))

    with in_thread(remote) as (url, _):
        base = {"url": f"{url}/mcp", "allow": ["*"]}
        servers = {"intranet": base | {"bind": BIND, "hosted": HOSTED}}
        servers["guarded"] = base | {"bind": BIND, "requireApproval": ["file"]}
        servers |= {label: base | settings for label, settings in MISCONFIGURED.items()}
        keys = [key("test"), key("other"), key("narrow", tools=["intranet__python"])]
        keys += [key(label, mcp_servers=[label]) for label in ("guarded", *MISCONFIGURED)]
        with live(qwen, mcp=McpConfig(mcpServers=servers), keys=keys) as server:
            yield Intranet(server, log)


@pytest.fixture
def intranet(whole_intranet):
    whole_intranet.log.write_text("")
    whole_intranet.server.wants()
    return whole_intranet
