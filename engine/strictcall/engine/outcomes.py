"""How one attempt at a reply ends. `Generation` acts on each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from strictcall.conversation import Conflict, ToolCall
from strictcall_grammars.spec import FullMask
from strictcall_grammars.wanted.calls import WantedCall


@dataclass(frozen=True, kw_only=True)
class Done:
    """The reply ends. With `is_cut`, its tokens or its time ran out."""

    is_cut: bool = False


@dataclass(frozen=True)
class Invalid:
    """The validator caught what the masks should have prevented."""

    reason: str  # quotes nothing of the reply


@dataclass(frozen=True, kw_only=True)
class Declined:
    """The reply ends with the reason for a conflict, in place of the call or the JSON answer."""

    conflicts: Sequence[Conflict]
    call: ToolCall | None  # as it was wanted. None for a JSON answer.


@dataclass(frozen=True, kw_only=True)
class Rewind:
    """Generation starts again, from the tokens that still stand."""

    full_mask: FullMask
    ends_value: bool = False  # they stop at a raw string's closing tag


@dataclass(frozen=True, kw_only=True)
class Departed:
    """The model left the schema. It remains to learn whether it meant to, and what it wants."""

    # After a false closing: the flawed closing sequence. The second look goes on from its end,
    # and does not ask whether the wish is firm.
    slipped: Sequence[int] = ()


@dataclass(frozen=True)
class Misplaced:
    """The model ended its turn after complete calls inside its reasoning."""

    calls: Sequence[WantedCall]


Outcome: TypeAlias = Done | Invalid | Declined | Rewind | Departed | Misplaced
