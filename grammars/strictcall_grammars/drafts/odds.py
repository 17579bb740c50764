"""How likely the grammar's guess is to be right, by the kind of place where it is made."""

from __future__ import annotations

from strictcall_grammars.guard.states import AfterValue, BeforeValue, InNumber, InString
from strictcall_grammars.reply_graph.slots import Json, Name, Prose, Raw, Thinking
from strictcall_grammars.reply_graph.threads import Kind, Threads

# Where a reply starts from. Its own hits and misses then move them.
ODDS = {
    "markup": 0.999,
    "closing tag": 0.95,
    "key": 0.9,
    "scalar": 0.75,
    "next member": 0.75,
    "choice": 0.7,
    "call or text": 0.6,
    "name": 0.53,
    "last call": 0.48,
    "end of thought": 0.35,
    "end of line": 0.3,
}
_FEW = 7  # more spellings than one string has


def kind_of(threads: Threads, at: int, piece: bytes | int) -> str:
    """`piece` is the guess."""
    if any(mark.kind is Kind.CALL_END and mark.at == at for _, _, mark, _ in threads):
        is_text_open = any(isinstance(thread.place, Prose) for thread in threads)
        if is_text_open or len(threads) > 1:
            return "last call"
    for place, state, _, _ in threads:
        if isinstance(place, Name):
            assert isinstance(state, bytes)
            return "name" if len(place.names.starting(state, _FEW)) > 1 else "markup"
        if isinstance(place, Thinking):
            return "end of thought"
        if isinstance(place, Prose):
            return "markup" if isinstance(piece, bytes) and piece.isspace() else "call or text"
        if not isinstance(place, Json | Raw):
            continue
        if isinstance(state, InString):
            if state.fixed and len(state.fixed.starting(state.raw, _FEW)) > 1:
                return "key" if state.opening.is_key else "choice"
            if isinstance(place, Raw) and not state.fixed and len(threads) > 1:
                # One byte of markup, such as a line break, does not show that a tag has begun.
                is_begun = any(not t.place.is_free and t.mark.at < at - 1 for t in threads)
                return "closing tag" if is_begun else "end of line"
        elif isinstance(state, AfterValue | InNumber):
            return "next member"
        elif isinstance(state, BeforeValue) and piece not in (b" ", b'"', b"{", b"["):
            return "scalar"
    return "markup"
