"""Masks for keys and strings between Python's quotes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from strictcall_grammars.guard.characters import as_json_text
from strictcall_grammars.guard.states import InString
from strictcall_grammars.masks.fixed_tokens import FixedTokens
from strictcall_grammars.masks.raw import RawMasks, closing_tokens, open_tokens
from strictcall_grammars.masks.string_tokens import ESCAPE_ONLY, Row, StringTokens, read_token
from strictcall_grammars.masks.trie import Trie
from strictcall_grammars.reply_graph.spelled import ESCAPE, Quoted
from strictcall_grammars.reply_graph.threads import Thread, read
from strictcall_grammars.vocabulary import Mask, Vocabulary


class _Tables(NamedTuple):
    strings: StringTokens
    fixed: FixedTokens


class QuotedMasks:
    """Translates the vocabulary to JSON's spelling once, so that the tables for JSON serve."""

    def __init__(self, vocabulary: Vocabulary, raw: RawMasks) -> None:
        self._vocabulary, self._raw = vocabulary, raw
        self.tables = lru_cache(None)(self._find_tables)
        self._escape_only = lru_cache(None)(self._find_escape_only)

    def prepare(self, place: Quoted) -> FixedTokens:
        """Reads the whole vocabulary for `place` now, and not between two forward passes."""
        self._escape_only()
        self.tables(place.quote, ESCAPE)
        return self.tables(place.quote, b"").fixed

    def _find_escape_only(self) -> list[int]:
        return self._vocabulary.ids(self._vocabulary.mask_where(ESCAPE_ONLY.fullmatch))

    def _translated(self, quote: bytes, pending: bytes) -> Iterator[tuple[int, bytes, bytes]]:
        """Each token's text inside the string as JSON has it, and the rest from a closing quote."""
        vocabulary = self._vocabulary
        inside = re.compile(rb"(?:[^%s\\]++|\\.?)*+" % quote, re.DOTALL)
        for token, raw in enumerate(vocabulary.texts):
            is_refused = token in vocabulary.reserved_ids and (quote in raw or ESCAPE in raw)
            if raw and not is_refused and (match := inside.match(text := pending + raw)):
                yield token, as_json_text(match[0]), text[match.end() :]

    def _find_tables(self, quote: bytes, pending: bytes) -> _Tables:
        rows, texts = list[Row](), list[tuple[bytes, int]]()
        for token, text, tail in self._translated(quote, pending):
            reading = read_token(text)
            if reading and tail and reading[1] is None:
                rows.append((token, reading[0], tail))
            elif reading and not tail:
                rows.append((token, *reading))
                texts.append((text, token))
                if (len(text) - len(text.rstrip(ESCAPE))) % 2:  # it may escape an apostrophe
                    texts.append((text[:-1] + b"'", token))
        vocabulary = self._vocabulary
        return _Tables(StringTokens(vocabulary, rows), FixedTokens(vocabulary, Trie(texts)))

    def of(self, thread: Thread, place: Quoted, at: int) -> Mask:
        vocabulary, state = self._vocabulary, thread.state
        assert isinstance(state, InString)
        if state.pending not in (b"", ESCAPE):
            # Thousands of words start with a hex digit. Such a word takes two tokens here.
            is_escape = state.pending.startswith(ESCAPE)
            tokens = (
                self._escape_only()
                if is_escape
                else vocabulary.ids(self._raw.completing(state.pending))
            )
            return vocabulary.mask_of(t for t in tokens if read([thread], vocabulary.texts[t], at))
        table, fixed = self.tables(place.quote, state.pending)
        mask = open_tokens(thread, table, vocabulary, vocabulary.texts)
        if state.fixed:
            mask |= fixed.after(state.fixed.parts, state.raw)
        return mask | vocabulary.mask_of(closing_tokens(thread, place, table, vocabulary.texts))
