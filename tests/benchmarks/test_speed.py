import json
from dataclasses import replace

import pytest
import xgrammar

from strictcall_bench.choices import Contender
from strictcall_bench.errors import BenchError
from strictcall_bench.speed.clients import Answer, Exchange
from strictcall_bench.speed.load import Load, Measurements, Work
from strictcall_bench.speed.report import report
from strictcall_bench.speed.stock_grammar import structural_tag
from strictcall_grammars.formats import FORMATS
from tests.support.tools import WEATHER

ANSWER = Answer([("f", {"a": 1})], prompt_tokens=100, tokens=30)


def measured(*replies, drafted=0):
    timed = [(Exchange(0.5, seconds, []), answer) for seconds, answer in replies]
    load = Load(timed, sum(seconds for seconds, _ in replies), drafted)
    return Measurements({(Work.CACHED, 1): load}, {"host": 2**30})


def row_of_ours(ours, stock):
    return report({Contender.OURS: ours, Contender.STOCK: stock}).splitlines()[1].split()


def test_the_speed_up_counts_only_requests_with_the_same_calls():
    ours = measured((1, ANSWER), (1, ANSWER), drafted=48)
    stock = measured((4, ANSWER), (100, replace(ANSWER, calls=[])))
    assert row_of_ours(ours, stock) == ["ours", "1", "0.5", "1", "5.00", "1/2", "4.00"]


def test_no_figure_is_given_without_a_like_pair():
    other = measured((4, replace(ANSWER, calls=[("f", {"a": 2})])))
    assert row_of_ours(measured((1, ANSWER)), other)[-2:] == ["0/1", "-"]
    with pytest.raises(BenchError, match="same prompts"):
        row_of_ours(measured((1, ANSWER)), measured((4, replace(ANSWER, prompt_tokens=99))))


def test_the_peers_grammar_for_smollm2_takes_valid_calls_and_no_other(smollm2):
    tag = structural_tag(FORMATS["smollm2"], [WEATHER["function"]])
    compiled = smollm2.vocabulary.compiler.compile_structural_tag(tag)

    def takes(arguments):
        text = smollm2.format.write([("get_weather", json.dumps(arguments))] * 2)
        return xgrammar.GrammarMatcher(compiled).accept_string(text)

    assert takes({"city": "Oslo", "unit": "c"})
    assert not takes({"city": "Oslo", "unit": "k"})
