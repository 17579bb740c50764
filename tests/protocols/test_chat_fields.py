"""Chat requests as real clients send them. Nothing that could change the reply is dropped."""

import json

import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tests.support.sdks import Chat
from tests.support.served import NAME
from tests.support.tools import STRING, tool

HI = {"role": "user", "content": "Hi"}
LS = tool("ls", {"path": STRING})
PATH_SCHEMA = LS["function"]["parameters"]
COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
THOUGHT = "<think>\nHm.\n</think>\n\nHello"


def ask(server, *wishes, turns=1, **fields):
    """The message, and the names in the header. The model writes the first wish that it may."""
    server.wants(*[dict.fromkeys(wishes or ["Hello"])] * turns)
    response = server.chat(**{"temperature": 0} | fields)
    assert response.status_code == 200, response.text
    reply = ChatCompletion.model_validate(response.json(), strict=True)
    names = response.headers.get("x-strictcall-omitted", "")
    return reply.choices[0].message, list(filter(None, names.split(", ")))


def streamed(server, wish, **fields):
    server.wants(wish)
    lines = server.chat(stream=True, **fields).text.split("\n\n")
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


def calls_of(message):
    return [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or ()]


def asked(server):
    return server.backend.jobs[-1].conversation


def test_fields_that_cannot_change_the_reply_are_named(server):
    fields = {
        **{"verbosity": "low", "moderation": {"model": "m"}},
        **{"reasoning_format": "parsed", "num_ctx": 8192, "keep_alive": 0, "chat_id": "c-1"},
        **{"promptCacheKey": "k", "cache_control": {"type": "ephemeral"}, "priority": 5},
        **{"request_id": "r", "session_id": "s", "vllm_xargs": {"a": 1}},
        **{"return_token_ids": True, "skip_special_tokens": False},
    }
    more = {"stream_options": {"continuous_usage_stats": True}, "tools": [{"type": "web_search"}]}
    message, names = ask(server, **fields, **more, web_search_options={})
    assert message.content == "Hello"
    hosted = ["web_search", "web_search_options"]
    assert names == [*fields, "stream_options.continuous_usage_stats", *hosted]


def test_vllms_fields_at_their_defaults_pass_in_silence(server):
    fields = {
        **dict.fromkeys(["echo", "use_beam_search", "include_stop_str_in_output"], False),
        **dict.fromkeys(["add_special_tokens", "ignore_eos", "continue_final_message"], False),
        **dict.fromkeys(["add_generation_prompt", "spaces_between_special_tokens"], True),
        **{"min_tokens": 0, "priority": 0, "stop_token_ids": [], "bad_words": []},
        **{"length_penalty": 1, "thinking_token_budget": -1, "modalities": ["text"]},
        **{"no_stop_trim": False, "separate_reasoning": True, "logit_bias": None},
    }
    message, names = ask(server, server.spell(("ls", {"path": "."})), tools=[LS], **fields)
    assert (calls_of(message), names) == ([("ls", {"path": "."})], [])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"prompt_logprobs": 1}, "prompt_logprobs"),
        ({"bad_words": ["a"]}, "bad_words"),
        ({"use_beam_search": True}, "beam search"),
        ({"chat_template": "{{ 1 }}"}, "--chat-template"),
        ({"response_format": {"type": "structural_tag", "format": {}}}, "'tools'"),
        ({"structured_outputs": {"structural_tag": "{}"}}, "'tools'"),
        ({"structured_outputs": {"regex": "a", "choice": ["b"]}}, "one rule"),
        ({"guided_regex": "a", "response_format": {"type": "json_object"}}, "one rule"),
        ({"guided_regex": "("}, "regex grammar"),
        ({"guided_grammar": "root ::= other"}, "other"),
        ({"guided_json": "{"}, "not JSON"),
        ({"guided_choice": []}, "choice"),
        ({"text": {"format": {"type": "json_object"}}}, "'text'"),
        ({"systemInstruction": "Be brief."}, "'messages'"),
        ({"modalities": ["text", "audio"]}, "only text"),
        ({"ignore_eos": True, "tools": [LS]}, "ignore_eos"),
        ({"stop_token_ids": [10**9]}, "stop_token_ids"),
        ({"continue_final_message": True}, "assistant"),
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "hosted"),
        ({"tools": [tool("a<b")]}, "tool name"),
        ({"messages": [{"role": "user", "content": "word " * 4080}]}, "no room"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_honoured_is_refused_with_the_cause(server, fields, cause):
    response = server.chat(**fields)
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("fields", "thinks"),
    [
        *(
            ({name: is_on}, is_on)
            for name in ("enable_thinking", "think")
            for is_on in (True, False)
        ),
        ({"think": "low"}, True),
        ({"thinking": {"type": "adaptive"}}, True),
        ({"thinking": {"type": "disabled"}}, False),
        ({"reasoning": {"enabled": False}}, False),
        ({"reasoning": {"effort": "none"}}, False),
        ({"reasoning": {"effort": "high", "max_tokens": 50}}, True),
        ({"reasoningEffort": "none"}, False),
        ({"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}}, False),
    ],
    ids=str,
)
def test_other_servers_switches_for_thinking(server, fields, thinks):
    assert ask(server, **fields)[1] == []
    assert ("</think>" not in server.prompt()) == thinks


def test_a_model_that_does_not_reason_names_the_level(plain_server):
    message, names = ask(plain_server, reasoning_effort="medium")
    assert (message.content, names) == ("Hello", ["reasoning_effort"])


def test_reasoning_goes_out_under_both_names_unless_it_is_unwanted(server):
    message, _ = ask(server, THOUGHT)
    assert message.reasoning == message.reasoning_content == "Hm."
    deltas = [chunk["choices"][0]["delta"] for chunk in streamed(server, THOUGHT)]
    for name in ("reasoning", "reasoning_content"):
        assert "".join(delta.get(name, "") for delta in deltas) == "Hm."
    for fields in ({"include_reasoning": False}, {"reasoning": {"exclude": True}}):
        message, _ = ask(server, THOUGHT, **fields)
        assert (message.content, message.model_extra) == ("Hello", {})
        assert "Hm" not in str(streamed(server, THOUGHT, **fields))


def test_other_names_for_sampling_and_limits(server):
    ask(server, repeat_penalty=1.2, options={"num_predict": 7, "topK": 3}, max_tokens=None)
    job = server.backend.jobs[-1]
    assert (job.sampling.repetition_penalty, job.sampling.top_k, job.max_tokens) == (1.2, 3, 7)
    ask(server, max_tokens=-1)
    assert server.backend.jobs[-1].max_tokens > 4000
    ask(server, truncate_prompt_tokens=3)
    assert server.prompt() == "<|im_start|>assistant\n"


def test_ways_to_end_the_text(server):
    (comma,), (end,) = map(server.model.tokenizer.encode, [",", "<|im_end|>"])
    assert ask(server, "One, two", stop_token_ids=[comma, end])[0].content == "One"
    special = server.model.vocabulary.reserved["<|im_start|>"]
    assert (
        ask(server, "One<|im_start|>two", tools=[LS], stop_token_ids=[special])[0].content == "One"
    )
    call = ("ls", {"path": "a, b"})
    message, _ = ask(server, server.spell(call), tools=[LS], stop_token_ids=[comma])
    assert calls_of(message) == [call]
    assert ask(server, "One, two", stop=",", include_stop_str_in_output=True)[0].content == "One,"
    assert set(ask(server, allowed_token_ids=[comma], max_tokens=3)[0].content) == {","}
    for fields in ({"ignore_eos": True}, {"min_tokens": 99}):
        server.wants("Hello")
        assert server.chat(max_tokens=9, **fields).json()["usage"]["completion_tokens"] == 9


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": {"type": "json_object", "schema": COUNT}},
        {"response_format": {"type": "json_schema", "schema": COUNT}},
        {"response_format": {"type": "json_schema", "json_schema": COUNT}},
        {"guided_json": COUNT},
        {"guided_json": json.dumps(COUNT), "response_format": {"type": "json_object"}},
        {"structured_outputs": {"json": COUNT}},
        {"nvext": {"guided_json": COUNT}},
        {"format": COUNT},
    ],
    ids=lambda fields: str(fields)[:60],
)
def test_a_schema_is_enforced_wherever_it_stands(server, fields):
    wishes = '{"n": "many"}', '{"n": 3}'
    message, names = ask(server, *wishes, turns=4, on_conflict="nearest", **fields)
    assert (message.content, names) == ('{"n": 3}', [])


GBNF = r"""
# A list of small numbers.
root ::= "[" Item-1 ("," ws Item-1){1,} "]" |
   "none/" [a-c]{2}
Item-1 ::= [0-9]{1,2} ("" | "!")
ws ::= [ \n]?
"""


@pytest.mark.parametrize(
    ("fields", "bad", "good"),
    [
        ({"structured_outputs": {"choice": ["yes", "no"]}}, "maybe", "yes"),
        ({"guided_choice": ["a.b (c)", "$1 + ^2|"]}, "axb c", "$1 + ^2|"),
        ({"guided_choice": [f"label {n}" for n in range(2000)]}, "other", "label 1999"),
        ({"guided_regex": r' "\d{3}"\n', "stop": ["\n"]}, "123", ' "123"\n'),
        ({"response_format": {"type": "regex", "regex": "北+"}}, "南", "北北"),
        ({"structured_outputs": {"grammar": 'start: "a" start "b" | "c"'}}, "acbb", "acb"),
        ({"guided_grammar": GBNF}, "[1]", "[1, 22!,3]"),
        ({"guided_grammar": GBNF}, "none/d", "none/ac"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_text_answer_keeps_to_its_grammar(server, fields, bad, good):
    message, names = ask(server, bad, good, **fields)
    assert (message.content, names) == (good, [])


@pytest.mark.parametrize(
    "definition",
    [
        {"type": "function", "function": {"name": "ls", "input_schema": PATH_SCHEMA}},
        {
            "type": "function",
            "function": {"name": "ls", "parameters": {}, "inputSchema": PATH_SCHEMA},
        },
        {"type": "function", "function": {"name": "ls"}, "parameters": PATH_SCHEMA},
        {"type": "function", "name": "ls", "parameters": PATH_SCHEMA},
        {"name": "ls", "input_schema": PATH_SCHEMA},
    ],
    ids=range(5),
)
def test_a_tools_schema_is_found_in_any_protocols_shape(server, definition):
    call = ("ls", {"path": "."})
    assert calls_of(ask(server, server.spell(call), tools=[definition])[0]) == [call]
    assert asked(server).tools[0].parameters == PATH_SCHEMA


@pytest.mark.parametrize(
    "choice",
    [
        *("any", "ls", {"type": "any"}, {"type": "tool", "name": "ls"}),
        {"type": "function", "name": "ls"},
        {
            "type": "allowed_tools",
            "mode": "required",
            "tools": [{"type": "function", "name": "ls"}],
        },
    ],
    ids=str,
)
def test_a_call_is_forced_in_any_protocols_words(server, choice):
    call = ("ls", {"path": "."})
    message, _ = ask(server, "Hello", server.spell(call), tools=[LS], tool_choice=choice)
    assert calls_of(message) == [call]


@pytest.mark.parametrize("name", ["Answer Tool", "मौसम", "Page[Item]"])
def test_a_tool_is_called_under_the_name_that_it_was_given(server, name):
    call = (name, {"q": "a"})
    assert calls_of(ask(server, server.spell(call), tools=[tool(name, {"q": STRING})])[0]) == [call]


def test_a_custom_tool_is_called_and_stays_in_the_history(server):
    grammar = {"type": "grammar", "grammar": {"syntax": "lark", "definition": "start: /[a-z ]+/"}}
    tools = [LS, {"type": "custom", "custom": {"name": "note", "format": grammar}}]
    assert ask(server, tools=tools)[0].content == "Hello"
    bad, good = (server.spell(("note", {"input": text})) for text in ("123", "buy milk"))
    forced = {"type": "custom", "custom": {"name": "note"}}
    message, _ = ask(server, bad, good, tools=tools, tool_choice=forced, on_conflict="nearest")
    (call,) = message.tool_calls
    assert (call.type, call.custom.name, call.custom.input) == ("custom", "note", "buy milk")
    assert "'custom': {'name': 'note', 'input': 'buy milk'}" in str(
        streamed(server, good, tools=tools)
    )
    result = {"role": "tool", "tool_call_id": call.id, "content": "Saved."}
    ask(server, tools=tools, messages=[HI, message.model_dump(), result])
    assert good in server.prompt()


def test_the_sdks_stream_helper_keeps_a_custom_tools_call(server):
    server.wants([("note", {"input": "buy milk"}), ("ls", {"path": "."})])
    tools = [LS, {"type": "custom", "custom": {"name": "note"}}]
    completions = Chat(server.url).client.chat.completions
    with completions.stream(model=NAME, messages=[HI], tools=tools) as stream:
        message = stream.get_final_completion().choices[0].message
    custom, function = message.tool_calls
    assert (custom.custom, function.function.name) == ({"name": "note", "input": "buy milk"}, "ls")
    reply = completions.with_raw_response.create(model=NAME, messages=[HI, message], tools=tools)
    assert "buy milk" in server.prompt() and "x-strictcall-omitted" not in reply.headers
    assert "'type': 'custom'" in str(streamed(server, ("note", {"input": "a"}), tools=tools))


def test_a_tool_that_can_never_be_called_is_left_out_while_others_remain(server):
    never = tool("pick", {"from_none": {"enum": []}})
    message, names = ask(server, tools=[never, LS])
    assert (message.content, names) == ("Hello", ["pick"])
    assert "from_none" not in server.prompt()
    forced = {"type": "function", "function": {"name": "pick"}}
    for fields in ({"tools": [never]}, {"tools": [never, LS], "tool_choice": forced}):
        error = server.chat(**fields).json()["error"]
        assert error["code"] == "invalid_json_schema"
        assert "'pick'" in error["message"]


def calling(**fields):
    call = {"type": "function", "function": {"name": "ls", "arguments": {"path": "ONE"}}}
    return {"role": "assistant", "content": None, "tool_calls": [call | fields]}


def said(role, *parts):
    return {"role": role, "content": list(parts)}


HISTORIES = {
    "a result with no call": [
        {"role": "user", "content": "ONE"},
        {"role": "tool", "content": "TWO", "tool_call_id": "gone"},
        HI,
    ],
    "no ids": [HI, calling(), {"role": "tool", "content": "TWO"}],
    "a call with no result": [HI, calling(id="a"), {"role": "user", "content": "TWO"}],
    "a result that is data": [
        HI,
        calling(id=1),
        said("tool", {"text": "a", "b": "TWO"}) | {"tool_call_id": 1},
    ],
    "the parts of Responses": [
        said("system", {"type": "input_text", "text": "ONE"}),
        HI,
        said(
            "assistant",
            {"type": "thinking", "thinking": "Hm."},
            {"type": "output_text", "text": "TWO"},
        ),
        said("user", {"type": "input_text", "text": "Hi"}),
    ],
    "the blocks of Anthropic": [
        HI,
        said(
            "assistant",
            {"type": "redacted_thinking", "data": "x"},
            {"type": "tool_use", "id": "a", "name": "ls", "input": {"path": "ONE"}},
        ),
        said("user", {"type": "tool_result", "tool_use_id": "a", "content": "TWO"}),
    ],
    **{
        f"reasoning in {name}": [
            HI,
            calling(id="a") | {name: value},
            {"role": "tool", "content": "TWO"},
        ]
        for name, value in [
            ("thinking", "ZERO"),
            ("reasoning_details", [{"type": "reasoning.text", "text": "ZERO"}]),
            ("content", "<think>\nZERO\n</think>\n\n"),
        ]
    },
}


@pytest.mark.parametrize("name", HISTORIES)
def test_no_piece_of_a_history_is_lost(server, name):
    assert ask(server, messages=HISTORIES[name], tools=[LS])[0].content == "Hello"
    prompt = server.prompt()
    assert prompt.index("ONE") < prompt.index("TWO")
    assert "left out" not in prompt
    assert ("<think>\nZERO\n</think>" in prompt) == name.startswith("reasoning")


def test_old_reasoning_in_a_messages_text_is_dropped_as_the_template_would(server):
    ask(server, messages=[HI, {"role": "assistant", "content": THOUGHT}, HI])
    assert "assistant\nHello<|im_end|>" in server.prompt()


def test_instructions_beside_the_messages_reach_the_model(server):
    ask(server, system="RULE", documents=[{"title": "T", "text": "FACT"}])
    assert server.prompt().index("RULE") < server.prompt().index("FACT")


@pytest.mark.parametrize(
    ("marks", "fields"),
    [
        ({}, {"continue_final_message": True, "add_generation_prompt": False}),
        ({"prefix": True}, {}),
        ({"partial": True}, {}),
    ],
    ids=str,
)
def test_a_prefilled_reply_goes_on(server, marks, fields):
    messages = [HI, {"role": "assistant", "content": "It is"} | marks]
    assert ask(server, " late.", messages=messages, **fields)[0].content == " late."
    assert server.prompt().endswith("</think>\n\nIt is")
    assert ask(server, " late.", messages=messages, echo=True, **fields)[0].content == "It is late."


def test_a_last_assistant_message_is_otherwise_a_finished_turn(server):
    ask(server, messages=[HI, {"role": "assistant", "content": "It is"}])
    assert server.prompt().endswith("It is<|im_end|>\n<|im_start|>assistant\n")


@pytest.mark.parametrize(
    "fields", [{}, {"eager_input_streaming": True}, {"logprobs": True, "n": 2}], ids=str
)
def test_replies_and_chunks_have_the_sdks_types(server, fields):
    wish = f"{THOUGHT}\n{server.spell(('ls', {'path': '.'}))}"
    ask(server, wish, tools=[LS], **fields)
    chunks = streamed(server, wish, tools=[LS], usage={"include": True}, **fields)
    *_, last = [ChatCompletionChunk.model_validate(chunk, strict=True) for chunk in chunks]
    assert last.usage.completion_tokens_details.rejected_prediction_tokens == 0
