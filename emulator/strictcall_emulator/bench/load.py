"""Keeps a number of clients busy, and times their turns.

The load shares the machine with the servers, so it does as little as it can on the clock: requests
are encoded before, and replies are read after. Unlike the waves of `strictcall bench speed`, it
never lets up, so that it measures a steady state. Turns repeat, so strictcall's caches of masks and
of tokenised text are warm, as they are late in a conversation.
"""

from __future__ import annotations

import asyncio
import json
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count

import aiohttp

from strictcall_bench.errors import BenchError
from strictcall_bench.speed.exchange import STREAMED, Exchange
from strictcall_emulator.bench.workloads import Replay
from strictcall_emulator.servers import NAME

_PATH = "/v1/chat/completions"
_PROMPT_TOLERANCE = 0.02  # servers may order a tool's keys differently
_WARMING_CLIENTS = 8


@dataclass(frozen=True)
class Replayed(Exchange):
    replay: Replay

    def check(self) -> None:
        """A server that wrote something else than the recorded reply has not done the work."""
        turn, prompt = self.replay.turn, self.usage["prompt_tokens"]
        got = self.usage["completion_tokens"], len({call["index"] for call in self.calls})
        if got != (wanted := (len(turn.tokens), self.replay.calls)):
            raise BenchError(f"a reply's tokens and calls were {got}, in place of {wanted}")
        if abs(prompt / len(turn.job.ids) - 1) > _PROMPT_TOLERANCE:
            raise BenchError(f"a prompt had {prompt} tokens, in place of {len(turn.job.ids)}")


class Load:
    """Its clients take the turns in order, and start again when those run out."""

    def __init__(self, url: str, replays: Sequence[Replay], temperature: float) -> None:
        self._url, self._replays = url, replays
        common = {"model": NAME, "temperature": temperature, **STREAMED}
        self._open_bodies = [json.dumps(one.request | common)[:-1].encode() for one in replays]

    async def warm_up(self) -> None:
        """Sends each turn once, which caches its prompt and compiles its grammar."""
        numbers = iter(range(len(self._replays)))

        async def client(http: aiohttp.ClientSession) -> None:
            for number in numbers:
                await self._exchange(http, number, None)

        async with self._http() as http:
            await asyncio.gather(*(client(http) for _ in range(_WARMING_CLIENTS)))

    async def run(
        self, clients: int, timed: range, is_cold: bool, on_edge: Callable[[], None]
    ) -> list[Replayed]:
        """The turns before and after `timed` keep the load steady. `on_edge` is called when the
        first timed turn begins, and when the last has ended."""
        numbers, done, is_over = count(), dict[int, Replayed](), asyncio.Event()

        async def client(http: aiohttp.ClientSession) -> None:
            for number in numbers:
                if number == timed.start:
                    on_edge()
                salt = secrets.token_hex(8) if is_cold else None
                exchange = await self._exchange(http, number, salt)
                if number in timed:
                    done[number] = exchange
                    if len(done) == len(timed):
                        on_edge()
                        is_over.set()

        try:
            async with self._http() as http, asyncio.TaskGroup() as group:
                tasks = [group.create_task(client(http)) for _ in range(clients)]
                await is_over.wait()
                for task in tasks:
                    task.cancel()
        except* (BenchError, aiohttp.ClientError) as errors:
            raise BenchError(f"a request failed: {errors.exceptions[0]}") from None
        return [done[number] for number in timed]

    async def _exchange(
        self, http: aiohttp.ClientSession, number: int, salt: str | None
    ) -> Replayed:
        """Both servers send their first chunk when the first token exists."""
        number %= len(self._replays)
        body = b'%s, "cache_salt": %s}' % (self._open_bodies[number], json.dumps(salt).encode())
        start = time.perf_counter()
        async with http.post(_PATH, data=body) as response:
            if not response.ok:
                raise BenchError(f"it answered {response.status}: {await response.text()}")
            while (first := await response.content.readline()) and not first.startswith(b"data"):
                pass
            first_token = time.perf_counter() - start
            stream = first + await response.content.read()
        return Replayed(first_token, time.perf_counter() - start, stream, self._replays[number])

    def _http(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            self._url,
            connector=aiohttp.TCPConnector(limit=0),
            headers={"Content-Type": "application/json"},
            timeout=aiohttp.ClientTimeout(sock_read=600),
        )
