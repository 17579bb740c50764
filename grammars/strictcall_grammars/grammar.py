"""A turn compiled for one vocabulary: immutable, cached and shared between requests."""

from __future__ import annotations

from functools import cached_property, lru_cache

import numpy as np
import xgrammar

from strictcall_grammars.guard.states import InString
from strictcall_grammars.narrowing import narrower_of
from strictcall_grammars.phases import Between, InJson, Matched, Phases, Prose
from strictcall_grammars.schema.errors import DeadEndError
from strictcall_grammars.spacing import spacing_mask
from strictcall_grammars.turn import Layout, Turn
from strictcall_grammars.vocabulary import Mask, Vocabulary


@lru_cache(maxsize=4096)
def _masks(grammar: object, kind: str, phase: Matched, blanks: bytes | None) -> list[Mask]:
    """A place for one state's mask. States are tuples, which may equal those of another `kind`."""
    return []


class Grammar:
    def __init__(self, layout: Layout, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.phases = Phases(layout, vocabulary)
        self._compiled = vocabulary.compiler.compile_grammar(layout.ebnf())
        self._key = object()  # so that cached masks do not keep this grammar alive
        self._narrower = narrower_of(vocabulary)
        self.prose_mask = lru_cache(None)(self._find_prose_mask)

    def matcher(self) -> xgrammar.GrammarMatcher:
        return xgrammar.GrammarMatcher(self._compiled)

    @cached_property
    def reasoning_mask(self) -> Mask:
        markers, vocabulary = self.phases.markers, self.vocabulary
        assert markers.think_id is not None and markers.end_think_id is not None
        opener, closer = (vocabulary.mask_of([i]) for i in (markers.think_id, markers.end_think_id))
        return vocabulary.written & ~opener | closer

    def fill_matched(
        self, phase: Matched, blanks: bytes | None, matcher: xgrammar.GrammarMatcher, mask: Mask
    ) -> None:
        """`blanks` is the spacing that the reply ends in, or None inside a string."""
        state = phase.state if isinstance(phase, InJson) else None
        if isinstance(phase, InJson) and isinstance(state, InString) and state.length:
            phase = InJson(state.alike_within(self.vocabulary.longest), phase.is_answer)
        kind = type(state).__name__
        # Only between blocks does the matcher know more than the phase does.
        known = [] if isinstance(phase, Between) else _masks(self._key, kind, phase, blanks)
        if known:
            mask[:] = known[0]
            return
        matcher.fill_next_token_bitmask(mask)
        mask[-1] &= self.vocabulary.last_word  # xgrammar may set bits past the vocabulary
        if blanks is not None:
            mask &= spacing_mask(self.vocabulary, blanks)
        self._narrower.narrow(self.phases, phase, mask)
        if not np.count_nonzero(mask):
            raise DeadEndError("no token can continue the reply")
        known.append(mask.copy())

    def _find_prose_mask(self, phase: Prose) -> Mask:
        vocabulary, markers = self.vocabulary, self.phases.markers
        allowed = vocabulary.unpack(vocabulary.prose | vocabulary.stops)
        for token in self._marker_tokens:
            following = self.phases.step(phase, token)
            opens_block = following is not None and not isinstance(following, Prose)
            allowed[token] = following is not None and (
                token == markers.opener_id
                or not opens_block
                or self.matcher().accept_string(self.phases.block_start(phase, token))
            )
        return vocabulary.pack(allowed)

    @cached_property
    def _marker_tokens(self) -> list[int]:
        """Those that can start or finish a marker."""
        markers = self.phases.markers
        if markers.opener_id is not None:
            return [markers.opener_id]
        texts = (markers.opener, markers.opener_stem, markers.closer_stem)
        ends = {text[index] for text in texts for index in (0, -1)}
        return [i for i, text in enumerate(self.vocabulary.texts) if not ends.isdisjoint(text)]


@lru_cache(maxsize=64)
def compile_turn(turn: Turn, vocabulary: Vocabulary) -> Grammar:
    return Grammar(turn.layout(), vocabulary)
