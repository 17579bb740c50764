"""The 1.7B model through vLLM and the official SDKs: `make test-model`."""

import json
from typing import Literal

import openai
import pytest
from pydantic import BaseModel, Field

from examples.weather import GET_WEATHER, QUESTIONS, ask
from strictcall_bench.servers import running, strictcall_command
from tests.support.docs import run_snippet, snippets
from tests.support.judge import assert_valid
from tests.support.logs import logged_errors
from tests.support.models import TOOL_MODEL
from tests.support.sdks import SDKS
from tests.support.served import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notes")
    (folder / "door.txt").write_text("The door code is 7351.\n")
    return folder


@pytest.fixture(scope="module")
def url(tmp_path_factory, notes):
    folder = tmp_path_factory.mktemp("server")
    text, *_ = snippets("mcp.md", "json")
    config = json.loads(text.replace("/srv/notes", str(notes)))
    config["mcpServers"]["files"]["cwd"] = str(ROOT / ".venv/tools")  # where npx finds it installed
    (folder / "mcp.json").write_text(json.dumps(config))
    names = [f"--served-model-name={name}" for name in (TOOL_MODEL, "local")]
    command = strictcall_command(TOOL_MODEL, "--backend=vllm", "--mcp-config=mcp.json", *names)
    with running(command, log := folder / "server.log") as server:
        yield server.url
    assert not logged_errors(log.read_text())


@pytest.fixture
def client(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)


@pytest.mark.parametrize("kind", SDKS)
def test_each_protocol_runs_a_loop(url, kind):
    sdk = kind(url, stream=True, model="local").user("What is the weather in Lisbon?")
    turn = sdk.ask([GET_WEATHER])
    assert [values["city"] for _, values in turn.values] == ["Lisbon"]
    sdk.results(turn, "It is 21 degrees and sunny.")
    answer = sdk.ask([GET_WEATHER])
    assert "21" in answer.text
    assert answer.cached_tokens > turn.prompt_tokens - 64


def test_the_docs_mcp_example_reads_a_file_and_answers_from_it(url, notes):
    code, *_ = snippets("mcp.md")
    response = run_snippet(code.replace("/srv/notes", str(notes)), url)["response"]
    assert "mcp_call" in [item.type for item in response.output]
    assert "7351" in response.output_text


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
