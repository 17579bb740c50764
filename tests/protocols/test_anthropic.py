import anthropic
import pytest

from tests.support.sdks import Anthropic
from tests.support.served import NAME
from tests.support.tools import WEATHER

TOOLS = Anthropic.tools([WEATHER])
OSLO, HI = ("get_weather", {"city": "Oslo"}), {"role": "user", "content": "Hi"}


@pytest.fixture
def messages(server):
    return Anthropic(server.url).client.messages


@pytest.fixture
def create(messages):
    return lambda **fields: messages.create(
        **{"model": NAME, "max_tokens": 200, "messages": [HI]} | fields
    )


def test_counted_tokens_are_the_prompts_even_past_the_context(server, messages, create):
    create(tools=TOOLS, system="Be brief.")
    counted = messages.count_tokens(model=NAME, messages=[HI], tools=TOOLS, system="Be brief.")
    assert counted.input_tokens == len(server.backend.jobs[-1].prompt.ids)
    long = [{"role": "user", "content": "word " * 5000}]
    assert messages.count_tokens(model=NAME, messages=long).input_tokens > 5000


def test_stop_reasons(server, create):
    server.wants("One. Two. Three.", "la " * 200)
    stopped = create(stop_sequences=["Three", "Two"])
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", "Two")
    full = create(messages=[{"role": "user", "content": "word " * 4070}])
    assert full.stop_reason == "model_context_window_exceeded"


def test_parallel_use_can_be_disabled(server, create):
    server.wants([OSLO, OSLO])
    reply = create(tools=TOOLS, tool_choice={"type": "auto", "disable_parallel_tool_use": True})
    assert [block.type for block in reply.content] == ["tool_use"]


def test_thinking_is_shown_only_when_asked_for_and_survives_being_omitted(server, create):
    server.wants(*[f"<think>\nA plan.\n</think>\n\n{server.spell(OSLO)}"] * 2)
    assert [block.type for block in create(tools=TOOLS).content] == ["tool_use"]
    thinking = {"type": "adaptive", "display": "omitted"}
    thought, use = create(tools=TOOLS, thinking=thinking).content
    assert thought.thinking == ""
    result = {"type": "tool_result", "tool_use_id": use.id, "content": "3 C"}
    turns = [
        {"role": "assistant", "content": [thought, use]},
        {"role": "user", "content": [result]},
    ]
    create(tools=TOOLS, thinking=thinking, messages=[HI, *turns])
    assert "A plan." in server.prompt()
    create(thinking={"type": "disabled"})
    assert server.prompt().endswith("</think>\n\n")


def test_text_documents_are_read(server, create):
    source = {"type": "text", "media_type": "text/plain", "data": "The body."}
    create(
        messages=[
            {"role": "user", "content": [{"type": "document", "title": "T", "source": source}]}
        ]
    )
    assert "T\nThe body." in server.prompt()


def test_a_prefill_is_refused_in_anthropics_shape(create):
    with pytest.raises(anthropic.BadRequestError, match="prefilling") as caught:
        create(messages=[HI, {"role": "assistant", "content": "{"}])
    assert caught.value.body["type"] == "error"
    assert caught.value.body["error"]["type"] == "invalid_request_error"
