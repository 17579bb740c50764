import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import uvicorn

from strictcall.tool_loop.mcp.config import McpConfig
from tests.support import mcp_server, old_mcp_server
from tests.support.live import Live, in_thread, key, live
from tests.support.sdks import Anthropic, Responses
from tests.support.served import KEY, NAME

ALLOWED = [name for name in mcp_server.NAMES if name != "wipe"]


@dataclass
class Site:
    server: Live
    log: Path

    def ran(self):
        return self.log.read_text().split()

    def audited(self, request_id):
        lines = map(json.loads, self.server.settings.audit_log.read_text().splitlines())
        return [line["status"] for line in lines if line["request_id"] == request_id]

    def respond(self, label="local", secret=KEY, tool=(), tools=(), **fields):
        mcp = {"type": "mcp", "server_label": label, "require_approval": "never", **dict(tool)}
        fields = {"model": NAME, "input": "Go.", "max_output_tokens": 600} | fields
        return Responses(self.server.url, key=secret).client.responses.create(
            tools=[mcp, *tools], **fields
        )

    def message(self, label="local", **fields):
        fields = {"messages": [{"role": "user", "content": "Go."}], "max_tokens": 600} | fields
        fields.setdefault("tools", [{"type": "mcp_toolset", "mcp_server_name": label}])
        servers = [{"type": "url", "name": label, "url": "http://127.0.0.1:1/unused"}]
        with Anthropic(self.server.url).client.beta.messages.stream(
            model=NAME, mcp_servers=servers, **fields
        ) as stream:
            return stream.get_final_message()


@pytest.fixture(scope="package")
def whole_site(qwen, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mcp")
    log = folder / "calls"
    stdio = {
        "command": sys.executable,
        "args": [mcp_server.__file__, str(log)],
        "env": {"GIVEN": 1},
    }

    def remote(url):
        app = mcp_server.guarded(mcp_server.over_http(mcp_server.create(log)), url)
        app = mcp_server.behind_a_gateway(app)
        return uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))

    with in_thread(remote) as (url, _):
        http = {"url": f"{url}/mcp", "allow": ["*"]}
        oauth = {"issuer": url, "clientId": "client", "clientSecret": "hush"}
        sse = {"url": f"{url}/sse", "allow": ["*"], "headers": {"Authorization": "Bearer token"}}
        old = {"command": sys.executable, "args": [old_mcp_server.__file__, os.devnull]}
        servers = {
            "sse": sse | {"type": "sse"},
            "untyped-sse": sse,
            "gateway": sse | {"url": f"{url}/gateway"},
            "old": old | {"allow": ["*"]},
            "typo": old | {"allow": ["pid", "pdi"]},
            "typos": old | {"allow": ["*", "pdi"], "requireApproval": ["pdi"]},
            "local": stdio | {"allow": ALLOWED},
            "guarded": stdio | {"allow": ["echo", "wipe"], "requireApproval": ["wipe"]},
            "remote": http | {"headers": {"Authorization": "Bearer token"}},
            "oauth": http | {"oauth": oauth},
            "locked": http | {"oauth": oauth | {"clientSecret": "wrong"}},
            "missing": {"command": "false", "allow": ["*"]},
            "misspelt": http | {"oauth": oauth, "requireApproval": ["wype"]},
        }
        config = McpConfig(mcpServers=servers, limits={"maxRounds": 3, "maxResultChars": 1000})
        keys = [key("test"), key("other"), key("narrow", mcp_servers=["local"], tools=["*__echo"])]
        keys.append(key("few", mcp_servers=["missing", "old", "typo"], tools=["*__pid", "*__task"]))
        with live(qwen, mcp=config, keys=keys, audit_log=folder / "audit.jsonl") as server:
            yield Site(server, log), config


@pytest.fixture
def site(whole_site):
    whole_site[0].log.write_text("")
    return whole_site[0]


@pytest.fixture
def limits(whole_site):
    limits = whole_site[1].limits
    before = dict(limits)
    yield limits
    vars(limits).update(before)
