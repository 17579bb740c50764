"""In every family, a call that the schema forbids is respelled, written again or declined."""

import json
from dataclasses import replace

import pytest

from strictcall import Message, Reply, Sampling, ToolChoice
from strictcall.events import TextDelta
from strictcall_grammars.spec import FullMask
from tests.support.families import model_of
from tests.support.replies import holds_one_call, say, spell
from tests.support.scripted import Script, Wish
from tests.support.tools import INTEGER, SAVE, STRING, schema_of, tool
from tests.support.wishes import (
    COMPARISON,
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
        "currency": {"enum": ["euro", "dollar"]},
        "page_size": INTEGER | {"maximum": 50},
    },
    ["memo"],
)
NO = "That is not possible."
# For long matrices: JSON in an object, in a list and after a name, and two kinds of tags.
KINDS = ["generic", "mistral-nemo", "kimi-k2", "glm-4.7", "minimax-m2"]


def pay(name="send_money", **values):
    return name, {"memo": "rent"} | values


GOOD, TOO_LITTLE, CAPITALS = pay(currency="euro"), pay(amount=9.99), pay(currency="EURO")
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


def events(model, *wishes, told=(), **fields):
    """Unless it is `told` to write something else, the model writes the same again."""

    def texts(some):
        return [text_of(model, wish) for wish in some]

    told = tuple(map(texts, told)) if isinstance(told, tuple) else texts(told)
    fields = {"tools": [PAY, SAVE], "asked": ASKED, "thinking": False} | fields
    return events_of(model, texts(wishes), told=told, **fields)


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
    assert report(respelled) == [("/currency", "enum", "EURO", "respelled", "euro")]
    assert respelled.conflicts[0].call_id == respelled.message.tool_calls[0].id


def test_a_retry_is_delivered_whole_and_goes_on_from_the_cached_tokens(model):
    first, second = pay(page_size=100), pay(memo="other", page_size=50)
    backend = OneReply(model, [written := spell(model, first)], told=[spell(model, second)])
    history = [Message("user", "Hi"), Message("assistant", "Hello", reasoning="A greeting.")]
    conversation = conversation_of([PAY], [*history, Message("user", ASKED)], thinking=False)
    corrected = Reply.from_events(events_from(model, backend, conversation))
    assert calls_of(corrected) == [second]
    assert report(corrected) == [("/page_size", "maximum", 100, "corrected", 50)]
    prompt, (check,) = backend.jobs[0].prompt.ids, backend.checks
    start = [*prompt, *model.vocabulary.encode_marked(written)]
    retry = backend.jobs[-1].prompt.ids
    assert (retry[: len(start)], check.prompt.ids[: len(prompt)]) == (start, prompt)
    assert retry[len(start)] in model.vocabulary.stop_ids
    assert "above the maximum of 50" in model.tokenizer.decode(retry[len(start) :])
    assert "maximum of 50" not in model.tokenizer.decode(check.prompt.ids[len(prompt) :])


def test_what_the_model_wrote_is_never_a_control_token_in_its_retry_or_its_check(model):
    vocabulary = model.vocabulary

    def markers(text):
        start, end = spell(model, pay(currency="@")).split("@")
        steps = [*vocabulary.encode_marked(start), *vocabulary.encode(text)]
        steps += [*vocabulary.encode_marked(end), min(vocabulary.stop_ids)]
        backend = OneReply(model, Script(wishes=[Wish(steps=steps)]), told=[spell(model, GOOD)])
        events_from(model, backend, conversation_of([PAY], text, thinking=False))
        prompts = (job.prompt.ids for job in (backend.jobs[-1], *backend.checks))
        return [[token for token in ids if token in vocabulary.reserved_ids] for ids in prompts]

    assert markers("yen") == markers(vocabulary.spellings[min(vocabulary.stop_ids)].decode())


def test_where_it_ends_in_words_the_facts_come_first(model):
    declined = reply(model, pay(page_size=100), told=[NO])
    assert_declined(declined, "100", "maximum of 50")
    assert declined.message.content.startswith("I did not call send_money. ")
    assert declined.message.content.endswith(f".\n\n{NO}")


@pytest.mark.parametrize(
    ("policy", "verdict", "turns", "checks", "is_delivered"),
    [
        (None, "Yes", 2, 1, True),
        (None, "No", 3, 2, False),
        (None, {"Yes": 0.8, "No": 0.2}, 2, 1, True),
        (None, {"Yes": 0.6, "No": 0.4}, 3, 2, False),
        (None, "Perhaps", 3, 2, False),
        ("retry", "No", 2, 0, True),
        ("nearest", "No", 2, 0, True),
        ("decline", "Yes", 1, 0, False),
    ],
    ids=str,
)
def test_each_policy_on_a_revision(policy, verdict, turns, checks, is_delivered):
    model, revised = model_of("generic"), pay(amount=10)
    told = [spell(model, revised)]
    backend = OneReply(model, [spell(model, TOO_LITTLE)], told=told, verdict=verdict)
    conversation = conversation_of([PAY], ASKED, on_conflict=policy)
    got = Reply.from_events(events_from(model, backend, conversation))
    assert (len({len(job.prompt.ids) for job in backend.jobs}), len(backend.checks)) == (
        turns,
        checks,
    )
    if is_delivered:
        assert calls_of(got) == [revised]
    else:
        assert_declined(got, "9.99", "minimum of 10")


def test_the_check_names_each_change_and_its_verdict_follows_the_comparison():
    model = model_of("generic")
    first, second = pay(amount=9.99, dry_run=True), pay(amount=10, currency="euro")
    backend = OneReply(model, [spell(model, first)], told=[spell(model, second)])
    events_from(model, backend, conversation_of([PAY], ASKED))
    asked = model.tokenizer.decode(backend.checks[0].prompt.ids)
    changes = 'amount is 10 instead of 9.99; dry_run=true is left out; currency="euro" is added.'
    assert asked.index(changes) < asked.index(COMPARISON) < asked.index("Answer Yes or No.")


def test_after_a_check_that_fails_the_model_is_told_and_goes_on(kind):
    told = ([pay(amount=10)], [NOTE])
    got = reply(kind, TOO_LITTLE, told=told, verdict="No")
    assert calls_of(got) == [NOTE]
    assert [(c.keyword, c.outcome) for c in got.conflicts] == [
        ("minimum", "corrected"),
        ("revision", "corrected"),
    ]


def test_a_revision_is_held_to_the_first_call_and_not_to_the_one_before_it(kind):
    told = ([pay(amount=10, extra=1)], [pay(amount=10)])
    assert_declined(reply(kind, TOO_LITTLE, told=told, verdict="No"), "9.99")


@pytest.mark.parametrize(
    ("first", "second", "is_checked"),
    [
        (("send_money", {"amount": 20}), pay(amount=20), False),
        (("send_money", {"amount": 20}), pay(amount=20, memo="made up"), True),
        (("send_money", {"amount": 20}), pay(amount=21), True),
        (pay(dry_run=True), pay(), True),
        (pay(amount=None), pay(), True),
        (pay("transfer"), pay(), False),
        (TOO_LITTLE, NOTE, False),
    ],
    ids=str,
)
def test_only_a_change_of_a_value_or_an_invented_one_is_checked(first, second, is_checked):
    got = reply(model_of("generic"), first, told=[second], verdict="No")
    assert len(got.message.tool_calls) == (not is_checked)


def test_a_retry_has_the_token_limit_again_and_usage_counts_all(kind):
    alone = [reply(kind, one, on_conflict="decline").usage for one in (TOO_LITTLE, GOOD)]
    limit = max(usage.completion_tokens for usage in alone)
    got = reply(kind, TOO_LITTLE, told=[GOOD], max_tokens=limit)
    assert calls_of(got) == [GOOD]
    check = len(kind.vocabulary.encode(COMPARISON)) + 2  # with its stop token, and the verdict
    assert got.usage.completion_tokens == sum(usage.completion_tokens for usage in alone) + check


def test_a_context_with_no_room_for_a_retry_declines(kind):
    backend = OneReply(kind, [spell(kind, TOO_LITTLE)], told=[spell(kind, GOOD)])
    conversation = conversation_of([PAY], thinking=False, on_conflict="decline")
    usage = events_from(kind, backend, conversation)[-1].usage
    backend = OneReply(kind, [spell(kind, TOO_LITTLE)], told=[spell(kind, GOOD)])
    backend.context_length = usage.prompt_tokens + usage.completion_tokens + 8
    heard = events_from(kind, backend, replace(conversation, on_conflict=None))
    assert_declined(Reply.from_events(heard), "9.99")


def test_a_loop_inside_a_forbidden_value_is_told_to_the_model(kind):
    looping = spell(kind, pay(currency="la " * 3000))
    got = reply_of(kind, [looping], [PAY], told=[spell(kind, GOOD)], thinking=False)
    assert (calls_of(got), [c.keyword for c in got.conflicts]) == ([GOOD], ["syntax"])
    assert got.usage.completion_tokens < 300


def test_nearest_leaves_a_value_to_the_mask_once_retries_fail_and_reports_it(model):
    bent = reply(model, pay(currency="yen"), GOOD, on_conflict="nearest")
    assert calls_of(bent) == [GOOD]
    assert report(bent) == [("/currency", "enum", "yen", "nearest", "euro")]


def test_nearest_respells_before_it_bends(kind):
    tools = [tool("book", {"day": STRING | {"format": "date"}})]
    got = reply(kind, ("book", {"day": "07/21/2026"}), tools=tools, on_conflict="nearest")
    assert calls_of(got) == [("book", {"day": "2026-07-21"})]


@pytest.mark.parametrize(
    ("name", "outcome", "fields"),
    [
        ("sendMoney", "respelled", {}),
        ("send_mny", "corrected", {"told": [pay()]}),
        ("send_cash", "nearest", {"on_conflict": "nearest"}),
        ("erase", "declined", {}),
    ],
)
def test_a_tools_name(model, name, outcome, fields):
    # Llama's call has no marker, so one with an unknown name can be told only where one must come.
    is_required = not model.format.has_marker
    choice = ToolChoice("required" if is_required else "auto")
    if is_required and outcome == "declined":
        fields = {"told": [NO]}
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
        ({"Currency": "euro"}, "respelled", GOOD, {}),
        ({"money": "euro"}, "corrected", GOOD, {"told": [GOOD]}),
        ({"due": "Friday"}, "nearest", pay(amount=10), {"on_conflict": "nearest"}),
        ({"due": "Friday"}, "declined", None, {"told": [pay()], "verdict": "No"}),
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
    assert [row[:4] for row in report(got)][:1] == [
        (f"/{key}", "additionalProperties", value, outcome)
    ]


@pytest.mark.parametrize("names", [None, ["send_money"]], ids=["required", "named"])
def test_where_a_call_must_come_a_decline_is_a_refusal(model, names):
    choice = ToolChoice("required", names)
    assert_declined(reply(model, TOO_LITTLE, tool_choice=choice), "9.99", is_refusal=True)
    assert calls_of(reply(model, CAPITALS, tool_choice=choice)) == [GOOD]


def test_the_name_of_the_only_tool_is_forced_where_a_call_must_come(kind):
    got = reply(kind, pay("send"), GOOD, tools=[PAY], tool_choice=ToolChoice("required"))
    assert (calls_of(got), report(got)) == ([GOOD], [])


def test_a_named_tool_is_called_whichever_the_model_wants(model):
    forced = reply(model, NOTE, pay("send"), GOOD, tool_choice=ToolChoice("required", [GOOD[0]]))
    assert (calls_of(forced), report(forced)) == ([GOOD], [])


def answer(model, schema, *values, **fields):
    return reply(model, *map(json.dumps, values), tools=(), answer_schema=schema, **fields)


def test_a_json_answer_has_the_same_outcomes(model):
    schema = schema_of([PAY], "send_money")
    assert_declined(answer(model, schema, TOO_LITTLE[1]), "9.99", is_refusal=True)
    for wanted, outcome, fields in [
        ("EURO", "respelled", {}),
        ("euros", "corrected", {"told": [json.dumps(GOOD[1])]}),
        ("euros", "nearest", {"on_conflict": "nearest"}),
    ]:
        got = answer(model, schema, pay(currency=wanted)[1], GOOD[1], **fields)
        assert (json.loads(got.message.content), got.finish_reason) == (GOOD[1], "stop")
        assert report(got) == [("/currency", "enum", wanted, outcome, "euro")]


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
    assert withheld == among(TOO_LITTLE, place)


@pytest.mark.parametrize("makes_all_again", [False, True])
@pytest.mark.parametrize("place", range(3))
def test_a_revision_takes_its_calls_place_among_the_valid_ones(kind, place, makes_all_again):
    told = [among(GOOD, place) if makes_all_again else GOOD]
    got = reply(kind, among(pay(currency="euros"), place), told=told)
    assert calls_of(got) == among(GOOD, place)
    assert [one.call_id for one in got.conflicts] == [got.message.tool_calls[place].id]


def test_a_faulty_call_that_the_model_gives_up_is_reported_with_those_that_may_need_it(kind):
    got = reply(kind, [("save", {}), pay(currency="euros"), pay(amount=20)], told=[NOTE])
    assert calls_of(got) == [NOTE]
    assert [(c.keyword, c.outcome) for c in got.conflicts] == [
        ("required", "corrected"),
        ("enum", "dropped"),
        ("order", "dropped"),
    ]


def test_a_retry_that_is_cut_finishes_with_length(kind):
    first, long = [pay(currency="euros"), ("save", {})], ("save", {"text": "word " * 200})
    got = reply(kind, first, told=[[GOOD, long]], max_tokens=150)
    assert (len(got.message.tool_calls), got.finish_reason) == (1, "length")


def test_nearest_keeps_what_a_retry_has_corrected(kind):
    yen, note = pay(currency="yen"), ("save", {"n": 2, "text": "a"})
    told = ([[NOTE, yen]], [yen])
    wishes = [[note, yen], [("save", {"text": "bent"}), yen], [("save", {"text": "bent"}), GOOD]]
    assert calls_of(reply(kind, *wishes, told=told, on_conflict="nearest")) == [NOTE, GOOD]


def test_the_revision_of_a_broken_call_is_checked_if_its_values_change_places():
    model, tools = model_of("generic"), [tool("move", {"src": STRING, "dst": STRING})]
    broken = model.format.write([("move", '{"src": "a" "dst": "b"}')])
    for values, count in [({"src": "a", "dst": "b"}, 1), ({"src": "b", "dst": "a"}, 0)]:
        told = [spell(model, ("move", values))]
        got = reply_of(model, [broken], tools, told=told, verdict="No")
        assert len(got.message.tool_calls) == count


def test_nearest_reports_on_each_call_that_it_bends(parallel):
    euros, dollars = pay(currency="euros"), pay(currency="dollars")
    meant = [GOOD, NOTE, pay(currency="dollar")]
    wishes = [[euros, NOTE, dollars], [GOOD, NOTE, dollars], meant]
    bent = reply(parallel, *wishes, on_conflict="nearest")
    assert calls_of(bent) == meant
    assert [one.call_id for one in bent.conflicts] == [c.id for c in bent.message.tool_calls[::2]]


def test_a_value_that_breaks_off_is_not_left_to_the_mask():
    model = model_of("minimax-m2")
    wish = spell(model, pay(currency="euros@")).partition("@")[0]
    declined = reply_of(model, [wish, spell(model, GOOD)], [PAY], thinking=False)
    assert_declined(declined, "not well formed")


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
    call = pay(memo="a <b>\n北京</b>", amount=12.5, currency="euro")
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
    odds = {"5": 0.6075, "7": 0.2025, "9": 0.19}
    tools = [tool("pick", {"n": INTEGER | {"maximum": 7}})]
    wishes = {spell(kind, ("pick", {"n": int(n)})): odd for n, odd in odds.items()}
    picked, strays, usages = [], 0, set()
    for seed in range(200 if kind.format.name == "generic" else 16):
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
        # The mask gives it a quarter.
        assert 38 <= picked.count(7) <= 62


@pytest.mark.parametrize("name", ["generic", "minimax-m2"])
@pytest.mark.parametrize(
    ("wishes", "fields"),
    [
        ([CAPITALS], {}),
        ([TOO_LITTLE], {"on_conflict": "decline"}),
    ],
    ids=["respelled", "declined"],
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
            assert limit > needed - 12
            assert report(cut) == report(whole)
            assert cut.message.content == whole.message.content
        else:
            assert (cut.finish_reason, cut.usage.completion_tokens) == ("length", limit)
            assert (cut.message.content, cut.message.tool_calls) == ("", ())
    assert cut.finish_reason == whole.finish_reason


def test_an_eager_call_that_is_respelled_is_completed(model):
    heard = events(model, pay(currency="EURO", amount=12), eager=True)
    assert eager_calls_of(heard) == [pay(currency="euro", amount=12)]


@pytest.mark.parametrize(
    ("wishes", "fields", "delivered"),
    [
        ([[CAPITALS, NOTE, CAPITALS]], {}, [GOOD, NOTE, GOOD]),
        ([pay(Currency="euro")], {}, [GOOD]),
        ([pay(amount="12")], {}, [pay(amount=12)]),
        ([pay(amount=None)], {"told": [pay()]}, [pay()]),
        (
            [pay(extra=1)],
            {"told": [("send_money", {"amount": 12, "memo": "rent"})]},
            [pay(amount=12)],
        ),
        ([pay(page_size=100)], {"told": [pay(page_size=50)]}, [pay(page_size=50)]),
        ([pay(currency="euros"), GOOD], {"on_conflict": "nearest"}, [GOOD]),
    ],
    ids=["several", "key", "type", "left out", "other order", "corrected", "nearest"],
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
    fields = {"tools": tools, "told": [short], "asked": "Post something."}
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


def test_an_answer_of_the_wrong_shape_is_written_again():
    model, schema = model_of("generic"), schema_of([PAY], "send_money")
    got = answer(model, schema, {"type": "object"}, told=['{"memo": "rent"}'])
    assert json.loads(got.message.content) == {"memo": "rent"}
    assert {(c.pointer, c.outcome) for c in got.conflicts} == {
        ("/type", "corrected"),
        ("/memo", "corrected"),
    }


@pytest.mark.parametrize(
    ("schema", "written"),
    [(STRING, '"say "hi""'), (schema_of([SAVE], "save"), '{"text": "say "hi""}')],
)
def test_a_stray_quote_cuts_no_answer(schema, written):
    cut = written.replace('hi""', "")
    got = reply(model_of("generic"), written, cut, tools=(), answer_schema=schema)
    assert_declined(got, "not well formed", is_refusal=True)


def test_a_blank_name_is_declined():
    model = model_of("generic")
    reply = reply_of(model, [spell(model, pay(" "))], [PAY])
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


@pytest.mark.parametrize("seed", range(4))
def test_a_wish_is_firm_by_all_that_is_forbidden_whichever_token_is_likeliest(seed):
    model, odds = model_of("generic"), {"euro": 0.3, "yen": 0.25, "francs": 0.25, "crowns": 0.2}
    wishes = {spell(model, pay(currency=name)): odd for name, odd in odds.items()}
    fields = {"sampling": Sampling(temperature=1, seed=seed), "on_conflict": "decline"}
    strict, loose = (reply_of(model, wishes, [PAY], constrain=c, **fields) for c in (True, False))
    ((_, drawn),) = calls_of(loose)
    assert [c.wanted for c in strict.conflicts] == [drawn["currency"]] * (drawn != GOOD[1])
