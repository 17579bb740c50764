"""What one reply may hold."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from strictcall_grammars.formats import Format
from strictcall_grammars.schema import Schema


class Reasoning(StrEnum):
    OFF = "off"
    OPTIONAL = "optional"  # the reply may start with it
    OPEN = "open"  # the prompt has opened it


@dataclass(frozen=True)
class Turn:
    """Plain data, so that it can key a cache and cross to another process."""

    format: Format
    tools: tuple[tuple[str, Schema], ...] = ()  # the callable ones, by name
    required: bool = False
    parallel: bool = True
    answer: Schema | None = None  # of a reply that is not a call
    knows_tools: bool = True  # if not, the call markers are ordinary text
    has_declined: bool = False  # the model just wrote an empty list of calls, and would again
    eager: frozenset[str] = frozenset()  # tools whose arguments leave as they are written


@dataclass(frozen=True)
class Start:
    """Where one generation starts in a turn."""

    reasoning: Reasoning = Reasoning.OFF
    reasoning_budget: int | None = None  # after this many tokens, reasoning is closed
    written: tuple[int, ...] = ()  # the reply so far, if it was taken back to a closing tag
