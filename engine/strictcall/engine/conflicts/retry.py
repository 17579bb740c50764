"""The turn in which the model has read what was wrong, as it would from a careful client."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from strictcall.backends.base import Job
from strictcall.conversation import Message, ToolCall
from strictcall.engine.conflicts import wording
from strictcall.engine.conflicts.diagnosis import Diagnosis
from strictcall.model.prompt import Prompter


def retry_job(
    job: Job, tokens: Sequence[int], calls: Sequence[Diagnosis], prompter: Prompter
) -> Job:
    """It goes on from `job`'s prompt and the `tokens` of its turn, which are all cached."""
    conversation, spec = job.conversation, replace(job.spec, is_continued=False, eager=frozenset())
    if calls[0].name is None:
        said = Message("assistant", calls[0].text)
        replies = [Message("user", wording.told_of_answer(calls[0].faults))]
        spec = replace(spec, tools=())
    else:
        made = [
            ToolCall(f"retry{n}", call.name or "tool", call.text) for n, call in enumerate(calls)
        ]
        results = (wording.told_of_call(call.faults) for call in calls)
        said = Message("assistant", tool_calls=made)
        replies = [
            Message("tool", result, tool_call_id=call.id)
            for call, result in zip(made, results, strict=True)
        ]
        # A model that may not answer in words would have to bend the call itself.
        spec = replace(spec, required=False, answer=None, text=None, banned_openings=())
    conversation = replace(conversation, prefill="", eager_answer=False)
    added, reasoning = prompter.after_turn(conversation, said, replies)
    return replace(
        job,
        conversation=replace(conversation, messages=[*conversation.messages, said, *replies]),
        prompt=replace(job.prompt, ids=[*job.prompt.ids, *tokens, *added], reasoning=reasoning),
        spec=spec,
        start=replace(job.start, reasoning=reasoning),
    )
