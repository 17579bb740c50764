"""The loop, through the SDKs."""

import httpx
import openai
import pytest
from typer.testing import CliRunner

from strictcall.cli.main import app
from tests.support.live import until
from tests.support.sdks import Responses
from tests.support.served import KEY
from tests.support.tools import WEATHER

ECHO = ("local__echo", {"text": "ping"})
CLIENTS = {"type": "function", "strict": True, **WEATHER["function"]}
OSLO = ("get_weather", {"city": "Oslo"})


def kinds(items):
    return [item.type for item in items]


def test_calls_run_and_their_results_are_fed_back(site):
    site.server.wants(ECHO, ("local__fail", {"text": "no disk"}), "Finished.")
    response = site.respond(tool_choice={"type": "mcp", "server_label": "local", "name": "echo"})
    listed, first, second, _ = response.output
    assert kinds(response.output) == ["mcp_list_tools", "mcp_call", "mcp_call", "message"]
    assert "wipe" not in [tool.name for tool in listed.tools]
    assert (first.output, second.status, second.error.content) == ("ping", "failed", "no disk")
    assert (site.ran(), response.output_text) == (["echo", "fail"], "Finished.")
    assert "Error: no disk" in site.server.prompt()
    assert response.usage.input_tokens == sum(
        len(job.prompt.ids) for job in site.server.backend.jobs[-3:]
    )
    assert site.audited(response._request_id) == ["started", "executed", "started", "failed"]
    assert site.server.metric('strictcall_tool_calls_total{outcome="executed"}')
    last = site.server.backend.jobs[-1].prompt.ids
    site.respond(input="More.", previous_response_id=response.id)
    assert site.server.backend.jobs[-1].prompt.ids[: len(last)] == last
    assert len(site.ran()) == 2


def test_a_summary_calls_nothing_whatever_the_choice_forces(site):
    site.server.wants("They talked.")
    reply = site.message(tool_choice={"type": "any"}, compaction={"type": "summarize"})
    assert (reply.stop_reason, reply.content[0].content) == ("compaction", "They talked.")
    assert site.ran() == []


def test_the_stream_has_the_typed_events(site):
    site.server.wants(ECHO)
    seen = [event.type.removeprefix("response.") for event in site.respond(stream=True)]
    assert [kind for kind in seen if kind.startswith("mcp")] == [
        *("mcp_list_tools.in_progress", "mcp_list_tools.completed", "mcp_call.in_progress"),
        *("mcp_call_arguments.delta", "mcp_call_arguments.done", "mcp_call.completed"),
    ]


def test_server_and_client_calls_mix_in_one_turn(site):
    site.server.wants([ECHO, OSLO], "Cold.")
    first = site.respond(tools=[CLIENTS])
    assert kinds(first.output) == ["mcp_list_tools", "mcp_call", "function_call"]
    output = {"type": "function_call_output", "call_id": first.output[2].call_id, "output": "3 C"}
    second = site.respond(tools=[CLIENTS], input=[output], previous_response_id=first.id)
    assert (second.output_text, site.ran()) == ("Cold.", ["echo"])
    assert all(f"<tool_response>\n{text}" in site.server.prompt() for text in ("ping", "3 C"))


@pytest.mark.parametrize(("fields", "count"), [({"max_tool_calls": 1}, 1), ({}, 6)])
def test_at_a_limit_the_model_must_answer(site, fields, count):
    site.server.wants(*[dict.fromkeys([site.server.spell(ECHO, ECHO), "Enough."])] * 9)
    assert (site.respond(**fields).output_text, len(site.ran())) == ("Enough.", count)


def test_anthropic_pauses_at_the_round_limit_and_resumes(site):
    site.server.wants(*[ECHO] * 4, "Finished.")
    first = site.message(tool_choice={"type": "any"})
    assert (first.stop_reason, kinds(first.content)) == (
        "pause_turn",
        ["mcp_tool_use", "mcp_tool_result"] * 3,
    )
    assert (first.content[0].server_name, first.content[1].content[0].text) == ("local", "ping")
    history = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": first.content}]
    second = site.message(messages=history, tool_choice={"type": "any"})
    assert (second.stop_reason, second.content[-1].text) == ("end_turn", "Finished.")
    assert site.ran() == ["echo"] * 4
    assert not site.server.backend.jobs[-2].spec.required


def test_no_call_runs_after_the_client_has_left(site):
    site.server.wants(("local__hang", {}), ECHO)
    mcp = {"type": "mcp", "server_label": "local", "require_approval": "never"}
    body = {"input": "Go.", "tools": [mcp], "stream": True}
    with site.server.http.stream("POST", "/v1/responses", json=body):
        until(site.ran)
    until(lambda: site.server.metric("strictcall_open_requests") == 0)
    until(lambda: '"cancelled"' in site.server.settings.audit_log.read_text().splitlines()[-1])
    assert site.ran() == ["hang"]


def test_with_a_full_disk_a_result_is_kept_and_no_more_calls_run(site, limits):
    file, limits.call_seconds = site.server.settings.audit_log, 1
    site.server.wants(("local__hang", {}), ECHO, ECHO)
    stream = site.respond(stream=True)
    until(site.ran)
    kept = file.rename(file.with_suffix(".kept"))
    file.symlink_to("/dev/full")
    with pytest.raises(openai.APIError, match=r"local__hang.*audit log"):
        list(stream)
    with pytest.raises(openai.InternalServerError, match="audit log"):
        site.respond()
    assert site.ran() == ["hang"]
    kept.replace(file)
    site.server.wants(ECHO)
    site.respond()
    assert site.audited(stream.response.headers["x-request-id"]) == ["started", "failed"]


def test_anthropics_max_tokens_holds_for_each_round(site):
    site.server.wants(ECHO, ECHO, "Finished.")
    message = site.message(max_tokens=30)
    assert (message.stop_reason, site.ran()) == ("end_turn", ["echo", "echo"])
    assert message.usage.output_tokens > 30


def test_anthropics_tool_changes_name_mcp_tools_and_toolsets(site):
    def callable_after(*changes):
        blocks = [
            {"type": f"tool_{kind}", "tool": {"server_name": "guarded", **tool}}
            for kind, tool in changes
        ]
        messages = [{"role": "user", "content": "Go."}, {"role": "system", "content": blocks}]
        toolset = {"type": "mcp_toolset", "mcp_server_name": "guarded"}
        toolset["default_config"] = {"defer_loading": True}
        site.message("guarded", messages=messages, tools=[toolset])
        return '"name": "guarded__echo"' in site.server.prompt()

    one, every = {"type": "mcp_tool_reference", "name": "echo"}, {"type": "mcp_toolset_reference"}
    assert callable_after(("addition", every))
    assert callable_after(("removal", every), ("addition", one))
    assert not callable_after(("addition", one), ("removal", every))
    assert not callable_after(("addition", every), ("removal", one))


def test_an_sdks_retry_does_not_run_a_call_again(site):
    client = Responses(site.server.url).client.with_options(max_retries=1, timeout=1.5)
    mcp = {"type": "mcp", "server_label": "remote", "require_approval": "never"}
    site.server.wants(*[("remote__hang", {})] * 2)
    with pytest.raises(openai.BadRequestError, match="not repeated"):
        client.responses.create(model="test-model", input="Retry.", tools=[mcp])
    assert site.ran() == ["hang"]


def test_a_cut_client_call_beside_a_servers_is_not_delivered(site):
    site.server.wants([ECHO, ("get_weather", {"city": "la " * 100})])
    fields = {
        "stream": True,
        "max_output_tokens": 60,
        "extra_body": {"eager_input_streaming": True},
    }
    *_, last = site.respond(tools=[CLIENTS], **fields)
    assert (last.response.status, kinds(last.response.output)[1:]) == ("incomplete", ["mcp_call"])


def test_the_terminal_client_does_without_a_failed_server_unless_it_was_named(site):
    arguments = ["chat", f"--url={site.server.url}/v1", "--api-key=few"]
    site.server.wants("One.", "Two.")
    result = CliRunner().invoke(app, arguments, input="Go.\nMore.\n")
    assert all(text in result.stdout for text in ("One.", "Two."))
    assert [result.stderr.count(f"server '{label}'") for label in ("missing", "typo")] == [1, 1]
    assert (site.server.prompt().count("Go."), "old__pid" in site.server.prompt()) == (1, True)
    result = CliRunner().invoke(app, [*arguments, "--server=missing"], input="Go.\n")
    assert "error: the MCP server 'missing' exited with code 1" in result.stderr


def test_the_terminal_client_asks_before_each_call(site):
    site.server.wants(("local__echo", {"text": "ping\x1b[2J"}), ("local__fail", {}), "Finished.")
    arguments = ["chat", f"--url={site.server.url}/v1", f"--api-key={KEY}", "--server=local"]
    result = CliRunner().invoke(app, arguments, input="Go.\ny\nn\n", color=False)
    assert result.exit_code == 0, result.output
    assert result.stdout.count("Run it?") == 2
    assert all(
        text in result.stdout for text in ("[echo completed in 0.", "ping\\x1b[2J", "Finished.")
    )
    assert site.ran() == ["echo"]
    assert "did not approve" in site.server.prompt()
    listed = httpx.get(f"{site.server.url}/v1/mcp_servers", headers={"x-api-key": "narrow"})
    assert listed.json()["data"] == [{"label": "local"}]


def test_anthropics_usage_has_an_iteration_for_each_round(site):
    site.server.wants(ECHO, "Done.")
    usage = site.message().usage
    prompts = [len(job.prompt.ids) for job in site.server.backend.jobs[-2:]]
    assert [one.input_tokens + one.cache_read_input_tokens for one in usage.iterations] == prompts
    assert sum(one.output_tokens for one in usage.iterations) == usage.output_tokens
