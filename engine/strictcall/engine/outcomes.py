"""How one attempt at a turn ends. `Turn` acts on each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True, kw_only=True)
class Done:
    """The turn ends. With `is_cut`, its tokens or its time ran out."""

    is_cut: bool = False


@dataclass(frozen=True)
class Invalid:
    """The validator caught what the masks should have prevented."""

    reason: str  # quotes nothing of the reply


@dataclass(frozen=True, kw_only=True)
class Rewind:
    """Generation starts again, from the tokens that still stand."""

    masks_next: bool = False  # the first token is masked in full
    ends_value: bool = False  # they stop at a raw string's closing tag


@dataclass(frozen=True)
class Violated:
    """No valid reply goes on with `tokens`. It remains to learn whether the model meant them."""

    tokens: Sequence[int]
    is_false_closing: bool = False  # they are a flawed end of a raw string, and surely meant


Outcome: TypeAlias = Done | Invalid | Rewind | Violated
