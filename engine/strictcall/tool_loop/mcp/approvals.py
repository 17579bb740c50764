"""The calls for which approval was asked, and whether each has run."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from strictcall.conversation import ToolCall
from strictcall.errors import RequestError

_OPEN, _USED = "open", "used"


class Shelf(Protocol):
    """The part of `server.storage.Shelf` that approvals need."""

    def put(self, owner: str, bundle: str, values: Mapping[str, str]) -> bool: ...

    def get(self, owner: str, name: str) -> str | None: ...

    def renew(self, owner: str, names: list[str]) -> None: ...


@dataclass(frozen=True)
class Approvals:
    """One key's. Only a digest of each call is kept, so `store: false` leaves no text here."""

    shelf: Shelf
    owner: str

    def offer(self, call: ToolCall) -> None:
        self._set(call, _OPEN)

    def check(self, call: ToolCall) -> None:
        if self.shelf.get(self.owner, _digest(call)) is None:
            reason = "has expired, or is not as this server issued it"
            raise RequestError(f"the approval request '{call.id}' {reason}", "input")
        self.shelf.renew(self.owner, [_digest(call)])

    def is_open(self, call: ToolCall) -> bool:
        return self.shelf.get(self.owner, _digest(call)) == _OPEN

    def use(self, call: ToolCall) -> None:
        self._set(call, _USED)

    def _set(self, call: ToolCall, state: str) -> None:
        self.shelf.put(self.owner, "", {_digest(call): state})


def _digest(call: ToolCall) -> str:
    return hashlib.sha256(json.dumps([call.id, call.name, call.arguments]).encode()).hexdigest()
