"""A program that holds BFCL's simulated tools for one conversation.

It has a process of its own, since a tool can compute without end, and some change their module's
state. It reads a line of JSON and answers with one. It imports nothing of ours, to start quickly.
"""

from __future__ import annotations

import ast
import copy
import importlib
import json
import reprlib
import resource
import signal
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

_MEMORY_BYTES = 1 << 30
_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 300


class Toolbox:
    """One instance of each of a scenario's classes."""

    def __init__(self, scenario: dict[str, Any]) -> None:
        config = importlib.import_module("bfcl_eval.constants.executable_backend_config")
        self.instances: dict[str, Any] = {}
        for name, state in scenario["states"].items():
            module = importlib.import_module(config.CLASS_FILE_PATH_MAPPING[name])
            self.instances[name] = instance = getattr(module, name)()
            if name not in config.STATELESS_CLASSES:
                instance._load_scenario(copy.deepcopy(state), scenario["is_long"])
        self._methods = {
            name: getattr(instance, name)
            for instance in self.instances.values()
            for name in vars(type(instance))
            if not name.startswith("_")
        }

    def call(self, name: str, positional: Sequence[Any], named: dict[str, Any]) -> str:
        """The result in the words that BFCL shows to a model."""
        # BFCL's executor passes a model's output to `eval`. Here the name is only looked up.
        try:
            result = self._methods[name](*positional, **named)
            if isinstance(result, dict):
                with suppress(TypeError, ValueError):
                    return json.dumps(result)
            return str(result)
        except Exception as error:
            return f"Error during execution: {error}"

    def call_as_written(self, source: str) -> str:
        call = ast.parse(source.strip(), mode="eval").body
        assert isinstance(call, ast.Call)
        named = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
        return self.call(ast.unparse(call.func), [*map(ast.literal_eval, call.args)], named)


def _differences(path: str, found: Any, right: Any) -> Iterator[str]:
    """The innermost parts in which two unequal states differ."""
    if hasattr(right, "contents") and hasattr(found, "contents"):  # folders
        found, right = found.contents, right.contents
    if isinstance(found, dict) and isinstance(right, dict) and found != right:
        for key in found | right:
            if key not in found or key not in right:
                yield f"{path}/{key} {'should not be there' if key in found else 'is missing'}"
            elif found[key] != right[key]:
                yield from _differences(f"{path}/{key}", found[key], right[key])
    else:
        yield f"{path} is {_BRIEF.repr(found)}, and should be {_BRIEF.repr(right)}"


class Simulator:
    """The model's calls go to one toolbox, and the right calls to another."""

    def __init__(self, scenario: dict[str, Any]) -> None:
        self._models, self._golden = Toolbox(scenario), Toolbox(scenario)
        self._results: Counter[str] = Counter()

    def call(self, name: str, arguments: dict[str, Any]) -> str:
        result = self._models.call(name, (), arguments)
        self._results[result] += 1
        return result

    def compare(self, gold: list[str]) -> dict[str, list[str]]:
        """Makes a turn's right calls. Tells how the state differs, and what the model never saw."""
        unseen, seen = [], self._results.copy()
        for source in gold:
            result = self._golden.call_as_written(source)
            seen[result] -= 1
            if seen[result] < 0:
                unseen.append(source)
        state = [
            difference
            for name, instance in self._golden.instances.items()
            for field, right in vars(instance).items()
            if not field.startswith("_")
            and (found := getattr(self._models.instances[name], field)) != right
            for difference in _differences(f"{name}.{field}", found, right)
        ]
        return {"state": state, "unseen": unseen}


def main(package: str, seconds: str) -> None:
    sys.path.insert(0, package)
    answers, sys.stdout = sys.stdout, sys.stderr
    with suppress(ValueError):  # the limit is lower already
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    simulator = Simulator(json.loads(sys.stdin.readline()))
    for line in sys.stdin:
        order = json.loads(line)
        # The signal ends the process even inside C code, and counts no time spent waiting.
        signal.setitimer(signal.ITIMER_PROF, float(seconds))
        answer = simulator.compare(**order) if "gold" in order else simulator.call(**order)
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
