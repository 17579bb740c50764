"""A rule or a piece of history in another protocol's shape is honoured, or refused by name."""

import pytest

from strictcall.errors import RequestError
from strictcall.protocols.openai_responses.tools import Toolbox, ToolUpdate
from tests.support.tools import WEATHER

CHAT, RESPONSES, ANTHROPIC = "/v1/chat/completions", "/v1/responses", "/v1/messages"
GEMINI, COMPLETIONS = "/v1beta/models/m:generateContent", "/v1/completions"
USER = {"role": "user", "content": "Hi"}
CALL = {"name": "f", "arguments": '{"a": "MARK"}'}
ONE = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"]}


def post(server, path, history=(USER,), **fields):
    name = {RESPONSES: "input", GEMINI: "contents"}.get(path, "messages")
    return server.http.post(path, json={name: history} | fields)


def assistant(**fields):
    return [USER, {"role": "assistant", **fields}, USER]


@pytest.mark.parametrize(
    "value",
    [
        [{"type": "weather", "sky": "MARK"}],
        {"type": "Feature", "name": "MARK"},
        [{"type": "file", "name": "MARK", "url": "x"}],
        {"type": "file", "path": "MARK", "content": "aGk="},
        [{"type": "message", "text": "Hi", "user": "MARK"}],
        [{"type": "image", "alt": "MARK"}],
        [{"type": "image", "source": {"data": "AAAA"}}, {"name": "MARK"}],
        ["MARK", "b"],
    ],
)
def test_a_tools_own_json_is_read_alike_and_whole(plain_server, value):
    prompts = set()
    for path, result in [
        (CHAT, {"role": "tool", "content": value}),
        (RESPONSES, {"type": "function_call_output", "output": value}),
        (ANTHROPIC, {"role": "user", "content": [{"type": "tool_result", "content": value}]}),
    ]:
        assert post(plain_server, path, [USER, result]).status_code == 200
        prompts.add(plain_server.prompt())
    (prompt,) = prompts
    assert "MARK" in prompt
    assert "AAAA" not in prompt


@pytest.mark.parametrize(
    ("path", "history"),
    [
        (CHAT, assistant(toolCalls=[{"function": CALL}])),
        (CHAT, assistant(parts=[{"text": "MARK"}])),
        (CHAT, assistant(text="MARK")),
        (CHAT, assistant(content=[{"type": "tool-call", "toolName": "f", "input": "MARK"}])),
        (RESPONSES, [{"role": "user", "parts": [{"text": "MARK"}]}]),
        (RESPONSES, assistant(content=None, refusal="MARK")),
        (RESPONSES, [USER, {"type": "function_call_output", "content": "MARK"}]),
        (ANTHROPIC, assistant(content=[{"type": "tool_use", **CALL}])),
        (GEMINI, assistant(parts=[{"functionCall": CALL}])),
        (GEMINI, [{"parts": [{"functionResponse": {"name": "f", "content": "MARK"}}]}]),
    ],
)
def test_history_under_another_name_is_read(plain_server, path, history):
    assert post(plain_server, path, history).status_code == 200
    assert "MARK" in plain_server.prompt()


@pytest.mark.parametrize(
    ("path", "fields", "named"),
    [
        (ANTHROPIC, {"history": assistant(content="", tool_calls=[CALL])}, "tool_calls"),
        (GEMINI, {"history": assistant(content="", tool_calls=[CALL])}, "tool_calls"),
        (RESPONSES, {"history": assistant(function_call=CALL)}, "function_call"),
        (CHAT, {"structured_outputs": {"json_schema": ONE}}, "json_schema"),
        (CHAT, {"structured_outputs": {"choices": ["a"]}}, "choices"),
        (CHAT, {"structured_outputs": {"json": {}}, "guided_json": ONE}, "guided_json"),
        (CHAT, {"guided_decoding": {"json": ONE}}, "guided_decoding"),
        (CHAT, {"sampling_params": {"regex": "a"}}, "sampling_params"),
        (CHAT, {"schema": ONE}, "response_format"),
        (CHAT, {"allowed_tools": ["f"]}, "tool_choice"),
        (CHAT, {"allowed_token_ids": [2], "min_tokens": 3}, "min_tokens"),
        (RESPONSES, {"text": {"type": "json_schema", "schema": ONE}}, "text.format"),
        (ANTHROPIC, {"output_config": {"schema": ONE}}, "output_config.format"),
        (ANTHROPIC, {"tool_choice": {"function": {"name": "f"}}}, "function"),
        (ANTHROPIC, {"tools": [{"name": "f", "format": {"type": "grammar"}}]}, "format"),
        *(
            (path, fields, named)
            for path in (CHAT, RESPONSES, ANTHROPIC, GEMINI)
            for fields, named in [
                ({"history": [USER | {"tools": [WEATHER]}]}, "[0].tools"),
                ({"history": [USER | {"response_format": ONE}]}, "[0].response_format"),
                ({"tools": [{"name": "f", "params": ONE}]}, "under 'params'"),
                ({"tools": [{"name": "f", "args": {"a": {"type": "string"}}}]}, "under 'args'"),
                ({"tools": [{"function": {"name": "f", "shape": ONE}}]}, "under 'shape'"),
                ({"chat_template_kwargs": {"enable_thinking": "maybe"}}, "true or false"),
            ]
        ),
        (CHAT, {"tools": [{"function": {"name": "f"}, "params": ONE}]}, "under 'params'"),
        (CHAT, {"history": assistant(functionCall=CALL)}, "functionCall"),
        (CHAT, {"response_format": {"type": "text", "regex": "a"}}, "response_format.regex"),
        (RESPONSES, {"text": {"format": {"type": "text", "regex": "a"}}}, "text.format.regex"),
        (RESPONSES, {"text": {"format": {"grammar": "a"}}}, "structured_outputs"),
        (ANTHROPIC, {"output_config": {"format": {"schema": ONE, "regex": "a"}}}, "format.regex"),
    ],
)
def test_what_would_be_lost_is_refused(plain_server, path, fields, named):
    response = post(plain_server, path, **fields)
    assert response.status_code == 400
    assert named in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CHAT, {"response_format": {"type": "json", "value": ONE}}),
        (RESPONSES, {"text": {"format": {"json_schema": {"schema": ONE}}}}),
        (RESPONSES, {"text": {"format": {"type": "json_object", "json_schema": {"schema": ONE}}}}),
    ],
)
def test_a_schema_in_another_place_holds(plain_server, path, fields):
    plain_server.wants('{"a": 1}')
    assert post(plain_server, path, **fields).status_code == 200
    assert plain_server.backend.jobs[-1].conversation.answer_schema == ONE


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (ANTHROPIC, {"tool_choice": {"name": "get_weather"}}),
        (GEMINI, {"toolConfig": {"mode": "ANY"}}),
    ],
)
def test_a_choice_without_its_wrapper_holds(plain_server, path, fields):
    plain_server.wants(("get_weather", {"city": "Oslo"}))
    assert post(plain_server, path, tools=[WEATHER], **fields).status_code == 200
    assert plain_server.backend.jobs[-1].spec.required


def test_a_choice_of_booleans_is_spelled_as_json(plain_server):
    plain_server.wants("false")
    reply = post(plain_server, CHAT, structured_outputs={"choice": [True, False]}).json()
    assert reply["choices"][0]["message"]["content"] == "false"


def test_a_declined_completion_does_not_pass_for_an_answer(plain_server):
    plain_server.wants("ab")
    body = {"prompt": "Hi", "structured_outputs": {"regex": r"(\w)\1"}, "temperature": 0}
    (choice,) = plain_server.http.post(COMPLETIONS, json=body).json()["choices"]
    assert (choice["text"], choice["finish_reason"]) == ("", "content_filter")
    assert '"ab"' in choice["refusal"]


def test_anthropics_custom_tool_keeps_its_schema_in_responses():
    toolbox = Toolbox(is_eager=False)
    toolbox.add([{"type": "custom", "name": "f", "input_schema": ONE}], "tools")
    assert toolbox.tools[0].parameters == ONE


def test_a_history_has_a_limit_on_changes_to_all_its_tools():
    toolbox = Toolbox(is_eager=False)
    servers = [{"type": "mcp", "server_label": f"s{n % 150}"} for n in range(200)]
    toolbox.add(servers, "tools", may_repeat=True)
    assert len(toolbox.servers) == 150
    with pytest.raises(RequestError, match="at most 1000 changes"):
        toolbox.update(ToolUpdate(remove=[{"type": "namespace", "name": "x"}] * 1001), "tools")


def test_template_options_in_two_places_all_hold(plain_server):
    inner = {"chat_template_kwargs": {"a": 1}}
    post(plain_server, CHAT, extra_body=inner, chat_template_kwargs={"b": 2})
    assert plain_server.backend.jobs[-1].conversation.template_options == {"a": 1, "b": 2}


@pytest.mark.parametrize("path", [CHAT, RESPONSES, ANTHROPIC, GEMINI])
@pytest.mark.parametrize("off", ["false", "False", "off", 0])
def test_a_switch_for_the_template_is_a_boolean(plain_server, path, off):
    options = {"enable_thinking": off, "thinking": None, "a": "true", "b": "off"}
    assert post(plain_server, path, chat_template_kwargs=options).status_code == 200
    given = plain_server.backend.jobs[-1].conversation.template_options
    assert given == {"enable_thinking": False, "a": True, "b": "off"}
    assert given["enable_thinking"] is False


@pytest.mark.parametrize("path", [CHAT, RESPONSES, ANTHROPIC, GEMINI])
def test_a_tool_may_have_a_schema_only_for_its_result(plain_server, path):
    tool = {"name": "f", "output_schema": ONE, "response": ONE, "params": {}}
    assert post(plain_server, path, [USER | {"tools": []}], tools=[tool]).status_code == 200


def test_system_messages_outlast_a_summary(plain_server):
    summary = {"role": "assistant", "content": [{"type": "compaction", "content": "The gist."}]}
    history = [USER | {"content": "OLD"}, {"role": "system", "content": "FIRST"}, summary]
    history += [USER | {"content": "OLD"}, {"role": "system", "content": "SECOND"}, summary, USER]
    assert post(plain_server, ANTHROPIC, history, system="TOP").status_code == 200
    counts = map(plain_server.prompt().count, ["TOP", "FIRST", "SECOND", "The gist.", "OLD"])
    assert list(counts) == [1, 1, 1, 1, 0]


def test_a_blank_field_counts_as_absent(plain_server):
    blank = {"tools": {}, "tool_choice": "", "response_format": {}, "logit_bias": []}
    assert post(plain_server, CHAT, **blank, stream_options=[]).status_code == 200
