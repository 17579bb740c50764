"""The masks under which a model may write what the schema forbids, and so show that it wants to.

Where a reply is watched, nothing is masked but spacing past its bound. The first token with which
no valid reply goes on is a violation.
"""

from __future__ import annotations

import re
from functools import lru_cache

import numpy as np

from strictcall_grammars.guard.states import BeforeValue
from strictcall_grammars.masks.spacing import spacing_mask
from strictcall_grammars.reply_graph.markup import Byte, Space, stops_after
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

_BEFORE_NAME = b'"=:['  # these often share a token with the name that follows
_NAME_STARTS = {byte: re.escape(bytes([byte])) + rb"\w" for byte in _BEFORE_NAME}
_OBJECT, _NUMBER, _STRING = rb" ?\{", rb"[-\d]", _NAME_STARTS[ord('"')]
# How a string goes on, if the quote that seemed to end it was a part of it.
_MORE_OF_A_STRING = rb"(?s) ?[^\s<\[\]{},;`]"
_ENDS_IN_A_STRING = re.compile(rb'"[\]})]*\Z')


def cuts_a_string(reply: bytes, following: bytes) -> bool:
    """Whether what seemed to end a call or an answer was a stray quote, and some brackets."""
    return bool(_ENDS_IN_A_STRING.search(reply[-128:]) and re.match(_MORE_OF_A_STRING, following))


class WatchMasks:
    """One vocabulary's."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self.everything = lru_cache(512)(self._find_everything)
        self._starting = {
            regex: vocabulary.mask_where(re.compile(regex).match) & vocabulary.prose
            for regex in (_OBJECT, _NUMBER, _MORE_OF_A_STRING, *_NAME_STARTS.values())
        }

    def _find_everything(self, spacing: bytes | None) -> Mask:
        """`spacing` is the whitespace that has been written, where more would not be text."""
        mask = self._vocabulary.pack(np.ones(self._vocabulary.size, bool))
        return mask if spacing is None else mask & spacing_mask(self._vocabulary, spacing)

    def widen(self, mask: Mask, threads: Threads, at: int, spec: ReplySpec) -> None:
        """Adds to a mask for markup the tokens that reach into what is watched."""
        if any(isinstance(thread.place, Prose) for thread in threads):
            return
        for place, state, mark, _ in expanded(threads, at):
            is_after_answer = spec.answer and mark.before and mark.before.kind is Kind.TEXT
            if mark.kind is Kind.CALL_END or is_after_answer:
                mask |= self._starting[_MORE_OF_A_STRING]
            elif isinstance(place, Name) and not spec.is_name_forced:
                mask |= self._vocabulary.prose
            elif isinstance(place, Byte) and place.takes in _BEFORE_NAME:
                if not spec.is_name_forced and _is_name_next(place.next):
                    mask |= self._starting[_NAME_STARTS[place.takes[0]]]
            elif isinstance(place, Json) and isinstance(state, BeforeValue):
                if any(isinstance(node, Object) for node in state.nodes):
                    mask |= self._starting[_OBJECT]
                if any(isinstance(node, Number) for node in state.nodes):
                    mask |= self._starting[_NUMBER]
                if state.step(ord('"')):
                    mask |= self._starting[_STRING]


def is_in_values(thread: Thread) -> bool:
    """Whether it is in a call and past the name, or in a JSON answer that has begun."""
    place, state, mark, _ = thread
    if isinstance(place, Json) and place.role is Role.ANSWER:
        return not (isinstance(state, BeforeValue) and state.parent is None)
    start = call_start(mark)
    return start is not None and mark is not start and mark.kind is not Kind.NAME


def _is_name_next(place: Place) -> bool:
    return any(
        _is_name_next(stop.next) if isinstance(stop, Space) else isinstance(stop, Name)
        for stop in stops_after(place)
    )
