"""Conflicts in a reply of several rounds."""

import json
from unittest.mock import patch

import pytest
import uvicorn
from typer.testing import CliRunner

from strictcall.cli.main import app
from strictcall.conversation import Usage
from strictcall.events import Begin, Finish
from strictcall.tool_loop.mcp.config import McpConfig
from tests.protocols.test_conflicts import ASKED, NEAREST, TOO_LITTLE, TRANSFER, audited
from tests.support import mcp_server
from tests.support.live import in_thread, live
from tests.support.sdks import Anthropic, Chat, Responses
from tests.support.served import KEY
from tests.tool_loop.conftest import Site
from tests.tool_loop.test_search import DEFERRED, OSLO

PROPERTIES = {"unit": {"enum": ["celsius"]}, "amount": {"type": "number", "minimum": 10}}
CAPITAL, LITTLE = ("local__echo", {"unit": "Celsius"}), ("local__echo", {"amount": 9.99})


@pytest.fixture(scope="module")
def whole_site(qwen, tmp_path_factory):
    """Its tools have rules to break."""
    log = tmp_path_factory.mktemp("mcp") / "calls"
    with patch.object(mcp_server, "SCHEMA", {"type": "object", "properties": PROPERTIES}):
        tools = mcp_server.create(log).streamable_http_app()
    serving = uvicorn.Config(tools, log_config=None, timeout_graceful_shutdown=1)
    with in_thread(lambda _: uvicorn.Server(serving)) as (url, _):
        servers = {"local": {"url": f"{url}/mcp", "allow": ["echo", "note"]}}
        config = McpConfig(mcpServers=servers, limits={"maxRounds": 2})
        with live(qwen, mcp=config, audit_log=log.with_name("audit")) as server:
            yield Site(server, log), config


def outcomes(conflicts):
    return [conflict["outcome"] for conflict in conflicts]


def test_a_servers_tool_is_declined_even_under_nearest_and_never_runs(site):
    site.server.wants(*[LITTLE] * 4)
    response = site.respond(input=ASKED, extra_body=NEAREST)
    assert (outcomes(response.conflicts), site.ran()) == (["declined"], [])
    assert "9.99" in response.output_text


@pytest.mark.parametrize(("name", "verdict"), [("echo", "No"), ("note", "No"), ("note", "Yes")])
@pytest.mark.parametrize("policy", ["revise", "retry", "nearest"])
def test_a_revision_of_a_servers_tool_runs_only_if_it_passes_its_check(site, policy, name, verdict):
    """Unless it is read-only, as `echo` is."""
    site.server.wants(*((f"local__{name}", {"amount": n}) for n in (9.99, 10)), "Done.")
    with patch.object(site.server.backend, "verdict", lambda job: verdict):
        site.respond(input=ASKED, extra_body={"on_conflict": policy})
    assert site.ran() == [name] * (name == "echo" or verdict == "Yes")


def test_nearest_bends_no_servers_tool_after_the_model_has_turned_to_the_clients(site):
    bent = ("local__echo", {"amount": 9.99e3})
    site.server.wants(dict.fromkeys(map(site.server.spell, [LITTLE, bent])), *[TOO_LITTLE] * 2)
    tools = [{"type": "mcp", "server_label": "local", "require_approval": "never"}]
    tools.append({"type": "function"} | TRANSFER["function"])
    body = {"input": ASKED, "tools": tools, "temperature": 0} | NEAREST
    conflicts = site.server.http.post("/v1/responses", json=body).json()["conflicts"]
    assert (set(outcomes(conflicts)), site.ran()) == ({"declined"}, [])


def test_once_a_forced_choice_is_met_a_decline_is_text_and_all_rounds_are_reported(site):
    site.server.wants(CAPITAL, *[LITTLE] * 3)
    response = site.respond(input=ASKED, tool_choice="required")
    assert (outcomes(response.conflicts), site.ran()) == (["respelled", "declined"], ["echo"])
    assert "9.99" in response.output_text
    assert [(line["status"], line["conflicts"]) for line in audited(site.server)[-2:]] == [
        ("executed", response.conflicts[:1]),
        ("declined", response.conflicts[1:]),
    ]


def test_a_request_for_approval_shows_the_respelled_call(site):
    site.server.wants(CAPITAL)
    response = site.respond(input=ASKED, tool={"require_approval": "always"})
    (conflict,), asked = response.conflicts, response.output[-1]
    assert (conflict["call_id"], json.loads(asked.arguments)) == (asked.id, {"unit": "celsius"})


def test_a_pause_has_the_conflicts_of_its_rounds(site):
    site.server.wants(CAPITAL, CAPITAL)
    body = {"messages": [{"role": "user", "content": ASKED}], "mcp_servers": [{"name": "local"}]}
    reply = site.server.http.post("/v1/messages", json=body).json()
    assert (reply["stop_reason"], outcomes(reply["conflicts"])) == ("pause_turn", ["respelled"] * 2)


def test_a_reply_that_runs_out_of_tokens_between_rounds_has_them_too(site):
    site.server.wants(CAPITAL)
    tokens = site.respond(input=ASKED, tool={"require_approval": "always"}).usage.output_tokens
    site.server.wants(CAPITAL)
    response = site.respond(input=ASKED, max_output_tokens=tokens)
    assert (response.status, outcomes(response.conflicts)) == ("incomplete", ["respelled"])


@pytest.mark.parametrize("kind", [Chat, Responses, Anthropic])
def test_a_search_does_not_meet_a_forced_choice_so_a_decline_after_it_is_a_refusal(site, kind):
    site.server.wants(("tool_search", {"query": "transfer"}), *[TOO_LITTLE] * 3)
    deferred = {"type": "function", "function": TRANSFER["function"] | {"defer_loading": True}}
    turn = kind(site.server.url, stream=True).user(ASKED).ask([deferred], "required")
    assert (outcomes(turn.conflicts), "9.99" in turn.refusal) == (["declined"], True)


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_deferred_tool_that_the_model_names_is_loaded_and_not_declined(site, choice):
    site.server.wants(*[OSLO] * 4)
    sdk = Chat(site.server.url, stream=True).user("Call get_weather for Oslo.")
    turn = sdk.ask(DEFERRED, choice)
    assert (turn.values, turn.text, turn.refusal, turn.conflicts) == ([OSLO], "", None, [])
    assert '"save"' not in site.server.prompt()


def test_the_terminal_client_shows_a_refusal(site, monkeypatch):
    async def run(job, deadline):
        yield Begin(Usage(1))
        yield Finish("refusal", Usage(1), refusal="9.99 is too little.\x1b[2J")

    monkeypatch.setattr(site.server.engine, "run", run)
    arguments = ["chat", f"--url={site.server.url}/v1", f"--api-key={KEY}"]
    assert (
        "9.99 is too little.\\x1b[2J\n" in CliRunner().invoke(app, arguments, input="Go.\n").stdout
    )
