"""Shares vLLM's batch, its cache and its time among API keys. Runs in the engine core.

vLLM still makes every step. Before it does, this orders the queue, frees room that one key holds
beyond its share, and leaves out the keys whose backlog has to pause (see `pace`).
"""

from __future__ import annotations

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from vllm.v1.core.sched.scheduler import Scheduler as StockScheduler

from strictcall.backends.vllm.pace import Pace
from strictcall.backends.vllm.seam import CONTINUES_KEY, OWNER_KEY

_BACKLOG_REQUESTS = 32  # fewer slow a step down too little to matter
_LEAST_STEP_TOKENS = 32
_IDLE_SECONDS = 0.01  # for which a pause waits for a request that can't run yet


class FairScheduler(StockScheduler):  # type: ignore[misc]
    """Requests have an owner only on a server with several keys. Others are left to vLLM."""

    max_num_scheduled_tokens: int

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._most_tokens = self.max_num_scheduled_tokens
        least_tokens = max(_LEAST_STEP_TOKENS, 2 * self._least_chunk) + self.num_spec_tokens
        self._pace = Pace(least_tokens, self._most_tokens)
        self._has_owners = False
        self._paused: set[str | None] = set()
        self._refused_id: str | None = None  # of the request for which the cache had no room
        # When each step in flight began, and what is to be told its time.
        self._timings: deque[tuple[float, Callable[[float], None]]] = deque()
        self._last_end = 0.0
        self._longest_image = 0  # so far, where an image must be read in one step
        self._held_by_images: set[str] = set()  # the requests that got no tokens in this step
        self._idle_since = math.inf  # the first of a run of steps that had nothing to do

    @property
    def _least_chunk(self) -> int:
        """Of a long text, that a step can read. A hybrid model reads whole blocks."""
        if not self.scheduler_config.enable_chunked_prefill:
            return self._most_tokens
        return int(self.block_size) if self.need_mamba_block_aligned_split else 1

    @property
    def _cut_tokens(self) -> int:
        """Of a step with a backlog. It has room for an image beside its other work."""
        return int(min(self._pace.step_tokens + self._longest_image, self._most_tokens))

    @property
    def unpaused(self) -> Sequence[Any]:
        """The running requests that the next step is likely to have."""
        running: list[Any] = self.running
        if not self._paused:
            return running
        return [request for request in running if _owner(request) not in self._paused]

    def add_request(self, request: Any) -> None:
        super().add_request(request)
        self._has_owners |= _owner(request) is not None
        self._longest_image = max([self._longest_image, *map(len, self._whole_images(request))])
        continues = (request.sampling_params.extra_args or {}).get(CONTINUES_KEY)
        if continues and request in self.waiting:
            self.waiting.remove_request(request)
            self.waiting.prepend_request(request)

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        began, stock_step = time.perf_counter(), partial(super().schedule, *args, **kwargs)
        self._held_by_images.clear()
        loads = self._loads() if self._has_owners else {}
        is_contended = len(loads) > 1
        lightest = min(loads.values()) if is_contended else 0
        backlogs = {owner for owner, load in loads.items() if load > 1 + 2 * lightest}
        pauses = (
            is_contended and self._pace.owes_a_pause and began < self._idle_since + _IDLE_SECONDS
        )
        self._paused = backlogs if pauses else set()
        if is_contended:
            output = self._contended_step(stock_step, backlogs)
        else:
            output = self._cut_step(stock_step) if backlogs else stock_step()
        if tokens := output.total_num_scheduled_tokens:
            self._timings.append((began, self._time_taker(bool(backlogs), is_contended, tokens)))
        self._idle_since = math.inf if self._timings else min(self._idle_since, began)
        return output

    def _try_schedule_encoder_inputs(
        self, request: Any, computed: int, new: int, *args: Any, **kwargs: Any
    ) -> Any:
        """0.32 stops a chunk before an image that doesn't fit, but would cut one that the chunk
        begins with. Drafts and our order of requests leave many a step too short for it."""
        images, longest = self._whole_images(request), self._longest_chunk
        if any(computed in one and new < one.stop - computed <= longest for one in images):
            new = 0
        result = super()._try_schedule_encoder_inputs(request, computed, new, *args, **kwargs)
        if not result[1]:
            self._held_by_images.add(request.request_id)
        return result

    def _whole_images(self, request: Any) -> list[range]:
        """Where an image's tokens attend to each other, as Gemma's do, a cut would change them."""
        return image_ranges(request) if self.scheduler_config.disable_chunked_mm_input else []

    @property
    def _longest_chunk(self) -> int:
        """That a request can wait for, and be sure to get."""
        if self.need_mamba_block_aligned_split:
            return 0
        limit = self.scheduler_config.long_prefill_token_threshold or self._most_tokens
        return int(min(limit, self._most_tokens - self.num_spec_tokens))

    def update_from_output(self, scheduler_output: Any, model_runner_output: Any) -> Any:
        if scheduler_output.total_num_scheduled_tokens:
            (began, take_time), now = self._timings.popleft(), time.perf_counter()
            take_time(now - max(began, self._last_end))  # steps may overlap
            self._last_end = now
        return super().update_from_output(scheduler_output, model_runner_output)

    def _time_taker(
        self, has_backlog: bool, is_contended: bool, tokens: int
    ) -> Callable[[float], None]:
        if self._paused:
            return self._pace.after_pause
        if has_backlog:
            return partial(self._pace.after_backlog_step, tokens=tokens, is_alone=not is_contended)
        return self._pace.after_ordinary_step

    def _loads(self) -> dict[str | None, float]:
        """For each key, its requests or its unread tokens, where 1 is as much as a step takes."""
        requests, tokens = Counter[str | None](), Counter[str | None]()
        for request in (*self.running, *self.waiting):
            requests[owner := _owner(request)] += 1
            tokens[owner] += request.num_tokens - request.num_computed_tokens
        return {
            owner: max(count / _BACKLOG_REQUESTS, tokens[owner] / self._most_tokens)
            for owner, count in requests.items()
        }

    def _cut_step(self, stock_step: Callable[[], Any]) -> Any:
        self.max_num_scheduled_tokens = self._cut_tokens
        output = stock_step()
        self.max_num_scheduled_tokens = self._most_tokens
        return output

    def _contended_step(self, stock_step: Callable[[], Any], backlogs: set[str | None]) -> Any:
        # vLLM gives tokens from the start of this list, and takes cache back from its end.
        self.running.sort(key=lambda request: _owner(request) in backlogs)
        first, held = self._arrange_queue()
        self._skip([request for request in self.running if _owner(request) in self._paused])
        if backlogs and not self._paused:
            tokens, output = self._cut_tokens, self._cut_step(stock_step)
        else:
            tokens, output = self._most_tokens, stock_step()
        self.waiting.prepend_requests(reversed(held))
        is_refused = first is not None and self._lacked_cache(
            first, tokens - output.total_num_scheduled_tokens
        )
        self._refused_id = first.request_id if is_refused else None
        return output

    def _lacked_cache(self, request: Any, spare_tokens: int) -> bool:
        """It was next, and still waits though the step had a place and tokens for it."""
        had_tokens = spare_tokens >= min(request.num_tokens, self._least_chunk)
        is_held = self._is_batch_full or request.request_id in self._held_by_images
        return had_tokens and not is_held and request in self.waiting

    def _skip(self, requests: Sequence[Any]) -> None:
        """For the coming step. They keep their places and their cache."""
        after = self.current_step + 2
        for request in requests:
            request.next_decode_eligible_step = max(request.next_decode_eligible_step, after)
            request.spec_token_ids = []  # the next plan would not count them

    @property
    def _is_batch_full(self) -> bool:
        return bool(len(self.running) >= self.max_num_active_reqs)

    def _arrange_queue(self) -> tuple[Any, list[Any]]:
        """Each place goes to the key that has the fewest. Returns the request that is next, and
        those that are kept out of the queue for this step."""
        places, ranks = Counter(map(_owner, self.running)), {}
        for request in self.waiting:
            places[owner := _owner(request)] += 1
            ranks[request] = places[owner]
        queue = sorted(ranks, key=ranks.__getitem__)
        offered = self._with_adapter_slots(one for one in queue if _owner(one) not in self._paused)
        first = next(filter(_is_ready, offered), None)
        displaced = self._displaced_by(first) if first is not None else []
        for request in displaced:
            self.running.remove(request)
            self._preempt_request(request, time.monotonic())
        self.waiting.remove_requests([*queue, *displaced])
        self.waiting.prepend_requests(reversed(offered))
        shown = set(offered)
        return first, [*displaced, *(request for request in queue if request not in shown)]

    def _with_adapter_slots(self, queue: Iterable[Any]) -> list[Any]:
        """vLLM counts only the adapters of the requests in a step, and paused ones come back."""
        if not self.lora_config:
            return list(queue)
        in_use, fitting = {_adapter(request) for request in self.running} - {None}, []
        for request in queue:
            if len(wanted := (in_use | {_adapter(request)}) - {None}) <= self.lora_config.max_loras:
                in_use = wanted
                fitting.append(request)
        return fitting

    def _displaced_by(self, newcomer: Any) -> list[Any]:
        if newcomer.request_id == self._refused_id:
            return _surplus(self.running, newcomer, lambda request: request.num_tokens)
        return _surplus(self.running, newcomer, lambda _: 1) if self._is_batch_full else []


def _surplus(running: Sequence[Any], newcomer: Any, size: Callable[[Any], int]) -> list[Any]:
    """The newest requests of the keys that hold the most, enough to make room for `newcomer`, or
    else none. A key that gives way keeps no less than the newcomer's, so none takes room back."""
    holdings, wanted = Counter[str | None](), size(newcomer)
    for request in running:
        holdings[_owner(request)] += size(request)
    least, chosen = holdings[_owner(newcomer)] + wanted, []
    for request in sorted(running, key=lambda one: holdings[_owner(one)])[::-1]:
        if holdings[owner := _owner(request)] - size(request) >= least:
            holdings[owner] -= size(request)
            chosen.append(request)
            if (wanted := wanted - size(request)) <= 0:
                return chosen
    return []


def image_ranges(request: Any) -> list[range]:
    """Of its prompt's tokens."""
    places = (one.mm_position for one in request.mm_features or ())
    return [range(one.offset, one.offset + one.length) for one in places]


def _owner(request: Any) -> str | None:
    return (request.sampling_params.extra_args or {}).get(OWNER_KEY)


def _adapter(request: Any) -> int | None:
    return request.lora_request.lora_int_id if request.lora_request else None


def _is_ready(request: Any) -> bool:
    """It waits neither for its grammar, nor for a step that it was in when it gave way."""
    masks = request.structured_output_request
    return (masks is None or masks.grammar is not None) and not request.num_stale_output_tokens
