"""How likely a guess is to be right, by the kind of place where it is made."""

from __future__ import annotations

from strictcall_grammars.guard.states import AfterValue, BeforeValue, InNumber, InString
from strictcall_grammars.reply_graph.slots import Json, Name, Raw
from strictcall_grammars.reply_graph.threads import Threads

# Counted on SmolLM2-1.7B's own calls for 150 BFCL cases.
ODDS = {
    "markup": 0.999,
    "key": 0.97,
    "scalar": 0.87,
    "next member": 0.72,
    "choice": 0.7,
    "name": 0.53,
    "last call": 0.48,
    "copy": 0.43,
}


def kind_of(threads: Threads, piece: bytes | int, ends_call: bool) -> str:
    for place, state, _, _ in threads:
        if isinstance(place, Name):
            assert isinstance(state, bytes)
            return "name" if sum(n.startswith(state) for n in place.names.values) > 1 else "markup"
        if not isinstance(place, Json | Raw):
            continue
        if isinstance(state, InString):
            if state.cursors and not state.opening.is_key:
                return "copy"
            options = state.fixed.values if state.fixed else ()
            if sum(raw.startswith(state.raw) for raw in options) > 1:
                return "key" if state.opening.is_key else "choice"
        elif isinstance(state, AfterValue | InNumber):
            return "next member"
        elif isinstance(state, BeforeValue) and piece not in (b" ", b'"', b"{", b"["):
            return "scalar"
    return "last call" if ends_call else "markup"
