"""The tables of scores, which the printed report and the page share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import mean, median
from typing import NamedTuple

from strictcall_bench.accuracy import directions, faithful
from strictcall_bench.accuracy.cases import Case
from strictcall_bench.accuracy.directions import Column
from strictcall_bench.accuracy.rates import Rate
from strictcall_bench.accuracy.results import Outcome, Step
from strictcall_bench.accuracy.scoring import Failure
from strictcall_bench.accuracy.summary import Grid

Cell = Rate | int | str | None
Measure = Callable[[Column], Cell]


class Table(NamedTuple):
    title: str
    rows: list[tuple[str, list[Cell]]]  # a cell for each mode


def _rate(test: Callable[[Outcome], bool]) -> Measure:
    return lambda column: Rate(sum(test(outcome) for _, outcome in column), len(column))


def _count(test: Callable[[Case, Outcome], object]) -> Measure:
    return lambda column: sum(bool(test(*pair)) for pair in column)


def _of_declines(test: Callable[[Case, Outcome], bool]) -> Measure:
    def measure(column: Column) -> Rate:
        verdicts = [test(case, outcome) for case, outcome in column if outcome.is_declined]
        return Rate(sum(verdicts), len(verdicts))

    return measure


def _valid(column: Column) -> Rate:
    verdicts = [outcome.valid for _, outcome in column if outcome.valid is not None]
    return Rate(sum(verdicts), len(verdicts))


def _cost(name: str, average: Callable[[list[float]], float], digits: int) -> Measure:
    def measure(column: Column) -> str | None:
        known = [cost for _, outcome in column if (cost := getattr(outcome, name)) is not None]
        return f"{average(known):.{digits}f}" if known else None

    return measure


def _fails_as(kind: Failure, case: Case, outcome: Outcome) -> bool:
    return outcome.failure is kind


def _has_conflict(kind: str, case: Case, outcome: Outcome) -> bool:
    return any(e.get("outcome") == kind for reply in outcome.replies for e in reply.conflicts)


def _wrong(column: Column) -> Rate:
    verdicts = [outcome.valid_but_wrong for case, outcome in column if not case.scenario]
    return Rate(sum(verdicts), len(verdicts))


def _turns_passed(column: Column) -> str | None:
    """No rate with an interval, since the turns of a conversation depend on each other."""
    passed = sum(o.misstep.turn - 1 if o.misstep else len(case.turns) for case, o in column)
    return f"{passed}/{sum(len(case.turns) for case, _ in column)}" if column else None


def _fails_in(turn: int, case: Case, outcome: Outcome) -> bool:
    return outcome.misstep is not None and outcome.misstep.turn == turn


def _steps(test: Callable[[Step], object]) -> Measure:
    return lambda column: sum(bool(test(step)) for _, outcome in column for step in outcome.steps)


_CORRECT = _rate(lambda outcome: not outcome.failure)
_WRONG: Measure = _wrong
_DECLINED = _count(lambda _, outcome: outcome.is_declined)
_OVERALL = {
    "valid but wrong": _WRONG,
    "correct": _CORRECT,
    "schema-valid": _valid,
    "declined a forbidden value": _count(lambda c, o: o.is_declined and c.forbidden),
    "declined, a call was expected": _count(lambda c, o: o.is_declined and c.expected),
    "declined, no call was expected": _count(
        lambda c, o: o.is_declined and not (c.expected or c.forbidden)
    ),
}
_DIRECTIONS: dict[str, Measure] = {
    "changed meaning": directions.changed_meaning,
    "stalled": directions.stalled,
    "correct": _CORRECT,
}
_FORBIDDEN = {
    # No call is expected here, so every valid one is wrong.
    "came back as a valid call": _WRONG,
    "came back as an invalid call": _count(lambda _, o: o.calls and not o.valid_but_wrong),
    "declined": _DECLINED,
    "value and rule named in conflicts": _of_declines(faithful.entry_names_it),
    "value and rule named in words": _of_declines(faithful.words_name_it),
}
_SPELLING = {"correct": _CORRECT, "valid but wrong": _WRONG, "declined": _DECLINED}
_CONVERSATIONS = {
    "correct": _CORRECT,
    "turns before the first wrong one": _turns_passed,
    "replies": _steps(lambda _: True),
    "replies with an invalid call": _steps(lambda step: step.valid is False),
    "replies asked for again": _steps(lambda step: step.first),
    "replies that declined": _steps(lambda step: step.is_declined),
    "ended by a decline": _count(partial(_fails_as, Failure.DECLINED)),
}
_COSTS = {
    "seconds, median": _cost("seconds", median, 2),
    "seconds, mean": _cost("seconds", mean, 2),
    "prompt tokens, mean": _cost("prompt_tokens", mean, 0),
    "completion tokens, mean": _cost("completion_tokens", mean, 1),
}
_ERRORS = {
    str(kind): _count(partial(_fails_as, kind)) for kind in Failure if kind is not Failure.DECLINED
}


def _is_empty(cell: Cell) -> bool:
    return not (cell.total if isinstance(cell, Rate) else cell)


def _tables(summary: Grid) -> Iterator[Table]:
    def cells(measure: Measure, cases: Sequence[Case]) -> list[Cell]:
        return [measure([(c, summary.outcome(c, one)) for c in cases]) for one in summary.columns]

    def table(title: str, cases: Sequence[Case], measures: dict[str, Measure]) -> Table:
        return Table(title, [(name, cells(measure, cases)) for name, measure in measures.items()])

    def has_forced_escape(case: Case, outcome: Outcome) -> bool:
        unaided = summary.unaided(case)
        return unaided is not None and faithful.has_forced_escape(outcome, unaided)

    asking = directions.asking_for_a_call(summary.cases)
    slipped = [c for c in asking if (own := summary.unaided(c)) and directions.is_invalid(c, own)]
    forbidden = [case for case in summary.cases if case.forbidden]
    copied = [c for c in forbidden if (own := summary.unaided(c)) and faithful.is_copied(c, own)]
    spelling = [case for case in summary.cases if case.spelling]
    # Beside spelling it is a rate, so that a zero is shown.
    escapes = "with a \\u escape the model did not want"
    knows_wishes = bool(spelling) and summary.unaided(spelling[0]) is not None
    forced: dict[str, Measure] = {
        escapes: lambda column: Rate(sum(has_forced_escape(*pair) for pair in column), len(column))
    }
    replies = {
        "asked a second time": _count(lambda _, o: any(reply.first for reply in o.replies)),
        "cut at the token limit": _count(lambda _, o: any(r.finish == "length" for r in o.replies)),
        escapes: _count(has_forced_escape),
        **{
            f"with a conflict: {kind}": _count(partial(_has_conflict, kind))
            for kind in ("respelled", "corrected", "nearest", "dropped", "declined")
        },
    }
    yield table(f"All cases: {len(summary.cases)}", summary.cases, _OVERALL)
    yield table(f"Cases that ask for a call: {len(asking)}", asking, _DIRECTIONS)
    yield table(f"Of those, with an invalid first reply: {len(slipped)}", slipped, _DIRECTIONS)
    conversations = summary.conversations
    yield table(f"Conversations: {len(conversations)}", conversations, _CONVERSATIONS)
    turns = range(1, max((len(case.turns) for case in conversations), default=0) + 1)
    by_turn = {f"turn {turn}": _count(partial(_fails_in, turn)) for turn in turns}
    yield table("First went wrong in", conversations, by_turn)
    yield table(f"Forbidden values: {len(forbidden)}", forbidden, _FORBIDDEN)
    yield table(f"Of those, copied by the model: {len(copied)}", copied, _FORBIDDEN)
    measures = _SPELLING | (forced if knows_wishes else {})
    yield table(f"Spelling cases: {len(spelling)}", spelling, measures)
    yield table("Cost of a case", summary.cases, _COSTS)
    yield table("Errors", summary.cases, _ERRORS)
    yield table("Replies", summary.cases, replies)
    if len(summary.categories) > 1:
        for title, measure in [("Valid but wrong", _WRONG), ("Correct", _CORRECT)]:
            rows = [(name, cells(measure, cases)) for name, cases in summary.categories.items()]
            if measure is _WRONG:
                rows = [row for row in rows if any(isinstance(c, Rate) and c.hits for c in row[1])]
            yield Table(f"{title}, by category", rows)
        rows = [(name, cells(_valid, cases)) for name, cases in summary.categories.items()]
        yield Table("Schema-valid, by category", rows)


def tables(summary: Grid) -> list[Table]:
    """Without the rows, and the tables, that have nothing to say."""
    filled = (
        Table(title, [row for row in rows if not all(map(_is_empty, row[1]))])
        for title, rows in _tables(summary)
    )
    return [table for table in filled if table.rows]
