"""What the parser makes of a reply."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

from strictcall_grammars.parsing.eager import Fragment, Opened


@dataclass(frozen=True)
class Thought:
    """Some more of the reasoning."""

    text: str


@dataclass(frozen=True)
class Text:
    """Some more of the reply's text, or of its JSON answer."""

    text: str


@dataclass(frozen=True)
class Call:
    """One whole call."""

    name: str
    arguments: str  # JSON, as the model wrote it where the format has JSON
    # Without masks, JSON that holds what `arguments` may have lost: a key that came twice, or the
    # other members of a call that is one object.
    source: str = field(default="", compare=False)


@dataclass(frozen=True, kw_only=True)
class Broken:
    """Without masks, the reply has left its format. It is `Text` from here, and this is why."""

    text: str  # from the start of the call, or of the markup, through the token that broke it
    is_call: bool = True
    name: str | None = None
    source: str = ""  # its arguments, or its whole object, if only that JSON is unsound


@dataclass(frozen=True)
class NoCall:
    """An empty list of calls."""


@dataclass(frozen=True)
class Violation:
    """No valid reply goes on with this token, and the parser has not taken it."""


@dataclass(frozen=True)
class FalseClosing:
    """The model meant to end a raw string, and the parser has gone back to there."""

    slipped: tuple[int, ...]  # the tokens that it gave up
    closing: tuple[int, ...]  # flawless ones for their place, if the string can end there
    ends_value: bool  # they stop short of the next tag, which the schema forbids


Piece: TypeAlias = (
    Thought | Text | Call | Broken | NoCall | Violation | FalseClosing | Opened | Fragment
)
