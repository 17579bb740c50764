"""A turn compiled for one vocabulary: immutable, cached and shared between requests."""

from __future__ import annotations

from functools import cached_property, lru_cache

import numpy as np
import xgrammar

from strictcall_grammars.guard.states import InKey, InString
from strictcall_grammars.phases import InJson, Matched, Phases, Prose
from strictcall_grammars.schema.spelling import Literals
from strictcall_grammars.turn import Layout, Turn
from strictcall_grammars.vocabulary import Mask, Vocabulary

_CACHED_MASKS = 1024
# A mask with bits in this many words is too wide to examine token by token.
_MANY_WORDS = 300


class Grammar:
    def __init__(self, layout: Layout, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.phases = Phases(layout, vocabulary)
        self._compiled = vocabulary.compiler.compile_grammar(layout.ebnf())
        self._refused = lru_cache(_CACHED_MASKS)(self._find_refused)
        self.prose_mask = lru_cache(None)(self._find_prose_mask)

    def matcher(self) -> xgrammar.GrammarMatcher:
        return xgrammar.GrammarMatcher(self._compiled)

    @cached_property
    def reasoning_mask(self) -> Mask:
        markers, vocabulary = self.phases.markers, self.vocabulary
        assert markers.think_id is not None and markers.end_think_id is not None
        opener, closer = (vocabulary.mask_of([i]) for i in (markers.think_id, markers.end_think_id))
        return vocabulary.written & ~opener | closer

    def narrow(self, phase: Matched, mask: Mask) -> None:
        """Clears from the grammar's `mask` the tokens that the guard refuses."""
        vocabulary = self.vocabulary
        state = phase.state if isinstance(phase, InJson) else None
        if isinstance(phase, InJson) and isinstance(state, InString | InKey):
            suspects = self._suspects_in_string(state, mask)
            if isinstance(state, InString):
                phase = InJson(state.alike_within(vocabulary.longest_delimiter), phase.is_answer)
        else:
            # Outside a string, all whitespace is alike.
            if self.phases.read(phase, b" ") is None:
                mask &= ~vocabulary.blanks
            suspects = mask & ~vocabulary.blanks
        words = np.flatnonzero(suspects)
        mask[words] &= ~self._refused(phase, words.tobytes(), suspects[words].tobytes())

    def _suspects_in_string(self, state: InString | InKey, mask: Mask) -> Mask:
        """Plain text can break only a length, which a precomputed mask settles."""
        vocabulary, room = self.vocabulary, state.room()
        if room >= vocabulary.longest:
            return mask & vocabulary.quotes
        if room < 0 and np.count_nonzero(mask) < _MANY_WORDS:
            return mask.copy()
        settled = vocabulary.fitting(room) & ~vocabulary.delimiters
        fixed = _continuations(vocabulary, state.fixed, state.raw) if state.fixed else settled
        mask &= settled | fixed | vocabulary.delimiters
        return mask & ~settled

    def _find_refused(self, phase: Matched, word_indices: bytes, word_bits: bytes) -> Mask:
        words = np.frombuffer(word_indices, np.intp)
        bits = np.unpackbits(np.frombuffer(word_bits, np.uint8), bitorder="little")
        positions = np.flatnonzero(bits)
        tokens = words[positions >> 5] * 32 + (positions & 31)
        bits[positions] = [self.phases.step(phase, token) is None for token in tokens.tolist()]
        return np.packbits(bits, bitorder="little").view(np.int32)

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
        ends = {marker[index] for marker in markers.in_text for index in (0, -1)}
        return [i for i, text in enumerate(self.vocabulary.texts) if not ends.isdisjoint(text)]


@lru_cache(maxsize=256)
def _continuations(vocabulary: Vocabulary, fixed: Literals, raw: bytes) -> Mask:
    return vocabulary.mask_along(lambda text: fixed.has_prefix(raw + text))


@lru_cache(maxsize=64)
def compile_turn(turn: Turn, vocabulary: Vocabulary) -> Grammar:
    return Grammar(turn.layout(), vocabulary)
