"""Gives each request our grammar, and replaces vLLM's drafts with ours. Runs in the engine core."""

from __future__ import annotations

import logging
import multiprocessing
import os
import pickle
import signal
import time
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from threading import Thread
from typing import Any

from vllm.v1.core.sched.scheduler import Scheduler as StockScheduler
from vllm.v1.outputs import DraftTokenIds
from vllm.v1.request import RequestStatus

from strictcall.backends.step_costs import Step, StepCosts
from strictcall.backends.vllm.arguments import KEY, MASKS_KEY, SOURCES_KEY
from strictcall.backends.vllm.drafting import RequestDrafts, draft_step
from strictcall.backends.vllm.grammar import RequestGrammar
from strictcall.collector import Collector
from strictcall_grammars.drafts.index import Index, warm_up
from strictcall_grammars.drafts.sources import Sources
from strictcall_grammars.masks.constraint import Constraint
from strictcall_grammars.masks.grammar import grammar_of
from strictcall_grammars.masks.thread_masks import masks_of
from strictcall_grammars.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_COLLECTIONS = 1


class Scheduler(StockScheduler):  # type: ignore[misc]
    """vLLM's own scheduling, with hooks where a request comes and goes, and around each step."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._vocabulary = Vocabulary.from_tokenizer(
            self.structured_output_manager.tokenizer,
            self.vllm_config.model_config.get_vocab_size(),
            self.vllm_config.additional_config[KEY],
        )
        masks_of(self._vocabulary)
        if self.num_spec_tokens:
            warm_up(self._vocabulary)
        Thread(target=_end_with_server, daemon=True).start()
        # On a failure these would log tokens, which spell users' text.
        logging.getLogger("vllm.logging_utils.dump_input").disabled = True
        logging.getLogger(StockScheduler.__module__).addFilter(_without_tokens)
        # Compiling here is several times faster than serialising a grammar to send it.
        self._compiler = ThreadPoolExecutor(2, "strictcall-grammar")
        self._indexer = ThreadPoolExecutor(1, "strictcall-index")  # never behind a slow grammar
        self._drafts: dict[str, RequestDrafts] = {}
        self._costs = StepCosts()
        self._collector, self._next_collection = Collector(), 0.0
        self._step, self._step_began = Step(0, 0, 0, 0, 0), 0.0

    def add_request(self, request: Any) -> None:
        # Popped, so that they are not sent on to the workers.
        extra = request.sampling_params.extra_args or {}
        if masks := extra.pop(MASKS_KEY, None):
            grammar = self._compiler.submit(self._grammar, masks)
            grammar.add_done_callback(_log_failure)
            weakref.finalize(request, grammar.cancel)  # if it is aborted while it waits
            request.structured_output_request.grammar = grammar
        if pickled := extra.pop(SOURCES_KEY, None):
            sources: Sources = pickle.loads(pickled)  # from our own server process
            prompt, is_seeded = request.prompt_token_ids, request.sampling_params.seed is not None
            build = partial(Index, self._vocabulary, prompt, sources.texts)
            drafts = RequestDrafts(build, self._indexer, sources.question, is_seeded)
            self._drafts[request.request_id] = drafts
        super().add_request(request)

    def _grammar(self, masks: bytes) -> RequestGrammar:
        spec, start = pickle.loads(masks)  # from our own server process
        return RequestGrammar(Constraint(grammar_of(spec, self._vocabulary), start))

    def _free_request(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        if drafts := self._drafts.pop(request.request_id, None):
            drafts.cancel()
        return super()._free_request(request, *args, **kwargs)

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        if (now := time.perf_counter()) > self._next_collection:
            self._collector.collect_if_due(len(self.running))
            self._next_collection = now + _SECONDS_BETWEEN_COLLECTIONS
        self._step_began = time.perf_counter()
        output = super().schedule(*args, **kwargs)
        requests = len(output.num_scheduled_tokens)
        drafted = sum(map(len, output.scheduled_spec_decode_tokens.values()))
        prompt_tokens = output.total_num_scheduled_tokens - requests - drafted
        self._step = Step(requests, drafted, prompt_tokens, 0, 0)
        return output

    def update_draft_token_ids(self, draft_token_ids: DraftTokenIds) -> None:
        """Ends a step. Our drafts need no validation, since the constraint has accepted them."""
        running = [
            (request, drafts)
            for id_ in draft_token_ids.req_ids
            if (drafts := self._drafts.get(id_))
            and not (request := self.requests[id_]).is_prefill_chunk
            and request.status is RequestStatus.RUNNING
        ]
        step = self._step
        generated = draft_step(running, self.num_spec_tokens, self._costs.prices(step.requests))
        generated += step.requests - len(running)
        seconds = time.perf_counter() - self._step_began
        self._costs.record(step._replace(generated=generated, seconds=seconds))


def _end_with_server() -> None:
    """If the server is killed, vLLM's core would go on holding the GPU."""
    if server := multiprocessing.parent_process():
        server.join()
        os.kill(os.getpid(), signal.SIGTERM)


def _without_tokens(record: logging.LogRecord) -> bool:
    if "rejected tokens" in str(record.msg):
        record.msg, record.args = "A request ended, because its grammar rejected a token.", ()
    return True


def _log_failure(grammar: Future[RequestGrammar]) -> None:
    if not grammar.cancelled() and (error := grammar.exception()):
        logger.error("A grammar did not compile: %s", type(error).__name__)
