"""The embedded backend: one reply at a time, on CPU or CUDA."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, takewhile
from operator import eq
from typing import Any, Literal, Protocol, Self

import torch
from transformers import DynamicCache

from strictcall.backends.base import Job, Output, Vision
from strictcall.backends.embedded.sampling import Sampler
from strictcall.backends.embedded.tower import Tower
from strictcall.backends.embedded.turns import Turns
from strictcall.backends.embedded.vision import EmbeddedVision
from strictcall.backends.hardware import (
    check_room,
    choose_dtype,
    dtype_name,
    free_memory,
    kv_bytes_per_token,
)
from strictcall.backends.step_costs import Step, StepCosts
from strictcall.config import Config
from strictcall.errors import GenerationError, StartupError
from strictcall.model.files import Model
from strictcall.model.loading import Loading
from strictcall.model.prompt.images import PlacedImage
from strictcall.model.tensors import check_tensors
from strictcall.model.weights import load_weights
from strictcall_grammars import DeadEndError
from strictcall_grammars.drafts.drafter import Drafter, Index, warm_up
from strictcall_grammars.masks import Constraint, grammar_of, masks_of
from strictcall_grammars.vocabulary import Vocabulary

# A long prompt is read in pieces, which bounds memory and lets an abort take effect.
_PREFILL_TOKENS = 512


class Network(Protocol):
    """Where the embedded backend gets its logits. Masks, drafts and sampling come after.

    The backend calls it from one thread, for one job at a time: `begin`, and then `logits` for
    each forward pass. Give one to `TransformersBackend`, or wrap a loaded backend's `network`.
    """

    def begin(self, job: Job) -> int:
        """Starts a job, and returns how many of the first of `job.ids` are already cached."""

    def logits(self, tokens: Sequence[int], count: int) -> torch.Tensor:
        """One row on the CPU for what follows each of the last `count` tokens. `tokens` is the
        whole sequence, and may take back the end of the previous pass's."""


class CachedNetwork:
    """A transformers model that keeps the keys and values of the last sequence it read. Without a
    `tower`, it reads an image's ids as text."""

    def __init__(self, module: Any, tower: Tower | None = None) -> None:
        self._module, self._tower = module, tower
        # A recurrent layer, such as Qwen3.5's, can't forget its last tokens.
        self.can_rewind = not _is_recurrent(module)
        self._cache: Any = None
        self._tokens: list[int] = []
        self._salt: str | None = None
        self._images: Sequence[PlacedImage] = ()  # of the job
        self._cached_images: Sequence[PlacedImage] = ()  # of the job that made the last pass

    def begin(self, job: Job) -> int:
        if job.salt_digest != self._salt:  # what was read under another salt is forgotten
            self._salt, self._tokens = job.salt_digest, []
        self._images = job.prompt.images
        if self._tower:
            self._tower.begin(job.prompt)
        return self.known(job.ids)

    def known(self, tokens: Sequence[int]) -> int:
        """How many of the first `tokens` are cached."""
        count = sum(takewhile(bool, map(eq, self._tokens, tokens)))
        if self._images is not self._cached_images:  # two images may have the same ids
            count = min([count, *(one.start for one in {*self._images} ^ {*self._cached_images})])
        return count if self.can_rewind or count == len(self._tokens) < len(tokens) else 0

    @torch.inference_mode()
    def logits(self, tokens: Sequence[int], count: int) -> torch.Tensor:
        first_row = len(tokens) - count
        kept = _outside_images(min(self.known(tokens), first_row), self._images)
        if not kept:
            # With no config, a sliding window keeps all its tokens, and so can be rewound.
            self._cache = DynamicCache(config=None if self.can_rewind else self._module.config)
        elif kept < len(self._tokens):
            self._cache.crop(kept - len(self._tokens))
        self._tokens = []  # a failed pass leaves the cache half written
        rows = []
        for span, image in _spans(kept, len(tokens), self._images):
            logits: torch.Tensor = self._module(
                torch.tensor([tokens[span.start : span.stop]], device=self._module.device),
                past_key_values=self._cache,
                use_cache=True,
                logits_to_keep=max(1, span.stop - first_row),
                **self._tower.arguments(span, image) if self._tower else {},
            ).logits
            rows += [logits[0]] if span.stop > first_row else []
        self._tokens, self._cached_images = list(tokens), self._images
        return (torch.cat(rows) if rows[1:] else rows[0]).float().cpu()


def _outside_images(index: int, images: Sequence[PlacedImage]) -> int:
    """That index, or the start of the image that it would cut."""
    return next((one.start for one in images if one.start < index < one.end), index)


def _spans(
    start: int, end: int, images: Sequence[PlacedImage]
) -> Iterator[tuple[range, PlacedImage | None]]:
    """Each image, and each run of text."""
    inside = {one.start: one for one in images if start <= one.start < end}
    edges = sorted({start, end, *inside, *(one.end for one in inside.values())})
    return ((range(first, last), inside.get(first)) for first, last in pairwise(edges))


def _prefill_ends(cached: int, length: int, images: Sequence[PlacedImage]) -> list[int]:
    """Of the pieces of a prompt, before its last. An image is never cut, and ends a piece."""
    even = range(cached + _PREFILL_TOKENS, length, _PREFILL_TOKENS)
    ends = {*(_outside_images(end, images) for end in even), *(one.end for one in images)}
    return sorted(end for end in ends if cached < end < length)


def _is_recurrent(module: Any) -> bool:
    if (config := getattr(module, "config", None)) is None:
        return False
    # Granite 4's class is a hybrid's, though some of its models have no recurrent layer.
    if set(getattr(config, "layer_types", None) or ()) == {"full_attention"}:
        return False
    # Later releases of transformers show it only in the cache.
    return getattr(module, "_is_stateful", False) or any(
        hasattr(layer, "recurrent_states") for layer in DynamicCache(config=config).layers
    )


class TransformersBackend:
    """Drafts, masks and samples around a `Network`. Jobs take turns on one thread."""

    is_alive = True
    vision: Vision | None = None

    def __init__(
        self, network: Network, vocabulary: Vocabulary, context_length: int, draft_tokens: int
    ) -> None:
        self.description = "transformers"
        self.context_length, self.max_logprobs = context_length, vocabulary.size
        self.network, self._vocabulary, self._draft_tokens = network, vocabulary, draft_tokens
        self._queue, self.costs = Turns(), StepCosts()
        self._thread = ThreadPoolExecutor(1, "strictcall-model")

    @classmethod
    def load(cls, model: Model, config: Config) -> Self:
        dtype, longest = choose_dtype(config.dtype), model.config.max_position_embeddings
        if (config.max_model_len or 0) > longest:
            raise StartupError(f"--max-model-len is past this model's {longest} positions")
        check_room(model, dtype, devices=1)
        loading = Loading.configured(config)
        if not (vision := EmbeddedVision.of(model, loading)):
            loading = loading.model_copy(update={"language_model_only": True})
        check_tensors(model, loading)
        device = "cuda" if torch.cuda.is_available() else "cpu"
        try:
            module = load_weights(model, loading, dtype).to(device)
        except (OSError, torch.OutOfMemoryError) as error:
            raise StartupError(f"the weights did not load: {error}") from error
        fitting = free_memory() // 2 // kv_bytes_per_token(model.config, dtype)
        context = config.max_model_len or min(longest, fitting)
        masks_of(model.vocabulary)
        network = CachedNetwork(module, Tower(module, free_memory() // 8) if vision else None)
        drafts = config.most_drafts if network.can_rewind else 0
        if drafts:
            warm_up(model.vocabulary)
        backend = cls(network, model.vocabulary, context, drafts)
        backend.vision = vision
        backend.description = f"transformers ({device}, {dtype_name(dtype)})"
        return backend

    async def prove_masks(self) -> None:
        """It applies them itself."""

    def check(self, job: Job) -> None:
        """Every setting is supported."""

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    async def generate(self, job: Job) -> AsyncGenerator[Output]:
        loop, passes = asyncio.get_running_loop(), self._passes(job)
        async with self._queue.taken(job.conversation.owner, is_urgent=job.continues_reply):
            try:
                while output := await loop.run_in_executor(self._thread, next, passes, None):
                    yield output
            except (DeadEndError, torch.OutOfMemoryError, torch.AcceleratorError) as error:
                self.is_alive = self.is_alive and not isinstance(error, torch.AcceleratorError)
                raise GenerationError(f"generation failed: {error}") from error

    def _passes(self, job: Job) -> Iterator[Output]:
        """One output for each forward pass."""
        prompt, constraint, drafter = job.ids, None, None
        if job.needs_masks:
            constraint = Constraint(grammar_of(job.spec, self._vocabulary), job.start)
        if job.sources and self._draft_tokens:
            gaps = [range(one.start, one.end) for one in job.prompt.images]
            index = Index(self._vocabulary, prompt, job.sources.texts, gaps)
            drafter = Drafter(index, constraint, job.sources.question)
        cached = min(self.network.begin(job), len(prompt) - 1)
        for end in _prefill_ends(cached, len(prompt), job.prompt.images):
            self.network.logits(prompt[:end], 1)
            yield Output((), cached_tokens=cached)
        stop_ids = () if job.sampling.ignore_eos else self._vocabulary.stop_ids
        sampler = Sampler(job.sampling, prompt, self._vocabulary.stop_ids)
        generated: list[int] = []
        accepted = drafted = 0
        finish: Literal["stop", "length"] | None = None
        while finish is None:
            start, logprobs, began = len(generated), [], time.perf_counter()
            masked_out: dict[int, int] = {}
            limit = min(self._draft_tokens, job.max_tokens - start - 1)
            draft = self._draft(drafter, limit) if drafter else []
            rows = self.network.logits([*prompt, *generated, *draft], len(draft) + 1)
            # Each token is sampled as it would be alone. A draft only saves the next row's pass.
            for row, guess in zip(rows, [*draft, None], strict=True):
                logits = self._masked(row, constraint) if constraint else row
                token = sampler.sample(logits, generated)
                if constraint and not constraint.accept(token):
                    raise DeadEndError("the model's logits left no permitted token")
                if job.conversation.explain and row.max() > logits.max():
                    masked_out[len(generated) - start] = int(row.argmax())
                generated.append(token)
                if job.top_logprobs is not None:
                    logprobs.append(_logprobs(logits, token, job.top_logprobs))
                if token != guess:
                    break
            if drafter:
                drafter.extend(generated[start:])
            if start:  # the first pass also reads the prompt
                seconds = time.perf_counter() - began
                self.costs.record(Step(1, len(draft), 0, len(generated) - start, seconds))
            accepted, drafted = accepted + len(generated) - start - 1, drafted + len(draft)
            if generated[-1] in stop_ids:
                finish = "stop"
            elif len(generated) == job.max_tokens:
                finish = "length"
            totals = cached, accepted, drafted - accepted
            yield Output(generated[start:], logprobs, finish, *totals, masked_out=masked_out)

    def _draft(self, drafter: Drafter, limit: int) -> list[int]:
        prices = self.costs.prices(1)
        draft = drafter.propose(limit, prices.least_odds)
        return draft if prices.pays(len(draft), drafter.expected_tokens) else []

    def _masked(self, logits: torch.Tensor, constraint: Constraint) -> torch.Tensor:
        allowed = self._vocabulary.unpack(constraint.mask())
        return logits.where(torch.from_numpy(allowed), -torch.inf)


def _logprobs(logits: torch.Tensor, token: int, count: int) -> dict[int, float]:
    logprobs = logits.log_softmax(-1)
    return {i: float(logprobs[i]) for i in [token, *logprobs.topk(count).indices.tolist()]}
