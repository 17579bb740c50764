"""One key may use all of an idle server, and can neither lock another out nor learn of it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from strictcall.backends.embedded.turns import Turns
from strictcall.errors import OverloadedError
from strictcall.server.slots import Slots
from tests.support.live import key, live, until
from tests.support.tools import tool

TRANSFER = tool("transfer", {"amount": {"type": "number", "minimum": 10}})
TOO_LITTLE = ("transfer", {"amount": 9.99})


def backlog(server, pool, count):
    """Of the key `test`, held back until `running` is set."""
    server.backend.running.clear()
    total = server.metric("strictcall_queued_requests") + count
    body = {"prompt": [f"Story {n}" for n in range(count)], "max_tokens": 5}
    reply = pool.submit(server.http.post, "/v1/completions", json=body)
    until(lambda: server.metric("strictcall_queued_requests") == total)
    return reply


def test_another_key_is_admitted_to_a_full_server_and_goes_ahead_of_the_backlog(smollm2):
    with live(smollm2, max_requests=40) as server, ThreadPoolExecutor() as pool:
        many = backlog(server, pool, 40)
        assert server.chat().status_code == 429
        short = pool.submit(server.chat, "other")
        until(lambda: short.done() or server.metric("strictcall_queued_requests") == 41)
        server.backend.running.set()
        assert (short.result().status_code, many.result().status_code) == (200, 200)
        owners = [job.conversation.owner for job in server.backend.jobs]
        assert owners == ["test", "other", *["test"] * 39]


def test_a_requests_choices_begin_in_separate_turns_of_the_event_loop(smollm2):
    with live(smollm2) as server:
        generate, marks = server.backend.generate, []

        def marking(job):
            marks.append("job")
            asyncio.get_running_loop().call_soon(marks.append, "others")
            return generate(job)

        server.backend.generate = marking
        assert server.chat(n=5).is_success
        assert marks == ["job", "others"] * 5


def test_a_full_server_admits_no_more_than_a_keys_share():
    slots = Slots(most=12, keys=3)
    with slots.taken("a", 12), slots.taken("b", 4), slots.taken("c", 1):
        for name, count in ("a", 1), ("b", 1), ("c", 4):
            with pytest.raises(OverloadedError), slots.taken(name, count):
                pass
    with slots.taken("b", 12):
        assert slots.open == 12


def test_a_continuation_goes_ahead_of_its_keys_backlog_and_a_lone_key_has_no_owner(smollm2):
    with live(smollm2, keys=[key("test")]) as server, ThreadPoolExecutor() as pool:
        begun, begin = [], server.backend.begin
        server.backend.begin = lambda job: begun.append(job) or begin(job)
        server.wants(TOO_LITTLE)
        server.backend.running.clear()
        faulty = pool.submit(server.chat, tools=[TRANSFER], on_conflict="decline")
        until(lambda: begun)
        many = backlog(server, pool, 20)
        server.backend.running.set()
        assert faulty.result().json()["choices"][0]["conflicts"] and many.result().is_success
        later = [place for place, job in enumerate(begun) if job.continues_reply]
        assert later and later[-1] < 20
        assert {job.conversation.owner for job in begun} == {None}


async def test_a_job_that_leaves_the_queue_never_keeps_the_turn():
    turns, ran = Turns(), []

    async def run(name):
        async with turns.taken(name, is_urgent=False):
            ran.append(name)

    async with turns.taken("first", is_urgent=False):
        early, late, last = (asyncio.create_task(run(name)) for name in "abc")
        await asyncio.sleep(0)
        early.cancel()
    late.cancel()  # as its turn comes
    await asyncio.wait_for(last, 60)
    await asyncio.wait_for(run("d"), 60)
    assert ran == ["c", "d"]
