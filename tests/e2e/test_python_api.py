"""The engine without the server, as docs/python.md shows it."""

import asyncio
import re
from dataclasses import replace
from pathlib import Path

import pytest

from strictcall import (
    Config,
    Conversation,
    Engine,
    Finish,
    GenerationError,
    Message,
    RequestError,
    Sampling,
    Tool,
    ToolCall,
    ToolChoice,
)
from tests.support.judge import assert_valid
from tests.support.models import QUICK_MODEL, TOOL_MODEL

SWITCH = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
ASK = Conversation(
    [Message("user", "Lights on")],
    [Tool("switch", "Switches the light.", SWITCH)],
    ToolChoice("required", parallel=False),
    sampling=Sampling(seed=0),
)


@pytest.fixture(scope="module", params=["transformers", "vllm"])
def engine(request, tiny_folders):
    async def load_as_a_notebook_does():
        return Engine.load(Config(str(tiny_folders["smollm2"]), request.param))

    with asyncio.run(load_as_a_notebook_does()) as loaded:
        yield loaded
    with pytest.raises(GenerationError, match="closed"):
        asyncio.run(loaded.complete(ASK))


async def test_a_stream_gives_the_call_and_then_finishes(engine):
    call, finish = [event async for event in engine.stream(ASK)]
    assert (type(call), type(finish), finish.reason) == (ToolCall, Finish, "tool_calls")
    assert_valid(SWITCH, call.arguments)


async def test_a_bad_conversation_is_a_request_error(engine):
    with pytest.raises(RequestError, match="at least one message"):
        await engine.complete(Conversation([]))


async def test_a_setting_out_of_range_is_a_request_error(engine):
    with pytest.raises(RequestError, match="temperature"):
        await engine.complete(replace(ASK, sampling=Sampling(temperature=-1)))


def test_one_engine_serves_one_event_loop_after_another(engine):
    async def together():
        return await asyncio.gather(engine.complete(ASK), engine.complete(ASK))

    for _ in range(2):
        assert [reply.finish_reason for reply in asyncio.run(together())] == ["tool_calls"] * 2


def test_the_documented_examples_run(capsys):
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(examples) == 2
    for example in examples:
        exec(example.replace(TOOL_MODEL, QUICK_MODEL), {"__name__": "__main__"})
    assert 'get_weather {"city": "Paris"}' in capsys.readouterr().out
