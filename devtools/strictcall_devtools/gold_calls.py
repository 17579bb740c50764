"""The right calls of the Berkeley Function Calling Leaderboard, from its installed wheel."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from importlib.metadata import distribution
from operator import itemgetter
from pathlib import Path
from typing import Any

from strictcall.conversation import Json
from strictcall_bench.accuracy import bfcl
from strictcall_bench.accuracy.cases import Case, Expected, options_of

Pick = Callable[[list[Any]], Any]


@cache
def bfcl_cases() -> list[Case]:
    return bfcl.load(Path(str(distribution("bfcl_eval").locate_file("bfcl_eval"))))


def right_arguments(expected: Expected, pick: Pick) -> Any:
    return _chosen({key: options_of(value) for key, value in expected.arguments.items()}, pick)


def _chosen(value: Any, pick: Pick) -> Any:
    """Each key has a list of right values, in which "" means that it may be left out."""
    if isinstance(value, dict):
        picks = {k: pick(v) if isinstance(v, list) else v for k, v in value.items() if v != []}
        return {key: _chosen(one, pick) for key, one in picks.items() if one != ""}
    return [_chosen(item, pick) for item in value] if isinstance(value, list) else value


def gold_calls() -> Iterator[tuple[str, list[Json], list[tuple[str, Json]]]]:
    """Each case's question, tools and calls."""
    for case in bfcl_cases():
        if case.expected and not case.category.startswith("live_parallel"):
            tools = [{"function": tool.model_dump()} for tool in case.tools]
            calls = [(call.name, right_arguments(call, itemgetter(0))) for call in case.expected]
            yield case.messages[-1]["content"], tools, calls
