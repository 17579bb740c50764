"""The price of a drafted token follows what made-up engines' steps take."""

import random

import pytest

from strictcall.backends.step_costs import Step, StepCosts


def learned(seconds, requests=4, prompts=0.0, costs=None, steps=600):
    """Each step yields two tokens for each request, and takes `seconds(drafted)` give or take."""
    costs, draw = costs or StepCosts(), random.Random(0)
    for _ in range(steps):
        drafted = draw.choice([0, draw.randint(1, 16 * requests)])
        prompt = draw.randint(100, 2000) if draw.random() < prompts else 0
        stall = 1.0 if draw.random() < 0.01 else 0
        took = (seconds(drafted) + prompt * 0.0005) * draw.uniform(0.95, 1.05) + stall * 0.05
        costs.record(Step(requests, drafted, prompt, 2 * requests, took))
    return costs


@pytest.mark.parametrize("prompts", [0, 0.3])
@pytest.mark.parametrize("token", [0.0005, 0.002])
def test_a_token_costs_what_the_engine_would_generate_in_its_time(token, prompts):
    prices = learned(lambda drafted: 0.04 + token * drafted, prompts=prompts).prices(4)
    mean_step = 0.04 + token * 16.25
    assert prices.token == pytest.approx(token * 8 / mean_step, rel=0.25)


def test_where_tokens_are_free_even_long_odds_are_drafted():
    assert learned(lambda drafted: 0.01).prices(4).token < 0.03


def test_a_step_with_slower_kernels_drafts_only_for_a_large_gain():
    prices = learned(lambda drafted: 0.02 if drafted else 0.01).prices(4)
    assert not prices.pays(drafted=2, expected=1.5)
    assert prices.pays(drafted=16, expected=12)


def test_each_size_of_batch_has_its_own_price_and_follows_a_change():
    costs = learned(lambda drafted: 0.01)
    learned(lambda drafted: 0.01 + 0.0001 * drafted, requests=200, costs=costs)
    assert costs.prices(4).token < 0.03 < 0.15 < costs.prices(250).token
    assert learned(lambda drafted: 0.01, 200, costs=costs, steps=3000).prices(250).token < 0.03


def test_a_cost_that_stopped_all_drafts_is_tried_again():
    costs = learned(lambda drafted: 0.1 if drafted else 0.01)
    assert not costs.prices(4).pays(drafted=4, expected=3)
    for _ in range(3000):
        costs.record(Step(4, 0, 0, 4, 0.01))
    assert costs.prices(4).pays(drafted=4, expected=3)


def test_a_lost_overlap_and_a_lost_graph_are_priced_apart():
    costs, draw = StepCosts(), random.Random(0)
    for _ in range(600):
        drafted = draw.choice([0, 0, 16, draw.randint(1, 15)])
        is_ragged, is_alone = 0 < drafted < 16, drafted > 0 or draw.random() < 0.3
        seconds = 0.005 + 0.001 * is_alone + 0.003 * is_ragged
        costs.record(Step(1, drafted, 0, 1, seconds, is_ragged, is_alone))
    prices = costs.prices(1)
    assert prices.ragged == pytest.approx(3 * prices.wait, rel=0.25)
    assert prices.wait == pytest.approx(0.001 / 0.0064, rel=0.25)
    assert prices.step < prices.wait / 4


def test_causes_that_come_together_are_not_priced_above_what_they_cost_together():
    """A step that waits and then has no draft is slowest, as when a new request holds it up."""
    costs, draw = StepCosts(), random.Random(0)
    for _ in range(600):
        drafted, is_late, seconds = draw.choices(
            [(0, False, 0.005), (15, True, 0.006), (0, True, 0.012)], [20, 20, 1]
        )[0]
        costs.record(Step(1, drafted, 0, 1, seconds, is_late=is_late))
    prices = costs.prices(1)
    together = prices.late + prices.step + 15 * prices.token
    assert together / prices.second == pytest.approx(0.001, rel=0.3)
