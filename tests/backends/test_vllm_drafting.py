"""The drafts of one of the scheduler's steps."""

import gc
import subprocess
import sys
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pytest

from strictcall.backends.step_costs import Prices
from strictcall.backends.vllm.drafting import RequestDrafts
from strictcall.backends.vllm.grammar import RequestGrammar
from strictcall.backends.vllm.planner import Planner
from strictcall_grammars.drafts.index import Index
from strictcall_grammars.drafts.question import Question
from tests.support.logs import logged_errors
from tests.support.replies import constraint_of, spec_of
from tests.support.tools import WEATHER

TEXT = "Quartz lanterns drift past nine amber harbours, where seven tired ferrymen mend their nets."


def draft_step(running, most, prices, has_prompts=False, **options):
    Planner(most, **options).plan(running, len(running), prices, has_prompts).follow()


@pytest.fixture
def start(qwen):
    def start(
        written=8, is_masked=False, is_seeded=False, max_tokens=99, text=TEXT, is_queued=False
    ):
        """A request that is copying its prompt, or with masks has just opened a call."""
        prompt, masked = qwen.vocabulary.encode(text), None
        tokens = qwen.vocabulary.encode_marked("<tool_call>") if is_masked else prompt[:written]
        if is_masked:
            grammar = RequestGrammar(constraint_of(qwen, spec_of(qwen, [WEATHER])))
            assert grammar.accept_tokens("", tokens)
            masked = SimpleNamespace(grammar=grammar)
        request = SimpleNamespace(
            output_token_ids=tokens,
            request_id=object(),
            spec_token_ids=[],
            max_tokens=max_tokens,
            structured_output_request=masked,
        )
        with ThreadPoolExecutor(1) as indexer:
            busy = SimpleNamespace(submit=lambda build: Future())
            build = partial(Index, qwen.vocabulary, prompt, {})
            drafts = RequestDrafts(build, busy if is_queued else indexer, Question(), is_seeded)
            drafts.build_index()
        return request, drafts

    return start


def test_plain_chat_is_drafted_within_its_limit_of_tokens(qwen, start):
    running = [start(), start(max_tokens=12)]
    draft_step(running, 6, Prices(0.02))
    prompt = qwen.vocabulary.encode(TEXT)
    assert [request.spec_token_ids for request, _ in running] == [prompt[8:14], prompt[8:11]]


@pytest.mark.parametrize("prices", [Prices(0.95), Prices(0.02, step=100)])
def test_only_a_seeded_requests_drafts_are_the_same_at_any_price(start, prices):
    cheap, dear = ([start(), start(is_seeded=True)] for _ in range(2))
    draft_step(cheap, 8, Prices(0.02))
    draft_step(dear, 8, prices)
    assert len(dear[0][0].spec_token_ids) < len(cheap[0][0].spec_token_ids)
    assert dear[1][0].spec_token_ids == cheap[1][0].spec_token_ids != []


def test_another_requests_text_can_at_most_leave_a_step_without_drafts(start):
    def beside(text, prices):
        running = [start(), start(text=text)]
        draft_step(running, 8, prices)
        return running[0][0].spec_token_ids

    texts = [TEXT, TEXT.replace("harbours", "docks"), "a b c d e f g h"]
    alone = beside(TEXT, Prices(0.02))
    assert [beside(text, Prices(0.02)) for text in texts] == [alone] * 3
    found = [beside(text, Prices(0.02, step)) for text in texts for step in range(16)]
    assert {tuple(draft) for draft in found} == {tuple(alone), ()}


def test_only_a_seeded_request_does_not_wait_for_its_index(start):
    running = [start(is_queued=True), start(is_queued=True, is_seeded=True)]
    draft_step(running, 4, Prices(0.02))
    assert [bool(request.spec_token_ids) for request, _ in running] == [False, True]


@pytest.mark.parametrize(("tokens", "lengths"), [(13, [8, 3]), (12, [0, 3]), (2, [0, 0])])
def test_whole_drafts_are_left_out_to_keep_a_step_within_the_largest_graph(start, tokens, lengths):
    running = [start(), start(max_tokens=12)]
    draft_step(running, 8, Prices(0.02), graph_tokens=tokens)
    assert [len(request.spec_token_ids) for request, _ in running] == lengths


@pytest.mark.parametrize(
    ("ragged", "has_prompts", "lengths"),
    [(0, False, [8, 3]), (1, False, [8, 8]), (1, True, [8, 3])],
)
def test_drafts_are_filled_up_where_that_gives_a_full_graph_that_is_worth_the_fillers(
    start, ragged, has_prompts, lengths
):
    running = [start(), start(max_tokens=12)]
    draft_step(running, 8, Prices(0.02, ragged=ragged), has_prompts, graph_tokens=512, lengths=[8])
    assert [len(request.spec_token_ids) for request, _ in running] == lengths


@pytest.mark.parametrize(("price", "length"), [(0.0001, 7), (0.3, 3)])
def test_drafts_are_cut_or_filled_to_the_length_that_gains_most(start, price, length):
    running = [start(), *(start(max_tokens=12) for _ in range(5))]
    draft_step(running, 7, Prices(price, ragged=50), graph_tokens=512, lengths=[7, 3])
    assert {len(request.spec_token_ids) for request, _ in running} == {length}


def test_late_drafts_keep_to_the_slots_that_the_step_has(qwen, start):
    planner, running = Planner(8, 512, [8], filler=7), [start(), start(max_tokens=11), start()]
    planner.reserve(running, 4)
    cut, short, _ = (request.request_id for request, _ in running)  # the third found no room
    scheduled = {request.request_id: request.spec_token_ids for request, _ in running[:2]}
    prompt = qwen.vocabulary.encode(TEXT)
    filled = planner.fill(running, scheduled, Prices(0.02))
    assert filled == {cut: prompt[8:12], short: prompt[8:10]}
    assert scheduled == {cut: prompt[8:12], short: [*prompt[8:10], 7, 7]}


def test_most_requests_get_no_index_while_drafts_do_not_pay(start):
    planner, running = Planner(8), [start()]
    many = [running[0][1]] * 100
    for prices, is_wanted in ((Prices(0.02, wait=1000), False), (Prices(0.02), True)):
        planner.timing(running, 1, prices, has_prompts=False)
        assert planner.wants_index(many) == is_wanted
        assert planner.wants_index(many[:3])


def test_a_new_request_is_waited_for_only_while_others_drafts_have_paid(start):
    planner, prices = Planner(8), Prices(0.02, wait=0.8)
    assert planner.timing([start(written=0)], 1, prices, False).waits
    for _ in range(30):
        planner.plan([start(max_tokens=9)], 1, prices, has_prompts=False)
    assert not planner.timing([start(written=0)], 1, prices, False).waits


@pytest.mark.parametrize(
    ("odds", "proposal", "verified"),
    [
        ([0.8, 0.7, 0.6, 0.5], [-1, -1], [-1, -1, 13, 14]),
        ([0.95, 0.7, 0.6, 0.5], [-1, -1], [11, -1, 13, 14]),
        ([0.8, 0.7, 0.6, 0.5], [11, 12], [11, 12, 13, 14]),
        ([0.8, 0.7, 0.6, 0.5], [11, 7], [11, 7]),
        ([0.99, 0.98, 0.6, 0.5], [11, 7], [11, 12, 13, 14]),
        ([0.95], [-1, -1], [11, -1]),
    ],
)
def test_a_speculators_tokens_stand_unless_we_are_sure_and_ours_go_on_after_them(
    start, odds, proposal, verified
):
    _, drafts = start()
    drafts.draft, drafts.odds = [11, 12, 13, 14][: len(odds)], odds
    assert drafts.beside(proposal) == verified


def test_no_step_waits_for_drafts_that_end_where_a_speculators_do(start):
    def waits(most):
        planner, prices = Planner(most, speculator_tokens=3), Prices(0.02, wait=0.5)
        for _ in range(80):
            request, _ = entry = start()
            request.spec_token_ids = [-1] * 3
            planner.plan([entry], 1, prices, has_prompts=False)
        return planner.timing([entry], 1, prices, False).waits

    assert (waits(3), waits(8)) == (False, True)


def test_a_failed_drafter_costs_only_its_own_drafts(start, monkeypatch, caplog):
    broken, sound = start(is_masked=True), start()
    constraint, append, calls = (
        broken[0].structured_output_request.grammar.constraint,
        Index.append,
        [],
    )

    def failing(index, token):
        calls.append(token)
        return 1 / 0 if len(calls) == 4 else append(index, token)

    monkeypatch.setattr(Index, "append", failing)
    draft_step([broken, sound], 8, Prices(0.02))
    assert (broken[0].spec_token_ids, len(sound[0].spec_token_ids)) == ([], 8)
    assert constraint.tokens == broken[0].output_token_ids
    assert logged_errors("\n".join(caplog.messages))


def test_a_finished_request_is_freed_with_no_collection(start):
    gc.disable()
    try:
        request, drafts = start(is_masked=True)
        draft_step([(request, drafts)], 16, Prices(0.02))
        assert request.spec_token_ids
        parts = (request.structured_output_request.grammar.constraint, drafts._index.result())
        references = list(map(weakref.ref, parts))
        del request, drafts, parts
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_what_a_worker_imports_does_not_load_numba():
    modules = "strictcall.engine.engine, strictcall.server.run, strictcall.cli.main"
    code = f"import sys, {modules}; sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
