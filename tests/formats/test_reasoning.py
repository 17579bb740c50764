"""Reasoning is free, apart, switchable and bounded."""

import pytest

from strictcall import Conversation, Message, RequestError, ToolChoice
from strictcall.model.prompt import Prompter
from strictcall_grammars.parsing import Text, Thought
from strictcall_grammars.spec import Reasoning
from tests.support.families import model_of
from tests.support.replies import (
    advance,
    constraint_of,
    mask_of,
    say,
    spec_of,
    spell,
    think,
    unbent,
)
from tests.support.tools import WEATHER
from tests.support.wishes import reply_of

OFF, OPTIONAL, OPEN = Reasoning
PARIS = ("get_weather", {"city": "Paris"})
REASONERS = [
    *(("qwen", None), ("qwen-xml", None), ("glm-4.5", None), ("glm-4.7", None)),
    *(("deepseek-v3.1", None), ("deepseek-v3.2", None), ("kimi-k2", "Kimi-K2-Thinking")),
    *(("minimax-m2", None), ("gpt-oss", None), ("mistral", None), ("generic", "olmo3_think")),
    *(("gemma-4", None), ("kimi-k3", None), ("minimax-m3", None), ("lfm2.5", "lfm2_2_5_v3")),
]


@pytest.fixture(params=REASONERS, ids=lambda pair: pair[0])
def reasoner(request):
    return model_of(*request.param)


def prompt_of(model, **fields):
    conversation, prompter = Conversation([Message("user", "Hi")], **fields), Prompter(model)
    prompt = prompter.encode(prompter.render(conversation), conversation)
    return prompt.reasoning, model.tokenizer.decode(prompt.ids)


def thinking(model, thought):
    """The start of a reply with thinking switched on."""
    is_open = prompt_of(model, thinking=True)[0] is OPEN
    return think(model, thought).removeprefix(model.format.reasoning[0] * is_open)


@pytest.mark.parametrize(
    ("name", "template", "default", "can_reason"),
    [
        ("qwen", "qwen2_5", OFF, False),
        ("qwen", "qwen3", OPTIONAL, True),
        ("qwen", "qwen3_instruct_2507", OFF, False),
        ("qwen", "qwen3_thinking_2507", OPEN, True),
        ("qwen-coder", "qwen3_coder", OFF, False),
        ("qwen-coder", "qwen3_5_nothink", OFF, True),
        ("qwen-xml", "qwen3_8", OPEN, True),
        ("glm-4.5", "glm4moe", OPTIONAL, True),
        ("glm-4.7", "glm5", OPEN, True),
        ("glm-4.7", "glm5_3", OPEN, True),
        ("llama-3", "llama3_2", OFF, False),
        ("deepseek-v3.1", "deepseekv3_v6", OFF, True),
        ("deepseek-v4.1", "deepseekv4_1_flash", OPEN, True),
        ("kimi-k2", "moonshotai-Kimi-K2", OFF, False),
        ("kimi-k2", "Kimi-K2-Thinking", OPTIONAL, True),
        ("minimax-m2", "MiniMax-M2", OPEN, True),
        ("gpt-oss", "gptoss", OPTIONAL, True),
        ("mistral", "mistral_medium_3_5", OPTIONAL, True),
        ("mistral-nemo", "mistral_nemo", OFF, False),
        ("deepseek-v3", "deepseekv3_v2", OPTIONAL, True),
        ("deepseek-v3", "deepseekv3_v4", OFF, False),
        ("deepseek-v3", "deepseek_r1_distill", OPEN, True),
        ("gemma-4", "google-gemma-4-31B-it", OFF, True),
        ("gemma-4", "gemma4", OPTIONAL, True),
        ("lfm2.5", "lfm2_2_5_v3", OPEN, True),
        ("kimi-k3", "Kimi-K3", OPEN, True),
        ("minimax-m3", "MiniMax-M3", OPTIONAL, True),
    ],
)
def test_thinking_is_switched_alike_in_every_template(name, template, default, can_reason):
    model = model_of(name, template)
    assert (model.format.name, prompt_of(model)[0]) == (name, default)
    off = prompt_of(model, reasoning_effort="none")
    assert off[0] is OFF
    assert prompt_of(model, template_options={"enable_thinking": False}) == off
    if not can_reason:
        with pytest.raises(RequestError, match="does not reason"):
            prompt_of(model, reasoning_effort="high")
        return
    on = prompt_of(model, reasoning_effort="high")
    assert on[0] is not OFF
    assert on[1] != off[1]


@pytest.mark.parametrize(
    ("name", "template", "effort", "shown"),
    [
        ("gpt-oss", "gptoss", "low", "Reasoning: low"),
        ("gpt-oss", "gptoss", "max", "Reasoning: high"),
        ("glm-4.7", "glm5_3", "medium", "Reasoning Effort: High"),
        ("mistral", "mistral_medium_3_5", "low", '"reasoning_effort": "high"'),
        ("mistral", "mistral_large_4", "none", '"reasoning_effort": "low"'),
    ],
)
def test_an_effort_becomes_the_templates_nearest_level(name, template, effort, shown):
    assert shown in prompt_of(model_of(name, template), reasoning_effort=effort)[1]


def test_nothing_inside_reasoning_is_a_call(reasoner):
    vocabulary, spec = reasoner.vocabulary, spec_of(reasoner, [WEATHER])
    silent = [spelling for spelling, i in vocabulary.reserved.items() if not vocabulary.texts[i]]
    thought = f"The tag <function=x> is odd.\n\n{spell(reasoner, PARIS).strip()}"
    for spelling in silent:
        thought = thought.replace(spelling, "")
    reply = think(reasoner, thought) + say(reasoner, "Hi")
    assert unbent(reasoner, spec, reply, OPTIONAL) == [Thought(thought), Text("Hi")]
    constraint = constraint_of(reasoner, spec, OPEN)
    advance(constraint, thought)
    assert not mask_of(constraint)[list(vocabulary.stop_ids)].any()


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_reasoning_and_a_call_both_come_back_with_any_draft_length(reasoner, mode):
    wish = thinking(reasoner, "They want Paris.") + spell(reasoner, PARIS)
    for drafts in (0, 1, 2, 3, 4, 16):
        reply = reply_of(
            reasoner, [wish], [WEATHER], drafts, thinking=True, tool_choice=ToolChoice(mode)
        )
        (call,) = reply.message.tool_calls
        assert (reply.message.reasoning, reply.message.content) == ("They want Paris.", "")
        assert (call.arguments, reply.finish_reason) == ('{"city": "Paris"}', "tool_calls")


@pytest.mark.parametrize(
    ("fields", "most"),
    [
        ({"tool_choice": ToolChoice("required"), "max_tokens": 150}, 22),
        ({"tool_choice": ToolChoice("required"), "max_tokens": 100}, 0),
        ({"reasoning_budget": 10}, 10),
    ],
)
def test_a_budget_closes_reasoning_in_time_for_the_call(reasoner, fields, most):
    cue = reasoner.format.reasoning[1].partition(reasoner.format.reasoning[1].strip())[0]
    wishes = [thinking(reasoner, " so" * n) + spell(reasoner, PARIS) for n in [300, *range(24)]]
    wishes += [wish.replace(cue + "<", "<", 1) for wish in wishes]
    wishes += [wish.replace("\n", "", 1) for wish in wishes]
    wishes.sort(key=len, reverse=True)
    reply = reply_of(reasoner, wishes, [WEATHER], thinking=True, **fields)
    assert (len(reply.message.tool_calls), reply.finish_reason) == (1, "tool_calls")
    assert most - 4 <= reply.message.reasoning.count("so") <= most
