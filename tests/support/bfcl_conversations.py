"""BFCL's gold conversations, and its own checker of conversations."""

import ast
import importlib
import inspect
from functools import cache
from itertools import count

from bfcl_eval.constants.executable_backend_config import CLASS_FILE_PATH_MAPPING
from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker import multi_turn_checker

from strictcall_bench.accuracy import bfcl
from strictcall_bench.accuracy.scoring import Failure
from tests.support.bfcl import FOLDER, rows

_RUNS = count()  # the checker keeps its tools' state under the model's name


@cache
def cases():
    return {case.id: case for case in bfcl.load(FOLDER, multi_turn=True)}


def gold(case):
    """Each turn's right calls, as a name and its arguments."""
    modules = {n: importlib.import_module(CLASS_FILE_PATH_MAPPING[n]) for n in case.scenario.states}
    methods = {
        k: v for name, module in modules.items() for k, v in vars(getattr(module, name)).items()
    }

    def parsed(source):
        call = ast.parse(source, mode="eval").body
        _, *names = inspect.signature(methods[call.func.id]).parameters
        pairs = [*zip(names, call.args, strict=False), *((k.arg, k.value) for k in call.keywords)]
        return call.func.id, {name: ast.literal_eval(value) for name, value in pairs}

    return [[*map(parsed, calls)] for calls in case.scenario.gold]


def _source(turn, call):
    """The checker passes this to `eval`, so it holds only a known name and literals."""
    if turn.schema_of(call.name) is None:
        return "not_offered()"
    text = repr(call.values())
    ast.literal_eval(text)
    # The checker rewrites a name before a bracket even inside a string.
    return f"{call.name}(**{text.replace('(', chr(92) + 'x28')})"


def verdict(case, outcome):
    """The checker's verdict on the turns that were played: None, or its turn and kind of error."""
    if outcome.failure in (Failure.ENDLESS, Failure.CONTEXT_FULL, Failure.TOOL_TIMEOUT):
        played = outcome.misstep.turn - 1  # BFCL fails such a turn before its checker runs
    else:
        played = outcome.steps[-1].turn
    file = f"BFCL_v4_{case.category}.json"
    entry, answer = (
        next(row for row in rows(name) if row["id"] == case.id)
        for name in (file, f"possible_answer/{file}")
    )
    made = [[] for _ in case.turns]
    for step in outcome.steps:
        pairs = zip(step.calls, step.results, strict=False)
        # The validator of `retry` stops some calls.
        run = [
            c for c, result in pairs if outcome.mode != "retry" or not result.startswith("Error: ")
        ]
        made[step.turn - 1] += [[_source(case.turn(step.turn), call)] for call in run]

    def check(turns):
        truth = answer["ground_truth"][:turns]
        return multi_turn_checker(made, truth, entry, case.category, f"m{next(_RUNS)}")

    if (found := check(played))["valid"]:
        return (
            None
            if played == len(case.turns) and not outcome.misstep
            else (played + 1, "unfinished")
        )
    turn = next(n for n in range(1, played + 1) if not check(n)["valid"])
    return turn, found["error_type"].removeprefix("multi_turn:")


def agrees(case, outcome):
    """On whether it passes, and if not on the turn and the kind of error."""
    kinds = {
        "empty_turn_model_response": Failure.MISSED_CALL,
        "instance_state_mismatch": Failure.WRONG_STATE,
        "execution_response_mismatch": Failure.MISSING_RESULT,
    }
    if (theirs := verdict(case, outcome)) is None or outcome.misstep is None:
        return theirs is outcome.misstep
    turn, kind = theirs
    is_same_kind = outcome.failure not in kinds.values() or kinds.get(kind) is outcome.failure
    return turn == outcome.misstep.turn and is_same_kind
