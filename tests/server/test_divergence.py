"""Where a prompt diverged from its conversation's last one, on a real chat template."""

import gc
from dataclasses import replace

import pytest

from strictcall import Engine
from strictcall.conversation import Conversation, Message, Tool, ToolCall
from strictcall.server.divergence import DivergenceTracker
from tests.support.wishes import InTurn

FILLER = " and so on" * 40
TOOLS = [Tool("read", f"Reads{FILLER}"), Tool("write", f"Writes{FILLER}")]
RULES = Message("system", f"Be brief{FILLER}")


def history(steps, name="a"):
    messages = [RULES, Message("user", f"Task {name}{FILLER}")]
    for step in range(steps):
        call = ToolCall(f"{name}{step}", "read", "{}")
        messages.append(Message("assistant", tool_calls=[call], reasoning=f"Hm{FILLER}"))
        messages.append(Message("tool", f"Result {step}{FILLER}", tool_call_id=call.id))
    return messages


def edited(messages, index, **fields):
    return [replace(one, **fields) if at == index else one for at, one in enumerate(messages)]


def truly_lost(last, new):
    pairs = enumerate(zip(last.prompt.ids, new.prompt.ids, strict=False))
    return len(last.prompt.ids) - next(at for at, (a, b) in pairs if a != b)


@pytest.fixture(scope="module")
def engine(qwen):
    with Engine(qwen, InTurn(qwen, 1 << 16)) as running:
        yield running


@pytest.fixture
def send(engine):
    async def sent(messages, key="k", tools=TOOLS, cached=0, **fields):
        sent.jobs.append(await engine.prepare(Conversation(messages, tools, **fields)))
        return sent.divergences.follow(key, sent.jobs[-1], cached)

    sent.engine, sent.divergences, sent.jobs = engine, DivergenceTracker(), []
    return sent


async def test_conversations_that_only_grow_never_part(send):
    assert [await send(history(0, name)) for name in "ab"] == [None, None]
    for steps in (1, 2, 2, 5):
        assert [await send(history(steps, name)) for name in "ab"] == [("none", None, 0)] * 2


@pytest.mark.parametrize(
    ("messages", "fields", "part", "number"),
    [
        (history(4), {"tools": [*TOOLS, Tool("new")]}, "tools", None),
        (history(4), {"answer_schema": {"type": "object"}}, "settings", None),
        (edited(history(4), 0, content="It is noon."), {}, "system", 1),
        (edited(history(4), 1, content="Another task"), {}, "user_message", 2),
        (edited(history(4), 3, content="(cleared)"), {}, "tool_result", 4),
        (edited(history(4), 7, content="(cleared)"), {}, "tool_result", 8),
        (edited(history(4), 6, reasoning=""), {}, "assistant_message", 7),
        (history(4)[:2] + history(4)[4:], {}, "assistant_message", 3),
        # Qwen's template drops the reasoning that came before the newest question.
        (
            [*history(3), Message("assistant", "Done."), Message("user", "Why?")],
            {},
            "template",
            None,
        ),
    ],
)
async def test_the_part_that_changed_is_named(send, messages, fields, part, number):
    await send(history(3))
    divergence = await send(messages, **fields)
    assert (divergence.part, divergence.message) == (part, number)
    assert 0 <= divergence.lost_tokens - truly_lost(*send.jobs) < 64


async def test_a_change_that_leaves_the_tokens_alone_is_no_divergence(send):
    await send(history(3))
    renamed = edited(history(4), 2, tool_calls=[ToolCall("x", "read", "{}")])
    assert (await send(edited(renamed, 3, tool_call_id="x"))).part == "none"


@pytest.mark.parametrize(
    ("messages", "cached", "part"),
    [
        (history(13), 10**6, "none"),
        (history(13), 0, "template"),
        (edited(history(13), 21, content="(cleared)"), 10**6, "tool_result"),
    ],
)
async def test_old_tokens_are_skipped_only_if_the_request_and_the_cache_vouch_for_them(
    send, messages, cached, part
):
    await send(history(12))
    job = await send.engine.prepare(Conversation(messages, TOOLS))
    job.prompt.ids[0] += 1  # as if the template wrote the date
    divergence = send.divergences.follow("k", job, cached)
    lost = 0 if part == "none" else len(send.jobs[0].prompt.ids)
    assert (divergence.part, divergence.lost_tokens) == (part, lost)


async def test_skipped_tokens_still_place_a_later_divergence(send):
    for steps in (10, 11, 12):
        await send(history(steps), cached=10**6)
    divergence = await send(edited(history(13), 5, content="(cleared)"))
    assert 0 <= divergence.lost_tokens - truly_lost(*send.jobs[-2:]) < 64


async def test_questions_after_the_same_examples_are_not_one_conversation(send):
    examples = [RULES, Message("user", "2 + 2"), Message("assistant", "4")]
    for question in ("3 + 3", "4 + 4"):
        assert await send([*examples, Message("user", question + FILLER)]) is None


async def test_a_conversation_is_not_taken_for_one_that_ends_in_the_same_words(send):
    agreed = [Message("assistant", "Shall I?"), Message("user", "Yes")]
    own = [replace(one, reasoning="") for one in history(2, "a")]
    await send(own)
    await send([*history(2, "b"), *agreed])
    assert (await send([*own, *agreed])).part == "none"


async def test_keys_and_salts_are_apart(send):
    await send(history(1))
    assert await send(history(2), key="other") is None
    assert await send(history(2), cache_salt="other") is None
    assert await send(history(2))


async def test_a_key_forgets_only_its_own_and_a_long_conversation_takes_one_place(
    send, monkeypatch
):
    monkeypatch.setattr("strictcall.server.divergence.BYTES_A_KEY", 6000)
    await send(history(1, "idle"))
    await send(history(1), key="other")
    for steps in range(12):
        await send(history(steps))
    assert await send(history(2, "idle"))
    for name in "bcdefgh":
        await send(history(1, name))
    assert await send(history(3, "idle")) is None
    assert await send(history(2), key="other")


async def test_no_text_is_kept(send):
    await send(history(3))
    (record,) = {id(one): one for one in send.divergences._records["k"].values()}.values()
    kinds = {type(one).__name__ for one in gc.get_referents(record, record.request)}
    assert kinds <= {"int", "array", "frozenset", "type", "_Request"}
