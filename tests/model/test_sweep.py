"""Every template of `trl` and llama.cpp that defines a call syntax is served in it."""

import json
import pickle

import pytest

from strictcall import Conversation, Message, Tool, ToolCall
from strictcall.model.prompt import Prompter
from strictcall.model.recognition import Origin
from strictcall_grammars.parsing import Text
from tests.support.replies import say, spec_of, spell, unbent
from tests.support.templates import NOT_SERVED, model_named, served_templates
from tests.support.tools import NOW, STRING, tool
from tests.support.wishes import calls_of, reply_of

BOOK = tool(
    "book", {"at": STRING, "for": {"type": "integer", "minimum": 2}, "who": {"type": "array"}}
)
CALL = ("book", {"at": "Chez Léa", "for": 3, "who": ["Bo", {"age": 7}]})
SERVED = served_templates()


def prompt_of(model, messages):
    conversation, prompter = Conversation(messages, [Tool(**BOOK["function"])]), Prompter(model)
    ids = prompter.encode(prompter.render(conversation), conversation).ids
    return b"".join(model.vocabulary.spellings[token] for token in ids).decode()


def call_in_history(model):
    made = Message("assistant", "", [ToolCall("a", CALL[0], json.dumps(CALL[1]))])
    text = prompt_of(
        model, [Message("user", "ASKED"), made, Message("tool", "TOLD", tool_call_id="a")]
    )
    turn = text[text.index("ASKED") : text.index("TOLD")]
    turn = turn[turn.index(model.format.opener or CALL[0]) :]
    stops = [model.vocabulary.spellings[token].decode() for token in model.vocabulary.stop_ids]
    return turn[: min(turn.index(stop) for stop in stops if stop in turn)]


@pytest.mark.parametrize("name", SERVED)
def test_a_call_goes_from_the_history_through_the_masks(name):
    model = model_named(name)
    assert model.template.origin is not Origin.NONE
    assert "book" in prompt_of(model, [Message("user", "ASKED")])
    assert unbent(model, spec_of(model, [BOOK, NOW]), call_in_history(model)) == [CALL]


def test_nine_in_ten_are_served():
    assert len(SERVED) >= 9 * len(NOT_SERVED)


@pytest.mark.parametrize("name", NOT_SERVED)
def test_what_is_listed_as_not_served_gets_the_generic_format(name):
    assert model_named(name).template.origin is Origin.NONE


@pytest.mark.slow
@pytest.mark.parametrize("name", SERVED)
def test_the_engine_serves_text_a_call_and_a_conflict(name):
    model, asked = model_named(name), {"asked": "A table for 1.", "thinking": False}
    assert pickle.loads(pickle.dumps(model.format)) == model.format
    assert unbent(model, spec_of(model, [BOOK]), say(model, "Hello.")) == [Text("Hello.")]
    assert calls_of(reply_of(model, [spell(model, CALL)], [BOOK], **asked)) == [CALL]
    refused = reply_of(model, [spell(model, ("book", CALL[1] | {"for": 1}))], [BOOK], **asked)
    assert not refused.message.tool_calls
    assert "2" in refused.message.content
