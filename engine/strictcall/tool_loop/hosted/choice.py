"""Decides which of a request's hosted tools it gets, before any server is asked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from strictcall.conversation import (
    Conversation,
    HostedChoice,
    ToolChoice,
    ToolLoopOptions,
    mcp_tool_name,
)
from strictcall.errors import RequestError
from strictcall.tool_loop.builtin.base import Caller
from strictcall.tool_loop.mcp.config import ServerConfig


def with_stand_ins(
    conversation: Conversation,
    options: ToolLoopOptions,
    servers: Mapping[str, ServerConfig],
    caller: Caller,
) -> tuple[Conversation, ToolLoopOptions, list[str]]:
    """Each hosted tool that stays has its server's label. The list names what has no effect.

    A tool whose restriction can't be kept is left out, so that it never runs without it.
    """
    if not options.hosted:
        return conversation, options, []
    taken = {tool.name for tool in conversation.tools}
    kept, omitted, lacking = dict[str, HostedChoice](), list[str](), dict[str, str]()
    for wanted in options.hosted:
        is_free = conversation.constrain and wanted.kind not in taken
        labels = [label for label in servers if is_free and _serves(label, servers, wanted, caller)]
        fitting = [
            label
            for label in labels
            if servers[label].hosted[wanted.kind].offline or not wanted.offline_field
        ]
        unmet = [*wanted.unmet, *([] if fitting else [wanted.offline_field])] if labels else []
        if labels and not unmet:
            if wanted.kind in kept:
                raise RequestError(f"the hosted tool '{wanted.kind}' is listed twice", "tools")
            kept[wanted.kind] = replace(wanted, label=fitting[0])
            omitted += [f"{wanted.name}.{field}" for field in wanted.hints]
            continue
        if not wanted.is_implied:
            omitted += [wanted.name, *(f"{wanted.name}.{field}" for field in unmet)]
        cause = f"can't run under '{unmet[0]}'" if unmet else "lacks"
        lacking[wanted.kind] = f"'{wanted.name}', a hosted tool that this server {cause}"

    options = replace(options, hosted=list(kept.values()))
    lacking = {kind: why for kind, why in lacking.items() if kind not in {*kept, *taken}}
    choice = _without(conversation, options, lacking)
    first = [one.kind for one in kept.values() if one.runs_first]
    is_question = conversation.messages[-1:] and conversation.messages[-1].role == "user"
    if first and is_question and choice.mode == "auto" and not (taken or conversation.prefill):
        choice = replace(choice, mode="required", names=first)
    return replace(conversation, tool_choice=choice), options, omitted


def _serves(
    label: str, servers: Mapping[str, ServerConfig], wanted: HostedChoice, caller: Caller
) -> bool:
    if not (stand_in := servers[label].hosted.get(wanted.kind)):
        return False
    return caller.may_use(label) and caller.may_call(mcp_tool_name(label, stand_in.tool))


def _without(
    conversation: Conversation, options: ToolLoopOptions, lacking: Mapping[str, str]
) -> ToolChoice:
    """Raises if the choice forces a call, and only the lacking tools could have met it."""
    choice = conversation.tool_choice
    if choice.names is None:
        gone, names = list(lacking), None
        has_others = any((conversation.tools, options.servers, options.skills, options.hosted))
    else:
        gone = [name for name in choice.names if name in lacking]
        names = [name for name in choice.names if name not in lacking]
        has_others = bool(names or options.whole_servers)
    if choice.mode == "required" and gone and not has_others:
        raise RequestError(f"the request forces {lacking[gone[0]]}", "tool_choice")
    return replace(choice, names=names)
