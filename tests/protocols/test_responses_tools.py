"""The tools that OpenAI defines and the client runs."""

import json

import pytest

from tests.support.responses import both_ways, post, refusal, respond, typed_events, user
from tests.support.sdks import Responses
from tests.support.served import NAME

DIFF = {"type": "update_file", "path": "a.txt", "diff": "@@\n-one\n+ONE\n"}
DELETE = {"type": "delete_file", "path": "a.txt"}
FAILED = {"stdout": "a.txt", "stderr": "denied", "outcome": {"type": "exit", "exit_code": 2}}
LATE = {"stdout": "", "stderr": "", "outcome": {"type": "timeout"}}
# The tool, the model's arguments, the item's fields, the output's, and what the model then reads.
CALLS = [
    (
        "shell",
        {"commands": ["cat /skills/a/SKILL.md"]},
        {
            "action": {"commands": ["cat /skills/a/SKILL.md"]}
            | dict.fromkeys(["timeout_ms", "max_output_length"])
        },
        {"output": [FAILED, LATE]},
        "a.txt\n[stderr]\ndenied\n[exit code 2]\n[timed out]",
    ),
    (
        "local_shell",
        {"command": ["ls", "-l"], "timeout_ms": 5},
        {"action": {"type": "exec", "env": {}, "command": ["ls", "-l"], "timeout_ms": 5}},
        {"output": "a.txt"},
        "a.txt",
    ),
    ("apply_patch", DIFF, {"operation": DIFF}, {"status": "failed", "output": "No."}, "Error: No."),
    ("apply_patch", DELETE, {"operation": DELETE}, {"status": "completed"}, "completed"),
]


@both_ways
@pytest.mark.parametrize(("tool", "arguments", "fields", "output", "read"), CALLS)
def test_a_call_is_its_own_item_and_stays_in_the_history(
    server, stream, tool, arguments, fields, output, read
):
    server.wants((tool, arguments))
    tools = [{"type": tool}]
    (item,) = respond(server, stream, tools=tools, tool_choice={"type": "any"})["output"]
    assert item == item | fields | {"type": f"{tool}_call", "status": "completed"}
    answer = {"type": f"{tool}_call_output", "call_id": item["call_id"], **output}
    reply = post(server, tools=tools, input=[user("Hi"), item, answer])
    assert "x-strictcall-omitted" not in reply.headers
    assert server.spell((tool, arguments)) in server.prompt()
    assert f"<tool_response>\n{read}\n</tool_response>" in server.prompt()


@pytest.mark.parametrize("name", ["id", "call_id"])
def test_a_local_shells_output_finds_its_call_by_either_id(server, name):
    server.wants([("local_shell", {"command": [word]}) for word in ("first", "second")])
    first = respond(server, tools=[{"type": "local_shell"}])
    item = first["output"][1]
    output = {"type": "local_shell_call_output", "id": item[name], "output": "2"}
    respond(server, previous_response_id=first["id"], input=[output])
    assert server.backend.jobs[-1].conversation.messages[-1].tool_call_id == item["call_id"]


def test_a_shells_commands_are_streamed_and_its_numbers_are_integers(server):
    server.wants(("shell", '{"commands": ["ls", "pwd"], "timeout_ms": 5.0}'))
    events = typed_events(post(server, tools=[{"type": "shell"}], stream=True))
    commands = [(e["command_index"], e["delta"]) for e in events if "command.delta" in e["type"]]
    assert commands == [(0, "ls"), (1, "pwd")]
    assert json.dumps(events[-1]["response"]["output"][0]["action"]["timeout_ms"]) == "5"


def test_a_forced_patch_has_a_diff_unless_it_deletes(server):
    wishes = [
        {"type": "create_file", "path": "a"},
        {"type": "create_file", "path": "a", "diff": "+"},
    ]
    server.wants(dict.fromkeys(server.spell(("apply_patch", wish)) for wish in wishes))
    with Responses(server.url).client.responses.stream(
        model=NAME,
        input="Hi",
        tools=[{"type": "shell"}, {"type": "apply_patch"}],
        tool_choice={"type": "apply_patch"},
        extra_body={"on_conflict": "nearest"},
    ) as stream:
        assert stream.get_final_response().output[0].operation.diff == "+"


def test_a_local_shell_lists_its_skills_and_a_hosted_one_is_left_out(server):
    skill = {"name": "taxes", "description": "Files them.", "path": "/home/me/taxes"}
    respond(server, tools=[{"type": "shell", "environment": {"type": "local", "skills": [skill]}}])
    assert "taxes: Files them. (in /home/me/taxes)" in server.prompt()
    hosted = [{"type": "shell", "environment": {"type": "container_auto"}}]
    assert post(server, tools=hosted).headers["x-strictcall-omitted"] == "shell"
    assert "hosted" in refusal(post(server, tools=hosted, tool_choice={"type": "shell"}))
