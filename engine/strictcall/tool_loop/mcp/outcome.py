"""How one call to an MCP server ended."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

from strictcall.conversation import Content, HostedFault, Media, Page, content_of, parts_of, text_of


@dataclass(frozen=True)
class Outcome:
    """A skipped call never reached its server."""

    status: Literal["executed", "failed", "skipped", "cancelled"]
    content: Content
    _: KW_ONLY
    error_code: int | None = None  # JSON-RPC's, where the protocol failed and not the tool
    is_pending: bool = False  # it may be running still, or has yet to be made
    # What `content` was made of, uncut: the structured content, and each block as text or its JSON.
    structured: Any = None
    blocks: Callable[[], Sequence[Any]] = tuple  # only a search pays for reading them
    # Only of a tool that stands for a hosted one.
    pages: Sequence[Page] = ()
    fault: HostedFault | None = None

    @property
    def text(self) -> str:
        return text_of(self.content)

    def cut(self, most: int) -> Outcome:
        """To so many characters of text. Its files stay."""
        parts = list[str | Media]()
        for part in parts_of(self.content):
            if isinstance(part, str):
                part, most = cut(part, most), max(0, most - len(part))
            parts.append(part)
        return replace(self, content=content_of(parts))


def cut(text: str, most: int) -> str:
    note = f"\n[cut: {len(text) - most} more characters]" if len(text) > most else ""
    return text[:most] + note
