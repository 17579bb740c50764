import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from strictcall_bench.judge import fault
from strictcall_devtools.schemas.capped import capped
from tests.support.tools import WEATHER

DEVTOOLS = Path(__file__).parents[2] / "devtools"


def test_a_case_that_hangs_or_crashes_costs_only_itself():
    def action(case):
        return time.sleep(60) if case == "hang" else os._exit(1) if case == "crash" else case

    assert list(capped(action, ["a", "hang", "crash", "b"], 2)) == ["a", None, None, "b"]


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        ({}, '{"a": 1, "a": 1}'),
        ({}, "1e999"),
        ({"pattern": "^a$"}, '"a\\n"'),
        ({"format": "date"}, '"2023-02-30"'),
        ({"format": "uri"}, '"a b"'),
        ({"multipleOf": 0.01}, "19.995"),
        ({"exclusiveMaximum": 1}, "0.99999999999999999999"),
    ],
)
def test_the_judge_finds_faults(schema, text):
    assert fault(schema, text)


def test_the_benchmark_runs_every_part(tmp_path, tiny_folders):
    def case(schema, data, valid):
        return json.dumps({"id": "a", "schema": schema, "tests": [{"data": data, "valid": valid}]})

    cases = [
        case({"type": "array", "items": {"type": "integer"}, "uniqueItems": True}, [1, 1], False),
        case({"type": "null"}, None, False),  # mislabelled, to show that the count can rise
        case({"$ref": "other.json"}, 1, True),
    ]
    (tmp_path / "mine.jsonl").write_text("\n".join(cases))
    costly = {"id": "short", "schema_text": '{"type": "integer"}', "instance": "1"}
    (tmp_path / "costly.jsonl").write_text(json.dumps(costly))
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools" / "weather.json").write_text(json.dumps([WEATHER]))
    command = ["-m", "strictcall_devtools", "schemas", tmp_path, "--model", tiny_folders["smollm2"]]
    output = subprocess.run(
        [sys.executable, *command], cwd=DEVTOOLS, capture_output=True, text=True, check=True
    )
    rows = [line.split() for line in output.stdout.splitlines()]
    assert ["strictcall", "33.3%", "1", "1", "0", "1", "0"] in rows
    assert ["bytes", "6", "6", "0", "0", "0", "0", "0"] in rows
    for heading in ("1 of 1 tools that all take", "short", "one added", "5,000 keys", "20 and 200"):
        assert heading in output.stdout
