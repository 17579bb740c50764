"""Holds a request to its key's rules, and fills in the server's defaults."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace

from strictcall.conversation import OnConflict
from strictcall.errors import ForbiddenError
from strictcall.protocols.base import ParsedRequest
from strictcall.server.keys import Key
from strictcall.server.settings import Settings
from strictcall.tool_loop.hosted.choice import with_stand_ins
from strictcall.tool_loop.mcp.config import ServerConfig


def permitted(
    parsed: ParsedRequest,
    key: Key,
    settings: Settings,
    servers: Mapping[str, ServerConfig],
    can_reason: bool,
) -> ParsedRequest:
    """Raises `ForbiddenError` for what the key may not ask."""
    conversation, omitted = parsed.conversation, list(parsed.omitted)
    policy = conversation.on_conflict or key.on_conflict or settings.on_conflict
    _check(parsed, policy, key, settings)
    if not conversation.constrain:  # the server runs no search for such a model's calls
        shown = [replace(tool, deferred=False) for tool in conversation.tools]
        conversation = replace(conversation, tools=shown)
    if not can_reason:
        is_wanted = conversation.reasoning_effort not in (None, "none", "minimal")
        omitted += parsed.reasoning_fields if conversation.thinking or is_wanted else []
        conversation = replace(conversation, thinking=None, reasoning_effort=None)
    conversation = replace(
        conversation,
        cache_salt=json.dumps([key.name, conversation.cache_salt]),
        owner=key.name if settings.is_shared else None,
        on_conflict=policy,
        eager_answer=parsed.stream,
    )
    conversation, options, unused = with_stand_ins(conversation, parsed.loop_options, servers, key)
    omitted += unused
    return replace(parsed, conversation=conversation, loop_options=options, omitted=omitted)


def _check(parsed: ParsedRequest, policy: OnConflict, key: Key, settings: Settings) -> None:
    conversation = parsed.conversation
    if barred := [tool.name for tool in conversation.tools if not key.may_call(tool.name)]:
        raise ForbiddenError(f"this key may not use the tool {barred[0][:200]!r}", "tools")
    is_limited = not settings.may_go_unconstrained(key)
    if is_limited and not conversation.constrain:
        raise ForbiddenError("'constrain': false is not allowed here", "constrain")
    if not key.may_ask_for(policy):
        reason = f"this key's 'on_conflict' is '{key.on_conflict}', and '{policy}' is looser"
        raise ForbiddenError(reason, "on_conflict")
    if conversation.explain and not settings.may_explain(key):
        raise ForbiddenError("'explain' is not allowed here", "explain")
    if is_limited and parsed.raw_prompts:
        reason = "no rule holds a raw completion, so it is not allowed here"
        raise ForbiddenError(f"{reason}. Use Chat Completions.", "prompt")
