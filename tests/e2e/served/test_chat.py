"""Chat Completions, through the official SDK."""

import json
import math
from typing import Literal

import openai
import pydantic
import pytest

from tests.support.scripted import script_message
from tests.support.served import KEY, NAME
from tests.support.tools import NOW, SAVE, WEATHER

PARIS, OSLO = ("get_weather", {"city": "Paris"}), ("get_weather", {"city": "Oslo"})
HELLO = [{"role": "user", "content": "Hello"}]
# A script that a forced start has turned aside firmly wants to stop, which would be declined.
BENT = {"on_conflict": "nearest"}
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}


def named(name):
    return {"type": "function", "function": {"name": name}}


def test_auto_allows_text_or_calls(served):
    text = served.ask(served.wants("No <b>tool</b> is needed.\n"), tools=[WEATHER])
    assert (text.content, text.calls, text.finish) == ("No <b>tool</b> is needed.\n", [], "stop")
    (choice,) = served.create(served.wants(served.spell(PARIS, OSLO)), tools=[WEATHER]).choices
    assert (choice.message.content, choice.finish_reason) == (None, "tool_calls")
    assert len({call.id for call in choice.message.tool_calls}) == 2


def test_required_starts_the_call_at_once(served):
    messages = served.wants("I would rather talk.")
    outcome = served.ask(messages, tools=[NOW], tool_choice="required", extra_body=BENT)
    assert (outcome.content, outcome.values[0]) == ("", ("now", {}))


def test_none_makes_no_call_and_leaks_no_markup(served):
    messages = served.wants(served.spell(PARIS))
    outcome = served.ask(messages, tools=[WEATHER], tool_choice="none", max_tokens=20)
    assert outcome.calls == []
    assert "<tool" not in outcome.content


def test_a_named_tool_is_called_exactly_once(served):
    for wanted in (served.spell(PARIS), served.spell(("now", {}), ("now", {}))):
        fields = {"tools": [WEATHER, NOW], "tool_choice": named("now"), "extra_body": BENT}
        outcome = served.ask(served.wants(wanted), **fields)
        assert (outcome.values, outcome.finish) == ([("now", {})], "tool_calls")


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_allowed_tools_narrows_the_calls_but_not_the_prompt(served, mode):
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": [named("now")]}}
    outcome = served.outcome(
        served.wants(served.spell(PARIS)),
        tools=[WEATHER, NOW],
        tool_choice=choice,
        extra_body=BENT if mode == "required" else {},
    )
    if mode == "required":
        assert {name for name, _ in outcome.calls} == {"now"}
    else:
        assert (outcome.calls, outcome.content[:26]) == ([], "I did not call get_weather")
    assert "get_weather" in served.model.tokenizer.decode(served.last_prompt())


def test_parallel_calls_can_be_turned_off(served):
    messages = served.wants(served.spell(PARIS, OSLO))
    assert served.ask(messages, tools=[WEATHER]).values == [PARIS, OSLO]
    ((name, arguments),) = served.ask(messages, tools=[WEATHER], parallel_tool_calls=False).values
    assert (name, arguments["city"][:5]) == ("get_weather", "Paris")


def test_legacy_functions_run_a_loop(served):
    functions, messages = [WEATHER["function"]], served.wants(served.spell(PARIS))
    (choice,) = served.create(messages, functions=functions).choices
    assert (choice.finish_reason, choice.message.tool_calls) == ("function_call", None)
    assert json.loads(choice.message.function_call.arguments) == PARIS[1]
    chunks = served.create(
        messages, functions=functions, function_call={"name": PARIS[0]}, stream=True
    )
    assert [c.choices[0].delta.function_call for c in chunks][1].name == "get_weather"
    result = {"role": "function", "name": "get_weather", "content": "sunny"}
    served.create([*messages, choice.message, result], functions=functions, max_tokens=1)
    assert "sunny" in served.model.tokenizer.decode(served.last_prompt())


def test_json_object_gives_an_object(served):
    text = '{"a": "stop </tool_call> <tool_call>", "b": [1]}'
    fields = {"response_format": {"type": "json_object"}, "stop": ["stop"]}
    assert served.ask(served.wants(text), **fields).content == text
    assert served.ask(served.wants(text), tools=[NOW], **fields).content == text
    prose = served.ask(
        served.wants("Sure, here it is"), max_tokens=12, extra_body=NO_THINKING | BENT, **fields
    )
    assert prose.content.startswith("{")


def test_json_schema_beside_tools_gives_a_call_or_a_valid_answer(served):
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    answer = {"type": "json_schema", "json_schema": {"name": "verdict", "schema": schema}}
    fields = {"tools": [WEATHER], "response_format": answer}
    assert served.ask(served.wants(served.spell(PARIS)), **fields).values == [PARIS]
    outcome = served.ask(served.wants('{"ok": "true"}'), **fields)
    assert (outcome.content, outcome.finish) == ('{"ok": true}', "stop")
    assert json.dumps(schema) in served.model.tokenizer.decode(served.last_prompt())


class Address(pydantic.BaseModel):
    city: str = pydantic.Field(max_length=20)
    floor: int | None = pydantic.Field(ge=0)


class Order(pydantic.BaseModel):
    size: Literal["S", "L"]
    addresses: list[Address]


def test_the_sdk_parses_pydantic_tools_and_answers(served):
    order = Order(size="L", addresses=[Address(city="Oslo", floor=None)])
    parse = served.client.chat.completions.parse
    messages = served.wants(served.spell(("Order", order.model_dump())))
    message = parse(model=NAME, messages=messages, tools=[openai.pydantic_function_tool(Order)])
    (call,) = message.choices[0].message.tool_calls
    assert call.function.parsed_arguments == order
    result = {"role": "tool", "tool_call_id": call.id, "content": "placed"}
    messages += [message.choices[0].message, result, *served.wants(order.model_dump_json())]
    answer = parse(model=NAME, messages=messages, response_format=Order)
    assert answer.choices[0].message.parsed == order


def test_the_sdks_stream_helper_assembles_the_calls(served):
    messages = served.wants(served.spell(PARIS, OSLO))
    with served.client.chat.completions.stream(
        model=NAME, messages=messages, tools=[WEATHER]
    ) as stream:
        calls = stream.get_final_completion().choices[0].message.tool_calls
    assert [json.loads(call.function.arguments) for call in calls] == [PARIS[1], OSLO[1]]


@pytest.mark.parametrize(
    ("stop", "content"),
    [("two thr", "one "), (["zzz", "our"], "one two three f"), ("four!", "one two three four")],
)
def test_stop_strings_end_text(served, stop, content):
    outcome = served.ask(served.wants("one two three four"), stop=stop)
    assert (outcome.content, outcome.finish) == (content, "stop")


def test_a_seed_repeats_and_choices_differ(served):
    def sample(**fields):
        fields |= {"tools": [SAVE], "tool_choice": named("save"), "extra_body": NO_THINKING}
        completion = served.create(HELLO, temperature=1, n=3, **fields)
        assert [choice.index for choice in completion.choices] == [0, 1, 2]
        return [choice.message.tool_calls[0].function.arguments for choice in completion.choices]

    first = sample(seed=7)
    assert len(set(first)) == 3
    assert sample(seed=7) == first
    assert not set(first) & {*sample(seed=8), *sample()}


def test_streamed_choices_each_finish_and_share_one_usage(served):
    options = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = served.create(served.wants("one two"), n=2, **options)
    for index in (0, 1):
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == index]
        assert "".join(choice.delta.content or "" for choice in own) == "one two"
        assert (own[0].delta.role, own[-1].finish_reason) == ("assistant", "stop")
    assert (last.choices, last.usage.completion_tokens) == ([], 6)


def fork(served, *logits):
    """Messages whose first token is a, b or c, with these logits."""
    step = [[served.ids(letter)[0], logit] for letter, logit in zip("abc", logits, strict=True)]
    return [{"role": "user", "content": script_message([step])}]


def test_logprobs_are_the_models(served):
    fields = {"logprobs": True, "top_logprobs": 2}
    completion = served.create(fork(served, 2, 1, 0), max_tokens=1, **fields)
    (entry,) = completion.choices[0].logprobs.content
    total = math.log(math.e**2 + math.e + 1)
    assert (entry.token, entry.bytes) == ("a", [97])
    assert [(top.token, top.logprob) for top in entry.top_logprobs] == [
        ("a", pytest.approx(2 - total, abs=1e-3)),
        ("b", pytest.approx(1 - total, abs=1e-3)),
    ]


@pytest.mark.parametrize("stream", [False, True])
def test_logprobs_spell_the_content(served, stream):
    messages = served.wants("In 北京 😀 it is." + served.spell(PARIS))
    reply = served.create(messages, tools=[WEATHER], logprobs=True, stream=stream)
    choices = [chunk.choices[0] for chunk in reply] if stream else reply.choices
    entries = [e for choice in choices if choice.logprobs for e in choice.logprobs.content]
    assert (
        b"".join(bytes(entry.bytes) for entry in entries).decode().startswith("In 北京 😀 it is.")
    )
    assert len(entries) == len(served.ids("In 北京 😀 it is."))


@pytest.mark.parametrize(
    ("fields", "letters"),
    [({}, "abc"), ({"top_p": 0.3}, "a"), ({"top_p": 0}, "a"), ({"extra_body": {"top_k": 2}}, "ab")],
)
def test_top_p_and_top_k_narrow_the_choice(served, fields, letters):
    settings = {"temperature": 1, "max_tokens": 1, "n": 40, "seed": 0} | fields
    completion = served.create(fork(served, 0.4, 0.2, 0), **settings)
    assert {choice.message.content for choice in completion.choices} == set(letters)


@pytest.mark.parametrize("penalty", ["presence_penalty", "frequency_penalty", "repetition_penalty"])
def test_penalties_discourage_a_repeat(served, penalty):
    first, second = served.ids(" zebra")[-1], served.ids(" violin")[-1]
    messages = [{"role": "user", "content": script_message([first, [[first, 1], [second, 0]]])}]
    texts = [
        served.outcome(messages, max_tokens=2, extra_body=extra).content
        for extra in ({}, {penalty: 1.5})
    ]
    decode = served.model.tokenizer.decode
    assert texts == [decode([first, first]), decode([first, second])]


def test_logit_bias_and_min_p_work_beside_drafts(served):
    messages, settings = fork(served, 3, 1, 0), {"max_tokens": 1, "temperature": 1, "n": 20}
    for name, value, letter in [("logit_bias", {served.ids("c")[0]: 50}, "c"), ("min_p", 0.5, "a")]:
        response = served.post(messages=messages, **settings, **{name: value})
        assert {c["message"]["content"] for c in response.json()["choices"]} == {letter}


def test_logit_bias_holds_where_a_draft_would_have_copied(served):
    la, a, b = (served.ids(text)[0] for text in ("la", "a", "b"))
    script = script_message([*[la] * 8, [[la, 0], [b, -1]], a])
    messages = [{"role": "user", "content": script}]
    outcome = served.outcome(messages, max_tokens=10, logit_bias={b: 5})
    assert outcome.content == "la" * 8 + "ba"


def test_max_completion_tokens_is_a_limit_too(served):
    messages = served.wants("", forever="la")
    outcome = served.ask(messages, max_tokens=openai.omit, max_completion_tokens=3)
    assert (outcome.content, outcome.finish) == ("lalala", "length")


def test_the_next_turn_reuses_the_prompt_and_usage_says_so(served):
    messages = [{"role": "system", "content": "A prefix never seen before."}]
    messages += served.wants(served.spell(PARIS))
    first = served.create(messages, tools=[WEATHER])
    assert first.usage.prompt_tokens == len(served.last_prompt())
    assert first.usage.prompt_tokens_details.cached_tokens < 16
    (call,) = first.choices[0].message.tool_calls
    messages += [
        first.choices[0].message,
        {"role": "tool", "tool_call_id": call.id, "content": "9"},
    ]
    usage = served.create(messages, tools=[WEATHER], max_tokens=1).usage
    assert usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens - 32
    assert usage.total_tokens == usage.prompt_tokens + 1
    salted = served.create(
        messages, tools=[WEATHER], max_tokens=1, extra_body={"cache_salt": "a/b"}
    )
    assert salted.usage.prompt_tokens_details.cached_tokens == 0


def test_history_as_clients_send_it_loses_no_text(served):
    def call(id_, arguments):
        return {"id": id_, "type": "function", "function": {"name": "save", "arguments": arguments}}

    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "text-1"}]},
        {"role": "user", "content": [{"type": "text", "text": f"text-{n}"} for n in (2, 3)]},
        {"role": "assistant", "content": "text-4", "tool_calls": None, "audio": None},
        {"role": "system", "content": "text-5"},
        {"role": "user", "content": "text-6 \ud83d", "name": "ann"},
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [call("a", "{text-7"), call("b", {"x": "text-8"}), call("c", "")],
        },
        {"role": "tool", "tool_call_id": "c", "content": None},
        {"role": "tool", "tool_call_id": "b", "content": [{"type": "text", "text": "text-10"}]},
        {"role": "tool", "tool_call_id": "a", "content": "Error: text-9", "is_error": True},
    ]
    assert served.post(messages=messages, tools=[SAVE]).status_code == 200
    prompt = served.model.tokenizer.decode(served.last_prompt())
    positions = [prompt.index(f"text-{number}") for number in range(1, 11)]
    assert positions == sorted(positions)
    assert "None" not in prompt


def test_harmless_fields_are_accepted(served):
    fields = {"user": "u", "metadata": {"a": "b"}, "store": False, "service_tier": "auto"}
    unset = {"audio": None, "tools": None, "stop": None, "logit_bias": {}, "modalities": ["text"]}
    assert served.post(**fields, **unset).status_code == 200


@pytest.mark.parametrize("prefix", ["/v1", "", "/beta"])
def test_each_base_url_serves(served, prefix):
    client = openai.OpenAI(base_url=served.url + prefix, api_key=KEY)
    assert [model.id for model in client.models.list()] == [NAME]
    assert client.models.retrieve(NAME).id == NAME
    completion = client.chat.completions.create(model=NAME, messages=served.wants("Hi"))
    assert (completion.model, completion.choices[0].message.content) == (NAME, "Hi")


def test_unconstrained_uses_the_same_prompt_and_no_drafts(served):
    messages, runs = served.wants(served.spell(PARIS)), []
    for constrain in (True, False):
        before = len(served.passes())
        usage = served.create(messages, tools=[WEATHER], extra_body={"constrain": constrain}).usage
        runs.append((served.last_prompt(), usage, len(served.passes()) - before))
    (prompt, usage, passes), (loose_prompt, loose_usage, loose_passes) = runs
    assert prompt == loose_prompt
    assert loose_passes == loose_usage.completion_tokens == usage.completion_tokens
    assert passes < loose_passes / 2
