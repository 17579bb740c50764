import base64
import enum
import json

import pytest
from pydantic import BaseModel

from strictcall.protocols.gemini.schema import to_json_schema
from strictcall.protocols.gemini.tools import Tools
from tests.support.sdks import Gemini
from tests.support.served import KEY, NAME
from tests.support.tools import SAVE, VARIED, WEATHER

OSLO = ("get_weather", {"city": "Oslo"})


@pytest.fixture
def sdk(server):
    return Gemini(server.url).user("Hi")


def test_the_sdk_calls_python_functions_by_itself(server, sdk):
    seen = []

    def get_weather(city: str, days: list[int] | None = None) -> str:
        """The weather."""
        seen.append((city, days))
        return "3 C"

    server.wants(("get_weather", {"city": "Oslo", "days": [1]}), "Cold.")
    chat = sdk.client.chats.create(model=NAME, config={"tools": [get_weather]})
    assert chat.send_message("Weather?").text == "Cold."
    assert seen == [("Oslo", [1])]
    assert "<tool_response>\n3 C\n" in server.prompt()


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        (
            {
                "type": "ARRAY",
                "min_items": "1",
                "items": {"type": "INTEGER", "format": "enum", "enum": ["7"]},
            },
            {"type": "array", "minItems": 1, "items": {"type": "integer", "enum": [7]}},
        ),
        (
            {"type": "STRING", "enum": ["a"], "nullable": True},
            {"type": ["string", "null"], "enum": ["a", None]},
        ),
        (
            {"any_of": [{"ref": "#/defs/A"}], "nullable": True, "defs": {"A": {"type": "NUMBER"}}},
            {
                "$defs": {"A": {"type": "number"}},
                "anyOf": [{"anyOf": [{"$ref": "#/$defs/A"}]}, {"type": "null"}],
            },
        ),
        (
            {
                "properties": {"type": {"type": "STRING"}, "min_items": {}},
                "propertyOrdering": ["type"],
            },
            {"properties": {"type": {"type": "string"}, "min_items": {}}},
        ),
        *[(tool["function"].get("parameters"),) * 2 for tool in VARIED],
    ],
)
def test_the_openapi_dialect_becomes_json_schema(given, meant):
    assert to_json_schema(given) == meant


def test_response_schemas_of_a_model_and_of_an_enum(server, sdk):
    class Answer(BaseModel):
        n: int | None

    class Mood(enum.Enum):
        GLAD, SAD = "glad", "sad"

    def parsed(kind, schema):
        config = {"response_mime_type": kind, "response_schema": schema}
        return sdk.client.models.generate_content(model=NAME, contents="Hi", config=config).parsed

    server.wants('{"n": null}', '"sad"')
    assert parsed("application/json", Answer) == Answer(n=None)
    assert parsed("text/x.enum", Mood) is Mood.SAD


def test_validated_allows_text_or_the_named_functions(server, sdk):
    calling = {"mode": "VALIDATED", "allowed_function_names": ["get_weather"]}
    server.wants(dict.fromkeys([server.spell(("save", {"text": ""})), server.spell(OSLO)]), "Hi.")
    for expected in ([OSLO], []):
        turn = (
            Gemini(server.url)
            .user("Hi")
            .ask(
                [WEATHER, SAVE],
                tool_config={"function_calling_config": calling},
                extra_body={"on_conflict": "nearest"},
            )
        )
        assert turn.values == expected


def test_thoughts_that_are_not_shown_come_back_in_the_signature(server, sdk):
    server.wants(f"<think>\nA plan.\n</think>\n\n{server.spell(OSLO)}")
    turn = sdk.ask([WEATHER])
    sdk.results(turn, "3 C")
    sdk.ask([WEATHER])
    assert not turn.reasoning
    assert "A plan." in server.prompt()


def test_counted_tokens_are_the_prompts(server, sdk):
    counted = sdk.client.models.count_tokens(model=NAME, contents="Hi").total_tokens
    inner = {"generateContentRequest": {"model": NAME, "contents": [{"parts": [{"text": "Hi"}]}]}}
    wrapped = server.http.post(f"/v1beta/models/{NAME}:countTokens", json=inner).json()
    assert sdk.ask().prompt_tokens == counted == wrapped["totalTokens"]


def test_a_request_as_curl_users_write_it(server):
    body = {
        "system_instruction": {"parts": {"text": "Be brief."}},
        "contents": {"parts": {"text": "Hi"}},
    }
    body["generation_config"] = {"candidate_count": 2}
    server.wants("Hello there.", "Good day.")
    path = f"/v1beta/models/{NAME}:streamGenerateContent?key={KEY}"
    chunks = json.loads(server.http.post(path, json=body, headers={"Authorization": ""}).text)
    texts = ["", ""]
    for (candidate,) in (chunk["candidates"] for chunk in chunks):
        texts[candidate["index"]] += candidate["content"]["parts"][0]["text"]
    assert sorted(texts) == ["Good day.", "Hello there."]
    assert "Be brief." in server.prompt()


@pytest.fixture
def post(server):
    path = f"/v1beta/models/{NAME}:generateContent"
    return lambda **fields: server.http.post(path, json={"contents": "Hi"} | fields)


def text_of(reply):
    return reply.json()["candidates"][0]["content"]["parts"][0]["text"]


def test_an_answer_keeps_the_order_of_its_properties(server, sdk):
    texts = ['{"answer": 4, "steps": "x"}', '{"steps": "x", "answer": 4}']
    server.wants(dict.fromkeys(texts))
    schema = {
        "type": "OBJECT",
        "properties": {"answer": {"type": "INTEGER"}, "steps": {"type": "STRING"}},
        "required": ["answer", "steps"],
        "propertyOrdering": ["steps", "answer"],
    }
    reply = sdk.ask(response_mime_type="application/json", response_schema=schema)
    assert reply.text == texts[1]
    assert server.prompt().index('"steps":') < server.prompt().index('"answer":')


@pytest.mark.parametrize("kind", ["application/json", "APPLICATION_JSON"])
def test_a_response_format_is_enforced(server, post, kind):
    server.wants(dict.fromkeys(["Prose.", "[1]"]))
    text = {"mimeType": kind, "schema": {"type": "array"}}
    assert text_of(post(generationConfig={"responseFormat": [{"text": text}]})) == "[1]"


@pytest.mark.parametrize("stream", [False, True])
def test_logprobs_are_given_for_each_token_of_the_text(server, sdk, stream):
    server.wants("It is cold.")
    config = {"response_logprobs": True, "logprobs": 2}
    request, models = {"model": NAME, "contents": "Hi", "config": config}, sdk.client.models
    chunks = (
        models.generate_content_stream(**request)
        if stream
        else [models.generate_content(**request)]
    )
    results = [one for chunk in chunks if (one := chunk.candidates[0].logprobs_result)]
    chosen = [entry for result in results for entry in result.chosen_candidates]
    tops = [entry.candidates for result in results for entry in result.top_candidates]
    assert "".join(entry.token for entry in chosen) == "It is cold."
    assert [(top[0], len(top)) for top in tops] == [(entry, 2) for entry in chosen]


def test_a_last_turn_of_the_models_is_continued(server, post):
    server.wants(" cold.")
    assert (
        text_of(post(contents=["Hi", {"role": "model", "parts": [{"text": "It is"}]}])) == " cold."
    )
    assert server.prompt().endswith("It is")


def test_the_highest_thinking_level_is_passed_on(server, post):
    post(generationConfig={"thinkingConfig": {"thinkingLevel": "XHIGH"}})
    assert server.backend.jobs[-1].conversation.reasoning_effort == "xhigh"


CALL = {"functionCall": {"name": "get_weather", "args": {"city": "Oslo"}}}
RESPONSE = {"functionResponse": {"name": "get_weather", "response": {"output": "KEPT"}}}
FILE = {"inlineData": {"mimeType": "text/plain", "data": base64.b64encode(b"KEPT").decode()}}


def by_model(*parts):
    return {"role": "model", "parts": list(parts)}


@pytest.mark.parametrize(
    ("contents", "shown"),
    [
        ([{"parts": [FILE]}], "user\nKEPT"),
        ([{"role": "user", "content": "KEPT"}], "user\nKEPT"),
        ([{"parts": [RESPONSE]}], "get_weather:\nKEPT"),
        ([{"parts": [CALL]}, {"parts": [RESPONSE]}], "<tool_response>\nKEPT"),
        ([by_model(CALL, RESPONSE)], "<tool_response>\nKEPT"),
        ([by_model({"functionCall": {"name": "other"}}, CALL), RESPONSE], "<tool_response>\nKEPT"),
        ([by_model(CALL | {"text": "KEPT"}), "Never mind."], "KEPT\n<tool_call>"),
        ([by_model({"executableCode": {"code": "KEPT"}}), "Go on."], "KEPT"),
        ([by_model({"codeExecutionResult": {"output": "KEPT"}}), "Go on."], "KEPT"),
        ([by_model({"toolCall": {"args": {"queries": ["KEPT"]}}}), "Go on."], "KEPT"),
    ],
)
def test_no_piece_of_a_history_is_lost(server, post, contents, shown):
    assert post(contents=["Hi", *contents], tools=[WEATHER]).status_code == 200
    assert shown in server.prompt()


def test_another_protocols_schema_is_kept_and_unused_fields_are_named(server, post):
    declaration = {"name": "f", "input_schema": {"required": ["marked"]}, "behavior": "BLOCKING"}
    reply = post(
        tools=[{"functionDeclarations": [declaration]}],
        generationConfig={"thinkingConfig": {"newField": 1}},
    )
    assert "marked" in server.prompt()
    assert reply.headers["x-strictcall-omitted"] == "newField, functionDeclarations.behavior"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"generationConfig": {"responseFormat": {"image": {}}}}, "takes only 'text'"),
        ({"generationConfig": {"responseSchema": {}, "responseJsonSchema": True}}, "two different"),
        ({"generationConfig": {"systemInstruction": "Be brief."}}, "request's 'systemInstruction'"),
        ({"generationConfig": {"thinkingConfig": {"thinkingLevel": "DEEP"}}}, "thinkingLevel"),
        ({"responseSchema": {"type": "OBJECT"}}, "generationConfig.responseJsonSchema"),
        ({"config": {"temperature": 0}}, "its own field"),
        ({"contents": {"fileData": {"mimeType": "text/plain", "fileUri": "a"}}}, "reads only text"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_the_cause(post, fields, cause):
    reply = post(**fields)
    assert reply.status_code == 400
    assert cause in reply.json()["error"]["message"]


def test_functions_listed_under_function_are_declarations():
    tools = Tools.model_validate({"function": [{"name": "f"}, {"name": "g"}]})
    assert [one.name for one in tools.function_declarations] == ["f", "g"]
