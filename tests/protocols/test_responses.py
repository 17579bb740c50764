import json

import openai
import pytest
from pydantic import BaseModel

from tests.support.live import live
from tests.support.sdks import Responses
from tests.support.served import NAME
from tests.support.tools import WEATHER

FLAT = {"type": "function", "strict": True, **WEATHER["function"]}
OSLO = ("get_weather", {"city": "Oslo"})
SUM = {
    "type": "grammar",
    "syntax": "lark",
    "definition": 'start: INT ("+" INT)*\n%import common.INT',
}


@pytest.fixture
def create(server):
    client = Responses(server.url).client
    return lambda **fields: client.responses.create(**{"model": NAME, "input": "Hi"} | fields)


def test_a_previous_response_continues_without_its_instructions(server, create):
    server.wants(OSLO, "Cold.", "Bye.")
    first = create(input="Weather?", instructions="Old rule.", tools=[FLAT])
    output = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "3 C"}
    second = create(input=[output], previous_response_id=first.id, tools=[FLAT])
    create(input="Thanks", previous_response_id=second.id)
    assert all(text in server.prompt() for text in ("Weather?", "Oslo", "3 C", "Cold.", "Thanks"))
    assert "Old rule." not in server.prompt()


def test_stored_responses_are_private_and_can_be_deleted(server, create):
    mine, theirs = Responses(server.url).client, Responses(server.url, key="other").client
    server.wants("Secret.")
    kept, unkept = create(), create(store=False)
    reference = [
        {"type": "item_reference", "id": kept.output[0].id},
        {"role": "user", "content": "?"},
    ]
    assert mine.responses.retrieve(kept.id) == kept
    create(input=reference)
    assert "Secret." in server.prompt()
    with pytest.raises(openai.BadRequestError):
        theirs.responses.create(model=NAME, input=reference)
    with pytest.raises(openai.NotFoundError):
        theirs.responses.delete(kept.id)
    for client, response in [(theirs, kept), (mine, unkept)]:
        with pytest.raises(openai.BadRequestError) as caught:
            client.responses.create(model=NAME, input="Hi", previous_response_id=response.id)
        assert caught.value.code == "previous_response_not_found"
    mine.responses.delete(kept.id)
    with pytest.raises(openai.NotFoundError):
        mine.responses.retrieve(kept.id)


def test_a_response_too_large_for_the_store_says_so(smollm2):
    with live(smollm2, store_mib=1) as server:
        responses = Responses(server.url).client.responses
        large = {"model": NAME, "input": "Hi", "metadata": {"note": "x" * 2**20}}
        *_, last = responses.create(**large, stream=True)
        assert (responses.create(**large).store, last.response.store) == (False, False)
        assert responses.create(model=NAME, input="Hi").store


@pytest.mark.parametrize(
    ("grammar", "wishes", "result"),
    [
        (None, ['any "text"\n'], 'any "text"\n'),
        (SUM, ["1+x", "1+22"], "1+22"),
        ({"type": "grammar", "syntax": "regex", "definition": r"\d{2}"}, ["123", "12"], "12"),
    ],
)
def test_a_custom_tool_gets_raw_input_that_fits_its_grammar(
    server, create, grammar, wishes, result
):
    tools = [{"type": "custom", "name": "p"} | ({"format": grammar} if grammar else {})]
    server.wants(dict.fromkeys(server.spell(("p", {"input": wish})) for wish in wishes))
    response = create(
        tools=tools,
        tool_choice={"type": "custom", "name": "p"},
        extra_body={"on_conflict": "nearest"},
    )
    (call,) = response.output
    assert (call.type, call.name, call.input) == ("custom_tool_call", "p", result)
    output = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "patched"}
    create(input=[output], previous_response_id=response.id, tools=tools)
    assert json.dumps({"input": result}) in server.prompt()


def test_a_grammar_that_cannot_be_enforced_is_refused(create):
    with pytest.raises(openai.BadRequestError, match=r"tool 'p'.*not a Lark grammar"):
        create(tools=[{"type": "custom", "name": "p", "format": SUM | {"definition": "start: ("}}])


def test_allowed_tools_and_parse(server, create):
    class Answer(BaseModel):
        n: int

    other = FLAT | {"name": "other"}
    server.wants(dict.fromkeys([server.spell(("other", OSLO[1])), server.spell(OSLO)]), '{"n": 1}')
    allowed = {
        "type": "allowed_tools",
        "mode": "required",
        "tools": [{"type": "function", "name": OSLO[0]}],
    }
    assert create(tools=[FLAT, other], tool_choice=allowed).output[0].name == OSLO[0]
    parsed = Responses(server.url).client.responses.parse(
        model=NAME, input="Hi", text_format=Answer
    )
    assert parsed.output_parsed == Answer(n=1)


def test_logprobs_spell_the_text(server, create):
    server.wants("Hello there")
    (part,) = create(top_logprobs=1).output[0].content
    assert "".join(entry.token for entry in part.logprobs) == "Hello there"


def test_a_search_that_the_client_runs_loads_its_tools(server, create):
    query = {"type": "object", "properties": {"query": {"type": "string"}}}
    tools = [{"type": "tool_search", "execution": "client", "parameters": query}]
    server.wants(("tool_search", {"query": "weather"}), OSLO)
    first = create(tools=tools)
    (search,) = first.output
    assert (search.type, search.arguments) == ("tool_search_call", {"query": "weather"})
    found = {"type": "tool_search_output", "execution": "client", "call_id": search.call_id}
    found["tools"] = [FLAT | {"defer_loading": True}]
    assert (
        create(tools=tools, input=[found], previous_response_id=first.id).output[0].name == OSLO[0]
    )
