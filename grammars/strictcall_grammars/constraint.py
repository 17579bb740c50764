"""The run-time interface: one reply's masks, token by token, with exact rollback."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import xgrammar

from strictcall_grammars.grammar import Grammar
from strictcall_grammars.guard.states import InString
from strictcall_grammars.phases import InJson, Matched, MayThink, Phase, Prose, Stopped, Thinking
from strictcall_grammars.schema.errors import DeadEndError
from strictcall_grammars.spacing import may_follow, run_after
from strictcall_grammars.turn import Reasoning
from strictcall_grammars.vocabulary import Mask


class _Step(NamedTuple):
    phase: Phase
    matcher: xgrammar.GrammarMatcher
    moved_matcher: bool = False
    blanks: bytes = b""  # the whitespace that the reply ends in


def _is_structure(phase: Phase) -> bool:
    """Whether whitespace here is spacing rather than text."""
    if isinstance(phase, InJson):
        return not isinstance(phase.state, InString)
    return isinstance(phase, Matched)


class Constraint:
    def __init__(self, grammar: Grammar, reasoning: Reasoning = Reasoning.OFF) -> None:
        self.grammar = grammar
        self.tokens: list[int] = []
        self._steps = [_Step(grammar.phases.first(reasoning), grammar.matcher())]

    @property
    def phase(self) -> Phase:
        return self._steps[-1].phase

    @property
    def is_stopped(self) -> bool:
        return isinstance(self.phase, Stopped)

    def accept(self, token: int) -> bool:
        """Advances by `token`, or returns False and changes nothing."""
        phases = self.grammar.phases
        phase, matcher, _, blanks = self._steps[-1]
        in_range = 0 <= token < self.grammar.vocabulary.size
        following = phases.step(phase, token) if in_range else None
        if following is None:
            return False
        if isinstance(phase, MayThink) and not isinstance(following, Thinking):
            phase = phases.after_reasoning
        text = self.grammar.vocabulary.texts[token]
        if text[:1].isspace() and _is_structure(phase) and not may_follow(blanks, text):
            return False
        blanks = (
            run_after(blanks, text) if text[-1:].isspace() and _is_structure(following) else b""
        )
        moves_matcher = isinstance(phase, Matched)
        if moves_matcher and not matcher.accept_token(token):
            return False
        if isinstance(phase, Prose) and isinstance(following, Matched):
            matcher = self.grammar.matcher()
            if not matcher.accept_string(phases.block_start(phase, token)):
                return False
        self._steps.append(_Step(following, matcher, moves_matcher, blanks))
        self.tokens.append(token)
        return True

    def rollback(self, count: int) -> None:
        for _ in range(count):
            self.tokens.pop()
            step = self._steps.pop()
            if step.moved_matcher:
                step.matcher.rollback(1)

    def accept_prefix(self, tokens: Sequence[int]) -> int:
        """Accepts tokens up to the first that is refused, and says how many."""
        return sum(1 for _ in takewhile(self.accept, tokens))

    def valid_prefix(self, tokens: Sequence[int]) -> list[int]:
        """The start of `tokens` that would be accepted."""
        count = self.accept_prefix(tokens)
        self.rollback(count)
        return list(tokens[:count])

    def fill_mask(self, mask: Mask) -> None:
        """Sets the bit of each token that may come next, and clears the others."""
        grammar = self.grammar
        phase, matcher, _, blanks = self._steps[-1]
        may_think = isinstance(phase, MayThink)
        if may_think:
            phase = grammar.phases.after_reasoning
        if isinstance(phase, Thinking):
            mask[:] = grammar.reasoning_mask
        elif isinstance(phase, Prose):
            mask[:] = grammar.prose_mask(phase)
        elif isinstance(phase, Matched):
            grammar.fill_matched(phase, blanks if _is_structure(phase) else None, matcher, mask)
        else:
            raise DeadEndError("the reply has ended")
        if may_think and grammar.phases.markers.think_id is not None:
            mask |= grammar.vocabulary.mask_of([grammar.phases.markers.think_id])
