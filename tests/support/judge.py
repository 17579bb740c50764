import json

from strictcall_bench.judge import fault


def assert_valid(schema, text):
    assert fault(schema, text) is None, f"{text} breaks {json.dumps(schema)}"


def is_valid(schema, value):
    return fault(schema, json.dumps(value), as_doubles=False) is None
