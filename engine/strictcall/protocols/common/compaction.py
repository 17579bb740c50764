"""How a summary stands in a history, whether the server or a client has put it there."""

from __future__ import annotations


def summary_text(summary: str) -> str:
    """What the model reads, as a user's message, in place of the conversation."""
    return f"A summary of the conversation so far:\n{summary}"
