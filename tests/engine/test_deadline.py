"""One timer cuts a generation, and cancels nothing else."""

import asyncio
from unittest.mock import patch

import pytest

from strictcall import Engine
from strictcall.engine.deadline import Deadline
from tests.support.wishes import OneReply, conversation_of


async def one_and_then_silence():
    yield 1
    await asyncio.Event().wait()


async def turns_of_the_loop():
    for _ in range(3):
        await asyncio.sleep(0)


async def test_a_wait_is_cut_and_leaves_its_task_uncancelled():
    items = one_and_then_silence()
    with Deadline(0) as deadline:
        assert [await deadline.next(items) for _ in range(3)] == [1, None, None]
    assert not asyncio.current_task().cancelling()


async def test_what_the_reader_does_between_items_is_not_cut():
    items = one_and_then_silence()
    with Deadline(0) as deadline:
        assert await deadline.next(items) == 1
        await turns_of_the_loop()
        assert await deadline.next(items) is None


@pytest.mark.parametrize("moment", [None, 0])
async def test_anothers_cancellation_goes_on_even_at_the_deadline(moment):
    async def read():
        items = one_and_then_silence()
        with Deadline(moment) as deadline:
            await deadline.next(items)
            asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
            await deadline.next(items)

    await asyncio.wait([task := asyncio.create_task(read())])
    assert task.cancelled()


async def test_a_reply_sets_one_timer_and_takes_it_back(qwen):
    loop, timers = asyncio.get_running_loop(), []
    call_at, moment = loop.call_at, loop.time() + 1000

    def noting(when, *arguments, **options):
        timers.append(call_at(when, *arguments, **options))
        return timers[-1]

    with Engine(qwen, OneReply(qwen, ["One, two, three, four, five, six."], 0)) as engine:
        job = await engine.prepare(conversation_of())
        with patch.object(loop, "call_at", noting):
            events = [event async for event in engine.run(job, moment)]
    assert len(events) > 10
    assert [timer.cancelled() for timer in timers if timer.when() == moment] == [True]
