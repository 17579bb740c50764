"""Gives each request our grammar, and replaces vLLM's drafts with ours. Runs in the engine core."""

from __future__ import annotations

import logging
import multiprocessing
import os
import signal
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Thread
from typing import Any

from vllm.platforms import current_platform
from vllm.v1.core.sched.scheduler import Scheduler as StockScheduler
from vllm.v1.outputs import DraftTokenIds

from strictcall.backends.vllm.arguments import KEY
from strictcall.backends.vllm.grammar import RequestGrammar
from strictcall_grammars.masks.thread_masks import masks_of
from strictcall_grammars.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

# In a batch of this many requests, a token that is as likely wrong as right just pays for itself.
_EVEN_BATCH = 16 if current_platform.is_cpu() else 128
_SEEDED_ODDS = 0.25


class Scheduler(StockScheduler):  # type: ignore[misc]
    """vLLM's own scheduling, with two hooks: `add_request` and `update_draft_token_ids`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._vocabulary = Vocabulary.from_tokenizer(
            self.structured_output_manager.tokenizer,
            self.vllm_config.model_config.get_vocab_size(),
            self.vllm_config.additional_config[KEY],
        )
        masks_of(self._vocabulary)
        Thread(target=_end_with_server, daemon=True).start()
        # On a failure these would log tokens, which spell users' text.
        logging.getLogger("vllm.logging_utils.dump_input").disabled = True
        logging.getLogger(StockScheduler.__module__).addFilter(_without_tokens)
        # Compiling here is several times faster than serialising a grammar to send it.
        self._compiler = ThreadPoolExecutor(2, "strictcall-grammar")

    def add_request(self, request: Any) -> None:
        # Popped, so that the plan is not sent on to the workers.
        if plan := (request.sampling_params.extra_args or {}).pop(KEY, None):
            grammar = self._compiler.submit(
                RequestGrammar, plan, request.prompt_token_ids, self._vocabulary
            )
            grammar.add_done_callback(_log_failure)
            weakref.finalize(request, grammar.cancel)  # if it is aborted while it waits
            request.structured_output_request.grammar = grammar
        super().add_request(request)

    def update_draft_token_ids(self, draft_token_ids: DraftTokenIds) -> None:
        odds = len(self.running) / (len(self.running) + _EVEN_BATCH)
        drafts = [self._draft(self.requests.get(id_), odds) for id_ in draft_token_ids.req_ids]
        super().update_draft_token_ids(DraftTokenIds(draft_token_ids.req_ids, drafts))

    def _draft(self, request: Any, least_odds: float) -> list[int]:
        if request is None or not request.use_structured_output or request.is_finished():
            return []
        limit = min(self.num_spec_tokens, request.max_tokens - request.num_output_tokens - 1)
        # Drafts use up random numbers, so a seeded request's must not depend on the load.
        is_seeded = request.sampling_params.seed is not None
        grammar: RequestGrammar = request.structured_output_request.grammar
        return grammar.propose(limit, _SEEDED_ODDS if is_seeded else least_odds)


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
