"""Compiling in another process: its cache, its caps, and its recovery."""

import json
import pickle
import resource
from threading import Timer

import psutil
import pytest

from strictcall_grammars import CompiledSchema, SchemaError
from strictcall_grammars.schema import isolated
from strictcall_grammars.schema.isolated import SchemaCompiler


def text(number):
    return json.dumps({"properties": {"n": {"const": number}}})


def child_of(compiler):
    return psutil.Process(compiler._idle.queue[-1]._child.pid)


def test_adding_one_tool_to_fifty_compiles_one():
    compiler = SchemaCompiler()
    first = [compiler.compile(text(n), "tool") for n in range(50)]
    second = [compiler.compile(text(n), "tool") for n in range(51)]
    assert (compiler.compiles, second[:50]) == (51, first)
    assert CompiledSchema(second[50]).accepts('{"n": 50}')
    assert child_of(compiler).rlimit(resource.RLIMIT_AS)[0] == 1 << 30


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(isolated, "CACHE_BYTES", 100_000)
    compiler = SchemaCompiler()
    for number in [*range(20), 0]:
        compiler.compile(text(number), "tool")
    assert compiler.compiles == 21
    compiler.compile(text(19), "tool")
    assert compiler.compiles == 21, "a recent schema is still there"


def test_a_refusal_is_cached_with_its_place():
    compiler = SchemaCompiler()
    for _ in range(2):
        with pytest.raises(SchemaError) as refusal:
            compiler.compile('{"items": {"minimum": "a"}}', "answer")
        assert (refusal.value.pointer, refusal.value.keyword) == ("/items", "minimum")
    assert compiler.compiles == 1


def test_a_schema_that_runs_out_of_time_is_refused_and_the_next_compiles():
    compiler = SchemaCompiler(seconds=0.001)
    large = {"properties": {f"k{n}": {"maxLength": n} for n in range(5000)}}
    with pytest.raises(SchemaError, match=r"did not compile within 0\.001 seconds"):
        compiler.compile(json.dumps(large), "tool")
    compiler._seconds = 60
    assert CompiledSchema(compiler.compile(json.dumps(large), "tool")).accepts('{"k1": "a"}')


def test_a_schema_that_only_its_masks_make_slow_is_left_to_the_validator():
    slow = {"properties": {f"k{n}": {"pattern": f"{n}a.{{20}}$"} for n in range(50)}}
    schema = SchemaCompiler(seconds=1).compile(json.dumps(slow), "tool")
    accepts = CompiledSchema(schema).accepts
    assert schema.is_relaxed
    assert [accepts(json.dumps({"k1": "1a" + "b" * n})) for n in (20, 19)] == [True, False]


def test_a_process_that_is_killed_at_work_costs_no_request():
    compiler = SchemaCompiler()
    compiler.compile(text(1), "tool")
    child = child_of(compiler)
    child.suspend()
    Timer(0.2, child.kill).start()
    assert CompiledSchema(compiler.compile(text(2), "tool")).accepts('{"n": 2}')


def test_a_process_that_has_died_is_replaced():
    compiler = SchemaCompiler()
    compiler.compile(text(1), "tool")
    child = child_of(compiler)
    child.kill()
    child.wait()
    assert CompiledSchema(compiler.compile(text(2), "tool")).accepts('{"n": 2}')


def test_a_schema_that_arrives_again_is_loaded_once():
    sent = pickle.dumps(SchemaCompiler().compile(text(7), "tool"))
    assert pickle.loads(sent).value is pickle.loads(sent).value


def test_openais_limits_are_within_ours():
    deep = {"enum": [f"value {n}" for n in range(1000)]}
    for _ in range(10):
        deep = {"type": "object", "properties": {"a": deep}, "required": ["a"]}
    deep["properties"] |= {f"property_{n}": {"maxLength": 65536 + n} for n in range(5000)}
    compiled = CompiledSchema(SchemaCompiler().compile(json.dumps(deep), "tool"))
    assert compiled.accepts('{"property_4999": "", "a":' + '{"a":' * 9 + '"value 999"' + "}" * 10)
