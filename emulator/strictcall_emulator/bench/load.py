"""Keeps a number of clients busy, and times their turns.

The load shares the machine with the servers, so it does as little as it can on the clock: requests
are encoded before, and replies are read after.
"""

from __future__ import annotations

import asyncio
import json
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import aiohttp

from strictcall_bench.errors import BenchError
from strictcall_emulator.bench.workloads import Replay
from strictcall_emulator.servers import NAME

_PATH = "/v1/chat/completions"
_PROMPT_TOLERANCE = 0.02  # servers may order a tool's keys differently
_WARMING_CLIENTS = 8


@dataclass(frozen=True)
class Exchange:
    replay: Replay
    first_token: float  # in seconds from its start, as is `seconds`
    seconds: float
    stream: bytes

    def checked_usage(self) -> dict[str, Any]:
        """A server that wrote something else than the recorded reply has not done the work."""
        lines = (line for line in self.stream.splitlines() if line.startswith(b"data: {"))
        chunks = [json.loads(line.removeprefix(b"data: ")) for line in lines]
        if not (usage := chunks[-1].get("usage") if chunks else None):
            raise BenchError(f"a stream ended badly: {self.stream[-300:]!r}")
        deltas = (choice["delta"] for chunk in chunks for choice in chunk["choices"])
        calls = {call["index"] for delta in deltas for call in delta.get("tool_calls") or ()}
        turn, prompt = self.replay.turn, usage["prompt_tokens"]
        got, wanted = (
            (usage["completion_tokens"], len(calls)),
            (len(turn.tokens), self.replay.calls),
        )
        if got != wanted:
            raise BenchError(f"a reply's tokens and calls were {got}, in place of {wanted}")
        if abs(prompt / len(turn.job.ids) - 1) > _PROMPT_TOLERANCE:
            raise BenchError(f"a prompt had {prompt} tokens, in place of {len(turn.job.ids)}")
        return dict(usage)


class Load:
    """Its clients take the turns in order, and start again when those run out."""

    def __init__(self, url: str, replays: Sequence[Replay], temperature: float) -> None:
        self._url, self._replays = url, replays
        streamed = {"stream": True, "stream_options": {"include_usage": True}}
        common = {"model": NAME, "temperature": temperature, **streamed}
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
    ) -> list[Exchange]:
        """The turns before and after `timed` keep the load steady. `on_edge` is called when the
        first timed turn begins, and when the last has ended."""
        numbers, done, is_over = count(), dict[int, Exchange](), asyncio.Event()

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
    ) -> Exchange:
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
        return Exchange(self._replays[number], first_token, time.perf_counter() - start, stream)

    def _http(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            self._url,
            connector=aiohttp.TCPConnector(limit=0),
            headers={"Content-Type": "application/json"},
            timeout=aiohttp.ClientTimeout(sock_read=600),
        )
