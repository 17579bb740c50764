"""Keeps a raw string open where it copies a whole closing sequence from the conversation."""

from __future__ import annotations

from collections.abc import Callable

from strictcall_grammars.formats import Format
from strictcall_grammars.formats.tags import tags_of
from strictcall_grammars.frames.slots import Raw, raw_string
from strictcall_grammars.frames.threads import Thread, Threads


def value_end(raw: Thread, thread: Thread) -> int | None:
    """Where `thread` takes the string to have ended that `raw` is still reading."""
    marks = thread.mark.since(raw.mark.depth)
    is_same = marks[0].at == raw.mark.at  # though it may read the text as another type
    return marks[1].at if is_same and len(marks) > 1 else None


def unless_quoted(
    before: Threads,
    after: Threads,
    reply: Callable[[], bytes | bytearray],
    at: int,
    family: Format,
    quoted: bytes,
) -> Threads:
    """`after`, or the string alone. `reply` ends in the token that led from `before`, at `at`."""
    raw = raw_string(before)
    if raw is None or any(t.place is raw.place and t.mark is raw.mark for t in after):
        return after
    if (end := value_end(raw, after[0])) is None:
        return after
    text, tags = reply(), tags_of(family)
    # Once the tags are whole, and not before: the string may have ended for lack of room.
    if not tags.ends_sequence(text, end):
        return after
    if not tags.is_quoted(text, raw.mark.at, range(end, len(text)), quoted, is_flawless=True):
        return after
    assert isinstance(raw.place, Raw)
    return raw.place.with_text(raw, bytes(text[at:])) or after
