"""Fits drafts into asynchronous scheduling. Runs in the engine core.

An overlapped step is scheduled before the last one's tokens are known, and a draft has to follow
those tokens. So a step with drafts either waits until the last one has ended, or it is prepared
with empty slots, which get their drafts just before its pass is launched. Where neither pays,
steps overlap, as they do in vLLM.
"""

from __future__ import annotations

from typing import Any

from vllm.v1.engine.core import EngineCore

_overlapped_step = EngineCore.step_with_batch_queue


def take_turns() -> None:
    """vLLM has no setting for the core's class. It picks its step after making the scheduler."""
    EngineCore.step_with_batch_queue = _step


def _step(core: Any) -> Any:
    scheduler = core.scheduler
    core.check_for_draft_tokens = False  # the scheduler fetches them, in every kind of step
    if scheduler.seam.has_speculator:
        scheduler.fetch_proposals = core.model_executor.take_draft_token_ids
    if not core.batch_queue:
        scheduler.follow_plan()
        return _overlapped_step(core)  # which only launches it
    timing = scheduler.timing()
    if timing.waits:
        return _finish(core), True  # the core sleeps after a step that ran nothing
    if not timing.slots:
        return _overlapped_step(core)
    finished: list[Any] = []
    with scheduler.drafting_late(timing.slots, lambda: finished.append(_finish(core))):
        outputs, has_run = _overlapped_step(core)
    return finished[0] if finished else outputs, has_run


def _finish(core: Any) -> Any:
    """The outputs of the step in flight. No other is begun."""
    core.scheduler.is_held = True
    try:
        return _overlapped_step(core)[0]
    finally:
        core.scheduler.is_held = False
