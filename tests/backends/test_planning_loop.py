"""The planner and the price model together, on a made-up GPU whose steps' times are a formula."""

import math
import random
from types import SimpleNamespace

import pytest

from strictcall.backends.step_costs import Step, StepCosts
from strictcall.backends.vllm.drafting import RequestDrafts
from strictcall.backends.vllm.planner import Planner, Timing

PASS, WAIT, LATE, RAGGED, TOKEN = 0.005, 0.0015, 0.0005, 0.003, 0.00001  # seconds
LENGTHS, STEPS = (15, 7, 3), 900


class Guesser(RequestDrafts):
    """In a share of the steps it has a draft, each token of which is right with the same odds."""

    is_seeded, seen, outlook, proposals, _open = False, 0, None, 0, None
    is_indexed = is_drafting = True

    def __init__(self, draw, share, odds):
        self._draw, self._share, self._each = draw, share, odds

    def propose(self, request, written, most, least_odds):
        lengths = range(1, most + 1) if self._draw.random() < self._share else ()
        self.odds = [self._each**n for n in lengths if self._each**n > least_odds]
        self.seen, self.draft = written, [1] * len(self.odds)
        self.proposals += 1


def run(requests, share, odds, can_be_late=False, claimed=None):
    """Our speed over stock's, and the share of the requests' steps for which a draft was made."""
    draw, planner, costs = random.Random(0), Planner(LENGTHS[0], 512, LENGTHS), StepCosts()
    running = [
        (
            SimpleNamespace(request_id=id_, output_token_ids=[0], spec_token_ids=[]),
            Guesser(draw, share, claimed or odds),
        )
        for id_ in range(requests)
    ]
    steps, timing = [], Timing(waits=True)
    for _ in range(STEPS):
        prices = costs.prices(requests)
        prices = prices if can_be_late else prices._replace(late=math.inf)
        if timing.waits:
            planner.plan(running, requests, prices, has_prompts=False).follow()
        elif timing.slots:
            planner.reserve(running, timing.slots)
        scheduled = {request.request_id: request.spec_token_ids for request, _ in running}
        if timing.slots:
            planner.fill(running, scheduled, prices)
        following, generated = planner.timing(running, requests, prices, has_prompts=False), 0
        for request, _ in running:
            guessed, right = scheduled[request.request_id].count(1), 0
            while (is_right := draw.random() < odds) and right < guessed:
                right += 1
            generated += 1 + right
            request.output_token_ids += [*[1] * right, int(is_right)]
            request.spec_token_ids = []
        lengths = list(map(len, scheduled.values()))
        drafted, is_late = sum(lengths), timing.slots > 0
        is_ragged = set(lengths) not in ({n} for n in (0, *LENGTHS))
        seconds = PASS + WAIT * timing.waits + LATE * is_late + RAGGED * is_ragged + TOKEN * drafted
        seconds *= draw.gauss(1, 0.02)
        shape = is_ragged, timing.waits, is_late
        steps.append(Step(requests, drafted, 0, generated, seconds, *shape))
        costs.record(steps[-1])
        timing = following
    rate = sum(step.generated for step in steps) / sum(step.seconds for step in steps)
    proposals = sum(guesser.proposals for _, guesser in running)
    return rate / (requests / PASS), proposals / requests / STEPS


@pytest.mark.parametrize("can_be_late", [False, True])
@pytest.mark.parametrize("requests", [1, 8, 32, 64, 128])
def test_drafts_that_would_not_pay_for_the_wait_are_soon_given_up(requests, can_be_late):
    assert run(requests, share=0.1, odds=0.6, can_be_late=can_be_late)[0] > 0.97


@pytest.mark.parametrize(("requests", "odds", "claimed"), [(8, 0.08, 0.2), (32, 0.1, 0.25)])
def test_drafts_that_promise_more_than_they_give_are_given_up(requests, odds, claimed):
    assert run(requests, share=1, odds=odds, claimed=claimed, can_be_late=True)[0] > 0.97


@pytest.mark.parametrize("requests", [1, 8, 32])
def test_late_drafts_are_preferred_where_they_cost_less_than_waiting(requests):
    late, waiting = (run(requests, 0.6, 0.8, can_be_late)[0] for can_be_late in (True, False))
    assert late > 1.08 * waiting


@pytest.mark.parametrize(("requests", "least"), [(1, 4), (8, 3), (64, 2)])
def test_drafts_that_pay_are_kept(requests, least):
    assert run(requests, share=1, odds=0.9)[0] > least


def test_a_step_with_no_draft_still_waits_where_the_next_may_have_a_long_one():
    assert run(1, share=0.4, odds=0.9)[0] > 2.5


def test_a_busy_engine_with_nothing_to_gain_drafts_for_few_of_its_requests():
    assert run(256, share=0.1, odds=0.6)[1] < 0.1
