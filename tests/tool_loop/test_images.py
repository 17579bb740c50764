"""An MCP result's files reach the model in the next round, and the client in its own shapes."""

import json
from functools import partial

import pytest
import uvicorn
from mcp import types
from mcp.server.lowlevel import Server

from strictcall import Engine
from strictcall.model.loading import Loading
from strictcall.tool_loop.mcp.config import McpConfig
from tests.support.live import in_thread, live
from tests.support.sdks import Anthropic, Gemini, Responses
from tests.support.served import NAME
from tests.support.vision import colours, data_url, encoded, picture, seeing_server

RED, BLUE = (255, 0, 0), (0, 0, 255)
IMAGE = {"type": "image", "data": encoded(picture(RED)), "mimeType": "image/png"}
TEXT = {"type": "text", "text": "Taken."}
ADDRESS, PDF = "https://wiki.example/a.pdf", picture(BLUE, form="PDF")
FILE = {"type": "resource", "resource": {"uri": ADDRESS, "blob": encoded(PDF)}}
RESULTS = {
    "shot": {"content": [TEXT, IMAGE], "structuredContent": {"png": IMAGE["data"], "n": 1}},
    "crash": {"content": [IMAGE, TEXT], "isError": True},
    "paper": {"content": [FILE]},
    "both": {"content": [IMAGE, TEXT, FILE]},
}
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
ASKED = [{"role": "user", "content": f"Read {ADDRESS}"}]


@pytest.fixture(scope="module")
def config():
    async def list_tools(context, params):
        tools = [types.Tool(name=name, input_schema=SCHEMA) for name in RESULTS]
        return types.ListToolsResult(tools=tools)

    async def call_tool(context, params):
        return types.CallToolResult.model_validate(RESULTS[params.name])

    def remote(url):
        app = Server("eye", on_list_tools=list_tools, on_call_tool=call_tool).streamable_http_app()
        return uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))

    with in_thread(remote) as (url, _):
        hosted = {"code_execution": "shot", "web_fetch": "paper"}
        eye = {"url": f"{url}/mcp", "allow": ["*"], "hosted": hosted}
        yield McpConfig(mcpServers={"eye": eye})


@pytest.fixture(scope="module")
def seeing(config):
    with seeing_server(mcp=config) as server:
        yield server


def near(*pixels):
    """A PDF holds its picture as a JPEG."""
    return [pytest.approx(pixel, abs=8) for pixel in pixels]


def in_responses(server, call, tool=None):
    """The item for the call, once it is shown that sending it back gives the same prompt."""
    tool = tool or {"type": "mcp", "server_label": "eye", "require_approval": "never"}
    create = Responses(server.url).client.responses.create
    server.wants(call, "Seen.")
    *items, _ = create(model=NAME, input=ASKED, tools=[tool]).output
    first = server.backend.jobs[-1]
    create(model=NAME, input=[*ASKED, *items], tools=[tool])
    assert_same_prompt(server, first)
    return items[-1]


def in_anthropic(server, call, tool=None):
    fields = {"model": NAME, "max_tokens": 600, "tools": [tool]}
    if not tool:
        fields["tools"] = [{"type": "mcp_toolset", "mcp_server_name": "eye"}]
        fields["mcp_servers"] = [{"type": "url", "name": "eye", "url": "unused"}]
    create = Anthropic(server.url).client.beta.messages.create
    server.wants(call, "Seen.")
    *blocks, _ = create(messages=ASKED, **fields).content
    first = server.backend.jobs[-1]
    create(messages=[*ASKED, {"role": "assistant", "content": blocks}], **fields)
    assert_same_prompt(server, first)
    return blocks[-1]


def assert_same_prompt(server, earlier):
    job = server.backend.jobs[-1]
    assert job is not earlier
    assert (job.prompt.ids, colours(job)) == (earlier.prompt.ids, colours(earlier))
    assert "iVBOR" not in server.prompt()
    assert "JVBER" not in server.prompt()


@pytest.mark.parametrize("through", [in_responses, in_anthropic])
@pytest.mark.parametrize(
    ("name", "pixels"),
    [("shot", [RED]), ("crash", [RED]), ("paper", [BLUE]), ("both", [RED, BLUE])],
)
def test_the_model_sees_a_results_files_now_and_in_the_history(seeing, through, name, pixels):
    through(seeing, (f"eye__{name}", {"text": ""}))
    assert colours(seeing.backend.jobs[-1]) == near(*pixels)


def test_the_client_gets_the_image(seeing):
    call = ("eye__shot", {"text": ""})
    rest = {"type": "text", "text": '{"png": "(attached)", "n": 1}'}
    assert json.loads(in_responses(seeing, call).output) == [TEXT, IMAGE, rest]
    _, image, _ = in_anthropic(seeing, call).content
    assert (image.source.media_type, image.source.data) == ("image/png", IMAGE["data"])


@pytest.mark.parametrize("through", [in_responses, in_anthropic])
def test_a_model_that_cannot_see_reads_a_note_and_goes_on(qwen, config, through):
    with live(qwen, mcp=config) as server:
        through(server, ("eye__shot", {"text": ""}))
        assert "Taken.\n[image left out: this model reads only text]" in server.prompt()


def test_a_hosted_tools_files_come_in_its_own_shapes(seeing):
    run, fetch = ("code_execution", {"code": "plot()"}), ("web_fetch", {"url": ADDRESS})
    item = in_responses(seeing, run, {"type": "code_interpreter", "container": {"type": "auto"}})
    assert item.outputs[1].url == data_url(picture(RED))
    in_anthropic(seeing, run, {"type": "code_execution_20250825", "name": "code_execution"})
    assert colours(seeing.backend.jobs[-1]) == [RED]
    block = in_anthropic(seeing, fetch, {"type": "web_fetch_20250910", "name": "web_fetch"})
    assert block.content.content.source.data == encoded(PDF)


def test_geminis_code_result_brings_its_image_back(seeing):
    client, config = Gemini(seeing.url).client, {"tools": [{"code_execution": {}}]}
    seeing.wants(("code_execution", {"code": "plot()"}), "Seen.")
    reply = client.models.generate_content(model=NAME, contents="Go.", config=config)
    history = ["Go.", reply.candidates[0].content, "Again."]
    client.models.generate_content(model=NAME, contents=history, config=config)
    assert colours(seeing.backend.jobs[-1]) == [RED]
    assert "iVBOR" not in seeing.prompt()


def test_a_loop_that_passes_the_limit_on_images_finishes(config, monkeypatch):
    limited = partial(Engine, loading=Loading(limit_mm_per_prompt={"image": 1}))
    monkeypatch.setattr("tests.support.live.Engine", limited)
    tool, call = {"type": "mcp", "server_label": "eye", "require_approval": "never"}, {"text": ""}
    with seeing_server(mcp=config) as server:
        server.wants(("eye__shot", call), ("eye__crash", call), "Seen.")
        reply = Responses(server.url).client.responses.create(model=NAME, input=ASKED, tools=[tool])
        assert (reply.status, reply.output_text) == ("completed", "Seen.")
        assert [len(job.prompt.images) for job in server.backend.jobs] == [0, 1, 1]
        assert "[image left out" in server.prompt()
