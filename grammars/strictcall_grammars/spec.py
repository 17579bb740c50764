"""What one reply may hold, and where one attempt starts in it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from strictcall_grammars.formats import Format
from strictcall_grammars.schema import Schema


class Reasoning(StrEnum):
    """Whether a reply starts with reasoning."""

    OFF = "off"
    OPTIONAL = "optional"  # the reply may start with it
    OPEN = "open"  # the prompt has opened it


@dataclass(frozen=True)
class ReplySpec:
    """Plain data, so that it can key a cache and cross to another process."""

    format: Format
    tools: tuple[tuple[str, Schema], ...] = ()  # the callable ones, by name
    required: bool = False
    parallel: bool = True
    answer: Schema | None = None  # of a reply that is not a call
    text: Schema | None = None  # or of its plain text, as a tool's free-text input
    is_continued: bool = False  # the prompt ends inside the reply's text
    text_ends: frozenset[int] = frozenset()  # the request's own stop tokens
    knows_tools: bool = True  # if not, the call markers are ordinary text
    is_name_forced: bool = False  # the client chose the tool, whichever the model would have
    banned_openings: tuple[str, ...] = ()  # of text. The model has tried them, and would again.
    eager: frozenset[str] = frozenset()  # tools whose arguments leave as they are written

    @property
    def is_verbatim(self) -> bool:
        """Whether all of the text's spacing is its own, and none can belong to markup."""
        is_plain = self.is_continued and not (self.knows_tools or self.answer)
        return is_plain or self.text is not None


class FullMask(Enum):
    """How much of a reply the schema masks. The rest is watched: the model writes what it likes,
    and the first token with which no valid reply goes on is a violation, which ends the attempt."""

    NOWHERE = auto()
    MARKUP = auto()  # all but a call's name and arguments, and a JSON answer
    REPLY = auto()


@dataclass(frozen=True)
class Start:
    """Where one attempt starts in a reply. After a rewind, that is not at its beginning."""

    reasoning: Reasoning = Reasoning.OFF
    reasoning_budget: int | None = None  # after this many tokens, reasoning is closed
    written: tuple[int, ...] = ()  # the reply so far
    ends_value: bool = False  # `written` stops at a raw string's closing tag, which is not data
    full_mask: FullMask = FullMask.REPLY
    masks_next: bool = False  # the next token is masked in full, wherever it stands
    quoted: bytes = b""  # the conversation's passages that hold this format's tags
