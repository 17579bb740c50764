"""In every family, a value that the schema forbids is respelled, corrected or declined."""

import json
from dataclasses import replace

import pytest

from strictcall import Reply, Sampling, ToolChoice
from strictcall.events import TextDelta
from strictcall_grammars.spec import FullMask
from tests.support.families import model_of
from tests.support.replies import holds_one_call, say, spell
from tests.support.tools import INTEGER, SAVE, STRING, schema_of, tool
from tests.support.wishes import (
    OneReply,
    calls_of,
    conversation_of,
    eager_calls_of,
    events_from,
    events_of,
    reply_of,
    streamed_calls,
)

ASKED = "Send 9.99 in euros for the rent, by Friday."
PAY = tool(
    "send_money",
    {
        "memo": STRING,
        "amount": {"type": "number", "minimum": 10},
        "currency": {"enum": ["eur", "usd"]},
        "page_size": INTEGER | {"maximum": 50},
    },
    ["memo"],
)
NO = '"none"'
# For long matrices: JSON in an object, in a list and after a name, and two kinds of tags.
KINDS = ["generic", "mistral-nemo", "kimi-k2", "glm-4.7", "minimax-m2"]


def pay(name="send_money", **values):
    return name, {"memo": "rent"} | values


GOOD, TOO_LITTLE, CAPITALS = pay(currency="eur"), pay(amount=9.99), pay(currency="EUR")
NOTE = ("save", {"text": "paid"})


@pytest.fixture(params=KINDS)
def kind(request):
    return model_of(request.param)


@pytest.fixture
def parallel(model):
    if holds_one_call(model):
        pytest.skip("its reply holds one call")
    return model


def text_of(model, wish):
    """Of a call, a list of calls, or an answer."""
    if isinstance(wish, str):
        return say(model, wish)
    return spell(model, *(wish if isinstance(wish, list) else [wish]))


def events(model, *wishes, asides=(NO,), **fields):
    wishes, asides = ([text_of(model, wish) for wish in some] for some in (wishes, asides))
    fields = {"tools": [PAY, SAVE], "asked": ASKED, "thinking": False} | fields
    return events_of(model, wishes, asides=asides, **fields)


def reply(*wishes, **fields):
    return Reply.from_events(events(*wishes, **fields))


def report(reply):
    return [(c.pointer, c.keyword, c.wanted, c.outcome, c.delivered) for c in reply.conflicts]


def assert_declined(reply, *words, is_refusal=False):
    said, other = reply.message.content, reply.refusal
    said, other = (other, said) if is_refusal else (said, other)
    assert not (reply.message.tool_calls or other)
    assert reply.finish_reason == ("refusal" if is_refusal else "stop")
    assert all(word in said for word in words)
    assert {conflict.call_id for conflict in reply.conflicts} == {None}


def test_the_users_value_is_declined(model):
    declined = reply(model, TOO_LITTLE, pay(amount=9.99e3))
    assert_declined(declined, "9.99", "minimum of 10")
    assert report(declined) == [("/amount", "minimum", 9.99, "declined", None)]


def test_another_spelling_of_a_value_is_respelled(model):
    respelled = reply(model, CAPITALS)
    assert calls_of(respelled) == [GOOD]
    assert report(respelled) == [("/currency", "enum", "EUR", "respelled", "eur")]
    assert respelled.conflicts[0].call_id == respelled.message.tool_calls[0].id


def test_the_models_own_value_is_corrected_and_nothing_else_changes(model):
    corrected = reply(model, pay(page_size=100), asides=[pay(memo="other", page_size=50)])
    assert calls_of(corrected) == [pay(page_size=50)]
    assert report(corrected) == [("/page_size", "maximum", 100, "corrected", 50)]


def test_the_model_may_decline_to_correct_it(kind):
    assert_declined(reply(kind, pay(page_size=100), asides=["I can't."]), "100", "maximum of 50")


def test_a_model_that_declines_at_length_does_not_use_up_the_reply(model):
    words = "I am sorry, but I can't. " * 400
    declined = reply(model, pay(page_size=100), asides=[words], max_tokens=1500)
    assert_declined(declined, "100", "maximum of 50")


def test_another_name_for_a_member_is_corrected_only_if_the_model_says_so(model):
    corrected = reply(model, pay(currency="euros"), asides=['"eur"'])
    assert calls_of(corrected) == [GOOD]
    assert report(corrected) == [("/currency", "enum", "euros", "corrected", "eur")]
    assert_declined(reply(model, pay(currency="euros")), '"euros"', '"eur", "usd"')


def test_nearest_leaves_a_value_to_the_mask_and_reports_it(model):
    bent = reply(model, pay(currency="yen"), GOOD, on_conflict="nearest")
    assert calls_of(bent) == [GOOD]
    assert report(bent) == [("/currency", "enum", "yen", "nearest", "eur")]
    assert bent.usage.completion_tokens == reply(model, GOOD).usage.completion_tokens


@pytest.mark.parametrize(
    ("name", "outcome", "fields"),
    [
        ("sendMoney", "respelled", {}),
        ("send_mny", "corrected", {"asides": ['"send_money"']}),
        ("send_cash", "nearest", {"on_conflict": "nearest"}),
        ("erase", "declined", {}),
    ],
)
def test_a_tools_name(model, name, outcome, fields):
    # Llama's call has no marker, so one with an unknown name can be told only where one must come.
    is_required = not model.format.has_marker
    choice = ToolChoice("required" if is_required else "auto")
    got = reply(model, pay(name), pay(), tool_choice=choice, **fields)
    if outcome == "declined":
        assert_declined(got, name, "send_money", is_refusal=is_required)
    else:
        assert calls_of(got) == [pay()]
    assert report(got) == [
        ("", "name", name, outcome, None if outcome == "declined" else "send_money")
    ]


@pytest.mark.parametrize(
    ("invented", "outcome", "delivered", "fields"),
    [
        ({"Currency": "eur"}, "respelled", GOOD, {}),
        ({"money": "eur"}, "corrected", GOOD, {"asides": [GOOD]}),
        ({"due": "Friday"}, "nearest", pay(amount=10), {"on_conflict": "nearest"}),
        ({"due": "Friday"}, "declined", None, {"asides": [pay()]}),
    ],
    ids=["respelled", "corrected", "nearest", "declined"],
)
def test_an_invented_key(model, invented, outcome, delivered, fields):
    got = reply(model, pay(**invented), pay(amount=10), **fields)
    if delivered:
        assert calls_of(got) == [delivered]
    else:
        assert_declined(got, "Friday", "due")
    ((key, value),) = invented.items()
    assert [row[:4] for row in report(got)] == [(f"/{key}", "additionalProperties", value, outcome)]


@pytest.mark.parametrize("names", [None, ["send_money"]], ids=["required", "named"])
def test_where_a_call_must_come_a_decline_is_a_refusal(model, names):
    choice = ToolChoice("required", names)
    assert_declined(reply(model, TOO_LITTLE, tool_choice=choice), "9.99", is_refusal=True)
    assert calls_of(reply(model, CAPITALS, tool_choice=choice)) == [GOOD]


def test_a_named_tool_is_called_whichever_the_model_wants(model):
    forced = reply(model, NOTE, pay("send"), GOOD, tool_choice=ToolChoice("required", [GOOD[0]]))
    assert (calls_of(forced), report(forced)) == ([GOOD], [])


def answer(model, schema, *values, **fields):
    return reply(model, *map(json.dumps, values), tools=(), answer_schema=schema, **fields)


def test_a_json_answer_has_the_same_outcomes(model):
    schema = schema_of([PAY], "send_money")
    assert_declined(answer(model, schema, TOO_LITTLE[1]), "9.99", is_refusal=True)
    for wanted, outcome, fields in [
        ("EUR", "respelled", {}),
        ("euros", "corrected", {"asides": ['"eur"']}),
        ("euros", "nearest", {"on_conflict": "nearest"}),
    ]:
        got = answer(model, schema, pay(currency=wanted)[1], GOOD[1], **fields)
        assert (json.loads(got.message.content), got.finish_reason) == (GOOD[1], "stop")
        assert report(got) == [("/currency", "enum", wanted, outcome, "eur")]


@pytest.mark.parametrize("name", ["generic", "gpt-oss"])
@pytest.mark.parametrize(
    ("schema", "wanted", "delivered"),
    [
        ({"type": "number", "minimum": 10}, 9.99, None),
        ({"type": "number", "maximum": 5}, 9.99, None),
        ({"type": "integer"}, 9.99, None),
        ({"type": "string", "maxLength": 3}, "Friday", None),
        ({"enum": ["Monday", "Fri"]}, "Friday", None),
        ({"enum": ["monday", "friday"]}, "Friday", "friday"),
        ({"type": "array", "maxItems": 1}, ["rent", "Friday"], None),
    ],
    ids=str,
)
def test_an_answer_that_is_no_object(name, schema, wanted, delivered):
    got = answer(model_of(name), schema, wanted)
    if delivered:
        assert json.loads(got.message.content) == delivered
    else:
        assert_declined(got, json.dumps(wanted), is_refusal=True)
    assert [(conflict.pointer, conflict.wanted) for conflict in got.conflicts] == [("", wanted)]


def among(call, place):
    others = [NOTE, pay(amount=20)]
    return [*others[:place], call, *others[place:]]


@pytest.mark.parametrize("place", range(3))
def test_the_calls_around_a_respelled_one_arrive(parallel, place):
    respelled = reply(parallel, among(CAPITALS, place))
    assert calls_of(respelled) == among(GOOD, place)
    assert [one.call_id for one in respelled.conflicts] == [respelled.message.tool_calls[place].id]


@pytest.mark.parametrize("place", range(3))
def test_the_calls_around_a_declined_one_are_withheld(parallel, place):
    heard = events(parallel, among(TOO_LITTLE, place))
    assert_declined(Reply.from_events(heard), "9.99")
    withheld = [(call.name, json.loads(call.arguments)) for call in heard[-1].withheld]
    assert withheld == among(TOO_LITTLE, place)[: place + 1]


def test_nearest_reports_on_each_call_that_it_bends(parallel):
    euros, dollars = pay(currency="euros"), pay(currency="usdollars")
    meant = [GOOD, NOTE, pay(currency="usd")]
    wishes = [[euros, NOTE, dollars], [GOOD, NOTE, dollars], meant]
    bent = reply(parallel, *wishes, on_conflict="nearest")
    assert calls_of(bent) == meant
    assert [one.call_id for one in bent.conflicts] == [c.id for c in bent.message.tool_calls[::2]]


def test_a_value_that_breaks_off_is_not_left_to_the_mask():
    model = model_of("minimax-m2")
    wish = spell(model, pay(currency="euros@")).partition("@")[0]
    declined = reply_of(model, [wish, spell(model, GOOD)], [PAY], thinking=False)
    assert_declined(declined, '"euros"')


def test_without_parallel_calls_a_respelled_one_is_the_only_one(kind):
    got = reply(kind, [CAPITALS, NOTE], CAPITALS, tool_choice=ToolChoice(parallel=False))
    assert calls_of(got) == [GOOD]


def test_text_around_a_respelled_call_is_kept():
    model = model_of("glm-4.7")
    wish = f"On it.\n{spell(model, CAPITALS)}\nDone."
    message = reply_of(model, [wish], [PAY], thinking=False).message
    assert (message.content.split(), len(message.tool_calls)) == (["On", "it.", "Done."], 1)


def with_full_mask(job):
    return replace(job, start=replace(job.start, full_mask=FullMask.REPLY))


@pytest.mark.parametrize("mode", ["auto", "required", "answer", "text"])
def test_a_reply_with_no_conflict_takes_the_same_passes_as_under_the_full_mask(model, mode):
    call = pay(memo="a <b>\n北京</b>", amount=12.5, currency="eur")
    fields, wish = {
        "auto": ({}, call if holds_one_call(model) else [call, NOTE]),
        "required": ({"tool_choice": ToolChoice("required")}, call),
        "answer": ({"answer_schema": schema_of([PAY], call[0])}, json.dumps(call[1])),
        "text": ({}, "Sent."),
    }[mode]
    conversation = conversation_of([PAY, SAVE], ASKED, thinking=False, **fields)
    now, full = (OneReply(model, [text_of(model, wish)]) for _ in range(2))
    finish = events_from(model, now, conversation)[-1]
    assert finish == events_from(model, full, conversation, with_full_mask)[-1]
    assert (now.outputs, len(now.jobs)) == (full.outputs, 1)
    assert finish.usage.accepted_drafts or mode == "text"


def test_a_stray_sample_is_just_masked(kind):
    odds = {"5": 0.42, "7": 0.14, "8": 0.14, "9": 0.30}
    tools = [tool("pick", {"n": INTEGER | {"maximum": 7}})]
    wishes = {spell(kind, ("pick", {"n": int(n)})): odd for n, odd in odds.items()}
    picked, strays, usages = [], 0, set()
    for seed in range(200 if kind.format.name == "generic" else 8):
        sampling = Sampling(temperature=1, seed=seed)
        backend = OneReply(kind, wishes)
        conversation = conversation_of(tools, thinking=False, sampling=sampling)
        got = Reply.from_events(events_from(kind, backend, conversation))
        assert not got.conflicts
        picked += [values["n"] for _, values in calls_of(got)]
        strays += len(backend.jobs) > 1
        usages.add(got.usage.completion_tokens)
    assert (bool(strays), len(usages)) == (True, 1)
    if len(picked) == 200:
        # The mask gives it a quarter. Taking the likeliest after a stray would give it 28.
        assert 38 <= picked.count(7) <= 62


@pytest.mark.parametrize("name", ["generic", "minimax-m2"])
@pytest.mark.parametrize(
    ("wishes", "fields"),
    [
        ([CAPITALS], {}),
        ([TOO_LITTLE], {}),
        ([pay(page_size=100)], {"asides": [pay(page_size=50)]}),
        ([pay(currency="euros"), GOOD], {"on_conflict": "nearest"}),
    ],
    ids=["respelled", "declined", "corrected", "nearest"],
)
def test_a_cut_anywhere_gives_no_call_and_keeps_to_max_tokens(name, wishes, fields):
    model = model_of(name)
    whole = reply(model, *wishes, **fields)
    needed = whole.usage.completion_tokens
    for limit in [*range(needed % 3 + 1, needed - 9, 3), *range(needed - 9, needed + 1)]:
        cut = reply(model, *wishes, max_tokens=limit, **fields)
        assert cut.usage.completion_tokens <= limit
        # Once the call is whole, its outcome stands, though the block may not be closed.
        if cut.conflicts:
            assert limit > needed - 9
            assert report(cut) == report(whole)
            assert cut.message.content == whole.message.content
        else:
            assert (cut.finish_reason, cut.usage.completion_tokens) == ("length", limit)
            assert (cut.message.content, cut.message.tool_calls) == ("", ())
    assert cut.finish_reason == whole.finish_reason


def test_an_eager_call_that_is_respelled_is_completed(model):
    heard = events(model, pay(currency="EUR", amount=12), eager=True)
    assert eager_calls_of(heard) == [pay(currency="eur", amount=12)]


@pytest.mark.parametrize(
    ("wishes", "fields", "delivered"),
    [
        ([[CAPITALS, NOTE, CAPITALS]], {}, [GOOD, NOTE, GOOD]),
        ([pay(Currency="eur")], {}, [GOOD]),
        ([pay(amount="12")], {}, [pay(amount=12)]),
        ([pay(amount=None)], {}, [pay()]),
        ([pay(page_size=100)], {"asides": [pay(page_size=50)]}, [pay(page_size=50)]),
        ([pay(currency="euros"), GOOD], {"on_conflict": "nearest"}, [GOOD]),
    ],
    ids=["several", "key", "type", "left out", "corrected", "nearest"],
)
def test_an_eager_calls_deltas_join_to_what_is_delivered(kind, wishes, fields, delivered):
    assert eager_calls_of(events(kind, *wishes, eager=True, **fields)) == delivered


def assert_never_completed(heard):
    assert_declined(Reply.from_events(heard), is_refusal=True)
    (sent,) = streamed_calls(heard).values()
    with pytest.raises(json.JSONDecodeError):
        json.loads(sent)
    return sent


def test_an_eager_call_that_is_declined_is_never_completed(model):
    sent = assert_never_completed(events(model, TOO_LITTLE, eager=True))
    assert sent.startswith('{"memo": "rent')
    assert "9" not in sent


def test_nor_is_one_whose_sent_value_is_taken_back(kind):
    tools = [tool("post", {"title": STRING | {"maxLength": 300}})]
    long, short = ("post", {"title": "word " * 61}), ("post", {"title": "Brief"})
    fields = {"tools": tools, "asides": [short], "asked": "Post something."}
    assert calls_of(reply(kind, long, **fields)) == [short]
    assert "word" in assert_never_completed(events(kind, long, eager=True, **fields))


def test_a_streamed_answer_is_completed_or_refused(model):
    def streamed(values):
        schema = schema_of([PAY], "send_money")
        heard = events(model, json.dumps(values), tools=(), answer_schema=schema, eager=True)
        return [event.text for event in heard if isinstance(event, TextDelta)], heard[-1].reason

    texts, reason = streamed(CAPITALS[1])
    assert (json.loads("".join(texts)), reason, len(texts) > 1) == (GOOD[1], "stop", True)
    texts, reason = streamed(TOO_LITTLE[1])
    assert ("".join(texts), reason) == ('{"memo": "rent"', "refusal")


def test_an_answer_of_the_wrong_shape_is_steered_and_its_values_are_still_watched():
    model, schema = model_of("generic"), schema_of([PAY], "send_money")
    fields = {"asked": ASKED, "answer_schema": schema}
    reply = reply_of(model, ['{"type": "object"}', '{"memo": "rent"}'], **fields)
    assert json.loads(reply.message.content) == {"memo": "rent"}
    assert {(c.pointer, c.outcome) for c in reply.conflicts} == {
        ("/type", "corrected"),
        ("/memo", "corrected"),
    }
    reply = reply_of(model, ['{"amount": 9.99}', '{"amount": 9.99e3, "memo": "rent"}'], **fields)
    assert (reply.finish_reason, reply.message.content) == ("refusal", "")


def test_a_blank_name_is_declined():
    model = model_of("generic")
    reply = reply_of(model, [spell(model, pay(" "))], [PAY], asides=[NO])
    assert [(c.keyword, c.outcome) for c in reply.conflicts] == [("name", "declined")]


def test_an_eager_call_waits_behind_one_that_is_held():
    model = model_of("generic")
    conversation = conversation_of([SAVE, PAY], ASKED)
    tools = [conversation.tools[0], replace(conversation.tools[1], eager=True)]
    events = events_from(
        model, OneReply(model, [spell(model, NOTE, TOO_LITTLE)]), replace(conversation, tools=tools)
    )
    assert Reply.from_events(events).message.tool_calls == ()
    assert streamed_calls(events) == {}


def test_one_call_repeated_among_new_ones_is_no_loop():
    model = model_of("generic")
    calls = [call for n in range(6) for call in (("save", {"text": f"edit {n}"}), GOOD)]
    assert calls_of(reply_of(model, [spell(model, *calls)], [SAVE, PAY], max_tokens=900)) == calls


def test_a_code_is_never_another_name_for_a_code():
    model, zones = model_of("generic"), tool("move", {"zone": {"enum": ["rack-northeast-2"]}})
    wish = spell(model, ("move", {"zone": "rack-north-2"}))
    reply = reply_of(model, [wish], [zones], asked="rack-north-2", asides=['"rack-northeast-2"'])
    assert [conflict.outcome for conflict in reply.conflicts] == ["declined"]


def test_a_correction_brings_no_further_invented_key():
    model = model_of("generic")
    wish, rewritten = spell(model, pay(kind="eur")), spell(model, pay(currency="eur", page_size=9))
    assert calls_of(reply_of(model, [wish], [PAY], asides=[rewritten])) == [pay(currency="eur")]
