"""Keeps a number of requests in flight."""

from __future__ import annotations

import asyncio
import secrets
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import cycle, islice
from typing import NamedTuple

import httpx

from strictcall.conversation import Conversation, Message, Tool
from strictcall_bench.choices import Contender
from strictcall_bench.machine import Memory
from strictcall_bench.speed.cases import CASES, CHATS
from strictcall_bench.speed.clients import Answer, Client, Exchange, Json, exchange

_CALL_TOKENS, _CHAT_TOKENS = 256, 64


class Plan(NamedTuple):
    concurrencies: Sequence[int]
    rounds: int
    limit: int | None
    is_chat_only: bool


class Work(StrEnum):
    CACHED = "cached"
    COLD = "cold"
    CHAT = "chat"


@dataclass
class Load:
    """All rounds of one kind of work at one concurrency."""

    replies: list[tuple[Exchange, Answer]] = field(default_factory=list)
    seconds: float = 0
    drafted: int = 0


class Measurements(NamedTuple):
    loads: Mapping[tuple[Work, int], Load]
    memory: Memory


def _conversation(question: str, tools: Sequence[Tool], max_tokens: int) -> Conversation:
    options = {"enable_thinking": False}
    return Conversation(
        [Message("user", question)], tools, max_tokens=max_tokens, template_options=options
    )


async def measure(
    url: str, contender: Contender, client: Client, plan: Plan
) -> dict[tuple[Work, int], Load]:
    calls = [
        _conversation(question, tools, _CALL_TOKENS) for question, tools in CASES[: plan.limit]
    ]
    chats = [_conversation(question, (), _CHAT_TOKENS) for question in CHATS]
    loads: dict[tuple[Work, int], Load] = {}

    async def send(requests: Sequence[Json], concurrency: int) -> list[Exchange]:
        slots = asyncio.Semaphore(concurrency)

        async def one(request: Json) -> Exchange:
            async with slots:
                return await exchange(http, client.path, request)

        return await asyncio.gather(*map(one, requests))

    async def timed(work: Work, concurrency: int, asked: list[Conversation], salt: str) -> None:
        # A salt for each request keeps them from sharing a prefix in the cache.
        requests = [client.request(c) | {"cache_salt": f"{salt}{n}"} for n, c in enumerate(asked)]
        if work is Work.CHAT:
            await send([request | {"max_tokens": 1} for request in requests], concurrency)
        before, start = await client.drafted(http), time.perf_counter()
        exchanges = await send(requests, concurrency)
        seconds = time.perf_counter() - start
        answers = [client.answer(c, e.chunks) for c, e in zip(asked, exchanges, strict=True)]
        load = loads.setdefault((work, concurrency), Load())
        load.replies += zip(exchanges, answers, strict=True)
        load.seconds += seconds
        load.drafted += await client.drafted(http) - before + sum(a.drafted for a in answers)
        print(f"  {contender}, {concurrency} at a time, {work}: {seconds:.1f} s", file=sys.stderr)

    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    async with httpx.AsyncClient(
        base_url=url, timeout=1800, trust_env=False, limits=limits
    ) as http:
        await send([client.request(calls[0]) | {"max_tokens": 8}], 1)  # first-use costs
        for concurrency in dict.fromkeys(plan.concurrencies):
            whole_waves = -(-len(calls) // concurrency) * concurrency
            asked = list(islice(cycle(calls), whole_waves))
            for _ in range(plan.rounds):
                salt = secrets.token_hex(8)
                for work in () if plan.is_chat_only else (Work.COLD, Work.CACHED):
                    await timed(work, concurrency, asked, salt)
                if contender in (Contender.OURS, Contender.STOCK):
                    talk = list(islice(cycle(chats), max(concurrency, 2)))
                    await timed(Work.CHAT, concurrency, talk, salt)
    return loads
