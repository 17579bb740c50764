"""The two ways to fail a user who asked for a call: to run another one, or none."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from strictcall_bench.accuracy.cases import Case
from strictcall_bench.accuracy.rates import Rate
from strictcall_bench.accuracy.results import Outcome, Reply
from strictcall_bench.accuracy.scoring import judge, runnable

Column = Sequence[tuple[Case, Outcome]]  # one mode's outcomes


def asking_for_a_call(cases: Iterable[Case]) -> list[Case]:
    """Single turns only, since a conversation has its expected calls in `turns`."""
    return [case for case in cases if case.expected or case.forbidden]


def is_invalid(case: Case, reply: Reply) -> bool:
    return judge(case, reply.calls, reply.has_broken_call).valid is False


def changed_meaning(column: Column) -> Rate:
    return Rate(sum(outcome.valid_but_wrong for _, outcome in column), len(column))


def stalled(column: Column) -> Rate:
    """A correct reply has not stalled, even if its label, as some of BFCL's, breaks the schema."""
    verdicts = [
        bool(outcome.failure) and not runnable(case, outcome.calls)
        for case, outcome in column
        if case.expected
    ]
    return Rate(sum(verdicts), len(verdicts))
