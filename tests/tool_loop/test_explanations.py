"""An explanation covers every round, and leaves out what only the operator may read."""

import json

ECHO = ("local__echo", {"text": "quince"})
EXPLAIN = {"extra_body": {"explain": True}}


def test_each_round_is_explained(site):
    site.server.wants(ECHO, "Done.")
    explanation = site.respond(**EXPLAIN).explanation
    (first,) = explanation["earlier_rounds"]
    assert [first["prompt"], explanation["prompt"]] == [site.server.prompt(n) for n in (-2, -1)]
    assert "quince" in first["output"] and explanation["output"].startswith("Done.")
    assert [call["name"] for call in explanation["calls"]] == ["local__echo"]
    assert explanation["passes"] > first["passes"]


def test_a_call_that_waits_for_approval_has_a_confidence_under_its_id(site):
    site.server.wants(ECHO)
    response = site.respond(tool={"require_approval": "always"}, **EXPLAIN)
    assert [call["id"] for call in response.explanation["calls"]] == [response.output[-1].id]


def test_a_paused_turn_is_explained(site):
    site.server.wants(*[("local__echo", {"text": str(n)}) for n in range(4)])
    body = {"messages": [{"role": "user", "content": "Go."}], "max_tokens": 600, "explain": True}
    body["tools"] = [{"type": "mcp_toolset", "mcp_server_name": "local"}]
    reply = site.server.http.post("/v1/messages", json=body | {"model": "test-model"}).json()
    assert (reply["stop_reason"], len(reply["explanation"]["calls"])) == ("pause_turn", 3)


def test_an_mcp_servers_instructions_are_left_out(site):
    site.server.wants(("old__pid", {}), "Done.")
    described = {"server_description": "It knows processes."}
    response = site.respond("old", tool=described, instructions="Be kind.", **EXPLAIN)
    assert "Ask for the pid" in site.server.prompt()
    assert "Ask for the pid" not in json.dumps(response.explanation)
    assert all(text in response.explanation["prompt"] for text in ("Be kind.", "knows processes"))
