"""Keeps a number of requests in flight, and times them."""

from __future__ import annotations

import asyncio
import secrets
import sys
import time
from collections.abc import Sequence

import httpx

from strictcall.model.files import Model
from strictcall_bench.choices import Cache, Contender
from strictcall_bench.speed.clients import exchange
from strictcall_bench.speed.contenders import client
from strictcall_bench.speed.exchange import Exchange, Json
from strictcall_bench.speed.results import Measurement, Round
from strictcall_bench.speed.workloads import Batch, Turn


class Load:
    """The requests to one contender."""

    def __init__(self, url: str, contender: Contender, model: Model) -> None:
        self._url, self._contender, self._client = url, contender, client(contender, model)

    def warm_up(self, turns: Sequence[Turn], concurrency: int) -> None:
        """Timed requests have salts, so they find nothing of these in the cache."""
        asyncio.run(self._untimed([self._client.request(turn) for turn in turns], concurrency))

    def measure(self, batch: Batch, caches: Sequence[Cache]) -> list[Measurement]:
        """Each round sends the batch cold, and then again from the cache."""
        rounds: dict[Cache, list[Round]] = {cache: [] for cache in Cache if cache in caches}
        for _ in range(batch.rounds):
            # A salt for each request keeps them from sharing a prefix in the cache.
            requests = [
                self._client.request(turn) | {"cache_salt": secrets.token_hex(8)}
                for turn in batch.turns
            ]
            if Cache.COLD not in caches:
                prompts = [request | {"max_tokens": 1} for request in requests]
                asyncio.run(self._untimed(prompts, batch.concurrency))
            for cache, timed in rounds.items():
                timed.append(asyncio.run(self._timed(batch, requests)))
                what = f"{self._contender}, {batch.workload}, {batch.concurrency} at a time"
                print(f"  {what}, {cache}: {timed[-1].seconds:.1f} s", file=sys.stderr)
        return [
            Measurement(
                contender=self._contender,
                workload=batch.workload,
                concurrency=batch.concurrency,
                cache=cache,
                digest=batch.digest,
                rounds=timed,
            )
            for cache, timed in rounds.items()
        ]

    async def _untimed(self, requests: Sequence[Json], concurrency: int) -> None:
        async with self._http() as http:
            await self._send(http, requests, concurrency)

    async def _timed(self, batch: Batch, requests: Sequence[Json]) -> Round:
        async with self._http() as http:
            before, start = await self._client.drafted(http), time.perf_counter()
            exchanges = await self._send(http, requests, batch.concurrency)
            seconds = time.perf_counter() - start
            replies = list(map(self._client.reply, batch.turns, exchanges))
            drafted = await self._client.drafted(http) - before + sum(r.drafted for r in replies)
        return Round(seconds=seconds, drafted=drafted, replies=replies)

    async def _send(
        self, http: httpx.AsyncClient, requests: Sequence[Json], concurrency: int
    ) -> list[Exchange]:
        slots = asyncio.Semaphore(concurrency)

        async def one(request: Json) -> Exchange:
            async with slots:
                return await exchange(http, self._client.path, request)

        return await asyncio.gather(*map(one, requests))

    def _http(self) -> httpx.AsyncClient:
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        return httpx.AsyncClient(base_url=self._url, timeout=1800, trust_env=False, limits=limits)
