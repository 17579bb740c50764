"""Fields and items of Responses, as clients send them."""

import base64

import pytest

from tests.support.responses import assistant, both_ways, post, refusal, respond, text_of, user
from tests.support.tools import WEATHER

FLAT = {"type": "function", **WEATHER["function"]}
PING = {"type": "function", "name": "ping"}
CALL = {"type": "function_call", "name": "get_weather", "arguments": '{"city": "Oslo"}'}
RESULT = {"type": "function_call_output", "output": "3 C"}
ANSWERED = '"Oslo"}}\n</tool_call><|im_end|>\n<|im_start|>user\n<tool_response>\n3 C\n'
NUMBER = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
NOTE = base64.b64encode(b"A note.").decode()


@pytest.mark.parametrize(
    ("fields", "wishes", "text"),
    [
        ({"structured_outputs": {"choice": ["yes", "no"]}}, ["maybe", "no"], "no"),
        ({"structured_outputs": {"regex": r"\d+"}}, ["many", "12"], "12"),
        ({"structured_outputs": {"json": NUMBER}}, ["Hello", '{"n": 3}'], '{"n": 3}'),
        (
            {"text": {"format": {"type": "json_object", "schema": NUMBER}}},
            ['{"n": "x"}', '{"n": 3}'],
            None,
        ),
        (
            {"text": {"format": {"type": "json_schema", "json_schema": {"schema": NUMBER}}}},
            ['{"n": "x"}', '{"n": 3}'],
            None,
        ),
        ({"stop": ["STOP"]}, ["a STOP b"], "a "),
        ({"max_tokens": 1}, ["One two"], "One"),
    ],
)
def test_a_constraint_is_enforced(server, fields, wishes, text):
    server.wants(*[dict.fromkeys(wishes)] * 3)
    response = respond(server, on_conflict="nearest", reasoning_effort="none", **fields)
    assert text_of(response) == (text or wishes[-1])


def test_vllms_sampling_fields_reach_the_engine_and_its_labels_are_named(server):
    given = {"min_p": 0.1, "repetition_penalty": 1.1}
    reply = post(server, **given, priority=0, session_id="a", background=False)
    assert {name: getattr(server.backend.jobs[-1].sampling, name) for name in given} == given
    assert reply.headers["x-strictcall-omitted"] == "session_id"


def test_reasoning_can_be_kept_from_the_client(server):
    server.wants("<think>\nHm.\n</think>\n\nYes.")
    output = respond(server, include_reasoning=False)["output"]
    assert [item["type"] for item in output] == ["message"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"response_format": {"type": "json_object"}}, "text.format"),
        ({"messages": [user("Hi")]}, "input"),
        ({"background": True}, "stream"),
        ({"conversation": "c"}, "previous_response_id"),
        ({"n": 2}, "'n'"),
        ({"context_management": [{"type": "novelty"}]}, "context_management[0].type"),
        ({"input": [user("Hi"), {"type": "novelty"}]}, "input[1] is of the unknown type"),
        ({"input": [{"type": "compaction_trigger"}, user("Hi")]}, "must be the last"),
        ({"input": [{"type": "compaction", "encrypted_content": "gAAAA"}]}, "another server's"),
        (
            {"input": [{"type": "compaction", "encrypted_content": "strictcall-compaction-1:e30"}]},
            "damaged",
        ),
        ({"input": [user("Hi"), {"type": "reasoning", "status": "incomplete"}]}, "unfinished"),
        ({"continue_final_message": True}, "assistant's message"),
        (
            {"input": [{"type": "configuration_update", "tools": {"remove": [{"type": "mcp"}]}}]},
            "MCP servers",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_the_cause(server, fields, cause):
    assert cause in refusal(post(server, **fields))


@pytest.mark.parametrize(
    ("items", "read"),
    [
        ([CALL, RESULT], ANSWERED),
        ([CALL | {"call_id": "1"}, RESULT | {"call_id": None, "name": "get_weather"}], ANSWERED),
        ([CALL | {"id": "fc_1"}, RESULT | {"call_id": "fc_1"}], ANSWERED),
        ([CALL | {"id": "fc_1", "call_id": "1"}, RESULT | {"call_id": "fc_1"}], ANSWERED),
        ([RESULT | {"call_id": "lost"}], "3 C"),
        ([CALL | {"call_id": "1"}, user("Never mind.")], "Oslo"),
        ([CALL, RESULT | {"output": {"type": "rain", "mm": 3}}], '{"type": "rain", "mm": 3}'),
        ([CALL, RESULT | {"output": [{"type": "input_text", "text": "3 C"}]}], ANSWERED),
        (
            [
                assistant(None, tool_calls=[{"id": "1", "function": CALL | {"type": "function"}}]),
                {"role": "tool", "tool_call_id": "1", "content": "3 C"},
            ],
            ANSWERED,
        ),
        ([user([{"type": "text", "text": "A rule."}])], "A rule."),
        (
            [user([{"type": "input_file", "filename": "a.txt", "file_data": NOTE}])],
            "a.txt\nA note.",
        ),
        (
            [user([{"type": "input_file", "file_data": f"data:text/plain;base64,{NOTE}"}])],
            "A note.",
        ),
        ([assistant([{"type": "refusal", "refusal": "I can't."}]), user("Why?")], "I can't."),
        (
            [{"type": "current_time_reminder", "id": "1", "current_time": "2027-01-02T03:04:05Z"}],
            "The current time is 2027-01-02T03:04:05Z.",
        ),
        (
            [
                {
                    "type": "web_search_call",
                    "id": "1",
                    "status": "completed",
                    "action": {"query": "fjords"},
                }
            ],
            '"web_search", "arguments": {"query": "fjords"}',
        ),
        (
            [
                {
                    "type": "code_interpreter_call",
                    "code": "6*7",
                    "outputs": [{"type": "logs", "logs": "42"}],
                }
            ],
            "<tool_response>\n42\n",
        ),
        (
            [
                {"type": "computer_call", "call_id": "1", "action": {"type": "wait"}},
                {
                    "type": "computer_call_output",
                    "call_id": "1",
                    "output": {"type": "computer_screenshot"},
                },
            ],
            "<tool_response>\n[computer_screenshot left out",
        ),
    ],
)
def test_the_model_reads_every_piece_of_history(server, items, read):
    reply = post(server, input=[user("Hi"), *items])
    assert reply.status_code == 200, reply.text
    assert read in server.prompt()
    assert ("x-strictcall-omitted" in reply.headers) == ("left out" in read)


def test_a_reference_needs_no_type(server):
    server.wants("Stored.")
    (item,) = respond(server)["output"]
    respond(server, input=[user("Hi"), {"id": item["id"], "type": None}, user("And?")])
    assert "Stored." in server.prompt()


def test_a_schema_under_another_protocols_key_is_enforced(server):
    server.wants(dict.fromkeys(server.spell(("count", wish)) for wish in ({}, {"n": 1})))
    tools = [{"name": "count", "input_schema": NUMBER}]
    response = respond(server, tools=tools, on_conflict="nearest")
    assert response["output"][0]["arguments"] == '{"n": 1}'
    assert response["tools"][0]["parameters"] == NUMBER


@pytest.mark.parametrize("is_deferred", [False, True])
def test_a_tool_that_can_never_be_called_is_named(server, is_deferred):
    never = {"type": "object", "properties": {"a": {"enum": []}}, "required": ["a"]}
    reply = post(server, tools=[FLAT, PING | {"parameters": never, "defer_loading": is_deferred}])
    assert reply.headers["x-strictcall-omitted"] == "ping"


@both_ways
@pytest.mark.parametrize(
    ("status", "fields"), [({"status": "in_progress"}, {}), ({}, {"continue_final_message": True})]
)
def test_an_unfinished_message_is_continued_and_stored_as_one(server, stream, status, fields):
    server.wants(" is blue.")
    first = respond(server, stream, input=[user("Sky?"), assistant("The sky", **status)], **fields)
    assert server.prompt().endswith("The sky")
    assert text_of(first) == " is blue."
    respond(server, previous_response_id=first["id"])
    assert "The sky is blue.<|im_end|>" in server.prompt()


def test_a_prefill_belongs_to_the_first_round_of_the_tool_loop(server):
    server.wants(f" look.\n{server.spell(('tool_search', {'query': 'weather'}))}", "Found.")
    begun = [user("Weather?"), assistant("Let me", status="incomplete")]
    respond(server, input=begun, tools=[FLAT | {"defer_loading": True}])
    assert server.prompt(-2).endswith("Let me")
    assert server.prompt().count("Let me") == server.prompt().count("Let me look.") == 1


def test_configuration_updates_hold_until_the_next(server):
    def update(**fields):
        return {"type": "configuration_update", **fields}

    def job_after(*items, previous=None):
        body = {"tools": [FLAT], "reasoning": {"effort": "high"}, "previous_response_id": previous}
        server.wants('{"n": 1}')
        response = respond(server, input=[*items, user("Hi")], **body)
        conversation = server.backend.jobs[-1].conversation
        names = [tool.name for tool in conversation.tools]
        return response["id"], (conversation.reasoning_effort, conversation.answer_schema, names)

    answer = {"format": {"type": "json_schema", "name": "a", "schema": NUMBER}}
    weather = {"type": "function", "name": "get_weather"}
    first, settings = job_after(
        update(reasoning={"effort": "none"}, text=answer),
        update(tools={"add": [PING], "remove": [weather]}),
    )
    assert settings == job_after(previous=first)[1] == ("none", NUMBER, ["ping"])
    back = update(text={"format": {"type": "text"}}, tools={"replace": [{"reference": weather}]})
    assert job_after(back, previous=first)[1] == ("none", None, ["get_weather"])
    for change, names in (("add", ["get_weather", "ping"]), ("replace", ["ping"])):
        as_in_the_sdk = update(tools={change: [{"definition": PING}]})
        assert job_after(as_in_the_sdk)[1][2] == names
