"""BFCL's own checker. `python -m tests.support.bfcl_checker FILE` runs it on a results file."""

import json
import sys
from collections import defaultdict
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from strictcall_bench.accuracy.results import read_results
from tests.support import bfcl_conversations
from tests.support.bfcl import rows


@cache
def _checker():
    # Its table of models imports every provider's SDK, and only says whether dots were renamed.
    table = defaultdict(lambda: SimpleNamespace(underscore_to_dot=True))
    stub = {"bfcl_eval.constants.model_config": SimpleNamespace(MODEL_CONFIG_MAPPING=table)}
    with patch.dict(sys.modules, stub):
        from bfcl_eval.eval_checker.ast_eval import ast_checker
    return ast_checker


@cache
def _originals(category):
    file = f"BFCL_v4_{category}.json"
    pairs = zip(rows(file), rows(f"possible_answer/{file}"), strict=True)
    return {case["id"]: (case["function"], gold["ground_truth"]) for case, gold in pairs}


def passes(case, calls):
    decoded = [{call.name: json.loads(call.arguments)} for call in calls]
    if not case.expected:
        return not decoded
    functions, gold = _originals(case.category)[case.id]
    module = _checker()
    language = module.Language.PYTHON
    try:
        return module.ast_checker(functions, decoded, gold, language, case.category, "m")["valid"]
    except (AttributeError, TypeError):  # it crashes on some values of the wrong shape
        return False


def _agrees(case, outcome):
    if case.turns:
        return bfcl_conversations.agrees(case, outcome)
    # What does not parse reaches its checker as no call.
    return passes(case, outcome.calls) == (not outcome.failure)


if __name__ == "__main__":
    results = read_results(Path(sys.argv[1]))
    by_id = {case.id: case for case in results.header.cases if case.is_bfcl}
    replies = [o for o in results.outcomes.values() if o.case in by_id and not o.error]
    differing = [(o.case, o.mode.value) for o in replies if not _agrees(by_id[o.case], o)]
    print(f"The checkers agree on {len(replies) - len(differing)} of {len(replies)}.", *differing)
    sys.exit(bool(differing))
