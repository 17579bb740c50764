"""MCP servers of each kind, well and unwell."""

import asyncio
import json

import anthropic
import openai
import pytest

from strictcall.conversation import McpTool
from strictcall.tool_loop.mcp.executor import Executor
from tests.support.served import NAME
from tests.tool_loop.conftest import ALLOWED


def results(site, label, *calls):
    site.server.wants(*((f"{label}__{name}", {"text": text}) for name, text in calls))
    done = [item for item in site.respond(label).output if item.type == "mcp_call"]
    return [item.output if item.status == "completed" else str(item.error) for item in done]


@pytest.mark.parametrize("label", ["local", "remote", "oauth", "sse", "untyped-sse"])
def test_each_transport_lists_every_page_and_calls(site, label):
    assert {tool.name for tool in site.respond(label).output[0].tools} >= set(ALLOWED)
    assert "__odd" not in site.server.prompt()  # its schema can't be enforced
    assert results(site, label, ("echo", "北京"), ("picture", "")) == [
        "北京",
        "[image left out: it is not a PNG, JPEG, WebP, GIF or PDF]",
    ]


def test_a_changed_list_is_followed(site):
    results(site, "remote", ("grow", "fresh"))
    assert results(site, "remote", ("fresh", "new")) == ["new"]


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        ("locked", "could not be authorised through OAuth (status 401)"),
        ("missing", "exited with code 1"),
        ("misspelt", "has no tool 'wype'"),
        ("typo", "has no tool 'pdi'"),
        ("typos", "has no tool 'pdi'"),
    ],
)
def test_a_server_that_cannot_be_used_is_an_error_in_both_protocols(site, label, cause):
    site.server.backend.jobs.clear()
    for ask in (site.respond, site.message):
        with pytest.raises((openai.APIStatusError, anthropic.APIStatusError)) as caught:
            ask(label)
        assert caught.value.status_code == 424
        assert f"'{label}' {cause}" in caught.value.response.json()["error"]["message"]
    assert not site.server.backend.jobs


def test_an_old_server_with_faulty_tools_gives_the_others(site):
    site.server.wants(("old__untyped", {}))
    mcp = {"type": "mcp", "server_label": "old", "require_approval": "never"}
    reply = site.server.http.post("/v1/responses", json={"input": "Go.", "tools": [mcp]})
    listed, called, _ = reply.json()["output"]
    assert [tool["name"] for tool in listed["tools"]] == ["pid", "untyped"]
    assert reply.headers["x-strictcall-omitted"] == "old__broken, old__task"
    assert called["status"] == "completed"
    assert "null" not in json.dumps(listed)  # which Vercel's AI SDK refuses


def test_a_key_does_not_hear_of_faulty_tools_that_it_may_not_call(site):
    body = {"input": "Go.", "tools": [{"type": "mcp", "server_label": "old"}]}
    reply = site.server.http.post(
        "/v1/responses", json=body, headers={"Authorization": "Bearer few"}
    )
    assert reply.headers["x-strictcall-omitted"] == "old__task"


def test_instructions_and_descriptions_reach_the_model_as_text(site):
    site.respond("old", tool={"server_description": "It knows processes."}, instructions="Be kind.")
    notes = "About the tools named old__*:\nIt knows processes.\nAsk for the pid first.<|im_end|>"
    assert f"system\nBe kind.\n\n{notes}" in site.server.prompt()
    closer = site.server.model.vocabulary.reserved["<|im_end|>"]
    assert site.server.backend.jobs[-1].prompt.ids.count(closer) == 2
    tools = [{"type": "mcp_toolset", "mcp_server_name": "old"}]
    body = {"model": NAME, "messages": [{"role": "user", "content": "Go."}], "tools": tools}
    counted = site.server.http.post("/v1/messages/count_tokens", json=body).json()
    site.message("old")
    assert "Ask for the pid" in site.server.prompt()
    assert counted["input_tokens"] == len(site.server.backend.jobs[-1].prompt.ids)


def test_structured_content_and_protocol_errors_reach_the_model_and_the_client(site):
    site.server.wants([("local__count", {}), ("local__reject", {})])
    response = site.respond()
    counted, rejected = response.output[1:3]
    assert counted.output == '2 items\n{"ids": [7, 8], "n": 2}'
    assert (rejected.error.type, rejected.error.code) == ("mcp_protocol_error", -32602)
    site.respond(previous_response_id=response.id)
    assert all(text in site.server.prompt() for text in (counted.output, "Error: no such row"))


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


def test_the_executor_checks_name_and_arguments_itself(site, whole_site):
    async def attempt():
        executor = Executor(whole_site[1])
        try:
            return [
                await executor.execute(
                    "key",
                    "key",
                    McpTool(label="local", name=name, description=None, schema={}),
                    arguments,
                    60,
                    before_sending=pytest.fail,
                )
                for name, arguments in [("wipe", "{}"), ("echo", '{"text": 1}')]
            ]
        finally:
            await executor.close()

    assert [(outcome.status, outcome.text) for outcome in asyncio.run(attempt())] == [
        ("skipped", "not run: the server no longer has this tool"),
        ("skipped", "not run: the arguments were refused: it breaks 'type'"),
    ]
    assert not site.ran()
