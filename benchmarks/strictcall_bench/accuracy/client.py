"""Puts cases to an OpenAI-compatible server."""

from __future__ import annotations

import asyncio
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import httpx

from strictcall_bench.accuracy.cases import Case, Json
from strictcall_bench.accuracy.modes import request_for
from strictcall_bench.accuracy.outcomes import outcome_of
from strictcall_bench.accuracy.replies import read_reply
from strictcall_bench.accuracy.results import Outcome, Reply, Results
from strictcall_bench.accuracy.retry import feedback, joined
from strictcall_bench.choices import Mode
from strictcall_bench.errors import BenchError
from strictcall_bench.tables import Progress

PAUSES = (1.0, 4.0)  # before each further attempt, in seconds
_TIMEOUT = httpx.Timeout(900, connect=10)


def _options(url: str, key: str | None) -> dict[str, Any]:
    # No proxy from the environment gets to see the cases.
    return {
        "base_url": url,
        "headers": {"Authorization": f"Bearer {key}"} if key else {},
        "timeout": _TIMEOUT,
        "trust_env": False,
        "verify": ssl.create_default_context(),
    }


def list_models(url: str, key: str | None) -> list[Json]:
    """Also shows at once a wrong URL or key. Empty, for a server with no such list."""
    try:
        with httpx.Client(**_options(url, key)) as client:
            response = client.get("models")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise BenchError(f"can't reach the server: {error or type(error).__name__}") from None
    if response.status_code in (401, 403):
        raise BenchError("the server wants another key. Give --api-key.")
    if response.status_code == 429 or response.is_server_error:
        raise BenchError(f"the server answered {response.status_code}. Try again when it is well.")
    try:
        return [model for model in response.json()["data"] if "id" in model]
    except (ValueError, KeyError, TypeError):
        return []


async def _post(client: httpx.AsyncClient, request: Json) -> httpx.Response:
    for pause in PAUSES:
        try:
            response = await client.post("chat/completions", json=request)
            if response.status_code != 429 and not response.is_server_error:
                return response
        except httpx.TransportError:
            pass
        await asyncio.sleep(pause)
    return await client.post("chat/completions", json=request)


class _RefusedError(Exception):
    """The server answered with an error."""


class _Asker:
    """Puts one case to the server, in one mode after the other."""

    def __init__(self, client: httpx.AsyncClient, results: Results, case: Case) -> None:
        self._client, self._results, self._case = client, results, case
        self._cached: list[object] = []

    async def outcome(self, mode: Mode) -> Outcome:
        try:
            return await self._scored(mode)
        except _RefusedError as error:
            cause = str(error)
        except Exception as error:  # one odd reply or schema must not end a long run
            cause = f"{type(error).__name__}: {error}"[:500]
        return Outcome(case=self._case.id, mode=mode, error=cause)

    async def _scored(self, mode: Mode) -> Outcome:
        case = self._case
        reply: Reply
        if mode is Mode.RETRY and self._results.is_done(case, Mode.UNCONSTRAINED):
            reply = self._results.outcomes[case.id, Mode.UNCONSTRAINED]  # the very same request
        else:
            reply = await self._ask(mode, [])
        if mode is Mode.RETRY and (messages := feedback(case, reply)):
            second = await self._ask(mode, messages)
            return outcome_of(case, mode, joined(case, reply, second), first=reply)
        return outcome_of(case, mode, reply)

    async def _ask(self, mode: Mode, further: list[Json]) -> Reply:
        request = request_for(self._case, mode, self._results.header.settings)
        await self._warm(request)
        response = await _post(self._client, request | {"messages": request["messages"] + further})
        if not response.is_success:
            raise _RefusedError(f"HTTP {response.status_code}: {response.text[:500]}")
        return read_reply(response.json(), mode, response.elapsed.total_seconds())

    async def _warm(self, request: Json) -> None:
        """An untimed request for one token, so that no mode alone pays for reading the prompt."""
        prompt = [request["messages"]]
        if not self._results.header.settings.is_strictcall:
            prompt.append(request.get("tools"))  # others may write the flag 'strict' into it
        if prompt not in self._cached:
            self._cached.append(prompt)
            limit = "max_completion_tokens" if "max_completion_tokens" in request else "max_tokens"
            with suppress(httpx.HTTPError):  # the timed request will report it
                await self._client.post("chat/completions", json=request | {limit: 1})


async def ask_all(
    url: str, key: str | None, results: Results, add: Callable[[Outcome], None], concurrency: int
) -> None:
    settings, cases = results.header.settings, results.header.cases
    left = sum(not results.is_done(case, mode) for case in cases for mode in settings.modes)
    queue, progress = iter(cases), Progress("Replies", left)

    async def work() -> None:
        for case in queue:
            asker = _Asker(client, results, case)
            for mode in settings.modes:
                if not results.is_done(case, mode):
                    add(await asker.outcome(mode))
                    progress.advance()

    limits = httpx.Limits(max_connections=concurrency)
    async with httpx.AsyncClient(**_options(url, key), limits=limits) as client:
        await asyncio.gather(*(work() for _ in range(concurrency)))
