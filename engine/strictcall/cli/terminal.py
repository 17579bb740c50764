"""Text that is safe to print."""

from __future__ import annotations


def plain(text: str, keep: str = "\n\t") -> str:
    """A model, a tool or a file must not steer the terminal, and so disguise what it shows."""
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)
