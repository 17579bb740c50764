"""A turn's calls take effect in the order in which the model made them."""

import openai
import pytest

from tests.support.live import until
from tests.tool_loop.test_rounds import CLIENTS, OSLO, kinds

ASK_FOR_NOTE = {"require_approval": {"never": {"tool_names": ["echo", "append"]}}}


def call(name, text=""):
    return f"local__{name}", {"text": text}


def answers(response, *approvals):
    asked = [item for item in response.output if item.type == "mcp_approval_request"]
    items = [
        {"type": "mcp_approval_response", "approval_request_id": item.id, "approve": approve}
        for item, approve in zip(asked, approvals, strict=True)
        if approve is not None
    ]
    return {"input": items[::-1], "previous_response_id": response.id}


def test_no_write_of_a_turn_is_lost(site):
    site.server.wants([call("append", text) for text in "abc"])
    assert site.respond().output[3].output.endswith("abc")


def test_only_neighbours_that_read_overlap(site, limits):
    limits.call_seconds = 20  # each `meet` waits for another
    site.server.wants([call("meet"), call("meet"), call("append"), call("meet"), call("meet")])
    assert {item.status for item in site.respond().output[1:6]} == {"completed"}
    assert site.ran() == ["meet", "meet", "append", "meet", "meet"]


def test_nothing_overtakes_a_call_that_waits_for_approval(site):
    site.server.wants([call("echo"), call("note"), call("append"), OSLO, call("note")])
    first = site.respond(tool=ASK_FOR_NOTE, tools=[CLIENTS])
    assert kinds(first.output)[1:] == ["mcp_call", "mcp_approval_request", "mcp_call", "mcp_call"]
    assert all("not run" in item.error.content for item in first.output[3:])
    assert site.ran() == ["echo"]
    assert site.audited(first._request_id) == [
        *("started", "executed", "skipped", "withheld", "skipped", "awaiting_approval")
    ]
    site.server.wants(call("append"))
    site.respond(tool=ASK_FOR_NOTE, tools=[CLIENTS], **answers(first, True))
    assert "Make this call again" in site.server.prompt()
    assert site.ran() == ["echo", "note", "append"]


def test_nothing_overtakes_a_clients_call_in_either_protocol(site):
    weather = {"name": OSLO[0], "input_schema": CLIENTS["parameters"]}
    site.server.wants(*[[OSLO, call("append")]] * 2)
    assert kinds(site.respond(tools=[CLIENTS]).output)[1:] == ["function_call", "mcp_call"]
    message = site.message(tools=[weather])
    assert (message.stop_reason, message.content[-1].is_error) == ("tool_use", True)
    assert not site.ran()
    result = {"type": "tool_result", "tool_use_id": message.content[0].id, "content": "3 C"}
    turns = [("user", "Go."), ("assistant", message.content), ("user", [result])]
    site.message(tools=[weather], messages=[{"role": r, "content": c} for r, c in turns])
    assert site.server.prompt().index("3 C") < site.server.prompt().index("not run")


def test_a_clients_call_is_streamed_only_after_the_calls_before_it_have_run(site):
    site.server.wants([call("append"), OSLO])
    events = site.respond(tools=[CLIENTS], stream=True)
    added = [event.item for event in events if event.type == "response.output_item.added"]
    assert kinds(added)[1:] == ["mcp_call", "function_call"]


def test_approved_calls_run_in_the_models_order_and_none_skips_an_unanswered_one(site):
    site.server.wants([call("append"), call("note")])
    always = {"require_approval": "always"}
    first = site.respond(tool=always)
    with pytest.raises(openai.BadRequestError, match="needs an mcp_approval_response"):
        site.respond(tool=always, **answers(first, None, True))
    site.respond(tool=always, **answers(first, True, True))
    assert site.ran() == ["append", "note"]


def test_approvals_that_are_sent_again_overtake_nothing_and_tell_the_truth(site, limits):
    always, limits.call_seconds = {"require_approval": "always"}, 20
    site.server.wants([call("append"), call("stall"), call("note")])
    approved = answers(site.respond(tool=always), True, True, True)
    with site.respond(tool=always, stream=True, **approved):
        until(lambda: "stall" in site.ran())
        again = site.respond(tool=always, **approved).output[1:4]
    assert ["not run again" in item.error.content for item in again] == [True, True, False]
    assert site.ran() == ["append", "stall"]


def test_nothing_overtakes_a_write_that_may_still_be_running(site, limits):
    limits.call_seconds = 0.5
    site.server.wants([call("stall"), call("append"), OSLO])
    response = site.respond(tools=[CLIENTS])
    assert kinds(response.output)[1:] == ["mcp_call", "mcp_call", "message"]
    assert site.ran() == ["stall"]
    assert "Oslo" not in site.server.prompt()


def test_nothing_overtakes_a_write_that_a_gateway_gave_up_on(site):
    site.server.wants([("gateway__stall", {}), ("gateway__note", {})])
    stalled, put_off = site.respond("gateway").output[1:3]
    assert stalled.error.type == "mcp_protocol_error"
    assert "not run" in put_off.error.content
    assert not site.ran()


def test_a_write_that_the_server_refused_holds_nothing_up(site):
    site.server.wants([call("reject"), call("note")])
    site.respond()
    assert site.ran() == ["reject", "note"]


def test_a_clients_call_does_not_overtake_a_write_that_was_past_the_limit(site):
    site.server.wants([call("echo"), call("append"), OSLO])
    response = site.respond(tools=[CLIENTS], max_tool_calls=1)
    assert kinds(response.output)[1:] == ["mcp_call", "mcp_call", "message"]


def test_a_call_that_got_no_answer_does_not_hold_up_the_approvals_of_later_rounds(site):
    always = {"require_approval": "always"}
    site.server.wants([call("append"), call("note")], call("note"))
    second = site.respond(tool=always, **answers(site.respond(tool=always), True, None))
    site.respond(tool=always, **answers(second, True))
    assert site.ran() == ["append", "note"]


def test_an_approval_is_used_up_only_by_a_call_that_is_sent(site):
    site.server.wants(call("note"))
    first = site.respond(tool=ASK_FOR_NOTE)
    approved = {"tool": ASK_FOR_NOTE, **answers(first, True)}
    assert "limit" in site.respond(max_tool_calls=0, **approved).output[1].error.content
    assert site.respond(**approved).output[1].status == "completed"
    assert site.ran() == ["note"]
