"""Gives each request our grammar and our drafts. Runs in the engine core."""

from __future__ import annotations

import logging
import math
import multiprocessing
import os
import pickle
import signal
import sys
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import zip_longest
from threading import Thread
from typing import TYPE_CHECKING, Any

from vllm.v1.core.sched.async_scheduler import AsyncScheduler as StockAsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler as StockScheduler

from strictcall.backends.step_costs import Prices
from strictcall.backends.vllm.drafting import RequestDrafts, Running
from strictcall.backends.vllm.fairness import FairScheduler, image_ranges
from strictcall.backends.vllm.grammar import RequestGrammar
from strictcall.backends.vllm.planner import Planner, Timing
from strictcall.backends.vllm.seam import (
    LATE_DRAFTS_KEY,
    MASKS_KEY,
    SOURCES_KEY,
    Seam,
    uses_v2_runner,
)
from strictcall.backends.vllm.speculation import full_graph_lengths, graph_tokens, has_full_graphs
from strictcall.backends.vllm.step_masks import StepMasks
from strictcall.backends.vllm.step_timer import StepTimer
from strictcall.collector import Collector
from strictcall_grammars.drafts import Sources
from strictcall_grammars.drafts.drafter import Index, warm_up
from strictcall_grammars.masks import Constraint, Grammar, grammar_of, masks_of
from strictcall_grammars.spec import Start
from strictcall_grammars.vocabulary import Vocabulary

if TYPE_CHECKING:  # masks must work on a vLLM that lacks what drafts need
    from vllm.v1.outputs import DraftTokenIds

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_COLLECTIONS = 1
# With one GPU, the model's kernels are launched from this process. Python's default lets another
# thread hold up each launch for 5 ms. A step has a hundred, and a new grammar takes many steps.
_SECONDS_BETWEEN_THREADS, _SECONDS_BESIDE_A_GRAMMAR = 0.0005, 0.00001


class _Hooks(FairScheduler):
    """vLLM's own scheduling, with hooks where a request comes and goes, and around each step."""

    dynamic_sd_lookup: list[int] | None  # vLLM's draft length for each size of batch

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        config, manager = self.vllm_config, self.structured_output_manager
        self.seam = seam = Seam.of(config)
        self._vocabulary = Vocabulary.from_tokenizer(
            manager.tokenizer, config.model_config.get_vocab_size(), seam.stop_ids
        )
        self._full_mask = masks_of(self._vocabulary).watching.everything(None)
        if seam.draft_tokens:
            warm_up(self._vocabulary)
        Thread(target=_end_with_server, daemon=True).start()
        _keep_tokens_out_of_logs()
        sys.setswitchinterval(_SECONDS_BETWEEN_THREADS)
        # Compiling here is several times faster than serialising a grammar to send it.
        self._compiler = ThreadPoolExecutor(2, "strictcall-grammar")
        self._indexer = ThreadPoolExecutor(1, "strictcall-index")  # never behind a slow grammar
        self._grammars = weakref.WeakValueDictionary[bytes, Grammar]()  # by their pickled specs
        manager.grammar_init, manager.grammar_bitmask = self._init_grammar, self._step_masks
        self._collector, self._next_collection = Collector(), 0.0

        self._drafts: dict[str, RequestDrafts] = {}
        self._undrafted: dict[str, Any] = {}  # requests whose settings no draft would respect
        self._is_v2, self._overlaps = uses_v2_runner(config), self.scheduler_config.async_scheduling
        lengths = full_graph_lengths(config, seam.speculator_tokens)
        self._planner = Planner(
            seam.draft_tokens,
            graph_tokens(config),
            lengths,
            seam.speculator_tokens,
            min(seam.stop_ids),
        )
        self._timer = StepTimer(
            seam.speculator_tokens, lengths, has_full_graphs(config), self._overlaps
        )
        if config.speculative_config and not (self._is_v2 or self.dynamic_sd_lookup):
            # With a table of lengths, vLLM gives a new request no drafts of its own accord.
            self.dynamic_sd_lookup = [self.num_spec_tokens] * (self.max_num_running_reqs + 1)

    def _init_grammar(self, request: Any) -> None:
        """On the thread that receives requests, so that a known grammar misses no step."""
        # What is popped is not sent on to the workers.
        spec, pickled_start = request.sampling_params.extra_args.pop(MASKS_KEY)
        start: Start = pickle.loads(pickled_start)  # from our own server process, as is the spec
        if (known := self._grammars.get(spec)) and not start.written:
            request.structured_output_request.grammar = RequestGrammar(Constraint(known, start))
            return
        grammar = self._compiler.submit(self._grammar, spec, start)
        grammar.add_done_callback(_log_failure)
        weakref.finalize(request, grammar.cancel)  # if it is aborted while it waits
        request.structured_output_request.grammar = grammar

    def add_request(self, request: Any) -> None:
        sampling = request.sampling_params
        sources = (sampling.extra_args or {}).pop(SOURCES_KEY, None)
        is_seeded = sampling.seed is not None
        if not self._is_v2 and (sampling.min_p or sampling.logit_bias):
            self._undrafted[request.request_id] = request
        # To draft whatever the load, a seeded request would cost all the others their overlap.
        elif sources and not (self._overlaps and is_seeded and sampling.temperature):
            self._start_drafts(request, sources, is_seeded and not self._overlaps)
        super().add_request(request)

    def _grammar(self, spec: bytes, start: Start) -> RequestGrammar:
        sys.setswitchinterval(_SECONDS_BESIDE_A_GRAMMAR)
        try:
            grammar = self._grammars[spec] = grammar_of(pickle.loads(spec), self._vocabulary)
        finally:
            sys.setswitchinterval(_SECONDS_BETWEEN_THREADS)
        return RequestGrammar(Constraint(grammar, start))

    def _start_drafts(self, request: Any, pickled: bytes, is_seeded: bool) -> None:
        sources: Sources = pickle.loads(pickled)  # from our own server process
        gaps = image_ranges(request)
        build = partial(Index, self._vocabulary, request.prompt_token_ids, sources.texts, gaps)
        drafts = RequestDrafts(build, self._indexer, sources.question, is_seeded)
        if self._planner.wants_index(self._drafts.values()):
            drafts.build_index()
        self._drafts[request.request_id] = drafts

    def _free_request(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        self._undrafted.pop(request.request_id, None)
        if drafts := self._drafts.pop(request.request_id, None):
            drafts.cancel()
        return super()._free_request(request, *args, **kwargs)

    def follow_plan(self) -> None:
        """Gives the next step its drafts, while no step is in flight."""
        self._planner.plan(*self._batch(), self._has_prompts).follow()

    @property
    def _has_prompts(self) -> bool:
        return bool(self.waiting) or any(one.is_prefill_chunk for one in self.running)

    def _batch(self) -> tuple[Running, int, Prices]:
        batch = self.unpaused
        running = [
            (request, drafts)
            for request in batch
            if (drafts := self._drafts.get(request.request_id)) and not request.is_prefill_chunk
        ]
        # A pause may end with this step, so there has to be room for all.
        return running, len(self.running), self._timer.costs.prices(len(batch))

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        if (now := time.perf_counter()) > self._next_collection:
            self._collector.collect_if_due(len(self.running))
            self._next_collection = now + _SECONDS_BETWEEN_COLLECTIONS
        for request in self._undrafted.values():
            request.spec_token_ids = []
        output = super().schedule(*args, **kwargs)
        if self.seam.draft_tokens:
            self._timer.begin(output)
        return output

    def _step_masks(
        self, requests: Mapping[str, Any], ids: Sequence[str], drafts: Mapping[str, Sequence[int]]
    ) -> StepMasks:
        masks = (
            (id_, requests[id_].structured_output_request.grammar.masks(drafts.get(id_, ())))
            for id_ in ids
        )
        return StepMasks.of(masks, drafts, self._full_mask)

    def update_from_output(self, scheduler_output: Any, model_runner_output: Any) -> Any:
        generated = sum(map(len, model_runner_output.sampled_token_ids or ()))
        outputs = super().update_from_output(scheduler_output, model_runner_output)
        if self.seam.draft_tokens:
            self._timer.end(scheduler_output, generated, is_idle=not self.running)
        return outputs


class Scheduler(_Hooks):
    """Each step begins when the one before it has ended."""

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        if self._drafts:
            self.follow_plan()
        return super().schedule(*args, **kwargs)

    def update_draft_token_ids(self, draft_token_ids: DraftTokenIds) -> None:
        if self.seam.has_speculator:
            super().update_draft_token_ids(draft_token_ids)


class AsyncScheduler(_Hooks, StockAsyncScheduler):  # type: ignore[misc]
    """Steps overlap, as far as our drafts let them: see `steps`.

    The masks of a step must be made for the very tokens that it verifies. The worker takes
    ours from the step. A -1 there stands for a speculator's, which is fetched from the worker.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.is_held = False  # the core should finish the step in flight, and begin no other
        self.fetch_proposals: Callable[[], DraftTokenIds | None] | None = None
        self._late: tuple[int, Callable[[], None]] | None = None
        # The worker has to call back, while just one step is in flight.
        config = self.vllm_config
        is_one_process = config.parallel_config.distributed_executor_backend == "uni"
        self._can_draft_late = is_one_process and config.max_concurrent_batches == 2
        if self.seam.draft_tokens:
            from strictcall.backends.vllm.steps import take_turns

            take_turns()

    def timing(self) -> Timing:
        """Of the next step, while one is in flight."""
        running, requests, prices = self._batch()
        if not self._can_draft_late:
            prices = prices._replace(late=math.inf)
        return self._planner.timing(running, requests, prices, self._has_prompts)

    @contextmanager
    def drafting_late(self, slots: int, finish_last_step: Callable[[], None]) -> Iterator[None]:
        """The step that is scheduled in this has that many slots for each request's draft."""
        self._late = slots, finish_last_step
        try:
            yield
        finally:
            self._late = None

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        if not self._late:
            return super().schedule(*args, **kwargs)
        (slots, finish_last_step), (running, *_) = self._late, self._batch()
        self._planner.reserve(running, slots)
        output = super().schedule(*args, **kwargs)
        for request, _ in running:
            if request.request_id not in output.num_scheduled_tokens:
                request.spec_token_ids = []
        vars(output)[LATE_DRAFTS_KEY] = partial(self._draft_late, output, finish_last_step)
        return output

    def _draft_late(
        self, output: Any, finish_last_step: Callable[[], None]
    ) -> dict[str, list[int]]:
        """The worker calls this once the step is prepared. It gets the tokens that have changed."""
        finish_last_step()
        self._timer.mark_as_late()
        output.pending_structured_output_tokens = False  # so the core won't wait for them again
        running, _, prices = self._batch()
        return self._planner.fill(running, output.scheduled_spec_decode_tokens, prices)

    def has_requests(self) -> bool:
        return not self.is_held and super().has_requests()

    def _update_after_schedule(self, scheduler_output: Any) -> None:
        if self.seam.widens_steps:  # vLLM's proposer keeps its own length, whatever the tier
            scheduler_output.num_spec_tokens_to_schedule = self.seam.speculator_tokens
        super()._update_after_schedule(scheduler_output)
        if len(scheduled := scheduler_output.num_scheduled_tokens) < len(self.running):
            # A speculator's proposal can be fetched, for its masks, only from the step just before.
            for request in self.running:
                if request.request_id not in scheduled and -1 in request.spec_token_ids:
                    request.spec_token_ids = []

    def get_grammar_bitmask(self, scheduler_output: Any) -> Any:
        """The pass has been launched, so nothing waits while the speculator ends."""
        drafts = scheduler_output.scheduled_spec_decode_tokens.values()
        is_unknown = scheduler_output.has_structured_output_requests and any(
            -1 in d for d in drafts
        )
        if is_unknown and self.fetch_proposals and (proposals := self.fetch_proposals()):
            self.update_draft_token_ids_in_output(proposals, scheduler_output)
        return super().get_grammar_bitmask(scheduler_output)

    def update_draft_token_ids_in_output(
        self, draft_token_ids: DraftTokenIds, scheduler_output: Any
    ) -> None:
        """Where we gave the worker a token, the speculator's is not what it verifies."""
        scheduled, whole = scheduler_output.scheduled_spec_decode_tokens, {}
        for id_, proposal in zip(
            draft_token_ids.req_ids, draft_token_ids.draft_token_ids, strict=True
        ):
            if -1 in (draft := scheduled.get(id_, ())):
                pairs = zip_longest(draft, proposal[: len(draft)], fillvalue=-1)
                whole[id_] = [theirs if ours < 0 else ours for ours, theirs in pairs]
        drafts = type(draft_token_ids)(list(whole), list(whole.values()))
        super().update_draft_token_ids_in_output(drafts, scheduler_output)


def _end_with_server() -> None:
    """If the server is killed, vLLM's core would go on holding the GPU."""
    if server := multiprocessing.parent_process():
        server.join()
        os.kill(os.getpid(), signal.SIGTERM)


def _keep_tokens_out_of_logs() -> None:
    """They spell users' text."""
    logging.getLogger("vllm.logging_utils.dump_input").disabled = True
    logging.getLogger(StockScheduler.__module__).addFilter(_without_tokens)


def _without_tokens(record: logging.LogRecord) -> bool:
    if "rejected tokens" in str(record.msg):
        record.msg, record.args = "A request ended, because its grammar rejected a token.", ()
    return True


def _log_failure(grammar: Future[RequestGrammar]) -> None:
    if not grammar.cancelled() and (error := grammar.exception()):
        logger.error("A grammar did not compile: %s", type(error).__name__)
