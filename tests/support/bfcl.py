"""Gold calls of the Berkeley Function Calling Leaderboard, from its makers' wheel."""

import json
from importlib.metadata import distribution

SETS = (
    "simple_python",
    "multiple",
    "parallel",
    "parallel_multiple",
    "live_simple",
    "live_multiple",
)
_TYPES = {"dict": "object", "float": "number", "tuple": "array"}


def _rows(name):
    text = distribution("bfcl_eval").locate_file(f"bfcl_eval/data/{name}").read_text()
    return [json.loads(line) for line in text.splitlines()]


def _standard(schema):
    schema = {key: value for key, value in schema.items() if (key, value) != ("type", "any")}
    if "type" in schema:
        schema["type"] = _TYPES.get(schema["type"], schema["type"])
    if "items" in schema:
        schema["items"] = _standard(schema["items"])
    if "properties" in schema:
        schema["properties"] = {key: _standard(s) for key, s in schema["properties"].items()}
    return schema


def _chosen(value):
    """Each key has a list of right values, in which "" means that it may be left out."""
    if isinstance(value, dict):
        options = {k: v if isinstance(v, list) else [v] for k, v in value.items()}
        return {k: _chosen(v[0]) for k, v in options.items() if v and v[0] != ""}
    return list(map(_chosen, value)) if isinstance(value, list) else value


def cases(name):
    """Each case's question, tools and calls."""
    file = f"BFCL_v4_{name}.json"
    for case, gold in zip(_rows(file), _rows(f"possible_answer/{file}"), strict=True):
        functions = [f | {"parameters": _standard(f["parameters"])} for f in case["function"]]
        calls = [(n, _chosen(a)) for call in gold["ground_truth"] for n, a in call.items()]
        yield case["question"][0][-1]["content"], [{"function": f} for f in functions], calls
