"""Plays a conversation, up to the first turn that goes wrong."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from strictcall_bench.accuracy.cases import Case, Json
from strictcall_bench.accuracy.history import exchange
from strictcall_bench.accuracy.replies import prose_of
from strictcall_bench.accuracy.results import Misstep, Outcome, Reply, Step, total_cost
from strictcall_bench.accuracy.scoring import Failure, objection
from strictcall_bench.accuracy.worlds import WentWrong, World
from strictcall_bench.choices import Mode

# Gives the reply to a single turn, and the one before it if the model was asked again.
Ask = Callable[[Case], Awaitable[tuple[Reply, Reply | None]]]


class Conversation:
    def __init__(self, case: Case, mode: Mode, world: World, ask: Ask, max_steps: int) -> None:
        self._case, self._mode, self._world, self._ask = case, mode, world, ask
        self._max_steps = max_steps
        self._history: list[Json] = list(case.messages)
        self._steps: list[Step] = []

    async def outcome(self) -> Outcome:
        outcome = Outcome(case=self._case.id, mode=self._mode)
        for number, turn in enumerate(self._case.turns, 1):
            self._history += turn.messages
            try:
                await self._play(number)
            except WentWrong as wrong:
                outcome.failure, outcome.valid_but_wrong = wrong.failure, wrong.is_valid_call
                outcome.misstep = Misstep(turn=number, detail=wrong.detail)
                break
        verdicts = [step.valid for step in self._steps if step.valid is not None]
        valid = all(verdicts) if verdicts else None
        return outcome.model_copy(
            update={"steps": self._steps, "valid": valid, **total_cost(self._steps)}
        )

    async def _play(self, number: int) -> None:
        turn = self._case.turn(number)
        for _ in range(self._max_steps + 1):
            reply, first = await self._ask(turn.model_copy(update={"messages": [*self._history]}))
            step = Step(**dict(reply), turn=number, first=first)
            self._steps.append(step)
            if step.calls or step.has_broken_call:
                is_faulty = any(objection(turn, call) for call in step.calls)
                step.valid = not (is_faulty or step.has_broken_call)
            if not self._has_calls_to_run(step):
                self._history.append(exchange(step.refusal or step.text, [], [], "")[0])
                return await self._end(turn, step)
            await self._run(turn, step)
            name = f"c{len(self._steps):04}"
            self._history += exchange(prose_of(step.text), step.calls, step.results, name)
        raise WentWrong(Failure.ENDLESS, f"It was still calling after {self._max_steps} replies")

    def _has_calls_to_run(self, step: Step) -> bool:
        """As in BFCL, a reply whose arguments don't parse ends the turn. `retry` runs the rest."""
        parses = [call.values() is not None for call in step.calls]
        return any(parses) and (all(parses) or self._mode is Mode.RETRY)

    async def _run(self, turn: Case, step: Step) -> None:
        for call in step.calls:
            if self._mode is Mode.RETRY and (found := objection(turn, call)):
                step.results.append(f"Error: {found}")
            else:
                step.results.append(await self._world.run(turn, call))

    async def _end(self, turn: Case, last: Step) -> None:
        """Where the last reply explains what is left undone, that is the cause."""
        try:
            await self._world.end(turn)
        except WentWrong as wrong:
            if last.is_declined:
                wrong.failure = Failure.DECLINED
            elif last.valid is False:
                wrong.failure = Failure.UNPARSABLE
            raise
