"""Lets drafts and asynchronous scheduling take turns. Runs in the engine core.

An overlapped step is scheduled before the last one's tokens are known, and a draft has to follow
those tokens. So a step whose drafts pay waits for them, and is vLLM's own synchronous step. Every
other step is vLLM's overlapped one.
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
    core.check_for_draft_tokens = scheduler.seam.has_speculator  # or it would wait for nothing
    if scheduler.seam.has_speculator and not core.batch_queue and scheduler.running:
        scheduler.take_proposals(core.model_executor.take_draft_token_ids())
    plan = scheduler.plan()
    if not plan.pays:
        return _overlapped_step(core)
    if not core.batch_queue:
        plan.follow()
        return core.step()
    scheduler.is_held = True
    try:
        outputs, _ = _overlapped_step(core)
    finally:
        scheduler.is_held = False
    return outputs, True  # the core sleeps after a step that ran nothing
