"""How likely the grammar's guess is to be right, by the kind of place where it is made."""

from __future__ import annotations

from strictcall_grammars.drafts import values
from strictcall_grammars.drafts.question import Inquiry
from strictcall_grammars.guard.states import AfterValue, BeforeValue, InNumber, InString
from strictcall_grammars.reply_graph.slots import Json, Name, Prose, Thinking
from strictcall_grammars.reply_graph.threads import Kind, Threads

# Where a reply starts from. Its own hits and misses then move them.
ODDS = {
    "markup": 0.999,
    "key": 0.9,
    "next member": 0.75,
    "named tool": 0.75,
    "scalar": 0.7,
    "choice": 0.7,
    "call or text": 0.6,
    "last call": 0.48,
    "end of thought": 0.35,
    "any tool": 0.25,
    "end of line": 0.2,
}
_OPENERS = (b" ", b'"', b"{", b"[")
_FEW = 7  # more spellings than one string has


def kind_of(threads: Threads, at: int, piece: bytes | int, question: Inquiry) -> str:
    """`piece` is the guess, and `threads` are those that are `serious`."""
    has_choice = len(threads) > 1
    if has_choice and any(t.mark.kind is Kind.CALL_END and t.mark.at == at for t in threads):
        return "last call"
    for place, state, mark, _ in threads:
        if isinstance(place, Name):
            assert isinstance(state, bytes)
            if len(names := place.names.starting(state)) == 1:
                return "markup"
            return "named tool" if question.favourite(names).stands_out else "any tool"
        if isinstance(place, Thinking):
            return "end of thought"
        if isinstance(place, Prose):
            return "markup" if isinstance(piece, bytes) and piece.isspace() else "call or text"
        if isinstance(state, InString) and not place.is_free:  # in the tags around a value or key
            if has_choice and state.opening.is_key:
                return "next member" if values.is_open(state.opening.parent) else "markup"
        elif isinstance(state, InString):
            if state.fixed and len(state.fixed.starting(state.raw, _FEW)) > 1:
                return "key" if state.opening.is_key else "choice"
            if has_choice and not state.fixed and mark.at < at:
                return "end of line"
        elif isinstance(state, AfterValue | InNumber):
            return (
                "next member"
                if isinstance(state, InNumber) or values.is_open(state.parent)
                else "markup"
            )
        elif isinstance(place, Json) and isinstance(state, BeforeValue) and piece not in _OPENERS:
            return "scalar"
    return "markup"
