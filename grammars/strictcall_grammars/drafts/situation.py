"""What a reply is in the middle of, as far as that matters for a guess."""

from __future__ import annotations

from typing import NamedTuple

from strictcall_grammars.drafts.markup import serious
from strictcall_grammars.drafts.votes import LONGEST_MATCH
from strictcall_grammars.drafts.weights import Writing
from strictcall_grammars.guard.states import InString
from strictcall_grammars.masks.constraint import Constraint
from strictcall_grammars.reply_graph.slots import Json, Prose, Raw, Thinking


class Situation(NamedTuple):
    writing: int  # a `Writing`, as the plain number that compiled code takes quickest
    is_free: bool  # the grammar has nothing to say, short of where the text ends
    string_start: int | None = None  # in the reply's tokens, for a string that could end here
    cue: bytes | None = None  # after which reasoning may end

    def in_string(self, constraint: Constraint) -> int:
        """The tokens of the open string."""
        return 0 if self.string_start is None else len(constraint.tokens) - self.string_start

    def has_guesses(self, constraint: Constraint) -> bool:
        if self.cue is None:
            return not self.is_free
        return constraint.grammar.vocabulary.spellings[constraint.tokens[-1]].endswith(self.cue)


PLAIN_TEXT = Situation(Writing.TEXT.value, is_free=True)
_STRUCTURE = Situation(Writing.STRUCTURE.value, is_free=False)


def situation_of(constraint: Constraint) -> Situation:
    if constraint.shape.spacing is not None:  # no thread is in any text
        return _STRUCTURE
    threads = serious(constraint.threads, constraint.at)
    is_alone = len(threads) == 1
    for place, state, mark, _ in threads:
        if isinstance(place, Prose):
            cue = place.cue if isinstance(place, Thinking) and place.cue and is_alone else None
            return Situation(Writing.TEXT.value, is_alone, cue=cue)
        if not isinstance(state, InString) or state.fixed or state.opening.is_key:
            continue
        if isinstance(place, Raw):
            start = len(constraint.tokens) - constraint.tokens_since(mark.at)
            return Situation(Writing.RAW_STRING.value, is_alone, start if is_alone else None)
        if isinstance(place, Json) and not state.pending:
            return Situation(Writing.JSON_STRING.value, is_alone, _after_quote(constraint))
    return _STRUCTURE


def _after_quote(constraint: Constraint) -> int:
    """Where a JSON string starts, which the guard forgets. Long ones are all alike."""
    tokens, spellings = constraint.tokens, constraint.grammar.vocabulary.spellings
    start, least = len(tokens), max(0, len(tokens) - LONGEST_MATCH)
    while start > least and b'"' not in spellings[tokens[start - 1]].replace(b'\\"', b""):
        start -= 1
    return start
