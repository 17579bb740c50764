"""Puts cases to an OpenAI-compatible server."""

from __future__ import annotations

import asyncio
import ssl
from collections.abc import Callable
from typing import Any

import httpx

from strictcall_bench.accuracy.cases import Case, Json
from strictcall_bench.accuracy.modes import calls_in, request_for, text_of
from strictcall_bench.accuracy.results import Outcome, Results, Settings
from strictcall_bench.accuracy.scoring import judge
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


async def _outcome(
    client: httpx.AsyncClient, settings: Settings, case: Case, mode: Mode
) -> Outcome:
    request = {"model": settings.model, "temperature": 0, "max_tokens": settings.max_tokens}
    request |= request_for(case, mode, settings.is_strictcall) | settings.request_fields
    try:
        response = await _post(client, {k: v for k, v in request.items() if v is not None})
        if not response.is_success:
            error = f"HTTP {response.status_code}: {response.text[:500]}"
            return Outcome(case=case.id, mode=mode, error=error)
        choice = response.json()["choices"][0]
        calls, has_broken_call = calls_in(choice["message"], mode)
        valid, failure = judge(case, calls, has_broken_call)
    except Exception as error:  # one odd reply or schema must not end a long run
        return Outcome(case=case.id, mode=mode, error=f"{type(error).__name__}: {error}"[:500])
    return Outcome(
        case=case.id,
        mode=mode,
        text=text_of(choice["message"]),
        calls=calls,
        finish=choice.get("finish_reason"),
        valid=valid,
        failure=failure,
    )


async def ask_all(
    url: str, key: str | None, results: Results, add: Callable[[Outcome], None], concurrency: int
) -> None:
    settings, cases = results.header.settings, results.header.cases
    left = sum(not results.is_done(case, mode) for case in cases for mode in settings.modes)
    queue, progress = iter(cases), Progress("Requests", left)

    async def work() -> None:
        for case in queue:
            # One after the other, so that the second finds its prompt cached.
            for mode in settings.modes:
                if not results.is_done(case, mode):
                    add(await _outcome(client, settings, case, mode))
                    progress.advance()

    limits = httpx.Limits(max_connections=concurrency)
    async with httpx.AsyncClient(**_options(url, key), limits=limits) as client:
        await asyncio.gather(*(work() for _ in range(concurrency)))
