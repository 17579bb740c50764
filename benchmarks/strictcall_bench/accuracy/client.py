"""Puts cases to an OpenAI-compatible server."""

from __future__ import annotations

import asyncio
import json
import re
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import httpx

from strictcall_bench.accuracy.cases import Case, Json
from strictcall_bench.accuracy.conversations import Conversation
from strictcall_bench.accuracy.modes import request_for
from strictcall_bench.accuracy.outcomes import outcome_of
from strictcall_bench.accuracy.replies import read_reply
from strictcall_bench.accuracy.results import Outcome, Reply, Results
from strictcall_bench.accuracy.retry import feedback, joined
from strictcall_bench.accuracy.scoring import Failure
from strictcall_bench.accuracy.worlds import WentWrong, world_of
from strictcall_bench.choices import Mode
from strictcall_bench.errors import BenchError
from strictcall_bench.tables import Progress

PAUSES = (1.0, 4.0)  # before each further attempt, in seconds
_TIMEOUT = httpx.Timeout(900, connect=10)
_CONTEXT_FULL = re.compile(
    r"context[ _](?:length|window|size)|maximum model length|prompt is too long", re.I
)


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

    def __init__(
        self, client: httpx.AsyncClient, results: Results, case: Case, bfcl_package: Path | None
    ) -> None:
        self._client, self._results, self._case = client, results, case
        self._bfcl_package = bfcl_package
        self._cached: list[object] = []
        # By their request, so that `retry` starts from the very replies of `unconstrained`.
        self._replies: dict[str, Reply] = {}

    async def outcome(self, mode: Mode) -> Outcome:
        try:
            return await self._scored(mode)
        except _RefusedError as error:
            cause = str(error)
        except Exception as error:  # one odd reply or schema must not end a long run
            cause = f"{type(error).__name__}: {error}"[:500]
        return Outcome(case=self._case.id, mode=mode, error=cause)

    async def _scored(self, mode: Mode) -> Outcome:
        case, settings = self._case, self._results.header.settings
        if case.turns:
            async with world_of(case, self._bfcl_package) as world:
                ask = partial(self._answer, mode)
                return await Conversation(case, mode, world, ask, settings.max_steps).outcome()
        earlier = None
        if mode is Mode.RETRY and self._results.is_done(case, Mode.UNCONSTRAINED):
            earlier = self._results.outcomes[case.id, Mode.UNCONSTRAINED]  # the very same request
        return outcome_of(case, mode, *await self._answer(mode, case, earlier))

    async def _answer(
        self, mode: Mode, case: Case, earlier: Reply | None = None
    ) -> tuple[Reply, Reply | None]:
        reply = earlier or await self._ask(mode, case, [])
        if mode is Mode.RETRY and (messages := feedback(case, reply)):
            return joined(case, reply, await self._ask(mode, case, messages)), reply
        return reply, None

    async def _ask(self, mode: Mode, case: Case, further: list[Json]) -> Reply:
        request = request_for(case, mode, self._results.header.settings)
        whole = request | {"messages": request["messages"] + further}
        key = json.dumps(whole)
        if mode is Mode.RETRY and key in self._replies:
            return self._replies[key]
        await self._warm(request)
        response = await _post(self._client, whole)
        if not response.is_success:
            cause = f"HTTP {response.status_code}: {response.text[:500]}"
            # What a conversation has piled up is the model's doing, and would pile up again.
            has_grown = self._case.turns and case.messages != self._case.turn(1).messages
            if has_grown and response.is_client_error and _CONTEXT_FULL.search(cause):
                raise WentWrong(Failure.CONTEXT_FULL, cause)
            raise _RefusedError(cause)
        reply = read_reply(response.json(), mode, response.elapsed.total_seconds())
        if mode is Mode.UNCONSTRAINED:
            self._replies[key] = reply
        return reply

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
    url: str,
    key: str | None,
    results: Results,
    add: Callable[[Outcome], None],
    concurrency: int,
    bfcl_package: Path | None,
) -> None:
    settings, cases = results.header.settings, results.header.cases
    left = sum(not results.is_done(case, mode) for case in cases for mode in settings.modes)
    queue, progress = iter(cases), Progress("Replies", left)

    async def work() -> None:
        for case in queue:
            asker = _Asker(client, results, case, bfcl_package)
            for mode in settings.modes:
                if not results.is_done(case, mode):
                    add(await asker.outcome(mode))
                    progress.advance()

    limits = httpx.Limits(max_connections=concurrency)
    async with httpx.AsyncClient(**_options(url, key), limits=limits) as client:
        await asyncio.gather(*(work() for _ in range(concurrency)))
