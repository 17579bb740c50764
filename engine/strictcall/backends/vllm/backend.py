"""The server's side of vLLM: it sends jobs to the engine core, and reads their tokens."""

from __future__ import annotations

import asyncio
import pickle
from argparse import Namespace
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.exceptions import VLLMError
from vllm.inputs import tokens_input
from vllm.platforms import current_platform
from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams
from vllm.usage.usage_lib import UsageContext
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.exceptions import EngineDeadError, EngineGenerateError

from strictcall.backends.base import Job, Output, Vision
from strictcall.backends.hardware import check_room, choose_dtype, dtype_name
from strictcall.backends.vllm.arguments import engine_arguments
from strictcall.backends.vllm.interfaces import unfit_vllm
from strictcall.backends.vllm.passes import PassCounter
from strictcall.backends.vllm.proof import obeys_masks
from strictcall.backends.vllm.ranks import Ranks
from strictcall.backends.vllm.seam import CONTINUES_KEY, MASKS_KEY, OWNER_KEY, SOURCES_KEY, Seam
from strictcall.backends.vllm.speculation import forgo_drafts
from strictcall.backends.vllm.vision import VllmVision
from strictcall.config import Config
from strictcall.errors import (
    EngineStoppedError,
    GenerationError,
    RequestError,
    StartupError,
)
from strictcall.model.files import Model
from strictcall.model.loading import Loading
from strictcall.model.tensors import check_tensors

_SHUTDOWN_SECONDS = 10
_CHANGES_ROOM = ("quantization", "offload", "parallel", "dtype")
_MASKS_HOOK = "Scheduler.get_grammar_bitmask"
_DRAFTS_HOOK = "Request.spec_token_ids"


def run_headless(model: Model, config: Config) -> None:
    from vllm.entrypoints.cli import serve

    check_tensors(model, Loading.configured(config))  # each node has a copy of its own
    front_end = {"api_server_count": 0, "headless_client_handshake_address": None}
    try:
        arguments = AsyncEngineArgs(**engine_arguments(model, config, is_headless=True))
        serve.run_headless(Namespace(**vars(arguments) | front_end))
    except (ValueError, RuntimeError, VLLMError) as error:
        raise StartupError(f"vLLM did not start: {error}") from error
    raise EngineStoppedError("the engine died. Its log, above, may have the cause.")


class _SamplingParams(SamplingParams):  # type: ignore[misc]
    def _validate_spec_decode(self, speculative_config: Any) -> None:
        """0.32 refuses `min_p` and `logit_bias` beside drafts. Its V2 runner applies both, and
        on V1 our scheduler leaves such a request without drafts."""

    def _validate_structured_outputs(self, *given: Any, **named: Any) -> None:
        """vLLM would start a thread for each request, to compile a placeholder that nobody uses."""


def sampling_params(job: Job, seam: Seam) -> SamplingParams:
    """The job's settings, with what our scheduler needs for its masks, drafts and queue."""
    extra: dict[str, Any] = {}
    if job.conversation.owner is not None:
        extra[OWNER_KEY] = job.conversation.owner
    if job.continues_reply:
        extra[CONTINUES_KEY] = True
    if job.needs_masks:
        extra[MASKS_KEY] = pickle.dumps(job.spec), pickle.dumps(job.start)
    if job.sources and seam.draft_tokens:
        extra[SOURCES_KEY] = pickle.dumps(job.sources)
    return _settings(job, seam, extra or None)


def _settings(job: Job, seam: Seam, extra: dict[str, Any] | None = None) -> SamplingParams:
    chosen = {name: value for name, value in vars(job.sampling).items() if value is not None}
    if job.needs_masks:
        # A placeholder makes vLLM ask for masks, and keeps its checks away from our schemas.
        chosen["structured_outputs"] = StructuredOutputsParams(regex="!")
    return _SamplingParams(
        **chosen,
        extra_args=extra,
        max_tokens=job.max_tokens,
        logprobs=job.top_logprobs,
        stop_token_ids=[] if job.sampling.ignore_eos else list(seam.stop_ids),
        detokenize=False,
        output_kind=RequestOutputKind.DELTA,
    )


class VllmBackend:
    """A `Backend` over vLLM's `AsyncLLM`, which starts the engine core in another process."""

    def __init__(self, model: Model, config: Config) -> None:
        if not any(part in name for name in config.engine_args for part in _CHANGES_ROOM):
            dtype = choose_dtype(config.dtype)
            check_room(model, dtype, config.tensor_parallel_size)
        check_tensors(model, Loading.configured(config))
        try:
            self._llm = AsyncLLM.from_engine_args(
                AsyncEngineArgs(**engine_arguments(model, config)),
                usage_context=UsageContext.OPENAI_API_SERVER,  # for `vllm serve`'s batch limits
            )
        except (ValueError, RuntimeError, VLLMError) as error:
            advice = "If it lacked memory, lower --max-model-len or free the GPU."
            raise StartupError(f"vLLM did not start: {error} {advice}") from error
        self._seam, loaded = Seam.of(self._llm.vllm_config), self._llm.model_config
        self._model, self._asked = model, config.draft_tokens
        self._passes = PassCounter(self._llm.output_processor)
        self._numbers = count()  # vLLM adds a random part to each request's id
        self._ranks = Ranks(self._llm.engine_core)
        self._adapters = self._seam.lora_requests()
        self.context_length: int = loaded.max_model_len
        is_limited = loaded.max_logprobs >= 0
        self.max_logprobs: int = loaded.max_logprobs if is_limited else model.vocabulary.size
        self._vision = VllmVision.of(self._llm, model)
        self.vision: Vision | None = self._vision
        self.description = _description(self._llm.vllm_config)

    @property
    def is_alive(self) -> bool:
        return not self._llm.errored

    def close(self) -> None:
        self._llm.shutdown(timeout=_SHUTDOWN_SECONDS)
        # Its finaliser shuts down again, which prints an error while Python exits.
        self._llm.shutdown = lambda: None

    async def prove_masks(self) -> None:
        if not await self._obeys_masks(has_drafts=False):
            raise unfit_vllm(f"a trial reply did not follow those of {_MASKS_HOOK}")
        if self._seam.draft_tokens and not await self._obeys_masks(has_drafts=True):
            fault = f"does not verify the drafts of {_DRAFTS_HOOK} under their masks"
            if self._seam.has_speculator:  # whose drafts we can't give up
                raise unfit_vllm(f"it {fault}")
            length = forgo_drafts(self._asked, f"this vLLM, which {fault}")
            self._seam = replace(self._seam, draft_tokens=length)

    async def _obeys_masks(self, has_drafts: bool) -> bool:
        """On each data-parallel rank, since each has an engine of its own."""
        parallel = self._llm.vllm_config.parallel_config
        ranks = 1 if parallel.local_engines_only else parallel.data_parallel_size
        trials = (
            obeys_masks(partial(self.generate, rank=rank), self._model, has_drafts)
            for rank in (range(ranks) if ranks > 1 else [None])
        )
        is_obeyed = all(await asyncio.gather(*trials))
        if not self.is_alive:
            advice = " --draft-tokens 0 may get past it." if has_drafts else ""
            raise StartupError(
                f"vLLM died in a trial reply. Its log, above, has the cause.{advice}"
            )
        return is_obeyed

    def check(self, job: Job) -> None:
        if (adapter := job.conversation.adapter) and adapter not in self._adapters:
            raise RequestError(f"no adapter is named {adapter[:200]!r}", "model")
        if (most := self.max_logprobs) < (job.top_logprobs or 0):
            raise RequestError(f"'top_logprobs' is at most {most} on this server", "top_logprobs")
        try:
            _settings(job, self._seam)
        except (ValueError, VLLMError) as error:
            raise RequestError(str(error)) from error

    def generate(self, job: Job, rank: int | None = None) -> AsyncGenerator[Output]:
        if self._vision and job.prompt.images:
            return self._outputs_with_images(job, self._vision)
        return self._outputs(job, tokens_input(job.ids, cache_salt=job.salt_digest), rank)

    async def _outputs_with_images(self, job: Job, vision: VllmVision) -> AsyncGenerator[Output]:
        has_begun = False
        try:
            async with aclosing(self._outputs(job, vision.prompt(job))) as outputs:
                async for output in outputs:
                    has_begun = True
                    yield output
            return
        except GenerationError:
            # The core may lack an image that it was taken to have, as after an early abort.
            if has_begun or not self.is_alive:
                raise
        async with aclosing(self._outputs(job, vision.prompt(job, sends_all=True))) as outputs:
            async for output in outputs:
                yield output

    async def _outputs(
        self, job: Job, prompt: Any, rank: int | None = None
    ) -> AsyncGenerator[Output]:
        results = self._llm.generate(
            prompt,
            sampling_params(job, self._seam),
            request_id := str(next(self._numbers)),
            lora_request=self._adapters.get(job.conversation.adapter or ""),
            data_parallel_rank=self._ranks.of(request_id, job.placement) if rank is None else rank,
        )
        try:
            with self._passes.watching(request_id, job.conversation.explain) as passes:
                async with aclosing(results):
                    async for result in results:
                        output = _output(result, tuple(passes))
                        passes.clear()
                        yield output
        except (EngineDeadError, EngineGenerateError) as error:
            raise GenerationError("vLLM failed; the server's log has the cause") from error
        except VLLMError as error:
            raise GenerationError(f"vLLM refused the request: {error}") from error


def _description(vllm_config: Any) -> str:
    cache, dtype = vllm_config.cache_config, dtype_name(vllm_config.model_config.dtype)
    return (
        f"vllm ({current_platform.device_type}, {dtype}; "
        f"up to {vllm_config.scheduler_config.max_num_seqs:,} requests at a time; "
        f"a cache of {cache.kv_cache_size_tokens or 0:,} tokens, "
        f"which fits {cache.kv_cache_max_concurrency or 0:.1f} requests of full length)"
    )


def _output(result: Any, passes: tuple[int, ...]) -> Output:
    (completion,) = result.outputs
    if completion.finish_reason not in (None, "stop", "length"):
        raise GenerationError("vLLM ended the request; the server's log has the cause")
    drafts = getattr(completion, "spec_decode_metrics", None)  # only drafts need it
    # vLLM pads a prompt that has one uncached token, and counts that padding as rejected drafts.
    accepted = sum(n * passes for n, passes in enumerate(drafts.histogram)) if drafts else 0
    return Output(
        list(completion.token_ids),
        [{i: entry.logprob for i, entry in row.items()} for row in completion.logprobs or ()],
        completion.finish_reason,
        result.num_cached_tokens or 0,
        accepted,
        drafts.num_draft_tokens - accepted if drafts else 0,
        passes=passes,
    )
