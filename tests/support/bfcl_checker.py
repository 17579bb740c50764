"""BFCL's own checker. `python -m tests.support.bfcl_checker FILE` runs it on a results file."""

import json
import sys
from collections import defaultdict
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from strictcall_bench.accuracy.results import read_results
from tests.support.bfcl import FOLDER


@cache
def _checker():
    # Its table of models imports every provider's SDK, and only says whether dots were renamed.
    table = defaultdict(lambda: SimpleNamespace(underscore_to_dot=True))
    stub = {"bfcl_eval.constants.model_config": SimpleNamespace(MODEL_CONFIG_MAPPING=table)}
    with patch.dict(sys.modules, stub):
        from bfcl_eval.eval_checker.ast_eval import ast_checker
    return ast_checker


@cache
def _rows(file):
    return [json.loads(line) for line in (FOLDER / "data" / file).read_text().splitlines()]


@cache
def _originals(category):
    file = f"BFCL_v4_{category}.json"
    pairs = zip(_rows(file), _rows(f"possible_answer/{file}"), strict=True)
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


if __name__ == "__main__":
    results = read_results(Path(sys.argv[1]))
    by_id = {case.id: case for case in results.header.cases if case.is_bfcl}
    replies = [o for o in results.outcomes.values() if o.case in by_id and not o.error]
    differing = [
        (o.case, o.mode.value)
        for o in replies
        # What does not parse reaches its checker as no call.
        if passes(by_id[o.case], [] if o.valid is False and not o.calls else o.calls)
        != (not o.failure)
    ]
    print(f"The checkers agree on {len(replies) - len(differing)} of {len(replies)}.", *differing)
    sys.exit(bool(differing))
