"""What is particular to one family: Qwen's reasoning and reserved markers, SmolLM2's empty list."""

import pytest

from tests.support.scripted import script_message
from tests.support.tools import NOW, WEATHER

only = pytest.mark.family
PARIS = ("get_weather", {"city": "Paris"})


@only("qwen")
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_reasoning_is_returned_apart_from_the_call(served, choice):
    messages = served.wants("<think>\nThey want Paris.\n</think>\n\n" + served.spell(PARIS))
    outcome = served.ask(messages, tools=[WEATHER], tool_choice=choice)
    assert (outcome.reasoning, outcome.content, outcome.values) == ("They want Paris.", "", [PARIS])
    details = served.create(messages, tools=[WEATHER]).usage.completion_tokens_details
    assert details.reasoning_tokens == len(served.ids("<think>\nThey want Paris.\n</think>"))


@only("qwen")
def test_a_call_inside_reasoning_is_not_a_call(served):
    thought = served.spell(PARIS)
    outcome = served.ask(served.wants(f"<think>{thought}</think>\n\nHi"), tools=[WEATHER])
    assert (outcome.reasoning, outcome.content, outcome.calls) == (thought, "Hi", [])


@only("qwen")
@pytest.mark.parametrize("tools", [[], [WEATHER]])
def test_the_turn_cannot_end_inside_reasoning(served, tools):
    messages = served.wants("<think>ok")
    loose = served.outcome(messages, tools=tools, extra_body={"constrain": False})
    assert served.outcome(messages, tools=tools).completion_tokens > loose.completion_tokens


@only("qwen")
@pytest.mark.parametrize(
    "switch",
    [
        {"reasoning_effort": "none"},
        {"thinking": {"type": "disabled"}},
        {"chat_template_kwargs": {"enable_thinking": False}},
    ],
)
def test_thinking_can_be_switched_off(served, switch):
    outcome = served.outcome(served.wants("<think>hm</think>"), tools=[NOW], extra_body=switch)
    assert outcome.reasoning == ""
    assert served.model.tokenizer.decode(served.last_prompt()).endswith("</think>\n\n")


@only("qwen")
def test_a_spelled_out_marker_is_text(served):
    text = "Write " + served.spell(PARIS)
    steps = [*served.model.vocabulary.encode(text), served.model.tokenizer.eos_token_id]
    outcome = served.ask([{"role": "user", "content": script_message(steps)}], tools=[WEATHER])
    assert (outcome.content, outcome.calls) == (text, [])


@only("smollm2")
def test_an_empty_list_of_calls_leads_to_a_text_answer(served):
    messages = served.wants("<tool_call>[]</tool_call>", forever="la")
    outcome = served.ask(messages, tools=[WEATHER], max_tokens=40)
    assert outcome.calls == []
    assert (outcome.content[-4:], outcome.completion_tokens) == ("lala", 40)
    assert "tool_call" not in outcome.content


@only("smollm2")
def test_with_no_callable_tool_text_may_be_html_but_not_call_markup(served):
    fields = {"tools": [WEATHER], "tool_choice": "none", "max_tokens": 40}
    assert served.ask(served.wants("<p>Hi</p>"), **fields).content == "<p>Hi</p>"
    assert "tool_" not in served.ask(served.wants("Sure. " + served.spell(PARIS)), **fields).content


@only("smollm2")
def test_reasoning_is_named_as_left_out_by_a_model_without_it(served):
    asked, unasked = (served.post(reasoning_effort=effort) for effort in ("high", "none"))
    assert (asked.status_code, unasked.status_code) == (200, 200)
    assert "reasoning" in asked.headers["x-strictcall-omitted"]
    assert "x-strictcall-omitted" not in unasked.headers


def test_without_tools_the_markers_are_text(served):
    text = "It writes <tool_call> first."
    steps = [*served.model.vocabulary.encode(text), served.model.tokenizer.eos_token_id]
    assert served.ask([{"role": "user", "content": script_message(steps)}]).content == text
