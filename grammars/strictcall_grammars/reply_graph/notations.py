"""Builds the places of `$members`: a transducer from a notation to JSON, in front of the guard.

The guard's state holds the open lists and objects, so one cycle of places serves every depth. For
Gemma's `n:5,s:<|"|>x<|"|>` the guard is shown `{"n": 5, "s": "x"}`. What the model did not write of
that is `Implied`, and the marks that a thread leaves add up to that same JSON.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from strictcall_grammars import guard
from strictcall_grammars.formats.notations import Brackets, Elements, Notation
from strictcall_grammars.formats.patterns import PYTHON_WORDS
from strictcall_grammars.guard.containers import OpenArray, OpenObject
from strictcall_grammars.guard.states import WHITESPACE, AfterValue, InString
from strictcall_grammars.reply_graph.lenient import anything
from strictcall_grammars.reply_graph.markup import Fork, Note, Space, StateChange
from strictcall_grammars.reply_graph.patterns import Patterns
from strictcall_grammars.reply_graph.slots import Raw
from strictcall_grammars.reply_graph.spelled import (
    Delimited,
    Digits,
    EndTag,
    Implied,
    ImpliedEnd,
    Quoted,
    beside_text,
    may_be_text_or_number,
)
from strictcall_grammars.reply_graph.threads import Kind, Place, ThreadState

_FIRST_KEY, _NEXT_KEY, _KEY_END = b'"', b', "', b'": '


def members(notation: Notation, patterns: Patterns, after: Place) -> Place:
    """A call's arguments, without the brackets around them."""
    end = Implied(after, b"}")
    if isinstance(notation, Brackets):
        first = _BracketPlaces(notation, patterns).arguments(end)
    else:
        first = _ElementPlaces(notation, patterns).arguments(end)
    opened = Implied(Space(Fork([Implied(first, _FIRST_KEY), end])), b"{")
    return StateChange(opened, lambda _: guard.start(anything())) if patterns.is_lenient else opened


def _inside(kind: type | None, place: Place) -> Place:
    """Only after a value in this `kind` of container, or with None after an argument."""

    def test(state: ThreadState) -> ThreadState | None:
        assert isinstance(state, AfterValue)
        found = None if state.parent.parent is None else type(state.parent)
        return state if found is kind else None

    return StateChange(place, test)


def _unless_padded(key: ThreadState) -> ThreadState | None:
    """In `a = 1` the space is no part of the key."""
    assert isinstance(key, InString) and key.text is not None
    return key if key.fixed or key.text == key.text.rstrip(" \t\r\n") else None


def _if_never_text(state: ThreadState) -> ThreadState | None:
    return None if may_be_text_or_number(state) else Digits.unless_refused(state)


class _Places:
    def __init__(self, patterns: Patterns) -> None:
        self._patterns = patterns

    def _then(self, pattern: str, after: Place) -> Place:
        return self._patterns.chain([pattern], after)

    def _noted(self, place: Raw) -> Place:
        self._patterns.raw_places.append(place)
        return Note(place, Kind.ESCAPED if isinstance(place, Quoted) else Kind.RAW)

    def _up_to(self, marker: str, closing: Place) -> Place:
        """Where the schema can't end the string, its `marker` is a violation, and not more text."""
        return self._noted(Delimited(Fork([closing, self._patterns.ban(marker)])))

    def _bare_key(self, closing: Place, barred: bytes = b"", barred_first: bytes = b"") -> Place:
        return self._noted(Raw(closing, is_key=True, barred=barred, barred_first=barred_first))


class _BracketPlaces(_Places):
    def __init__(self, notation: Brackets, patterns: Patterns) -> None:
        super().__init__(patterns)
        self._notation, self._closed = notation, Fork([])
        value, following = Fork([]), Fork([])
        after_value = Space(following)
        key = self._key(self._then(f":~{notation.gap}", value), notation.has_bare_keys)
        comma = partial(self._then, f",~{notation.gap}")
        list_end = Implied(self._then("]", self._closed), b"]")
        object_end = Implied(self._then("}", self._closed), b"}")
        self._list = self._then("[~", Fork([value, list_end]))
        self._object = self._then("{~", Fork([Implied(key, _FIRST_KEY), object_end]))
        value.options += self._values(after_value, self._string(b'"', after_value), lambda _, p: p)
        following.options += [
            _inside(OpenArray, Fork([list_end, Implied(comma(value), b", ")])),
            _inside(OpenObject, Fork([Implied(comma(key), _NEXT_KEY), object_end])),
        ]
        self._closed.options += [_inside(kind, after_value) for kind in (OpenArray, OpenObject)]

    def arguments(self, end: Place) -> Place:
        """From the first one's start."""
        notation, following = self._notation, Fork([])
        head, _, tail = notation.argument.partition("$value")
        before_key, _, after_key = head.partition("$key")
        before_type, _, after_type = after_key.partition("$type")
        after = self._then(tail, Space(following))
        self._closed.options.append(_inside(None, after))
        if notation.states_types:
            string = self._up_to(tail.partition("!")[0], Implied(after, b'"'))
            values = self._values(after, string, lambda name, p: self._then(name + after_type, p))
        else:
            values = self._values(after, self._string(b'"', after), lambda _, place: place)
        value = self._then(before_type, Fork(values))
        key = self._key(value, is_bare=True) if notation.has_bare_keys else self._bare(value)
        argument = self._then(before_key, key)
        following.options += [Implied(self._then(notation.separator, argument), _NEXT_KEY), end]
        return argument

    def _values(
        self, after: Place, string: Place, typed: Callable[[str, Place], Place]
    ) -> list[Place]:
        """`typed` puts whatever states a value's type before it."""
        number = Note(Digits(Implied(after, b"")), Kind.DIGITS)
        options: list[Place] = [
            Implied(typed("string", string), b'"'),
            Implied(typed("array", self._list), b"["),
            Implied(typed("object", self._object), b"{"),
            StateChange(typed("number", number), Digits.unless_refused),
        ]
        for word, python in PYTHON_WORDS.items():
            spelled = [python, word] if self._notation.python_words else [word, python]
            place = typed(
                "null" if word == "null" else "boolean", self._patterns.chain(spelled, after)
            )
            options.append(Implied(place, word.encode()))
        return options

    def _string(self, closer: bytes, after: Place) -> Place:
        """In any of the quotes. `closer` is the JSON that the closing one stands for."""
        options = []
        quotes = [*self._notation.quotes, *'"' * self._patterns.is_lenient]
        for quote in dict.fromkeys(quotes):
            if len(quote) == 1:
                closing = Implied(self._then(quote, after), closer)
                text = self._noted(Quoted(closing, quote=quote.encode()))
            else:
                text = self._up_to(quote, Implied(self._then(f"{quote}!", after), closer))
            options.append(self._then(f"{quote}!" if len(quote) > 1 else quote, text))
        return Fork(options)

    def _bare(self, after: Place) -> Place:
        if not self._notation.argument.startswith("$key"):  # it stands in a tag's own quotes
            return self._bare_key(Implied(after, _KEY_END))
        closing = StateChange(Implied(after, _KEY_END), _unless_padded)
        return self._bare_key(closing, self._notation.not_in_keys.encode(), WHITESPACE + b',"')

    def _key(self, after: Place, is_bare: bool) -> Place:
        """`after` starts at the colon."""
        if is_bare:
            return Fork([self._bare(after), self._string(_KEY_END, after)])
        return self._string(_KEY_END, Space(after))


class _ElementPlaces(_Places):
    def __init__(self, notation: Elements, patterns: Patterns) -> None:
        super().__init__(patterns)
        self._notation = notation

    def arguments(self, end: Place) -> Place:
        """From the first one's start."""
        marker, name = self._notation.marker, self._notation.item
        value, following = Fork([]), Fork([])
        end_tag = self._then(f"{marker}!</", EndTag(Space(following)))
        ending = partial(ImpliedEnd, item=name)
        key = self._bare_key(Implied(self._then(">", value), _KEY_END), barred_first=b"/")
        member = self._then(f"{marker}!<", key)
        item = self._then(f"{marker}!<{name}>", value)
        list_end, object_end = ending(end_tag, b"]"), ending(end_tag, b"}")
        # Text that can be read as another type is of that type, so those come first. Without masks
        # there is no schema to tell, and the parser does so once the call is whole.
        usual, other = beside_text(ending(end_tag, b""), Kind.DIGITS)
        if not self._patterns.is_lenient:
            number = Note(Digits(ending(end_tag, b"")), Kind.DIGITS)
            value.options += [
                StateChange(number, _if_never_text),
                usual,
                *(ending(self._then(word, end_tag), word.encode()) for word in PYTHON_WORDS),
            ]
        value.options += [
            Implied(self._up_to(marker, ending(end_tag, b'"')), b'"'),
            *[other] * (not self._patterns.is_lenient),
            Implied(Space(Fork([item, list_end])), b"["),
            Implied(Space(Fork([Implied(member, _FIRST_KEY), object_end])), b"{"),
            ending(Space(end_tag), b"null"),
        ]
        next_member = Implied(member, _NEXT_KEY)
        following.options += [
            _inside(None, Fork([next_member, end])),
            _inside(OpenArray, Fork([list_end, Implied(item, b", ")])),
            _inside(OpenObject, Fork([next_member, object_end])),
        ]
        return member
