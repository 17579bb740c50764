"""A `ReplySpec` made ready for one vocabulary: immutable, cached and shared between requests."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import xgrammar

from strictcall_grammars.guard.states import BeforeValue
from strictcall_grammars.masks.ebnf import Rules, quote
from strictcall_grammars.masks.spacing import spacing_mask
from strictcall_grammars.masks.thread_masks import Matcher, masks_of
from strictcall_grammars.reply_graph.graph import ReplyGraph
from strictcall_grammars.reply_graph.markup import Byte, Space, stops_after
from strictcall_grammars.reply_graph.slots import Json, Role
from strictcall_grammars.reply_graph.threads import Mark, Place, Threads, expanded
from strictcall_grammars.schema.errors import DeadEndError
from strictcall_grammars.schema.nodes import Node, Object, Value
from strictcall_grammars.spec import ReplySpec
from strictcall_grammars.vocabulary import Mask, Vocabulary

_TAIL_BYTES = 12  # no real token reaches further past the end of a value
_MAX_MEMBERS = 512


class Grammar:
    """The reply graph, and one xgrammar grammar for all the JSON values in it.

    xgrammar never sees the whole reply. Each JSON value gets a matcher of its own when it starts.
    So that one compile serves all the tools, the root rule is a choice of numbered values, such as
    `"1.0:" first_tool | "1.1:" second_tool`. A new matcher is fed its value's number, which the
    model never writes, and that leads it to the right rule.
    """

    def __init__(self, spec: ReplySpec, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.graph = ReplyGraph(spec, vocabulary)
        self._masks = masks_of(vocabulary)
        roots = filter(None, [*self.graph.tools.values(), self.graph.answer])
        self._masks.prepare(roots, self.graph.patterns.raw_places)
        for place in self.graph.free_places():
            self._masks.free_text.table(place)
        self._numbers: dict[tuple[Role, Sequence[Node] | None], bytes] = {}
        self._compiled = vocabulary.compiler.compile_grammar(self._ebnf())

    def _values(self, role: Role) -> list[Value]:
        tools = list(self.graph.tools.values())
        if role is Role.MEMBER:
            objects = [node for tool in tools for node in tool.options if isinstance(node, Object)]
            members = (value for node in objects for value in node.values() if value.is_possible)
            return [v for v in members if any(node.depth for node in v.options)][:_MAX_MEMBERS]
        return [self.graph.answer] if role is Role.ANSWER and self.graph.answer else tools

    def _ebnf(self) -> str:
        rules, choices, places = Rules(), [], self.graph.patterns.json_places
        for role in dict.fromkeys(place.role for place in places):
            named = {value.options: rules.value(value) for value in self._values(role)}
            bodies: dict[str, str] = {}
            # Any other member, such as a number, is matched as plain JSON.
            for options, rule in [
                *named.items(),
                *([(None, "any")] if role is Role.MEMBER else []),
            ]:
                number = bodies.setdefault(rule, f"{role.value}.{len(bodies)}:")
                self._numbers[role, options] = number.encode()
            values = " | ".join(f'"{number}" {rule}' for rule, number in bodies.items())
            tails = dict.fromkeys(_tail(p.next, _TAIL_BYTES) for p in places if p.role is role)
            choices.append(f"({values}) ({' | '.join(tails)})")
        return rules.text(" | ".join(choices) or '""')

    def matcher(self, place: Json, mark: Mark, text: bytes) -> xgrammar.GrammarMatcher:
        """For the value that starts at `mark` with `text`."""
        matcher, numbers = xgrammar.GrammarMatcher(self._compiled), self._numbers
        assert isinstance(mark.state, BeforeValue)
        number = numbers.get((place.role, mark.state.nodes)) or numbers[place.role, None]
        if not matcher.accept_string(number + text):
            raise DeadEndError("xgrammar refused a token that the guard took")
        return matcher

    def mask(
        self, threads: Threads, at: int, spacing: bytes | None, is_full: bool, matcher: Matcher
    ) -> Mask:
        """The schema's own mask. Unless `is_full`, it is widened so that the model may violate it.
        `spacing` is the whitespace that has been written, where more of it would not be text."""
        # A token may follow if one thread takes it, unless on it another thread ends that one.
        masks = [(t.place, self._masks.of(t, at, matcher)) for t in expanded(threads, at)]
        mask = np.zeros_like(self.vocabulary.stops)
        for place, own in masks:
            if place.is_free:
                mask |= own.allowed
        for _, own in masks:
            if own.decisive is not None and len(masks) > 1:
                mask &= ~own.decisive
        for place, own in masks:
            if not place.is_free:
                mask |= own.allowed
        if not is_full:
            self._masks.watching.widen(mask, threads, at, self.graph.spec)
        if spacing is not None:
            mask &= spacing_mask(self.vocabulary, spacing)
        if not np.count_nonzero(mask):
            raise DeadEndError("no token can continue the reply")
        return mask if is_full else self._masks.shared(mask)


def _tail(place: Place, length: int) -> str:
    """The plain markup that follows, for the tokens that end a value and go on."""
    options = []
    for stop in stops_after(place):
        if length and isinstance(stop, Space):
            options.append(f"ws {_tail(stop.next, length - 1)}")
        elif length and isinstance(stop, Byte) and stop.takes.isascii():
            options.append(f"{quote(stop.takes.decode())} {_tail(stop.next, length - 1)}")
        else:
            options.append('""')
    return f"({' | '.join(dict.fromkeys(options))})"


grammar_of = lru_cache(maxsize=64)(Grammar)
