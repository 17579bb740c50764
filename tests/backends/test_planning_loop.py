"""The planner and the price model together, on a made-up GPU whose steps' times are a formula."""

import random
from types import SimpleNamespace

import pytest

from strictcall.backends.step_costs import Step, StepCosts
from strictcall.backends.vllm.drafting import Planner

PASS, WAIT, RAGGED, TOKEN = 0.005, 0.0015, 0.003, 0.00001  # seconds
MOST, STEPS = 15, 900


class Guesser:
    """In a share of the steps it has a draft, each token of which is right with the same odds."""

    is_seeded, seen, rival_tokens, draft = False, 0, 0, ()

    def __init__(self, draw, share, odds):
        self._draw, self._share, self.odds = draw, share, odds

    def propose(self, request, written, most, least_odds):
        lengths = range(1, most + 1) if self._draw.random() < self._share else ()
        chances = [self.odds**n for n in lengths if self.odds**n > least_odds]
        self.seen, self.draft, self.expected_tokens = written, [1] * len(chances), sum(chances)


def speed_over_stock(requests, share, odds):
    draw, planner, costs = random.Random(0), Planner(MOST, 512, can_fill=True), StepCosts()
    running = [
        (SimpleNamespace(output_token_ids=[0], spec_token_ids=[]), Guesser(draw, share, odds))
        for _ in range(requests)
    ]
    steps, has_waited = [], True
    for _ in range(STEPS):
        plan = planner.plan(running, requests, costs.prices(requests))
        plan.follow()
        drafted = generated = 0
        for request, guesser in running:
            right = 0
            while request.spec_token_ids and right < len(guesser.draft) and draw.random() < odds:
                right += 1
            drafted, generated = drafted + len(request.spec_token_ids), generated + 1 + right
            request.output_token_ids += [0] * (1 + right)
            request.spec_token_ids = []
        is_alone, is_ragged = plan.pays or has_waited, 0 < drafted < MOST * requests
        seconds = PASS + WAIT * is_alone + RAGGED * is_ragged + TOKEN * drafted
        seconds *= draw.gauss(1, 0.02)
        steps.append(Step(requests, drafted, 0, generated, seconds, is_ragged, is_alone))
        costs.record(steps[-1])
        has_waited = plan.pays
    return sum(s.generated for s in steps) / sum(s.seconds for s in steps) / (requests / PASS)


@pytest.mark.parametrize("requests", [1, 8, 32, 64, 128])
def test_drafts_that_would_not_pay_for_the_wait_are_soon_given_up(requests):
    assert speed_over_stock(requests, share=0.2, odds=0.6) > 0.95


@pytest.mark.parametrize(("requests", "least"), [(1, 4), (8, 3), (64, 2)])
def test_drafts_that_pay_are_kept(requests, least):
    assert speed_over_stock(requests, share=1, odds=0.9) > least
