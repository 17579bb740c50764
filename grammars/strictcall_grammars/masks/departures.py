"""The tokens with which a model may show that it wants what the schema forbids.

Where the schema has a say (a name, a key, a value, the end of a list), these masks hold the model
only to JSON's syntax. They depend on the kind of place alone, so they cost nothing to find. They
need not be exact: a token that breaks the syntax after all is one more departure.
"""

from __future__ import annotations

import re
from functools import lru_cache

from strictcall_grammars.guard.states import (
    AfterValue,
    BeforeKey,
    BeforeValue,
    InNumber,
    InString,
)
from strictcall_grammars.masks.spacing import spacing_mask
from strictcall_grammars.reply_graph.markup import Byte, Space, stops_after
from strictcall_grammars.reply_graph.patterns import symbols
from strictcall_grammars.reply_graph.slots import Json, Name, Prose, Role
from strictcall_grammars.reply_graph.threads import (
    Kind,
    Place,
    Thread,
    Threads,
    call_start,
    expanded,
)
from strictcall_grammars.schema.nodes import Number, Object
from strictcall_grammars.spec import ReplySpec
from strictcall_grammars.vocabulary import Mask, Vocabulary

_ANY = rb""
_IN_TAGS = rb".*"  # and markers, and a stop
_IN_STRING = rb'(?:[^"\\\x00-\x1f]|\\["\\/bfnrtu])*(?:\\?\Z|"\s*(?:[,:\]}]|\Z))'
# Python's spellings have one plain counterpart each, which the mask alone leads to.
_BEFORE_VALUE = rb"(?!\s*(?:'|True|False|None))"
_AFTER_VALUE = rb"\s*(?:[,\]}]|\Z)"
_BEFORE_KEY = rb'\s*(?:["}]|\Z)|\d'  # a digit, as in 1,000


class DepartureMasks:
    """One vocabulary's masks for form, each of them the tokens that match a regex."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._starting = lru_cache(None)(self._find_starting)
        self._spaced = lru_cache(512)(self._find_spaced)
        for regex in (
            _ANY,
            _IN_STRING,
            _BEFORE_VALUE,
            _AFTER_VALUE,
            _BEFORE_KEY,
            rb" ?\{",
            rb"[-\d]",
            rb'"\w',
            rb"=\w",
            rb":\w",
            rb"\[\w",
        ):
            self._starting(regex)  # now, and not between two forward passes

    def _find_starting(self, regex: bytes) -> Mask:
        return self._vocabulary.mask_where(re.compile(regex).match) & self._vocabulary.prose

    def covering(self, threads: Threads, spec: ReplySpec, spacing: bytes | None) -> Mask | None:
        """A mask that also holds every token that the schema allows, where there is one.
        `spacing` is the whitespace that has been written, where more of it would not be text."""
        regex = _covering(threads, spec)
        return None if regex is None else self._spaced(regex, spacing, spec.format.markup)

    def _find_spaced(self, regex: bytes, spacing: bytes | None, markup: tuple[str, ...]) -> Mask:
        vocabulary = self._vocabulary
        if regex is _IN_TAGS:
            pieces = (piece for pattern in markup for piece in symbols(pattern, vocabulary))
            markers = vocabulary.mask_of(piece for piece in pieces if isinstance(piece, int))
            mask = vocabulary.written | vocabulary.stops | markers
        elif regex is _IN_STRING:
            mask = self._starting(regex) | (vocabulary.written & ~vocabulary.prose)
        else:
            mask = self._starting(regex)
        return mask if spacing is None else mask & spacing_mask(vocabulary, spacing)

    def widen(self, mask: Mask, threads: Threads, at: int, spec: ReplySpec) -> None:
        """Adds to the schema's own mask, where no mask covers it."""
        if _has_prose(threads):
            return
        for place, state, _, _ in expanded(threads, at):
            if isinstance(place, Name) and not spec.is_name_forced:
                mask |= self._vocabulary.prose
            elif isinstance(place, Byte) and place.takes in b'"=:[' and not spec.is_name_forced:
                # These bytes often share a token with the name that follows.
                if _is_name_next(place.next):
                    mask |= self._starting(re.escape(place.takes) + rb"\w")
            elif isinstance(place, Json) and isinstance(state, InNumber):
                mask |= self._vocabulary.prose | self._vocabulary.stops
            elif isinstance(place, Json) and isinstance(state, BeforeValue):
                if any(isinstance(node, Object) for node in state.nodes):
                    mask |= self._starting(rb" ?\{")
                if place.role is Role.ANSWER and any(isinstance(n, Number) for n in state.nodes):
                    mask |= self._starting(rb"[-\d]")
                if place.role is Role.ANSWER and state.step(ord('"')):
                    mask |= self._starting(rb'"\w')


def _covering(threads: Threads, spec: ReplySpec) -> bytes | None:
    if not spec.format.has_json_arguments and _is_past_name(threads[0]):
        return _IN_TAGS if not _has_prose(threads) else None
    place, state, _, _ = threads[0]
    if len(threads) > 1 or not isinstance(place, Json):
        return None
    if isinstance(state, InString) and not state.pending:
        return _IN_STRING
    if isinstance(state, InString):
        return None if state.takes_any(1) else _ANY
    if isinstance(state, InNumber):
        return None if place.is_bare(state) else _ANY
    if isinstance(state, BeforeValue):
        return _BEFORE_VALUE if state.parent else None
    return {AfterValue: _AFTER_VALUE, BeforeKey: _BEFORE_KEY}.get(type(state))


def _is_name_next(place: Place) -> bool:
    return any(
        _is_name_next(stop.next) if isinstance(stop, Space) else isinstance(stop, Name)
        for stop in stops_after(place)
    )


def _has_prose(threads: Threads) -> bool:
    return any(isinstance(thread.place, Prose) for thread in threads)


def _is_past_name(thread: Thread) -> bool:
    start = call_start(thread.mark)
    return start is not None and thread.mark is not start and thread.mark.kind is not Kind.NAME
