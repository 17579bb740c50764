"""The vLLM backend, and every use of vLLM's internals. docs/architecture.md explains the seam.

`VllmBackend` runs in the server's process, `Scheduler` in vLLM's engine core, and `Worker` beside
the model.
"""

from __future__ import annotations

import logging
import multiprocessing
import os
import pickle
import secrets
import signal
import weakref
from argparse import Namespace
from collections.abc import AsyncGenerator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import asdict, fields
from itertools import takewhile
from threading import Thread
from typing import Any

import torch
from vllm.config import StructuredOutputsConfig
from vllm.distributed import get_pp_group
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.exceptions import VLLMError
from vllm.inputs import tokens_input
from vllm.platforms import current_platform
from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams
from vllm.v1.core.sched.scheduler import Scheduler as StockScheduler
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.exceptions import EngineDeadError, EngineGenerateError
from vllm.v1.outputs import DraftTokenIds
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from strictcall.backends.base import Job, Output
from strictcall.backends.hardware import check_room, choose_dtype, dtype_name, vllm_arguments
from strictcall.config import Config
from strictcall.errors import (
    EngineStoppedError,
    GenerationError,
    RequestError,
    StartupError,
    without_text,
)
from strictcall.model import Model
from strictcall_grammars.constraint import Constraint
from strictcall_grammars.drafts import Drafter
from strictcall_grammars.grammar import compile_turn
from strictcall_grammars.masks import masks_of
from strictcall_grammars.vocabulary import Vocabulary

if current_platform.is_cpu():
    from vllm.v1.worker.cpu_worker import CPUWorker as StockWorker
else:
    from vllm.v1.worker.gpu_worker import Worker as StockWorker

logger = logging.getLogger(__name__)

_KEY = "strictcall"
# In a batch of this many requests, a token that is as likely wrong as right just pays for itself.
_EVEN_BATCH = 16 if current_platform.is_cpu() else 128
_SEEDED_ODDS = 0.25
_SHUTDOWN_SECONDS = 10
_CHANGES_ROOM = ("quantization", "offload", "parallel", "dtype")
# Arguments that would switch the masks off or cut the seam.
_OURS = (
    *(
        "model",
        "tokenizer",
        "tokenizer_mode",
        "skip_tokenizer_init",
        "scheduler_cls",
        "async_scheduling",
    ),
    *("speculative_config", "structured_outputs_config", "reasoning_parser"),
)


def _has_drafts(config: Config) -> bool:
    # In a pipeline, vLLM asks for drafts before the last token has been sampled.
    return config.draft_tokens > 0 and config.engine_args.get("pipeline_parallel_size", 1) == 1


def _engine_arguments(model: Model, config: Config) -> AsyncEngineArgs:
    known = {field.name for field in fields(AsyncEngineArgs)}
    for name in config.engine_args:
        if name in _OURS or name not in known:
            reason = "is set by strictcall" if name in _OURS else "is unknown to vLLM"
            raise StartupError(f"the engine argument '{name}' {reason}")
    arguments: dict[str, Any] = vllm_arguments(model.config, config.dtype, config.max_model_len)
    arguments |= {
        "model": str(model.folder),
        "tokenizer_mode": "hf",  # for a Mistral, vLLM would load another kind than ours
        "tensor_parallel_size": config.tensor_parallel_size,
        "enable_prefix_caching": True,
        "trust_remote_code": config.trust_remote_code,
        "scheduler_cls": f"{__name__}.Scheduler",
        "worker_cls": f"{__name__}.Worker",
        "async_scheduling": False,
        "structured_outputs_config": StructuredOutputsConfig(backend="xgrammar"),
    }
    if _has_drafts(config):
        # The n-gram method only switches verification on: `Scheduler` replaces its proposals.
        drafts = {"method": "ngram", "num_speculative_tokens": config.draft_tokens}
        arguments |= {"speculative_config": drafts, "per_request_spec_decode_metrics": "summary"}
    arguments |= config.engine_args
    stop_ids = {_KEY: sorted(model.vocabulary.stop_ids)}
    arguments["additional_config"] = arguments.get("additional_config", {}) | stop_ids
    return AsyncEngineArgs(**arguments)


def run_headless(model: Model, config: Config) -> None:
    from vllm.entrypoints.cli import serve

    arguments = vars(_engine_arguments(model, config))
    try:
        serve.run_headless(Namespace(**arguments, api_server_count=0))
    except (ValueError, RuntimeError, VLLMError) as error:
        raise StartupError(f"vLLM did not start: {error}") from error
    raise EngineStoppedError("the engine died. Its log, above, may have the cause.")


class VllmBackend:
    def __init__(self, model: Model, config: Config) -> None:
        self._stop_ids = sorted(model.vocabulary.stop_ids)
        self._has_drafts = _has_drafts(config)
        if not any(part in name for name in config.engine_args for part in _CHANGES_ROOM):
            dtype = choose_dtype(config.dtype)
            check_room(model, dtype, config.tensor_parallel_size)
        try:
            self._llm = AsyncLLM.from_engine_args(_engine_arguments(model, config))
        except (ValueError, RuntimeError, VLLMError) as error:
            advice = "If it lacked memory, lower --max-model-len or free the GPU."
            raise StartupError(f"vLLM did not start: {error} {advice}") from error
        loaded = self._llm.model_config
        self.context_length: int = loaded.max_model_len
        is_limited = loaded.max_logprobs >= 0
        self.max_logprobs: int = loaded.max_logprobs if is_limited else model.vocabulary.size
        self.description = f"vllm ({current_platform.device_type}, {dtype_name(loaded.dtype)})"

    @property
    def is_alive(self) -> bool:
        return not self._llm.errored

    def close(self) -> None:
        self._llm.shutdown(timeout=_SHUTDOWN_SECONDS)
        # Its finaliser shuts down again, which prints an error while Python exits.
        self._llm.shutdown = lambda: None

    def check(self, job: Job) -> None:
        for name in ("min_p", "logit_bias"):
            if self._has_drafts and getattr(job.sampling, name):
                reason = "vLLM can't apply it beside drafts, which --draft-tokens 0 turns off"
                raise RequestError(f"'{name}' is not supported on this server: {reason}", name)
        if (most := self.max_logprobs) < (job.top_logprobs or 0):
            raise RequestError(f"'top_logprobs' is at most {most} on this server", "top_logprobs")
        try:
            self._parameters(job)
        except (ValueError, VLLMError) as error:
            raise RequestError(str(error)) from error

    def _parameters(self, job: Job) -> SamplingParams:
        chosen = {name: value for name, value in asdict(job.sampling).items() if value is not None}
        if job.needs_masks:
            # A placeholder makes vLLM ask for masks, and keeps its checks away from our schemas.
            chosen["structured_outputs"] = StructuredOutputsParams(regex="!")
            plan = (job.turn, job.start, job.prompt.question)
            chosen["extra_args"] = {_KEY: pickle.dumps(plan)}
        return SamplingParams(
            **chosen,
            max_tokens=job.max_tokens,
            logprobs=job.top_logprobs,
            stop_token_ids=list(self._stop_ids),
            detokenize=False,
            output_kind=RequestOutputKind.DELTA,
        )

    async def generate(self, job: Job) -> AsyncGenerator[Output]:
        prompt = tokens_input(job.ids, cache_salt=job.cache_salt)
        results = self._llm.generate(prompt, self._parameters(job), secrets.token_hex(8))
        try:
            async with aclosing(results):
                async for result in results:
                    yield _output(result)
        except (EngineDeadError, EngineGenerateError) as error:
            raise GenerationError("vLLM failed; the server's log has the cause") from error
        except VLLMError as error:
            raise GenerationError(f"vLLM refused the request: {error}") from error


def stock_structural_tag(family: str, functions: Sequence[dict[str, Any]]) -> str:
    """What stock vLLM enforces in its strict mode, for the benchmark."""
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionToolsParam
    from vllm.tool_parsers.structural_tag_registry import get_model_structural_tag

    tools = [ChatCompletionToolsParam(function=f | {"strict": True}) for f in functions]
    return str(get_model_structural_tag(family, tools, "auto", reasoning=False).model_dump_json())


def _output(result: Any) -> Output:
    (completion,) = result.outputs
    if completion.finish_reason not in (None, "stop", "length"):
        raise GenerationError("vLLM ended the request; the server's log has the cause")
    drafts = completion.spec_decode_metrics
    accepted = sum(n * passes for n, passes in enumerate(drafts.histogram)) if drafts else 0
    return Output(
        list(completion.token_ids),
        [{i: entry.logprob for i, entry in row.items()} for row in completion.logprobs or ()],
        completion.finish_reason,
        result.num_cached_tokens or 0,
        accepted,
        drafts.num_draft_tokens - accepted if drafts else 0,
    )


class _Grammar(StructuredOutputGrammar):  # type: ignore[misc]
    """An exception here would end every request, so a failure only marks this one as broken,
    and vLLM ends it at its next token."""

    def __init__(self, plan: bytes, prompt: Sequence[int], vocabulary: Vocabulary) -> None:
        turn, start, question = pickle.loads(plan)  # from our own server process
        self._constraint = Constraint(compile_turn(turn, vocabulary), start)
        self._drafter = Drafter(self._constraint, prompt, question)
        self._given, self._is_broken = len(start.written), False

    def _guarded(self, fallback: Any, action: Any, *arguments: Any) -> Any:
        try:
            return fallback if self._is_broken else action(*arguments)
        except Exception as error:
            logger.error("The constraint failed: %s", without_text(error))
            self._is_broken = True
            return fallback

    def _accept_all(self, tokens: list[int]) -> bool:
        count = sum(1 for _ in takewhile(self._constraint.accept, tokens))
        if count < len(tokens):
            self._constraint.rollback(count)
        return count == len(tokens)

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        return bool(self._guarded(False, self._accept_all, tokens))

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        return list(self._guarded([], self._constraint.valid_prefix, tokens))

    def propose(self, limit: int, least_odds: float) -> list[int]:
        return list(self._guarded([], self._drafter.propose, limit, least_odds))

    def rollback(self, num_tokens: int) -> None:
        self._guarded(None, self._constraint.rollback, num_tokens)

    def fill_bitmask(self, bitmask: torch.Tensor, batch_index: int) -> None:
        row = bitmask.numpy()[batch_index]
        self._guarded(None, self._constraint.fill_mask, row)
        if self._is_broken:
            row[:] = -1  # an empty mask would feed NaN to the whole batch's sampler

    def is_terminated(self) -> bool:
        return self._constraint.is_stopped

    def reset(self) -> None:
        self.rollback(len(self._constraint.tokens) - self._given)


class Scheduler(StockScheduler):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._vocabulary = Vocabulary.from_tokenizer(
            self.structured_output_manager.tokenizer,
            self.vllm_config.model_config.get_vocab_size(),
            self.vllm_config.additional_config[_KEY],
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
        if plan := (request.sampling_params.extra_args or {}).pop(_KEY, None):
            grammar = self._compiler.submit(
                _Grammar, plan, request.prompt_token_ids, self._vocabulary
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
        grammar: _Grammar = request.structured_output_request.grammar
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


def _log_failure(grammar: Future[_Grammar]) -> None:
    if not grammar.cancelled() and (error := grammar.exception()):
        logger.error("A grammar did not compile: %s", type(error).__name__)


class Worker(StockWorker):  # type: ignore[misc]
    @property
    def is_v2(self) -> bool:
        """Later releases have no other runner."""
        return getattr(self, "use_v2_model_runner", True)

    def init_device(self) -> None:
        if not self.is_v2:
            _silence_ngrams()
        super().init_device()
        if current_platform.is_cpu() and not self.is_v2:
            _repair_cpu_build()

    def load_model(self, **options: Any) -> None:
        super().load_model(**options)
        if current_platform.is_cpu() and not self.is_v2 and not get_pp_group().is_first_rank:
            # A GPU's trial pass makes these, and the CPU build runs none.
            runner = self.model_runner
            runner.intermediate_tensors = runner.model.make_empty_intermediate_tensors(
                runner.max_num_tokens, runner.dtype, runner.device
            )

    def execute_model(self, scheduler_output: Any) -> Any:
        if self.is_v2 and scheduler_output.scheduled_spec_decode_tokens:
            self._load_drafts(scheduler_output.scheduled_spec_decode_tokens)
        return super().execute_model(scheduler_output)

    @torch.inference_mode()
    def _load_drafts(self, drafts: dict[str, list[int]]) -> None:
        """The V2 runner takes only the number of drafts from the scheduler, not their tokens."""
        states = self.model_runner.req_states
        width = states.draft_tokens.shape[1]
        rows = {
            states.req_id_to_index[id_]: tokens + [0] * (width - len(tokens))
            for id_, tokens in drafts.items()
            if id_ in states.req_id_to_index and -1 not in tokens  # -1 pads a new request
        }
        if rows:
            states.draft_tokens[list(rows)] = states.draft_tokens.new_tensor(list(rows.values()))


def _silence_ngrams() -> None:
    """Its proposals would be replaced anyway, and it scans every context at every step."""
    from vllm.v1.spec_decode.ngram_proposer import NgramProposer

    def propose(_: Any, most: int, sampled: list[Any], *more: Any, **named: Any) -> list[list[int]]:
        return [[] for _ in sampled]

    NgramProposer.propose = propose


class _CpuGenerator(torch.Generator):
    """vLLM rewinds a seeded request's generator after each chunk of its prompt but the last,
    with calls that only CUDA's has. Until then nothing is drawn for good, so reseeding does it."""

    def get_offset(self) -> int:
        return 0

    def set_offset(self, offset: int) -> _CpuGenerator:
        self.manual_seed(self.initial_seed())
        return self


def _expand_batch_to_tokens(
    x: torch.Tensor,
    cu_num_tokens: torch.Tensor,
    num_tokens: int,
    replace_from: int = 0,
    replace_to: int = 0,
) -> torch.Tensor:
    counts = cu_num_tokens.diff(prepend=cu_num_tokens.new_zeros(1))
    return x.masked_fill(x == replace_from, replace_to).repeat_interleave(counts)


def _repair_cpu_build() -> None:
    from vllm.v1.sample import rejection_sampler
    from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p

    def top_k_top_p(logits: torch.Tensor, k: Any, p: Any) -> Any:
        return apply_top_k_top_p(logits, k, p) if len(logits) else logits

    # With top_k, a pass that has no drafts would kill the engine.
    rejection_sampler.apply_top_k_top_p = top_k_top_p
    # Its kernel casts temperatures and top_p to integers, which corrupts sampling beside drafts.
    rejection_sampler.expand_batch_to_tokens = _expand_batch_to_tokens
    torch.Generator = _CpuGenerator  # type: ignore[misc]
