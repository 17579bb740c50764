"""What `--mcp-config` makes of a file."""

import json

import pytest

from strictcall import StartupError
from strictcall.tool_loop.mcp.config import read_config
from strictcall.tool_loop.mcp.executor import Executor

SERVER = '{"url": "http://a/*b*/,]", "allow": ["*"]}'
SOME = {"command": "x", "allow": ["w"]}
CLEAN = f'{{"mcpServers": {{"a": {SERVER}}}, "limits": {{"maxRounds": 2}}}}'


@pytest.fixture
def read(tmp_path):
    def run(text, encoding="utf-8"):
        text = text if isinstance(text, str) else json.dumps(text)
        (file := tmp_path / "mcp.json").write_text(text, encoding)
        return read_config(file)

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        f'{{"a": {SERVER}, "limits": {{"maxRounds": 2}}}}',
        CLEAN.replace('"mcpServers"', '"inputs": [], "servers"'),
        CLEAN.replace('"url"', '"serverUrl"'),
        CLEAN.replace('"url"', '"headers": {"K": null}, "httpUrl"'),
        '// A "note\n' + CLEAN.replace('"*"]', '"*", /* and\n"b" */ ], // more\n'),
    ],
)
def test_other_clients_forms_of_the_file_say_the_same(read, text, encoding):
    config = read(text, encoding)
    (server,) = config.mcp_servers.values()
    assert (server.url, server.allow, server.headers) == ("http://a/*b*/,]", ["*"], {})
    assert (list(config.mcp_servers), config.limits.max_rounds) == (["a"], 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('/* a\nb */ {"a" 1}', "line 2 column 11"),
        ({"a": {"command": "x"}}, 'a: it needs "allow"'),
        ({"mcpServer": {"a": {"command": "x"}}}, "mcpServers: Field required"),
        (f'{{"a": {SERVER}, "limts": {{}}}}', "limts: it is not a setting"),
    ],
)
def test_a_loose_form_hides_no_mistake(read, text, cause):
    with pytest.raises(StartupError, match=cause):
        read(text)


def test_a_bound_value_takes_the_environment_now_and_the_keys_name_later(read, monkeypatch):
    monkeypatch.setenv("SITE", "north")
    bind = {"w": {"scope": {"in": ["${SITE}/${keyName}"]}, "limit": 5, "safe": True, "since": None}}
    values = read({"a": SOME | {"bind": bind}}).mcp_servers["a"].bind["w"]
    assert json.dumps(values) == json.dumps(bind["w"]).replace("${SITE}", "north")


def test_a_path_may_start_from_the_home_folder(read, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    paths = {"command": "~/bin/x", "cwd": "~", "stderr": "${userHome}/log", "env": {"K": "~/k"}}
    config = read({"a": paths | {"args": ["~/a", "~root", "a/~/b"], "allow": []}})
    server = config.mcp_servers["a"]
    assert (server.command, server.cwd) == ("/home/ada/bin/x", "/home/ada")
    assert (server.stderr, server.env) == ("/home/ada/log", {"K": "/home/ada/k"})
    assert server.args == ["/home/ada/a", "~root", "a/~/b"]


@pytest.mark.parametrize("path", [{"cwd": "/no/such"}, {"stderr": "/no/such/log"}])
def test_a_missing_folder_is_named_at_the_start(read, path):
    with pytest.raises(StartupError, match="the folder '/no/such' of the MCP server 'a'"):
        Executor(read({"a": {"command": "true", "allow": []} | path}))


def test_a_file_that_other_clients_use_too_is_read(tmp_path):
    server = {"command": "x", "allow": ["a"], "autoApprove": [], "env": {"ON": True}, "cwd": None}
    servers = {"a": server, "off": {"disabled": True, "url": "${UNSET_NAME}"}}
    (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}), "utf-8-sig")
    assert {label: one.env for label, one in read_config(file).mcp_servers.items()} == {
        "a": {"ON": "true"}
    }
    with pytest.raises(StartupError, match="the command 'x'"):
        Executor(read_config(file))


@pytest.mark.parametrize(
    ("servers", "cause"),
    [
        ({"a": {"command": "x"}}, 'mcpServers.a: it needs "allow"'),
        ({"a": {"allow": ["*"]}}, 'either "command" or "url"'),
        ({"a": {"allow": ["read_*"], "command": "x"}}, "whole names"),
        (
            {"a": {"allow": [], "command": "x", "requireAproval": []}},
            "requireAproval: it is not a setting",
        ),
        (
            {"a": {"allow": [], "command": "x", "env": {"K": "hush${UNSET_NAME}"}}},
            "has no UNSET_NAME",
        ),
        ({"a": {"allow": ["w"], "command": "x", "requireApproval": ["a__w"]}}, "not in"),
        ({"a": {"allow": [], "url": "http://a", "headers": {"K": "hush…"}}}, "K: a header must"),
        ({"a": SOME | {"bind": {"x": {"k": "hush"}}}}, '"bind" names x, which is not in "allow"'),
        ({"a": SOME | {"bind": {"w": {"k": ["hush${keyname}"]}}}}, "bind.w.k: .* has no keyname"),
        ({"a": SOME | {"hosted": {"websearch": "w"}}}, "hosted.websearch: .*'web_search'"),
        ({"a": SOME | {"hosted": {"web_search": "x"}}}, '"hosted" names x, which is not in'),
        (
            {"a": SOME | {"hosted": {"web_search": "w"}, "requireApproval": ["*"]}},
            "needs approval",
        ),
        (
            {"a": SOME | {"hosted": {"web_fetch": {"tool": "w", "arguments": {"query": "q"}}}}},
            "web_fetch has no argument query. It has: url",
        ),
        ({"a_": {"allow": [], "command": "x"}}, "the server name 'a_'"),
        ({"<a>": {"allow": [], "command": "x"}}, "the server name '<a>'"),
        ({"a__b": {"allow": [], "command": "x"}}, "the server name 'a__b'"),
    ],
)
def test_a_bad_configuration_is_named_without_its_secrets(tmp_path, servers, cause):
    (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    with pytest.raises(StartupError, match=cause) as caught:
        read_config(file)
    assert "hush" not in str(caught.value)
