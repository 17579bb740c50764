"""What a conversation's calls act on: fixed results, or BFCL's simulated tools."""

from __future__ import annotations

import asyncio
import json
import signal
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from strictcall.protocols.common.wire import as_text
from strictcall_bench.accuracy.cases import Case, Expected, Scenario
from strictcall_bench.accuracy.scoring import Call, Failure, objection, pair_off, stray_failure
from strictcall_bench.errors import BenchError

TOOL_SECONDS = 5.0  # of processor time, for one call
_LONGEST_ANSWER = 1 << 30
_SHOWN_DIFFERENCES = 5


class WentWrong(Exception):
    """Ends a conversation."""

    def __init__(self, failure: Failure, detail: str, is_valid_call: bool = False) -> None:
        self.failure, self.detail, self.is_valid_call = failure, detail, is_valid_call


class World(Protocol):
    """Each method takes the turn as a case of its own, and may raise `WentWrong`."""

    async def run(self, turn: Case, call: Call) -> str: ...

    async def end(self, turn: Case) -> None: ...


def _written(calls: Sequence[Expected]) -> str:
    return ", ".join(f"{c.name} {json.dumps(c.arguments, ensure_ascii=False)}" for c in calls)


class FixedResults:
    """A turn's expected calls may come in any order, and in any number of replies."""

    def __init__(self) -> None:
        self._made: list[Call] = []

    async def run(self, turn: Case, call: Call) -> str:
        self._made.append(call)
        pairs = pair_off(turn, self._made)
        is_valid = objection(turn, call) is None
        if len(pairs) < len(self._made) or not is_valid:
            failure = stray_failure(turn, self._made)
            raise WentWrong(failure, f"It called {call.name} {call.arguments}", is_valid)
        return as_text(turn.expected[pairs[len(self._made) - 1]].result)

    async def end(self, turn: Case) -> None:
        met, self._made = pair_off(turn, self._made).values(), []
        if missed := [c for n, c in enumerate(turn.expected) if n not in met and not c.optional]:
            raise WentWrong(Failure.MISSED_CALL, f"It did not call {_written(missed)}")


class Simulation:
    """Judges as BFCL does: by the tools' state, and by the results that the model has seen."""

    def __init__(self, scenario: Scenario, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self._process, self._orders, self._answers = process, process.stdin, process.stdout
        self._gold, self._has_called = iter(scenario.gold), False
        self._orders.write(json.dumps(scenario.model_dump()).encode() + b"\n")

    async def _ask(self, **order: Any) -> Any:
        self._orders.write(json.dumps(order).encode() + b"\n")
        if line := await self._answers.readline():
            return json.loads(line)
        if await self._process.wait() == -signal.SIGPROF:
            raise WentWrong(Failure.TOOL_TIMEOUT, f"A tool ran for over {TOOL_SECONDS:g} seconds")
        raise BenchError("BFCL's simulated tools stopped. Their message is in the run's output.")

    async def run(self, turn: Case, call: Call) -> str:
        self._has_called = True
        if turn.schema_of(call.name) is None:
            return f"Error during execution: name '{call.name}' is not defined"
        return str(await self._ask(name=call.name, arguments=call.values()))

    async def end(self, turn: Case) -> None:
        has_called, self._has_called = self._has_called, False
        if not (gold := next(self._gold)):
            return
        if not has_called:
            raise WentWrong(Failure.MISSED_CALL, f"It did not call {', '.join(gold)}")
        found = await self._ask(gold=gold)
        if found["state"]:
            raise WentWrong(Failure.WRONG_STATE, "; ".join(found["state"][:_SHOWN_DIFFERENCES]))
        if found["unseen"]:
            unseen = ", ".join(found["unseen"])
            raise WentWrong(Failure.MISSING_RESULT, f"It never got the result of {unseen}")


@asynccontextmanager
async def world_of(case: Case, bfcl_package: Path | None) -> AsyncIterator[World]:
    if case.scenario is None:
        yield FixedResults()
        return
    program = Path(__file__).with_name("simulator.py")
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", program, str(bfcl_package), str(TOOL_SECONDS)),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        limit=_LONGEST_ANSWER,
    )
    try:
        yield Simulation(case.scenario, process)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
