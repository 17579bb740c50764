"""What each value of `on_conflict` does about the calls that are at fault."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto

from strictcall.conversation import DEFAULT_ON_CONFLICT, Conversation
from strictcall.engine.conflicts.diagnosis import Diagnosis
from strictcall.engine.conflicts.wording import NAME

MAX_RETRIES = 2


class Step(Enum):
    DELIVER = auto()
    TELL = auto()  # the model, which goes on freely
    BEND = auto()  # by the full mask
    DECLINE = auto()


def next_step(
    conversation: Conversation, faulty: Sequence[Diagnosis], retries_left: int, may_bend: bool
) -> Step:
    policy = conversation.on_conflict or DEFAULT_ON_CONFLICT
    if not faulty:
        return Step.DELIVER
    unknown = {c.tool for call in faulty for c in call.faults if c.keyword == NAME}
    if policy == "decline" or not unknown.isdisjoint(conversation.loadable_tools):
        return Step.DECLINE
    if retries_left and not conversation.raw_prompt:  # which has no template for a result
        return Step.TELL
    return Step.BEND if policy == "nearest" and may_bend else Step.DECLINE


def may_be_server_run(conversation: Conversation, name: str | None) -> bool:
    """Such a call is never bent. It can't be told where the mask would bend an unknown name to."""
    named = [tool for tool in conversation.tools if tool.name == name]
    return name is not None and any(tool.is_server_run for tool in named or conversation.tools)


def is_checked(conversation: Conversation, name: str | None, is_same_tool: bool) -> bool:
    """Whether a call that the model wrote after a fault needs the check, if it changes anything.
    Another tool is its own next step, unless no client would see that call before it runs."""
    tool = next((tool for tool in conversation.tools if tool.name == name), None)
    if tool and tool.is_server_run:
        return not tool.is_read_only
    return is_same_tool and (conversation.on_conflict or DEFAULT_ON_CONFLICT) == "revise"
