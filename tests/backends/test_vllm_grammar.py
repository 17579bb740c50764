"""An exception from a grammar would kill vLLM's engine, and every other request with it."""

import numpy as np
import pytest
import xgrammar

from strictcall.backends.vllm.grammar import RequestGrammar
from strictcall.backends.vllm.step_masks import StepMasks
from strictcall_bench.speed.stock_grammar import structural_tag
from strictcall_grammars.schema.errors import DeadEndError
from tests.support.logs import logged_errors
from tests.support.replies import constraint_of, spec_of, spell
from tests.support.tools import VARIED, WEATHER


@pytest.fixture
def grammar(qwen):
    return RequestGrammar(constraint_of(qwen, spec_of(qwen, VARIED, required=True)))


def test_a_failed_constraint_fails_only_its_own_next_token(qwen, grammar, caplog):
    opener = qwen.vocabulary.reserved["<tool_call>"]
    assert grammar.validate_tokens([opener]) == [opener]
    grammar.constraint.mask = lambda: 1 / 0
    assert grammar.masks([opener]) == []
    assert grammar.validate_tokens([opener]) == []
    assert not grammar.accept_tokens("request", [opener])
    assert logged_errors("\n".join(caplog.messages))  # as the served tests would find it


def test_a_dead_end_that_only_a_draft_reached_does_not_end_the_request(qwen, grammar, monkeypatch):
    def dead_end():
        raise DeadEndError("no token fits")

    opener = qwen.vocabulary.reserved["<tool_call>"]
    with monkeypatch.context() as patch:
        patch.setattr(grammar.constraint, "mask", dead_end)
        assert grammar.masks([]) == []
        assert not grammar.accept_tokens("request", [opener, opener])
    assert grammar.accept_tokens("request", [opener])


def test_refused_tokens_leave_the_state_as_it_was(qwen, grammar):
    good, bad = (qwen.vocabulary.encode_marked(f"<tool_call>\n{text}") for text in ("{", "no"))
    assert not grammar.accept_tokens("request", bad)
    assert grammar.accept_tokens("request", good)


def test_a_step_has_each_drafted_tokens_own_mask_and_sends_equal_ones_once(qwen, grammar):
    call = qwen.vocabulary.encode_marked('<tool_call>\n{"name": "')
    stop, full = min(qwen.vocabulary.stop_ids), np.full_like(qwen.vocabulary.stops, -1)
    drafts = {"whole": call, "filled": [*call[:2], stop, stop], "unknown": [-1, call[1]]}
    ids = ["none", *drafts]
    step = StepMasks.of([(id_, grammar.masks(drafts.get(id_, ()))) for id_ in ids], drafts, full)
    assert grammar.constraint.tokens == []
    wanted = [grammar.constraint.mask()]
    for token in call:
        assert grammar.accept_tokens("request", [token])
        wanted.append(grammar.constraint.mask())
    rows = [wanted[0], *wanted, *wanted[:3], full, full, wanted[0], full, full]
    assert np.array_equal(step.rows(), rows)
    alike = StepMasks.of([(id_, grammar.masks(())) for id_ in ids], {}, full)
    assert (len(alike.table), len(alike.rows())) == (2, len(ids))


def test_the_benchmarks_peer_grammar_is_vllms_own_and_takes_a_valid_call(qwen):
    tag = structural_tag(qwen.format, [WEATHER["function"]])
    compiled = qwen.vocabulary.compiler.compile_structural_tag(tag)
    texts = [spell(qwen, ("get_weather", {"city": city})) for city in ("Oslo", 5)]
    assert [xgrammar.GrammarMatcher(compiled).accept_string(t) for t in texts] == [True, False]
