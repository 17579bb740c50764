"""Values that a schema forbids, from the model's wish to each official SDK and the audit log."""

import json

import openai
import pytest
from pydantic import BaseModel, Field

from tests.protocols.test_agents import GEMINI, stream
from tests.support.live import key, live
from tests.support.sdks import SDKS, Anthropic, Chat, Gemini, Responses
from tests.support.served import KEY, NAME
from tests.support.tools import SAVE, STRING, schema_of, tool

ASKED = "Transfer 9.99 dollars for the rent, and tell me the weather in Celsius."
TRANSFER = tool("transfer", {"memo": STRING, "amount": {"type": "number", "minimum": 10}})
WEATHER = tool("weather", {"unit": {"enum": ["celsius", "fahrenheit"]}})
TOO_LITTLE = ("transfer", {"memo": "for the rent", "amount": 9.99})
CAPITAL = ("weather", {"unit": "Celsius"})
DECLINED = {
    "tool": "transfer",
    "call_id": None,
    "pointer": "/amount",
    "keyword": "minimum",
    "wanted": 9.99,
    "outcome": "declined",
    "delivered": None,
}
NEAREST = {"on_conflict": "nearest"}


@pytest.fixture(scope="module")
def server(qwen, tmp_path_factory):
    with live(qwen, aliases=["*"], audit_log=tmp_path_factory.mktemp("audit") / "log") as running:
        yield running


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streams(request):
    return request.param


@pytest.fixture(params=SDKS)
def sdk(request, server, streams):
    server.settings.audit_log.write_text("")
    return request.param(server.url, streams).user(ASKED)


def wants(server, reply):
    """However often the engine asks."""
    server.wants(*[reply] * 4)


def audited(server):
    return list(map(json.loads, server.settings.audit_log.read_text().splitlines()))


def only_conflict(server, turn):
    """As the audit log has it, and as the reply does."""
    (conflict,) = [conflict for line in audited(server) for conflict in line["conflicts"]]
    assert turn.conflicts in ([conflict], None)
    assert conflict.pop("message")
    return conflict


def assert_is_history(server, sdk, words):
    server.wants("Fine.")
    assert sdk.user("Why?").ask([TRANSFER]).text == "Fine."
    assert server.prompt().count(words) == 1


def test_a_decline_is_text_and_withholds_the_valid_call_beside_it(server, sdk):
    series = 'strictcall_conflicts_total{keyword="minimum",outcome="declined"}'
    before = server.metric(series)
    wants(server, [("save", {"text": "rent"}), TOO_LITTLE])
    turn = sdk.ask([TRANSFER, SAVE])
    assert (turn.calls, turn.refusal, "9.99" in turn.text) == ([], None, True)
    assert only_conflict(server, turn) == DECLINED
    assert [(line["tool"], line["status"]) for line in audited(server)] == [
        ("save", "withheld"),
        ("transfer", "declined"),
    ]
    assert server.metric(series) == before + 1


@pytest.mark.parametrize("choice", ["required", "transfer"])
def test_a_forced_call_is_refused_and_the_refusal_comes_back_as_history(server, sdk, choice):
    wants(server, TOO_LITTLE)
    turn = sdk.ask([TRANSFER], choice)
    assert (turn.calls, turn.is_cut, "9.99" in turn.refusal) == ([], False, True)
    assert turn.text == ("" if isinstance(sdk, Chat) else turn.refusal)
    assert only_conflict(server, turn) == DECLINED
    assert_is_history(server, sdk, turn.refusal)


def test_a_json_answer_is_refused_and_only_a_stream_shows_its_start(server, sdk):
    wants(server, json.dumps(TOO_LITTLE[1]))
    turn = sdk.ask(schema=schema_of([TRANSFER], "transfer"))
    assert (turn.is_cut, "9.99" in turn.refusal) == (False, True)
    start = turn.text.removesuffix(turn.refusal)
    assert start.startswith('{"memo"') == (sdk.stream and not isinstance(sdk, Responses))
    assert "}" not in start
    assert only_conflict(server, turn) == DECLINED | {"tool": None}
    (line,) = audited(server)
    assert (line["call_id"], line["tool"], line["status"]) == (None, None, "declined")
    assert_is_history(server, sdk, turn.refusal)


def test_openais_parsing_streams_give_the_refusal_of_an_answer_that_had_begun(server):
    class Transfer(BaseModel):
        memo: str
        amount: float = Field(ge=10)

    client, asked = Chat(server.url).client, [{"role": "user", "content": ASKED}]
    wants(server, json.dumps(TOO_LITTLE[1]))
    with client.chat.completions.stream(
        model=NAME, messages=asked, response_format=Transfer
    ) as events:
        message = events.get_final_completion().choices[0].message
    assert (message.parsed, "9.99" in message.refusal) == (None, True)
    wants(server, json.dumps(TOO_LITTLE[1]))
    with client.responses.stream(model=NAME, input=asked, text_format=Transfer) as events:
        response = events.get_final_response()
    assert (response.output_parsed, "9.99" in response.output[0].content[0].refusal) == (None, True)


def test_a_respelled_call_is_delivered_and_reported(server, sdk):
    wants(server, CAPITAL)
    turn = sdk.ask([WEATHER])
    assert turn.values == [("weather", {"unit": "celsius"})]
    assert only_conflict(server, turn) == {
        "tool": "weather",
        "call_id": turn.calls[0][0],
        "pointer": "/unit",
        "keyword": "enum",
        "wanted": "Celsius",
        "outcome": "respelled",
        "delivered": "celsius",
    }
    assert [line["status"] for line in audited(server)] == ["valid"]


def test_a_respelled_answer_has_a_line_of_its_own(server):
    wants(server, json.dumps(CAPITAL[1]))
    turn = Chat(server.url).user(ASKED).ask(schema=schema_of([WEATHER], "weather"))
    line = audited(server)[-1]
    assert json.loads(turn.text) == {"unit": "celsius"}
    assert (line["tool"], line["status"], line["conflicts"]) == (None, "answer", turn.conflicts)


def test_a_revision_is_delivered_beside_the_valid_call_and_reported(server, sdk):
    note, celsius = ("save", {"text": "rent"}), ("weather", {"unit": "celsius"})
    server.wants([("weather", {"unit": "centigrade"}), note], celsius)
    turn = sdk.ask([WEATHER, SAVE])
    conflict = only_conflict(server, turn)
    assert (turn.values, turn.text) == ([celsius, note], "")
    assert (conflict["outcome"], conflict["call_id"]) == ("corrected", turn.calls[0][0])


def test_so_is_that_of_a_json_answer(server, sdk):
    server.wants(*(json.dumps(TOO_LITTLE[1] | {"amount": amount}) for amount in ("ten", 10)))
    turn = sdk.ask(schema=schema_of([TRANSFER], "transfer"))
    assert json.loads(turn.text) == TOO_LITTLE[1] | {"amount": 10}


@pytest.fixture(scope="module")
def strict_server(qwen):
    keys = [key("test", fail_on_decline=True), key("other", on_conflict="decline")]
    with live(qwen, keys=keys, on_conflict="retry") as running:
        yield running


@pytest.mark.parametrize("kind", SDKS)
def test_a_decline_can_end_as_the_protocols_error(strict_server, kind, streams):
    wants(strict_server, TOO_LITTLE)
    sdk = kind(strict_server.url, streams).user(ASKED)
    if kind is Responses and streams:
        body = {
            "input": ASKED,
            "tools": [{"type": "function"} | TRANSFER["function"]],
            "stream": True,
        }
        assert "response.failed" in strict_server.http.post("/v1/responses", json=body).text
    else:
        with pytest.raises((sdk.error, openai.APIError), match=r"9\.99 for amount") as raised:
            sdk.ask([TRANSFER])
        assert streams or sdk.status(raised.value) == 422
    strict_server.wants(TOO_LITTLE, CAPITAL)
    assert len(sdk.ask([TRANSFER, WEATHER]).calls) == 1


def test_a_request_can_tighten_what_its_key_sets_and_never_loosen_it(strict_server):
    def chat(secret, **fields):
        strict_server.wants(TOO_LITTLE, CAPITAL)
        return strict_server.chat(secret, tools=[TRANSFER, WEATHER], **fields)

    for fields in ({}, {"on_conflict": "decline"}):
        assert chat("other", **fields).json()["conflicts"][0]["outcome"] == "declined"
    looser = [{"constrain": False}, *({"on_conflict": p} for p in ("revise", "retry", "nearest"))]
    assert {chat("other", **fields).status_code for fields in looser} == {403}
    assert chat(KEY, on_conflict="nearest").json()["conflicts"][0]["outcome"] == "corrected"


# No rule makes this a member, and a mask that has taken its "c" can only go on to "celsius".
CENTIGRADE = ("weather", {"unit": "centigrade"})


def wants_centigrade(server):
    wants(server, dict.fromkeys(map(server.spell, [CENTIGRADE, ("weather", {"unit": "celsius"})])))


def test_nearest_delivers_a_valid_call_with_the_report(server, sdk):
    wants_centigrade(server)
    turn = sdk.ask([WEATHER], extra_body=NEAREST)
    conflict = only_conflict(server, turn)
    assert turn.values == [("weather", {"unit": "celsius"})]
    assert (conflict["wanted"], conflict["outcome"]) == ("centigrade", "nearest")


def test_the_servers_default_yields_to_the_request(qwen):
    with live(qwen, on_conflict="nearest") as server:
        wants_centigrade(server)
        (conflict,) = Chat(server.url).user(ASKED).ask([WEATHER]).conflicts
        assert conflict["outcome"] == "nearest"
        wants(server, TOO_LITTLE)
        turn = Chat(server.url).user(ASKED).ask([TRANSFER], extra_body={"on_conflict": "decline"})
        assert [conflict["outcome"] for conflict in turn.conflicts] == ["declined"]


@pytest.mark.parametrize(
    ("kind", "name"), [*((kind, "on_conflict") for kind in SDKS), (Gemini, "onConflict")]
)
def test_an_unknown_policy_is_a_400(server, kind, name):
    sdk = kind(server.url).user(ASKED)
    with pytest.raises(sdk.error, match=f"{name}.*decline.*revise.*nearest") as raised:
        sdk.ask(extra_body={name: "clamp"})
    assert sdk.status(raised.value) == 400


def test_a_reply_without_a_conflict_has_no_report(server):
    wants(server, ("weather", {"unit": "celsius"}))
    reply = server.chat(tools=[WEATHER])
    assert reply.json()["choices"][0]["finish_reason"] == "tool_calls"
    assert "conflicts" not in reply.text


def test_a_stored_refusal_keeps_its_report_and_reaches_the_next_prompt(server):
    wants(server, TOO_LITTLE)
    responses = Responses(server.url).client.responses
    tools = [{"type": "function", "strict": True, **TRANSFER["function"]}]
    first = responses.create(
        model=NAME, input=ASKED, tools=tools, tool_choice="required", temperature=0
    )
    assert responses.retrieve(first.id).conflicts == first.conflicts
    server.wants("Fine.")
    responses.create(model=NAME, input="Why?", previous_response_id=first.id)
    assert first.output[-1].content[0].refusal in server.prompt()


def test_chat_reports_on_each_choice_and_for_all(server, streams):
    server.wants(*[TOO_LITTLE] * 8)
    asked = {"messages": [{"role": "user", "content": ASKED}], "temperature": 0, "n": 2}
    reply = Chat(server.url).client.chat.completions.create(
        model=NAME, tools=[TRANSFER], tool_choice="required", stream=streams, **asked
    )
    *earlier, last = chunks = list(reply) if streams else [reply]
    ended = [choice for chunk in chunks for choice in chunk.choices if choice.finish_reason]
    ended.sort(key=lambda choice: choice.index)
    assert last.conflicts == [ended[n].conflicts[0] | {"choice": n} for n in range(2)]
    assert not any(hasattr(chunk, "conflicts") for chunk in earlier)
    assert streams or last.choices[0].message.content is None


def test_googles_sdk_gives_the_report_in_the_raw_body(server):
    server.wants(*[TOO_LITTLE] * 8)
    declaration = {"name": "transfer", "parameters_json_schema": schema_of([TRANSFER], "transfer")}
    config = {"tools": [{"function_declarations": [declaration]}], "candidate_count": 2}
    sdk = Gemini(server.url)
    reply = sdk.client.models.generate_content(
        model=NAME, contents=ASKED, config=config | {"should_return_http_response": True}
    )
    conflicts = json.loads(reply.sdk_http_response.body)["conflicts"]
    assert [(one["choice"], one["wanted"]) for one in conflicts] == [(0, 9.99), (1, 9.99)]


@pytest.mark.parametrize("kind", [Chat, Responses])
def test_openai_never_completes_a_declined_eager_call(server, kind):
    wants(server, TOO_LITTLE)
    sdk = kind(server.url, stream=True).user(ASKED)
    turn = sdk.ask([TRANSFER], extra_body={"eager_input_streaming": True})
    assert (turn.calls, turn.is_cut, "9.99" in turn.refusal) == ([], kind is Responses, True)
    if kind is Chat:
        arguments = sdk.history[-1]["tool_calls"][0]["function"]["arguments"]
        assert arguments.startswith('{"memo"')
        assert "}" not in arguments
    assert_is_history(server, sdk, turn.refusal)
    assert '{"memo": "for' not in server.prompt()


def test_anthropic_stops_the_block_of_a_declined_eager_call_as_incomplete(server):
    wants(server, TOO_LITTLE)
    sdk = Anthropic(server.url).user(ASKED)
    tools = [sdk.tools([TRANSFER])[0] | {"eager_input_streaming": True}]
    with sdk.client.messages.stream(
        model=NAME, messages=sdk.history, tools=tools, max_tokens=300
    ) as events:
        stops = [event for event in events if event.type == "content_block_stop"]
        stopped = [stop.content_block.type for stop in stops]
        reply = events.get_final_message()
    assert (stopped, reply.stop_reason) == (["text", "tool_use"], "schema_enforcement_failed")
    assert [block.type for block in reply.content] == ["tool_use", "text"]
    sdk.history.append({"role": "assistant", "content": reply.content})
    assert_is_history(server, sdk, reply.content[-1].text)


@pytest.mark.parametrize("max_tokens", [25, 300], ids=["cut", "declined"])
def test_anthropics_beta_client_takes_that_block_back(server, max_tokens):
    wants(server, TOO_LITTLE)
    sdk = Anthropic(server.url).user(ASKED)
    tools = [sdk.tools([TRANSFER])[0] | {"eager_input_streaming": True}]
    with sdk.client.beta.messages.stream(
        model=NAME, messages=sdk.history, tools=tools, max_tokens=max_tokens
    ) as events:
        reply = events.get_final_message()
    assert [block.type for block in reply.content] == ["text"] * (max_tokens == 300)
    assert [block.type for block in reply.incomplete_content] == ["incomplete_tool_use"]


def test_gemini_never_completes_a_declined_eager_call(server):
    wants(server, TOO_LITTLE)
    body = {
        "contents": ASKED,
        "tools": {"functionDeclarations": TRANSFER["function"]},
        "toolConfig": {"functionCallingConfig": {"streamFunctionCallArguments": True}},
    }
    chunks, _ = stream(server, GEMINI, body)
    parts = [part for chunk in chunks for part in chunk["candidates"][0]["content"]["parts"]]
    assert {part["functionCall"].get("willContinue") for part in parts[:-1]} == {True}
    assert parts[-1]["text"] == chunks[-1]["candidates"][0]["finishMessage"]
    assert [conflict["wanted"] for conflict in chunks[-1]["conflicts"]] == [9.99]
