"""Tells the model of a change to its tools at the place where the change happens.

The list of tools opens the prompt, so a change there would cost the cache all that follows.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence

from strictcall.conversation import Conversation, Message, Tool
from strictcall.model.prompt.tools import definition

_LOADED = "These tools are now loaded. Call them like any other:"
# Without this, a small model takes the search's result for the end of its task.
_GO_ON = "Go on with my request, and call a loaded tool if one fits."
# Without this, a model that is shown tools it may not call writes their JSON as text.
_NO_CALLS = "Tools are switched off for this reply. Do not call any, and answer directly."


def with_notes(conversation: Conversation, may_add_user: bool) -> Sequence[Message]:
    """`may_add_user` if one more user's message would leave the prompt before it as it is."""
    messages, tools = conversation.messages, conversation.tools
    if loaded := {tool.name: tool for tool in tools if tool.deferred and tool.is_hidden}:
        messages = _with_definitions(messages, loaded, may_add_user)
    if tools and conversation.tool_choice.mode == "none":
        messages = [*messages, Message("system", _NO_CALLS)]
    return messages


def _with_definitions(
    messages: Sequence[Message], undefined: dict[str, Tool], may_add_user: bool
) -> list[Message]:
    """A tool is defined in the result that found it, or else just before its first call."""

    def define(names: Iterable[str]) -> str:
        tools = [undefined.pop(name) for name in names if name in undefined]
        lines = [json.dumps(definition(tool), ensure_ascii=False) for tool in tools]
        return "\n".join([_LOADED, *lines]) if lines else ""

    noted = []
    for message in messages:
        if text := define(call.name for call in message.tool_calls):
            noted.append(Message("system", text))
        if text := define(message.found_tools):
            message = message.with_paragraph(text)
        noted.append(message)
        if text and message.role == "tool" and may_add_user:
            noted.append(Message("user", _GO_ON))
    if text := define(list(undefined)):
        noted.append(Message("system", text))
    return noted
