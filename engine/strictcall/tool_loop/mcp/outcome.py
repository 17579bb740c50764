"""How one call to an MCP server ended."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from strictcall.conversation import HostedFault, Page


@dataclass(frozen=True)
class Outcome:
    """A skipped call never reached its server."""

    status: Literal["executed", "failed", "skipped", "cancelled"]
    text: str
    _: KW_ONLY
    error_code: int | None = None  # JSON-RPC's, where the protocol failed and not the tool
    is_pending: bool = False  # it may be running still, or has yet to be made
    # What `text` was made of, uncut: the structured content, and each block as text or its JSON.
    structured: Any = None
    blocks: Callable[[], Sequence[Any]] = tuple  # only a search pays for reading them
    # Only of a tool that stands for a hosted one.
    pages: Sequence[Page] = ()
    fault: HostedFault | None = None


def cut(text: str, most: int) -> str:
    note = f"\n[cut: {len(text) - most} more characters]" if len(text) > most else ""
    return text[:most] + note
