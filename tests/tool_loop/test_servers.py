"""MCP servers of each kind, well and unwell."""

import asyncio
import json

import pytest

from strictcall import StartupError
from strictcall.conversation import McpTool
from strictcall.tool_loop.mcp.config import read_config
from strictcall.tool_loop.mcp.executor import Executor
from tests.tool_loop.conftest import ALLOWED


def results(site, label, *calls):
    site.server.wants(*((f"{label}__{name}", {"text": text}) for name, text in calls))
    done = [item for item in site.respond(label).output if item.type == "mcp_call"]
    return [item.output if item.status == "completed" else item.error.content for item in done]


@pytest.mark.parametrize("label", ["local", "remote", "oauth"])
def test_each_transport_lists_every_page_and_calls(site, label):
    assert {tool.name for tool in site.respond(label).output[0].tools} >= set(ALLOWED)
    assert "__odd" not in site.server.prompt()  # its schema can't be enforced
    assert results(site, label, ("echo", "北京"), ("picture", "")) == [
        "北京",
        "[image left out: this model reads only text]",
    ]


def test_a_changed_list_is_followed(site):
    results(site, "remote", ("grow", "fresh"))
    assert results(site, "remote", ("fresh", "new")) == ["new"]


@pytest.mark.parametrize("label", ["locked", "missing", "misspelt"])
def test_an_unreachable_server_is_reported_and_the_reply_goes_on(site, label):
    response = site.respond(label)
    assert "unreachable" in response.output[0].error
    assert response.output_text == "Done."


@pytest.mark.parametrize(
    ("label", "name", "words"),
    [
        ("local", "hang", "timed out"),
        ("remote", "hang", "timed out"),
        ("local", "block", "timed out"),
        ("local", "die", "losed"),
        ("local", "big", "[cut: 9999000 more characters]"),
        ("remote", "big", "[cut: 9999000 more characters]"),
    ],
)
def test_a_server_that_misbehaves_harms_only_its_own_call(
    site, limits, monkeypatch, label, name, words
):
    if "timed out" in words:
        limits.call_seconds = 1
        monkeypatch.setattr("strictcall.tool_loop.mcp.connection.LIST_SECONDS", 2)
    first, second = results(site, label, (name, ""), ("echo", "well"))
    assert words in first
    assert (second, site.ran()) == ("well", [name, "echo"])


@pytest.mark.parametrize("label", ["local", "remote"])
def test_a_call_that_hangs_does_not_disturb_one_beside_it(site, limits, label):
    limits.call_seconds = 2
    site.server.wants([(f"{label}__{name}", {"text": "well"}) for name in ("hang", "big", "echo")])
    done = [item.status for item in site.respond(label).output if item.type == "mcp_call"]
    assert done == ["failed", "completed", "completed"]


def test_a_file_that_other_clients_use_too_is_read(tmp_path):
    server = {"command": "x", "allow": ["a"], "autoApprove": [], "env": {"ON": True}, "cwd": None}
    servers = {"a": server, "off": {"disabled": True, "url": "${UNSET_NAME}"}}
    (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}), "utf-8-sig")
    assert {label: one.env for label, one in read_config(file).mcp_servers.items()} == {
        "a": {"ON": "true"}
    }
    with pytest.raises(StartupError, match="the command 'x'"):
        Executor(read_config(file))


def test_the_executor_checks_name_and_arguments_itself(site, whole_site):
    async def attempt():
        executor = Executor(whole_site[1])
        try:
            return [
                await executor.execute(
                    McpTool(label="local", name=name, description=None, schema={}), arguments, 60
                )
                for name, arguments in [("wipe", "{}"), ("echo", '{"text": 1}')]
            ]
        finally:
            await executor.close()

    assert asyncio.run(attempt()) == [
        ("the server no longer has this tool", True),
        ("the arguments were refused: it breaks 'type'", True),
    ]
    assert not site.ran()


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
        ({"a__b": {"allow": [], "command": "x"}}, "the server name 'a__b'"),
    ],
)
def test_a_bad_configuration_is_named_without_its_secrets(tmp_path, servers, cause):
    (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    with pytest.raises(StartupError, match=cause) as caught:
        read_config(file)
    assert "hush" not in str(caught.value)
