"""Names in any script, prefilled replies and answers with a grammar, in every format."""

from dataclasses import replace

import pytest

from strictcall import Conversation, Message
from strictcall.conversation import InputGrammar
from strictcall.model.prompt import Prompter
from strictcall_grammars.spec import Reasoning
from tests.support.families import model_of
from tests.support.replies import say, spell, think
from tests.support.tools import INTEGER, NOW, tool
from tests.support.wishes import calls_of, reply_of

NAME = "मौसम Tool[Item] $name~!"
TOOLS = [tool(name, {"n": INTEGER}) for name in (NAME, "मौसम")]
YES_OR_NO = InputGrammar("choice", '["yes", "no"]')


def prompt_of(model, **fields):
    conversation, prompter = Conversation([Message("user", "Hi")], **fields), Prompter(model)
    prompt = prompter.encode(prompter.render(conversation), conversation)
    return model.tokenizer.decode(prompt.ids), prompt


def test_a_name_may_have_any_script_and_spaces(model):
    call = (NAME, {"n": 1})
    for fields in ({}, {"constrain": False}):
        reply = reply_of(model, [spell(model, call)], TOOLS, thinking=False, **fields)
        assert calls_of(reply) == [call]


def test_an_unmasked_continuation_reads_such_a_name(model):
    wish = spell(model, (NAME, {"n": "1" if model.format.has_json_arguments else "+1"}))
    reply = reply_of(model, [wish], TOOLS, thinking=False)
    assert {conflict.tool for conflict in reply.conflicts} == {NAME}


def test_a_prefill_ends_the_prompt_and_the_reply_goes_on(model):
    text, prompt = prompt_of(model, prefill="It is")
    assert text.endswith(say(model, "It is"))
    assert prompt.reasoning is Reasoning.OFF
    for tools in ([], [NOW]):
        assert reply_of(model, [" late."], tools, prefill="It is").message.content == " late."


def test_a_prefill_spells_no_control_token(model):
    reserved = model.vocabulary.reserved
    plain, hostile = (
        prompt_of(model, prefill=text)[1].ids for text in ("a", "a" + "".join(reserved))
    )
    assert [t for t in plain if t in reserved.values()] == [
        t for t in hostile if t in reserved.values()
    ]


@pytest.mark.parametrize("name", ["qwen", "qwen-xml", "gpt-oss", "glm-4.5", "deepseek-v3.2"])
def test_a_prefill_may_stop_inside_its_reasoning(name):
    model = model_of(name)
    opener, closer = model.format.reasoning
    assert prompt_of(model, prefill="<think>So")[0].endswith(f"{opener.lstrip()}So")
    message = reply_of(model, [f"on.{closer}{say(model, 'Yes.')}"], prefill="<think>So").message
    assert (message.reasoning, message.content) == ("on.", "Yes.")
    closed = prompt_of(model, prefill="<think>So.</think>It")[0]
    assert closed.endswith(f"So.{closer}{say(model, 'It')}")


def test_an_answer_keeps_to_its_grammar_beside_tools(model):
    wishes = [say(model, text) for text in ("maybe", "no")]
    fields = {"answer_grammar": YES_OR_NO, "thinking": False}
    for tools in ([], [NOW]):
        assert reply_of(model, wishes, tools, **fields).message.content == "no"
    assert calls_of(reply_of(model, [spell(model, ("now", {}))], [NOW], **fields)) == [("now", {})]


@pytest.mark.parametrize("name", ["qwen", "gpt-oss", "mistral"])
def test_reasoning_is_free_before_such_an_answer(name):
    model = model_of(name)
    wishes = [think(model, "Hm, maybe.") + say(model, text) for text in ("maybe", "no")]
    message = reply_of(model, wishes, answer_grammar=YES_OR_NO, thinking=True).message
    assert (message.reasoning, message.content) == ("Hm, maybe.", "no")


@pytest.mark.parametrize("name", ["qwen", "glm-4.5", "deepseek-v3.1", "minimax-m2"])
def test_with_no_tools_a_calls_markup_is_text_after_reasoning_too(name):
    model = model_of(name)
    text = spell(model, ("now", {"a": "b"}))
    opened = prompt_of(model, thinking=True)[1].reasoning is Reasoning.OPEN
    thought = think(model, "Hm.").removeprefix(model.format.reasoning[0] * opened)
    assert reply_of(model, [thought + text], thinking=True).message.content == text
    assert reply_of(model, [text], thinking=False).message.content == text


def test_a_requests_own_settings_win_over_the_servers():
    model = replace(model_of("qwen"), template_options={"enable_thinking": False}, max_tokens=3)
    asked = [{}, {"thinking": True}, {"template_options": {"enable_thinking": True}}]
    assert ["</think>" in prompt_of(model, **one)[0] for one in asked] == [True, False, False]
    capped = replace(model, token_cap=4)
    for served, limit, count in [(model, None, 3), (model, 5, 5), (capped, 5, 4)]:
        assert reply_of(served, [" la" * 9], max_tokens=limit).usage.completion_tokens == count
