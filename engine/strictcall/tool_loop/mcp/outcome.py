"""How one call to an MCP server ended."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Literal


@dataclass(frozen=True)
class Outcome:
    """A skipped call never reached its server."""

    status: Literal["executed", "failed", "skipped", "cancelled"]
    text: str
    _: KW_ONLY
    error_code: int | None = None  # JSON-RPC's, where the protocol failed and not the tool
    is_pending: bool = False  # it may be running still, or has yet to be made
