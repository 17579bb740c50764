import enum
import json

import pytest
from pydantic import BaseModel

from strictcall.protocols.gemini.schema import to_json_schema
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
