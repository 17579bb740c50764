"""Scores a reply as the application behind its mode would meet it."""

from __future__ import annotations

from strictcall_bench.accuracy.cases import Case
from strictcall_bench.accuracy.results import Outcome, Reply
from strictcall_bench.accuracy.scoring import Failure, is_valid_but_wrong, judge, runnable
from strictcall_bench.choices import Mode


def outcome_of(case: Case, mode: Mode, reply: Reply, first: Reply | None = None) -> Outcome:
    valid, failure = judge(case, reply.calls, reply.has_broken_call)
    if reply.is_declined:
        valid, failure = None, None if case.forbidden else Failure.DECLINED
    elif mode is Mode.RETRY and valid is False:
        # What is still invalid is not run, so the rest alone is right or wrong.
        left = judge(case, runnable(case, reply.calls), False).failure
        failure = left and (failure or left)
    return Outcome(
        **{name: getattr(reply, name) for name in Reply.model_fields},
        case=case.id,
        mode=mode,
        valid=valid,
        failure=failure,
        valid_but_wrong=bool(failure) and is_valid_but_wrong(case, reply.calls),
        first=first,
    )
