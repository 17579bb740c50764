"""The likeliest next piece of a reply, in a format's usual spelling."""

from __future__ import annotations

from strictcall_grammars.drafts import values
from strictcall_grammars.drafts.question import Inquiry
from strictcall_grammars.guard.containers import OpenObject
from strictcall_grammars.guard.states import InNumber, InString, State
from strictcall_grammars.reply_graph.markup import Byte, Filler, Space, Token, leading_bytes
from strictcall_grammars.reply_graph.quoting import value_end
from strictcall_grammars.reply_graph.slots import Json, Name, Raw, Thinking, raw_string
from strictcall_grammars.reply_graph.spelled import Digits, EndTag
from strictcall_grammars.reply_graph.threads import Closing, Thread, Threads


def serious(threads: Threads, at: int) -> Threads:
    """Without lookouts, and without a raw string once more of its closing tag than one byte, such
    as a line break, has been written."""
    if len(threads) == 1:
        return threads
    threads = [thread for thread in threads if not thread.place.is_lookout]
    raw = raw_string(threads)
    if raw is None:
        return threads
    # The tags that follow a closing tag may look like the start of another.
    ends = [value_end(raw, thread) for thread in threads]
    first = min((end for end in ends if end is not None), default=at)
    return [t for t, end in zip(threads, ends, strict=True) if end == first < at - 1] or threads


def likeliest_thread(threads: Threads, at: int, question: Inquiry) -> Thread | None:
    """Of those that are `serious`."""
    if len(threads) == 1:
        return threads[0]
    raw = raw_string(threads)
    if raw and raw.mark.at == at:
        return raw
    # Markup that has begun is likelier than the free text that it could still be.
    for thread in sorted(threads, key=lambda t: _is_in_text(t, at)):
        state = thread.state
        if isinstance(state, InString) and state.opening.is_key and _is_before_key(thread, at):
            # It is in the tag that opens another parameter, and the call could end instead.
            assert isinstance(state.opening.parent, OpenObject)
            if not values.has_more(state.opening.parent, question):
                continue
        return thread
    return None


def _is_before_key(thread: Thread, at: int) -> bool:
    """In the markup that opens a key, or at the start of a bare one that has none."""
    place = thread.place
    return not place.is_free or (
        isinstance(place, Raw) and place.is_bare_key and thread.mark.at == at
    )


def _is_in_text(thread: Thread, at: int) -> bool:
    return not (isinstance(thread.place, Json) or _is_before_key(thread, at))


def string_end(thread: Thread, at: int, written: bytes, question: Inquiry) -> bytes | int:
    """The first piece of what closes the string that `thread` is in."""
    if isinstance(thread.place, Json):
        return b'"'
    return _after_exit(thread, at, written, question)


def _after_exit(thread: Thread, at: int, written: bytes, question: Inquiry) -> bytes | int:
    following = likeliest_thread(serious(thread.place.exits(thread, at), at), at, question)
    return next_symbol(following, at, written, question) if following else b""


def next_symbol(thread: Thread, at: int, written: bytes, question: Inquiry) -> bytes | int:
    """Text or a reserved token. Empty in free text, which is for the index to guess. `written` is
    the reply's last token, and what has been guessed since."""
    place, state = thread.place, thread.state
    text, may_end = b"", False
    if isinstance(place, Json):
        if isinstance(state, InNumber) and place.is_bare(state):
            may_end = True
        else:
            assert isinstance(state, State)
            text = values.next_piece(state, written, question)
    elif isinstance(place, Digits):
        may_end = isinstance(state, InNumber)
    elif isinstance(place, EndTag):
        assert isinstance(state, Closing)
        text = state.rest
    elif isinstance(place, Token):
        return place.token
    elif isinstance(place, Byte):
        text = leading_bytes(place)
    elif isinstance(place, Space):
        has_begun = written[-1:].isspace()
        text, may_end = b"" if has_begun else place.usual or b"", has_begun or place.usual == b""
    elif isinstance(place, Filler):
        may_end = place.takes.isdigit()
        text = place.usual if place.is_first else b""
    elif isinstance(place, Name):
        assert isinstance(state, bytes)
        name = question.favourite(place.names.starting(state)).name
        text, may_end = values.rest(name, state)[:-1], True
    elif isinstance(place, Raw):
        assert isinstance(state, InString)
        if (fixed := values.likeliest_fixed(state, question)) is not None:
            text, may_end = fixed.encode()[at - thread.mark.at :], True
    elif isinstance(place, Thinking):
        # Paragraphs end in a blank line, and only the last in one line break.
        is_cued = written.endswith(place.cue) and not written.endswith(place.cue * 2)
        may_end = is_cued and at - thread.mark.at > min(1, len(place.cue))
    if text or not may_end:
        return text
    return _after_exit(thread, at, written, question)
