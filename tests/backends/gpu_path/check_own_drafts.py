"""Our drafts alone, on the V2 runner under asynchronous scheduling."""

from collections import defaultdict

import pytest

from strictcall.backends.step_costs import Prices
from strictcall.backends.vllm import runners
from strictcall.backends.vllm.planner import Planner
from strictcall_grammars.drafts.drafter import Drafter
from tests.backends.gpu_path.driver import DEAR, FORBIDDEN, Driver, save_tiny_model
from tests.backends.gpu_path.promises import Promises
from tests.support.scripted import Script, script_message


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return Driver(save_tiny_model(tmp_path_factory.mktemp("model")))


class TestOwnDrafts(Promises):
    def test_a_call_takes_few_passes_and_only_those_with_drafts_wait(self, driver):
        reply = driver.ask_for_call()
        steps = driver.finish()
        assert reply.tokens == driver.call
        assert len(steps) <= len(reply.tokens) / 4
        assert not any(step["overlaps"] for step in steps if step["drafts"])

    def test_a_request_with_a_known_grammar_is_in_the_very_next_step(self, driver):
        driver.ask_for_call(max_tokens=1)
        driver.finish()
        driver.ask_for_call(max_tokens=1)
        driver.step()
        assert driver.steps
        driver.finish()

    def test_without_drafts_every_step_overlaps_and_the_stop_comes_with_one_in_flight(self, driver):
        driver.prices = DEAR
        reply = driver.ask_for_call(wants_forbidden=True)
        driver.step_until(lambda: reply.finish)
        assert driver.core.batch_queue
        _, *steps = driver.finish()
        assert reply.tokens == driver.call
        assert steps == [{"overlaps": True, "drafts": {}}] * len(driver.call)

    def test_a_filler_that_the_model_wants_is_still_masked(self, driver, monkeypatch):
        monkeypatch.setattr(driver.scheduler, "_planner", Planner(16, 512, [16], filler=FORBIDDEN))
        driver.prices = Prices(0.02, ragged=1)
        replies = [driver.ask_for_call(wants_forbidden=True) for _ in range(2)]
        drafts = [draft for step in driver.finish() for draft in step["drafts"].values()]
        assert {len(draft) for draft in drafts} == {16}
        assert any(FORBIDDEN in draft for draft in drafts)
        assert [reply.tokens for reply in replies] == [driver.call] * 2

    def test_a_draft_that_waits_for_room_is_verified_later_beside_a_step_in_flight(self, driver):
        replies = [driver.ask_for_call(wants_forbidden=True) for _ in range(2)]
        driver.step_until(lambda: all(reply.tokens for reply in replies))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(driver.scheduler, "max_num_scheduled_tokens", 1)
            driver.step_until(lambda: driver.scheduler.running[1].spec_token_ids)
            driver.prices = DEAR
            driver.step()
        assert any(step["drafts"] and step["overlaps"] for step in driver.finish())
        assert [reply.tokens for reply in replies] == [driver.call] * 2

    def test_a_seed_gives_the_same_sample_whether_or_not_a_neighbour_drafts(self, driver):
        samples, script = [], script_message([[[token, 0] for token in range(40, 60)]] * 8)
        for prices in (driver.prices, DEAR):
            driver.prices = prices
            samples.append(driver.ask(script, temperature=1, seed=3, max_tokens=8))
            driver.ask_for_call(max_tokens=60)
            assert any(step["drafts"] for step in driver.finish()) == (prices is not DEAR)
        assert len(set(samples[0].tokens)) > 4
        assert samples[0].tokens == samples[1].tokens

    @pytest.mark.parametrize("setting", ["min_p", "logit_bias"])
    def test_min_p_and_logit_bias_hold_in_drafted_tokens(self, driver, monkeypatch, setting):
        """Every draft is "ba", and the setting leaves the model only b's."""
        a, b = (driver.model.vocabulary.encode(letter)[0] for letter in "ab")
        script = script_message([[[a, 0], [b, 0.5]]] * 30)

        def propose(drafter, limit, least_odds):
            drafter.odds = [1, 1][:limit]
            return [b, a][:limit]

        monkeypatch.setattr(Drafter, "propose", propose)
        sampling = {"min_p": {"min_p": 0.9}, "logit_bias": {"logit_bias": {a: -20}}}[setting]
        reply = driver.ask(script, max_tokens=30, temperature=1, **sampling)
        assert len(driver.finish()) < 20
        assert reply.tokens == [b] * 30

    def test_a_gpus_warm_up_goes_through_our_worker_with_a_bounded_batch(self, driver, monkeypatch):
        from vllm.v1.worker import gpu_worker

        worker, batches = driver.core.model_executor.driver_worker.worker, []
        monkeypatch.setattr(gpu_worker, "warmup_kernels", gpu_worker.warmup_kernels)
        monkeypatch.setattr(worker.model_runner.structured_outputs_worker, "masks", None)
        monkeypatch.setattr(worker, "_scripts", defaultdict(Script))
        monkeypatch.setattr("torch.accelerator.synchronize", lambda: None)
        for module in ("sampler", "states"):  # the interpreter can't run their kernel for top-k
            name = f"vllm.v1.worker.gpu.sample.{module}.apply_top_k_top_p"
            monkeypatch.setattr(name, lambda logits, *_, **__: logits)

        def execute(output):
            batches.append(len(output.num_scheduled_tokens))
            return worker.execute_model(output)

        runners.fit_warm_up(2)
        gpu_worker.warmup_kernels(worker.model_runner, execute, worker.sample_tokens)
        assert max(batches) == 2
        assert driver.scheduler.reset_prefix_cache()  # it wrote to blocks that were cached
        reply = driver.ask_for_call()
        driver.finish()
        assert reply.tokens == driver.call

    def test_vllms_proposer_keeps_no_contexts_and_the_masks_have_no_spare_rows(self, driver):
        runner = driver.core.model_executor.driver_worker.worker.model_runner
        assert type(runner.speculator).__name__ == "Silent"
        assert hasattr(runner.req_states.all_token_ids, "_uva_buf")
        driver.prices, masks, rows = DEAR, driver.scheduler.get_grammar_bitmask, []

        def counting(output):
            found = masks(output)
            rows.extend([len(found.grammar_bitmask.table)] if found else [])
            return found

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(driver.scheduler, "get_grammar_bitmask", counting)
            driver.ask_for_call(max_tokens=4)
            driver.finish()
        assert set(rows) == {2}  # with the one that allows everything
