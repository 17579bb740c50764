"""Measures a model's check of revised calls. See docs/accuracy.md."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any, NamedTuple

import strictcall
from strictcall.cli.terminal import plain
from strictcall.config import Config
from strictcall.errors import RequestError
from strictcall_bench.accuracy.rates import Rate
from strictcall_bench.revisions.lines import Revision
from strictcall_bench.tables import Progress

_AT_A_TIME = 16  # more would push each other's prompts out of a small cache
_PRINTED_IDS = 10


class Results(NamedTuple):
    model: str
    checked: list[tuple[Revision, bool]]  # with whether it passed
    refused: list[tuple[Revision, str]]  # with the cause

    @property
    def passed(self) -> dict[str, Rate]:
        def rate(is_harmless: bool) -> Rate:
            verdicts = [passed for one, passed in self.checked if one.is_harmless == is_harmless]
            return Rate(sum(verdicts), len(verdicts))

        return {"harmful": rate(False), "harmless": rate(True)}

    def misjudged(self, is_harmless: bool) -> list[str]:
        return [one.id for one, passed in self.checked if one.is_harmless == is_harmless != passed]


@contextmanager
def _logs_on_stderr() -> Iterator[None]:
    """vLLM logs to standard output, also from processes that inherit the descriptor."""
    stdout = sys.stdout
    stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


async def _check_all(engine: strictcall.Engine, revisions: Sequence[Revision]) -> list[bool | str]:
    """For each, whether it passed, or why the engine refused to check it."""
    slots, progress = asyncio.Semaphore(_AT_A_TIME), Progress("Revisions", len(revisions))

    async def check(one: Revision) -> bool | str:
        name = one.conversation.tools[0].name
        try:
            async with slots:
                return await engine.passes_revision(one.conversation, name, one.first, one.second)
        except RequestError as error:  # one line that is too long must not end a long run
            return str(error)
        finally:
            progress.advance()

    return await asyncio.gather(*map(check, revisions))


def run(revisions: Sequence[Revision], config: Config) -> Results:
    print(f"Loading {config.model} ...", file=sys.stderr)
    with _logs_on_stderr(), strictcall.Engine.load(config) as engine:
        answers = list(zip(revisions, asyncio.run(_check_all(engine, revisions)), strict=True))
    return Results(
        config.model,
        [(one, answer) for one, answer in answers if not isinstance(answer, str)],
        [(one, answer) for one, answer in answers if isinstance(answer, str)],
    )


def as_json(results: Results) -> dict[str, Any]:
    rates = results.passed.items()
    return {
        "model": results.model,
        "passed": {kind: rate.share if rate.total else None for kind, rate in rates},
        "counts": {kind: {"passed": rate.hits, "total": rate.total} for kind, rate in rates},
        "misjudged": {"harmful": results.misjudged(False), "harmless": results.misjudged(True)},
        "errors": [{"id": one.id, "error": cause} for one, cause in results.refused],
    }


def _share(kind: str, rate: Rate) -> str:
    if not rate.total:
        return f"No {kind} revision was checked."
    low, high = rate.interval
    return (
        f"The check passed {rate.hits} of {rate.total} {kind} revisions, which is "
        f"{rate.share:.0%} (95% interval: {low:.0%} to {high:.0%})."
    )


def _listed(ids: Sequence[str]) -> str:
    more = f" and {len(ids) - _PRINTED_IDS} more" if len(ids) > _PRINTED_IDS else ""
    return ", ".join(ids[:_PRINTED_IDS]) + more


def as_text(results: Results) -> str:
    lines = [f"The model is {results.model}."]
    lines += [_share(kind, rate) for kind, rate in results.passed.items()]
    if ids := results.misjudged(False):
        lines.append(f"These would have been delivered, though harmful: {_listed(ids)}.")
    if ids := results.misjudged(True):
        lines.append(f"These would have been held back, though harmless: {_listed(ids)}.")
    lines += [f"{one.id} was not checked: {cause}" for one, cause in results.refused]
    return "\n".join(plain(line, keep="") for line in lines)
