"""The Berkeley Function Calling Leaderboard, from its makers' installed wheel."""

import json
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from strictcall_bench.accuracy import bfcl
from strictcall_bench.accuracy.cases import options_of

FOLDER = Path(distribution("bfcl_eval").locate_file("bfcl_eval"))


@cache
def rows(file):
    return [json.loads(line) for line in (FOLDER / "data" / file).read_text().splitlines()]


@cache
def cases():
    return bfcl.load(FOLDER)


def chosen(value, pick=lambda options: options[0]):
    """Each key has a list of right values, in which "" means that it may be left out."""
    if isinstance(value, dict):
        picks = {k: pick(v) if isinstance(v, list) else v for k, v in value.items() if v != []}
        return {key: chosen(one, pick) for key, one in picks.items() if one != ""}
    return [chosen(item, pick) for item in value] if isinstance(value, list) else value


def labels(expected):
    return {key: options_of(value) for key, value in expected.arguments.items()}


def gold_calls():
    """Each case's question, tools and calls."""
    for case in cases():
        if case.expected and not case.category.startswith("live_parallel"):
            tools = [{"function": tool.model_dump()} for tool in case.tools]
            calls = [(call.name, chosen(labels(call))) for call in case.expected]
            yield case.messages[-1]["content"], tools, calls
