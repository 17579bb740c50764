"""Joins the stages that a request needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from strictcall.conversation import Conversation
from strictcall.engine.engine import Engine
from strictcall.protocols.base import ParsedRequest
from strictcall.stages.base import Events, Stage
from strictcall.stages.compaction import Compact
from strictcall.stages.files import ReadFiles
from strictcall.stages.generation import Generate
from strictcall.stages.rounds import RunTools
from strictcall.stages.truncation import Truncate, truncated
from strictcall.tool_loop.calls import ExecutionRecorder
from strictcall.tool_loop.loop import ToolLoop


async def prepare_choices(
    request: ParsedRequest,
    engine: Engine,
    loop: ToolLoop | None,
    *,
    recorder: ExecutionRecorder,
    deadline: float,
    on_omitted: Callable[[Sequence[str]], None],
) -> list[Events]:
    """Each choice's events, not yet started. Each stage wraps those above it."""
    stage: Stage = Generate(engine, deadline)
    if request.truncates:  # in each round, since results make the history grow
        stage = Truncate(stage, engine)
    if loop:
        stage = RunTools(stage, loop, recorder, deadline)
    if request.compaction:  # which must keep the files as they came
        stage = Compact(stage, engine, request.compaction, loop, deadline, on_omitted)
    elif loop:
        stage = ReadFiles(stage, engine)

    replies = [await stage.prepare(one) for one in _conversations(request)]
    on_omitted(replies[0].omitted)
    choices = range(request.choices // len(replies))
    return [reply.events(choice) for reply in replies for choice in choices]


async def as_shown(request: ParsedRequest, engine: Engine, loop: ToolLoop | None) -> Conversation:
    """What the model would see at first, for a route that only counts or lists its tokens."""
    conversation = loop.as_shown() if loop else request.conversation
    return await truncated(engine, conversation) if request.truncates else conversation


def _conversations(request: ParsedRequest) -> list[Conversation]:
    """A plain completion may have several prompts."""
    given = request.conversation
    return [replace(given, raw_prompt=prompt) for prompt in request.raw_prompts] or [given]
