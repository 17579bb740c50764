"""Compaction: the model sums up a conversation, and the summary then stands in for it."""

from __future__ import annotations

from dataclasses import replace

from strictcall.conversation import Conversation, Message, ToolChoice

_TASK = (
    "Write a summary of the conversation so far. It will replace the conversation, so keep all "
    "that is needed to go on: the user's requests and rules, what has been done and found, exact "
    "names, paths and numbers, and what is left to do. Reply with the summary alone."
)


def summary_request(conversation: Conversation, instructions: str | None = None) -> Conversation:
    """Its reply is the summary."""
    begun = [Message("assistant", conversation.prefill)] if conversation.prefill else []
    task = Message("user", (instructions or "").strip() or _TASK)
    return replace(
        conversation,
        messages=[*conversation.messages, *begun, task],
        tool_choice=ToolChoice("none"),
        answer_schema=None,
        answer_grammar=None,
        prefill="",
        stop=(),
    )


def summary_text(summary: str) -> str:
    """What the model reads, as a user's message, in place of the conversation."""
    return f"A summary of the conversation so far:\n{summary}"
