r"""Keeps a raw string open where a whole closing sequence in it is data.

A model that copies a file about tool calls may write `\n</parameter>\n<parameter=mode>\n` in the
middle of the file's text. The graph takes that for the string's end, and commits. If `formats.tags`
finds that the tags are data, the commit is undone here. The constraint and the parser both do so
after each token, so they stay in step. `parsing.false_closings` explains the opposite mistake.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise

from strictcall_grammars.formats.tags import RawValue, tags_of
from strictcall_grammars.reply_graph.graph import ReplyGraph
from strictcall_grammars.reply_graph.slots import Raw, raw_string
from strictcall_grammars.reply_graph.threads import Kind, Thread, Threads, call_start
from strictcall_grammars.schema.nodes import declared_keys


def raw_value(raw: Thread, reply: bytes | bytearray, graph: ReplyGraph) -> RawValue:
    """The string that `raw` reads. Its key and tool come from the text, since without masks the
    guard knows neither."""
    start = call_start(raw.mark)
    assert start
    texts = {
        mark.kind: reply[mark.at : following.at].decode(errors="replace")
        for mark, following in pairwise(raw.mark.since(start.depth))
        if mark.kind in (Kind.NAME, Kind.KEY)
    }
    return RawValue(raw.mark.at, texts[Kind.KEY], declared_keys(graph.tools.get(texts[Kind.NAME])))


def value_end(raw: Thread, thread: Thread) -> int | None:
    """Where `thread` takes the string to have ended that `raw` is still reading."""
    marks = thread.mark.since(raw.mark.depth)
    is_same = marks[0].at == raw.mark.at  # though it may read the text as another type
    return marks[1].at if is_same and len(marks) > 1 else None


def reopen_if_data(
    before: Threads,
    after: Threads,
    reply: Callable[[], bytes | bytearray],
    at: int,
    graph: ReplyGraph,
    quoted: bytes,
) -> Threads:
    """`after`, or the open string alone if the token has closed it at tags that are data.

    The token starts at byte `at`, and led from `before` to `after`. `reply` gives the reply through
    that token. It is a function because the constraint keeps only tokens, and seldom needs their
    text.
    """
    raw = raw_string(before)
    if raw is None or any(t.place is raw.place and t.mark is raw.mark for t in after):
        return after  # no string was open, or it still is
    if (end := value_end(raw, after[0])) is None:
        return after
    text, tags = reply(), tags_of(graph.spec.format)
    # Once the tags are whole, and not before: the string may have ended for lack of room.
    if not tags.ends_sequence(text, end):
        return after
    if tags.boundary(text, raw_value(raw, text, graph), quoted, since=end):
        return after  # the model did mean to close it
    assert isinstance(raw.place, Raw)
    return raw.place.with_text(raw, bytes(text[at:])) or after
