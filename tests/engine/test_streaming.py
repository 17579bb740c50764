"""A stream when generation fails."""

import json

import httpx
import pytest

from strictcall.server.app import create_app
from strictcall.server.settings import Settings
from strictcall_grammars.formats.qwen import QWEN
from tests.support.tools import SAVE

CALL = QWEN.write([("save", '{"text": "a"}')])
REQUEST = {"messages": [{"role": "user", "content": "Go"}], "tools": [SAVE]}


async def post(engine, **fields):
    transport = httpx.ASGITransport(create_app(engine, Settings(["m"])))
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        return await client.post("/v1/chat/completions", json=REQUEST | fields)


async def test_a_failed_generation_is_an_error_and_never_a_call(replaying):
    invalid = [QWEN.write([("save", '{"text": 5}')])] * 3
    whole = await post(replaying(*invalid))
    assert (whole.status_code, whole.json()["error"]["type"]) == (500, "server_error")
    assert "no valid reply" in whole.json()["error"]["message"]
    streamed = (await post(replaying(*invalid), stream=True)).text
    assert "tool_calls" not in streamed
    assert json.loads(streamed.split("data: ")[-1]) == whole.json()


@pytest.mark.parametrize(
    ("reply", "content"),
    [
        (f"I will. {CALL}Done.", "I will. Done."),
        (f"I will.\n{CALL}\n{CALL}\n", "I will."),
        ("<think>\nHm\n</think>\n\n    indented\n    more", "    indented\n    more"),
        ("<think>\nHm\n</think>\n\n", ""),
    ],
)
async def test_content_keeps_its_own_spacing_whole_or_streamed(replaying, reply, content):
    whole = (await post(replaying(reply))).json()["choices"][0]["message"]
    *events, _ = (await post(replaying(reply), stream=True)).text.split("data: ")[1:]
    texts = [json.loads(event)["choices"][0]["delta"].get("content") for event in events]
    texts = [text for text in texts if text is not None]
    assert texts
    assert whole["content"] == "".join(texts) == content


async def test_health_fails_once_the_engine_has_stopped(replaying):
    engine = replaying()
    engine.backend.is_alive = False
    transport = httpx.ASGITransport(create_app(engine, Settings(["m"])))
    async with httpx.AsyncClient(transport=transport) as client:
        assert (await client.get("http://127.0.0.1/health")).status_code == 503
