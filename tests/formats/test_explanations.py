"""In every family, an explanation spells what the model wrote and tells what became of it."""

import asyncio
import random
from dataclasses import replace

import pytest

from strictcall import Engine, Explanation, Reply, Sampling, ToolChoice
from strictcall_grammars.parsing.roles import Roles
from strictcall_grammars.spec import Reasoning
from tests.formats.test_conflicts import ASKED, CAPITALS, KINDS, PAY, TOO_LITTLE, pay, text_of
from tests.support.families import model_of
from tests.support.replies import say, spec_of, spell
from tests.support.tools import SAVE, STRING, tool
from tests.support.wishes import OneReply, conversation_of, events_from

GOOD = pay(amount=25, currency="euro")


@pytest.fixture(params=KINDS)
def kind(request):
    return model_of(request.param)


def explained(model, wishes, told=(), **fields):
    """The reply, which must be the same as without an explanation."""
    fields = {"tools": [PAY, SAVE], "asked": ASKED, "thinking": False} | fields
    replies = []
    for explain in (False, True):
        backend = OneReply(model, wishes, told=[text_of(model, one) for one in told])
        conversation = conversation_of(explain=explain, **fields)
        replies.append(Reply.from_events(events_from(model, backend, conversation)))
    plain, reply = replies
    assert plain.explanation is None
    assert without_ids(reply) == without_ids(plain)
    explanation = reply.explanation
    assert "".join(token.text for token in explanation.tokens) == explanation.output
    assert explanation.passes == sum(bool(output.tokens) for output in backend.outputs)
    assert explanation.prompt == model.tokenizer.decode(backend.jobs[0].prompt.ids)
    assert [one.id for one in explanation.calls] == [one.id for one in reply.message.tool_calls]
    return reply


def without_ids(reply):
    calls = [(call.name, call.arguments) for call in reply.message.tool_calls]
    message, outcomes = (
        replace(reply.message, tool_calls=calls),
        [c.message for c in reply.conflicts],
    )
    return message, outcomes, reply.finish_reason, reply.usage, reply.logprobs


def text(reply, **fields):
    """Of the tokens that have these fields."""
    tokens = reply.explanation.tokens
    return "".join(t.text for t in tokens if all(getattr(t, k) == v for k, v in fields.items()))


def with_stop(model, written):
    return written + model.vocabulary.spellings[min(model.vocabulary.stop_ids)].decode()


def bare(written):
    return "".join(filter(str.isalnum, written))


def test_a_call_has_keys_values_and_markup(model):
    assert_has_roles(model, constrain=True)


def test_so_has_one_that_no_mask_held(kind):
    assert_has_roles(kind, constrain=False)


def assert_has_roles(model, constrain):
    reply = explained(model, [written := spell(model, GOOD)], constrain=constrain)
    assert reply.explanation.output == text(reply, taken_back=False) == with_stop(model, written)
    assert bare(text(reply, role="key")) == "memoamountcurrency"
    assert bare(text(reply, role="value")) == "sendmoneyrent25euro"
    assert not bare(text(reply, role="prose") + text(reply, role="reasoning"))
    (call,) = reply.explanation.calls
    assert (call.name, call.confidence) == ("send_money", pytest.approx(1))
    drafted = sum(token.drafted for token in reply.explanation.tokens)
    assert drafted == reply.usage.accepted_drafts and bool(drafted) == constrain


def test_nested_keys_are_keys_but_not_inside_a_string(kind):
    tools = [tool("put", {"rows": {"type": "array"}, "text": STRING})]
    wish = spell(kind, ("put", {"rows": [{"size": 7}], "text": '{"word": 8}'}))
    reply = explained(kind, [wish], tools=tools)
    assert bare(text(reply, role="key")) == "rowssizetext"
    assert bare(text(reply, role="value")) == "put7word8"


def test_the_python_api_gives_it_whole_and_streamed(qwen):
    conversation = conversation_of([PAY], thinking=False, explain=True)

    async def both(engine):
        return await engine.complete(conversation), [e async for e in engine.stream(conversation)]

    with Engine(qwen, OneReply(qwen, [spell(qwen, GOOD)])) as engine:
        reply, events = asyncio.run(both(engine))
    assert isinstance(reply.explanation, Explanation)
    assert events[-1].explanation.tokens == reply.explanation.tokens


def test_reasoning_and_prose_keep_characters_that_span_tokens(qwen):
    reply = explained(qwen, ["<think>\n想 🦩\n</think>\n\nA 🦩, 𪚥."], thinking=True)
    assert text(reply, role="reasoning").strip() == "想 🦩"
    assert text(reply, role="prose").strip() == "A 🦩, 𪚥."


def test_confidence_is_of_the_name_and_the_values_alone(kind):
    wishes = {spell(kind, pay(amount=25)): 0.7, spell(kind, pay(amount=95)): 0.3}
    (call,) = explained(kind, wishes).explanation.calls
    assert (call.confidence, call.least_certain) == (pytest.approx(0.7, 1e-3), "/amount")
    wishes = {spell(kind, pay(amount=25)): 0.6, spell(kind, pay(currency="euro")): 0.4}
    assert explained(kind, wishes).explanation.calls[0].confidence == pytest.approx(1)


def test_each_of_several_calls_has_its_own_confidence(kind):
    first = ("save", {"text": "paid"})
    wishes = {spell(kind, first, pay(amount=25)): 0.8, spell(kind, first, pay(amount=95)): 0.2}
    calls = explained(kind, wishes).explanation.calls
    assert [call.confidence for call in calls] == pytest.approx([1, 0.8], 1e-3)


def test_a_declined_call_is_shown_whole_and_taken_back_from_its_violation(kind):
    reply = explained(kind, [written := spell(kind, TOO_LITTLE)])
    assert reply.explanation.output == with_stop(kind, written)
    assert "9.99" in text(reply, taken_back=False) and not reply.explanation.calls
    assert text(reply, taken_back=True).startswith(violation := text(reply, departed=True))
    assert violation


def test_a_respelled_call_stands_as_it_was_written(kind):
    reply = explained(kind, [written := spell(kind, CAPITALS, GOOD)])
    assert text(reply, taken_back=False) == with_stop(kind, written)
    assert bare(text(reply, departed=True)).startswith("E")
    assert [call.confidence for call in reply.explanation.calls] == pytest.approx([1, 1])


def test_a_bent_value_shows_what_was_wanted_and_has_no_confidence(kind):
    wishes = [spell(kind, pay(currency="yen")), spell(kind, pay(currency="dollar"))]
    reply = explained(kind, wishes, on_conflict="nearest")
    assert text(reply, taken_back=False) == with_stop(kind, wishes[1])
    assert "yen" in text(reply, taken_back=True, role="value")
    (token,) = (token for token in reply.explanation.tokens if token.wanted)
    assert "dollar".startswith(bare(token.text)) and "yen".startswith(bare(token.wanted))
    (call,) = reply.explanation.calls
    assert (call.confidence, call.least_certain) == (0, "/currency")


def test_a_retry_and_its_check_are_shown(qwen):
    reply = explained(qwen, [spell(qwen, pay(currency="euros"))], told=[GOOD])
    assert [conflict.outcome for conflict in reply.conflicts] == ["corrected"]
    retry, comparison, check = reply.explanation.questions
    assert '"euros" for currency' in retry.prompt and '"euro"' in retry.output
    assert comparison.prompt.startswith(reply.explanation.prompt)
    assert 'currency is "euro" instead of "euros"' in comparison.prompt
    assert check.prompt.startswith(f"{comparison.prompt}They differ.") and check.output == "Yes"


def test_a_bare_call_is_taken_back(qwen):
    as_text, call = '{"name": "save", "arguments": {"text": "a"}}', spell(qwen, GOOD)
    reply = explained(qwen, [as_text, call])
    assert as_text.startswith(text(reply, taken_back=True)) and text(reply, taken_back=True)
    assert text(reply, taken_back=False) == with_stop(qwen, call)


def test_a_call_inside_the_reasoning_has_a_confidence(qwen):
    wishes = {f"<think>\nSo.\n{spell(qwen, pay(amount=n))}": p for n, p in [(25, 0.7), (95, 0.3)]}
    (call,) = explained(qwen, wishes, thinking=True).explanation.calls
    assert call.confidence == pytest.approx(0.7, 1e-3)


def test_a_cut_call_and_a_stop_string_are_in_the_output(qwen):
    reply = explained(qwen, [written := spell(qwen, GOOD)], max_tokens=20)
    assert written.startswith(reply.explanation.output) and len(reply.explanation.tokens) == 20
    assert bare(text(reply, role="value")).startswith("sendmoney")
    reply = explained(qwen, ["One two three"], stop=["two"])
    assert (reply.message.content, reply.explanation.output) == ("One ", "One two")


def test_the_mask_for_markup_leaves_its_trace(qwen):
    reply = explained(qwen, ["Hello", spell(qwen, GOOD)], tool_choice=ToolChoice("required"))
    assert reply.explanation.tokens[0].wanted == "Hello"


def test_a_json_answer_has_keys_and_values(kind):
    schema = {"type": "object", "properties": {"city": STRING}}
    reply = explained(kind, [say(kind, '{"city": "Oslo"}')], tools=[], answer_schema=schema)
    assert (bare(text(reply, role="key")), bare(text(reply, role="value"))) == ("city", "Oslo")


@pytest.mark.parametrize("seed", range(3))
def test_stray_samples_change_nothing_of_a_seeded_reply(qwen, seed):
    odds = {"euro": 0.45, "dollar": 0.4, "yen": 0.15}
    wishes = {
        spell(qwen, pay(currency=a), pay(currency=b, amount=10)): odds[a] * odds[b]
        for a in odds
        for b in odds
    }
    reply = explained(qwen, wishes, sampling=Sampling(temperature=1.5, seed=seed), top_logprobs=2)
    assert text(reply, taken_back=False) in [with_stop(qwen, wish) for wish in wishes]
    assert all(token.taken_back for token in reply.explanation.tokens if token.departed)


def test_a_closing_tag_that_was_put_right_stands_in_place_of_the_flawed_one():
    model = model_of("qwen-coder")
    written = spell(model, GOOD)
    flawed = written.replace("rent\n</parameter>", "rent</parameter>")
    reply = explained(model, [flawed, written])
    assert [call.name for call in reply.message.tool_calls] == ["send_money"]
    assert bare(text(reply, taken_back=False)) == bare(with_stop(model, written))
    assert reply.explanation.calls[0].confidence == pytest.approx(1)


def test_any_damaged_reply_has_roles(model):
    chance, spec = random.Random(0), spec_of(model, [PAY, SAVE])
    nested = ("save", {"text": ["é\\", {"a": None}]})
    tokens = model.vocabulary.encode_marked(f"So {spell(model, GOOD)}{spell(model, nested)}")
    for _ in range(10):
        damaged = [chance.choice(tokens) if chance.random() < 0.05 else one for one in tokens]
        damaged = damaged[: chance.randrange(len(tokens))]
        roles = Roles(damaged, spec, model.vocabulary, Reasoning.OFF, b"")
        calls = {span.call for index in range(len(damaged)) for span in roles.spans_of(index)}
        assert calls <= {None, *range(len(roles.names))}
