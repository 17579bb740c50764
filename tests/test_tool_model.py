"""The 1.7B model through vLLM and the official SDK: `make test-model`."""

import json
from typing import Literal

import openai
import pytest
from pydantic import BaseModel, Field

from examples.weather import GET_WEATHER, QUESTIONS, ask
from strictcall_bench.servers import running, strictcall_command
from tests.support.judge import assert_valid
from tests.support.models import TOOL_MODEL

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    log = tmp_path_factory.mktemp("server") / "server.log"
    with running(strictcall_command(TOOL_MODEL, "--backend=vllm"), log) as (url, _):
        yield openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
    assert "The validator caught" not in log.read_text()
    assert "Traceback" not in log.read_text()


@pytest.mark.parametrize("question", QUESTIONS, ids=["english", "chinese"])
def test_the_weather_example_runs_to_its_end(client, question):
    replies = [message for message in ask(client, question) if not isinstance(message, dict)]
    calls = [call.function.arguments for reply in replies for call in reply.tool_calls or ()]
    for arguments in calls:
        assert_valid(GET_WEATHER["function"]["parameters"], arguments)
    cities = {json.loads(arguments)["city"] for arguments in calls}
    assert cities in ({"Beijing", "Shanghai"}, {"北京", "上海"})
    assert "18" in replies[-1].content
    assert "24" in replies[-1].content


class BookTable(BaseModel):
    """Book a table at a restaurant."""

    restaurant: str
    guests: int = Field(ge=1, le=12)
    seating: Literal["inside", "outside"]


def test_parse_gives_a_pydantic_tools_arguments(client):
    completion = client.chat.completions.parse(
        model=TOOL_MODEL,
        messages=[{"role": "user", "content": "Book a table for 4 at Luigi's, outside."}],
        tools=[openai.pydantic_function_tool(BookTable)],
        temperature=0,
    )
    (call,) = completion.choices[0].message.tool_calls
    expected = BookTable(restaurant="Luigi's", guests=4, seating="outside")
    assert call.function.parsed_arguments == expected


def test_a_question_that_no_tool_fits_gets_text(client):
    reply = ask(client, "Hello! How are you?")[1]
    assert reply.content
    assert "tool_call" not in reply.content
