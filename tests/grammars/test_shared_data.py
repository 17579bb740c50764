"""Real schemas from ../shared/data, where that folder exists."""

import json
import lzma
import random
from pathlib import Path

import pytest

from strictcall_grammars import SchemaError, UnsatisfiableSchemaError, compile_schema
from tests.support.judge import assert_valid

DATA = Path(__file__).parents[3] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="needs ../shared/data")


def enforced(cases, extra_keys=True):
    found = []
    for case in cases:
        try:
            found.append((case, compile_schema(case["schema"], extra_keys)))
        except SchemaError as error:
            is_remote = "nothing is fetched" in error.reason and "fetched: #" not in error.reason
            is_malformed = "leads back to itself" in error.reason
            assert is_remote or is_malformed or isinstance(error, UnsatisfiableSchemaError), error
    return found


def test_hard_schemas_are_right():
    cases = enforced(map(json.loads, (DATA / "hard-schemas.jsonl").read_text().splitlines()))
    assert len(cases) == 52
    for case, compiled in cases:
        assert not compiled.accepts(case.get("bad") or bytes.fromhex(case["bad_hex"])), case["id"]
        assert compiled.accepts(json.dumps(case["good"])), case["id"]


@pytest.mark.parametrize("corpus", ["json-schema-test-suite", "maskbench"])
def test_corpus_schemas_are_refused_or_right(corpus):
    lines = lzma.decompress((DATA / f"{corpus}.jsonl.xz").read_bytes()).splitlines()
    cases = enforced(
        map(json.loads, random.Random(0).sample(lines, 383 if "suite" in corpus else 120))
    )
    assert len(cases) >= (345 if "suite" in corpus else 117)
    for case, compiled in cases:
        if case["id"].startswith(("vocabulary/", "format/")):
            continue  # these expect a keyword to be an annotation, and we enforce it
        for test in case["tests"]:
            assert compiled.accepts(json.dumps(test["data"])) == test["valid"], case["id"]


def test_real_tools_give_valid_samples():
    tools = [t for path in sorted(DATA.glob("tools/*.json")) for t in json.loads(path.read_bytes())]
    cases = enforced([{"schema": t["function"]["parameters"]} for t in tools], extra_keys=False)
    assert len(cases) == 209
    for case, compiled in cases:
        assert_valid(case["schema"], compiled.sample(0))
