"""What must hold of any engine, with or without a speculator."""

import itertools

import pytest

from strictcall.backends.vllm.pace import Pace
from strictcall_grammars.drafts.drafter import Drafter
from tests.backends.gpu_path.driver import DEAR, FORBIDDEN, FREE, LATE


class Promises:
    @pytest.fixture(autouse=True)
    def _fresh(self, driver):
        driver.prices = FREE
        driver.finish()

    @pytest.fixture
    def late_planner(self, driver, monkeypatch):
        length = min(7, driver.scheduler.seam.draft_tokens)
        monkeypatch.setattr(driver.scheduler, "_planner", driver.planner_with_graphs(length))

    def test_drafts_give_the_same_greedy_call_on_random_weights(self, driver, late_planner):
        plain = driver.ask_for_call(is_scripted=False, has_drafts=False)
        driver.finish()
        for driver.prices in (FREE, LATE):
            drafted = driver.ask_for_call(is_scripted=False)
            steps = driver.finish()
            driver.assert_valid_call(drafted)
            assert drafted.tokens == plain.tokens
            assert any("is_late" in step for step in steps) == (driver.prices is LATE)

    @pytest.mark.parametrize("event", ["abort", "preemption"])
    def test_late_drafts_keep_their_masks_while_requests_come_and_go(
        self, driver, late_planner, event
    ):
        driver.prices = LATE
        hit, other = (driver.ask_for_call(wants_forbidden=True) for _ in range(2))
        driver.step_until(lambda: len(hit.tokens) > 5)
        newcomer = driver.ask_for_call(wants_forbidden=True)
        if event == "abort":
            driver.llm.abort_request([hit.id])
        else:
            driver.scheduler._preempt_request(driver.scheduler.running.pop(0), 0)
        _, *steps = driver.finish()
        assert sum("is_late" in step for step in steps) >= len(steps) - 1
        assert len(steps) < len(driver.call) / 2
        assert other.tokens == newcomer.tokens == driver.call
        assert hit.tokens == driver.call[: len(hit.tokens) if event == "abort" else None]
        assert not (driver.scheduler.requests or driver.scheduler._drafts)

    def test_a_wrong_guess_of_the_very_token_that_the_model_wants(self, driver, monkeypatch):
        propose, places = Drafter.propose, itertools.cycle(range(3))

        def wrongly(drafter, limit, least_odds):
            draft, place = propose(drafter, limit, least_odds), next(places)
            drafter.odds = [1] * limit
            return (draft[:place] + [FORBIDDEN] * limit)[:limit]

        monkeypatch.setattr(Drafter, "propose", wrongly)
        reply = driver.ask_for_call(wants_forbidden=True)
        steps = driver.finish()
        assert sum(FORBIDDEN in draft for step in steps for draft in step["drafts"].values()) > 5
        assert reply.tokens == driver.call

    def test_steps_that_take_turns_let_no_forbidden_token_through(self, driver):
        replies = [driver.ask_for_call(wants_forbidden=True, has_drafts=n != 1) for n in range(2)]
        for prices in itertools.islice(itertools.cycle([FREE] * 2 + [DEAR] * 3), 30):
            driver.prices = prices
            driver.step()
        assert {step["overlaps"] for step in driver.finish()[3:]} == {True, False}
        assert [reply.tokens for reply in replies] == [driver.call] * 2

    def test_a_key_that_pauses_or_gives_way_keeps_its_masks(self, driver, monkeypatch):
        scheduler, pauses = driver.scheduler, itertools.cycle([True, True, False])
        monkeypatch.setattr(scheduler, "max_num_active_reqs", 3)
        monkeypatch.setattr("strictcall.backends.vllm.fairness._BACKLOG_REQUESTS", 0.1)
        monkeypatch.setattr(Pace, "owes_a_pause", property(lambda _: next(pauses)))
        monkeypatch.setattr(scheduler, "_pace", Pace(2048, 2048))
        driver.prices = DEAR
        backlog = [driver.ask_for_call(wants_forbidden=True, owner="a") for _ in range(3)]
        driver.step_until(lambda: all(reply.tokens for reply in backlog))
        first = list(scheduler.running)
        other = driver.ask_for_call(wants_forbidden=True, owner="b")
        driver.step_until(lambda: len(other.tokens) > 5)
        assert sum(request.num_preemptions for request in first) == 1
        assert not any(reply.finish for reply in backlog)
        driver.prices = FREE
        driver.finish()
        assert [reply.tokens for reply in [*backlog, other]] == [driver.call] * 4

    @pytest.mark.parametrize("event", ["abort", "preemption"])
    def test_an_event_with_a_step_in_flight(self, driver, event):
        driver.prices = DEAR
        hit, other = (driver.ask_for_call(wants_forbidden=True) for _ in range(2))
        driver.step_until(lambda: len(hit.tokens) > 5 and len(other.tokens) > 5)
        assert driver.core.batch_queue
        if event == "abort":
            driver.llm.abort_request([hit.id])
        else:
            request = driver.scheduler.running.pop(0)
            driver.scheduler._preempt_request(request, 0)
            assert request.num_preemptions == 1
        driver.prices = FREE
        assert any(step["drafts"] and not step["overlaps"] for step in driver.finish())
        assert other.tokens == driver.call
        assert hit.tokens == driver.call[: len(hit.tokens) if event == "abort" else None]
        assert not (driver.scheduler.requests or driver.scheduler._drafts)
