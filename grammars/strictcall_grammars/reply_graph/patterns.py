"""Builds places from a format's patterns."""

from __future__ import annotations

import string
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeAlias

from strictcall_grammars import guard
from strictcall_grammars.formats.patterns import PYTHON_WORDS, SIGNS
from strictcall_grammars.guard.containers import Container, OpenObject
from strictcall_grammars.guard.states import (
    OPEN_OBJECT,
    QUOTE,
    AfterValue,
    BeforeKey,
    BeforeValue,
    InNumber,
    State,
    open_key,
    read,
)
from strictcall_grammars.reply_graph.lenient import NAME_ENDS, AnyName, Braces, anything
from strictcall_grammars.reply_graph.markup import (
    Byte,
    Commit,
    Filler,
    Fork,
    Note,
    Space,
    StateChange,
    Token,
)
from strictcall_grammars.reply_graph.slots import Json, Matched, Name, Raw, Role, closed
from strictcall_grammars.reply_graph.spelled import beside_text, may_be_text_or_number
from strictcall_grammars.reply_graph.threads import BAN, NO_VALUE, Kind, Place, ThreadState
from strictcall_grammars.schema.nodes import Choice, Number, String, Value
from strictcall_grammars.schema.spelling import literals
from strictcall_grammars.schema.text_input import INPUT
from strictcall_grammars.spec import ReplySpec
from strictcall_grammars.vocabulary import Vocabulary

# One byte, a reserved token's id, or a sign such as `$name`.
Symbol: TypeAlias = bytes | int | str
Slot: TypeAlias = Callable[[Place], Place]

_ID = (string.ascii_letters + string.digits).encode()


def symbols(pattern: str, vocabulary: Vocabulary) -> list[Symbol]:
    found: list[Symbol] = []
    for index, part in enumerate(SIGNS.split(pattern)):
        for piece in () if index % 2 else vocabulary.split_marked(part):
            found += [piece] if isinstance(piece, int) else [bytes([b]) for b in piece.encode()]
        found += [part] if index % 2 else []
    return found


def ban(stem: Sequence[Symbol]) -> Place:
    """Keeps `stem` out of free text."""
    place = BAN
    for symbol in reversed(stem):
        assert not isinstance(symbol, str)
        place = Token(place, symbol, True) if isinstance(symbol, int) else Byte(place, symbol, True)
    return place


def noted(kind: Kind, slot: Slot, after: Place) -> Place:
    return Note(slot(_ended(after)), kind)


# What a `StateChange` does to the guard. Where arguments are written between tags, these feed it
# the braces and quotes that the model does not write. Each returns None if the schema refuses.


def _as_string(state: ThreadState) -> State | None:
    assert isinstance(state, BeforeValue)
    return state.step(QUOTE)


def _as_json(state: ThreadState) -> State | None:
    assert isinstance(state, BeforeValue)
    nodes = tuple(node for node in state.nodes if not isinstance(node, String | Choice))
    return state._replace(nodes=nodes) if nodes else None


def _as_json_beside_text(state: ThreadState) -> State | None:
    """Without the numbers that `beside_text` reads."""
    narrowed = _as_json(state)
    if not (isinstance(narrowed, BeforeValue) and may_be_text_or_number(state)):
        return narrowed
    nodes = tuple(node for node in narrowed.nodes if not isinstance(node, Number))
    return narrowed._replace(nodes=nodes) if nodes else None


def _after_number(state: ThreadState) -> Container | None:
    assert isinstance(state, InNumber)
    after = state.step(ord(" "))
    return after.parent if isinstance(after, AfterValue) else None


def _as_word(word: str, state: ThreadState) -> Container | None:
    assert isinstance(state, BeforeValue)
    after, _ = read(state, word.encode())
    return after.parent if isinstance(after, AfterValue) else None


def _as_object(state: ThreadState) -> OpenObject:
    assert isinstance(state, BeforeValue)
    opened = state.step(OPEN_OBJECT)
    assert isinstance(opened, BeforeKey)  # a tool's arguments are always an object
    return opened.parent


def _next_key(members: ThreadState) -> State | None:
    assert isinstance(members, OpenObject)
    return open_key(members)


def _any_key(_: ThreadState) -> State | None:
    """Even one that has been used."""
    return open_key(_as_object(guard.start(anything())))


def _if_complete(members: ThreadState) -> ThreadState | None:
    assert isinstance(members, OpenObject)
    return NO_VALUE if members.complete_nodes() else None


def _if(test: Callable[[ThreadState], object], state: ThreadState) -> ThreadState | None:
    return state if test(state) else None


class Patterns:
    """Builds the chain of places for a pattern such as `<function=$name>!~$parameters`.

    Text becomes `Byte`s and `Token`s, `~` a `Space`, `!` a `Commit`, and each `$slot` a place where
    the model writes something of its own. `is_lenient` is for a reply that was written without
    masks.
    """

    def __init__(self, spec: ReplySpec, vocabulary: Vocabulary, is_lenient: bool) -> None:
        self.json_places: list[Json] = []
        self.raw_places: list[Raw] = []
        self._format, self._vocabulary, self.is_lenient = spec.format, vocabulary, is_lenient
        self._tools = {name: schema.value for name, schema in spec.tools}
        # With no marker, only a name tells a call from text, unless a call must come.
        self._takes_any_name = is_lenient and (spec.format.has_marker or spec.required)

    def chain(self, patterns: Iterable[str], after: Place, **slots: Slot) -> Place:
        """Any one of `patterns`, and then `after`. They share the places of a common start."""
        return self._chain([symbols(p, self._vocabulary) for p in patterns], after, slots)

    def ban(self, marker: str) -> Place:
        return ban(symbols(marker, self._vocabulary))

    def _chain(self, rests: list[list[Symbol]], after: Place, slots: dict[str, Slot]) -> Place:
        groups: dict[Symbol | None, list[list[Symbol]]] = defaultdict(list)
        for rest in rests:
            groups[rest[0] if rest else None].append(rest[1:])
        options = []
        for symbol, tails in groups.items():
            place = after
            if symbol is not None:
                place = self._place(symbol, self._chain(tails, after, slots), tails[0], slots)
            # Where the markup tells a value's type, a thread takes only the way that it can finish.
            for slot, test in (("$string", _as_string), ("$json", _as_json)):
                if len(groups) > 1 and slot in tails[0] and "$key" not in tails[0]:
                    place = StateChange(place, partial(_if, test))
            options.append(place)
        return options[0] if len(options) == 1 else Fork(options)

    def _place(
        self, symbol: Symbol, after: Place, rest: list[Symbol], slots: dict[str, Slot]
    ) -> Place:
        if isinstance(symbol, bytes):
            return Byte(after, symbol)
        if isinstance(symbol, int):
            return Token(after, symbol)
        match symbol:
            case "!":
                return Commit(after)
            case "$name":
                return noted(Kind.NAME, self._name, after)
            case "$recipient":  # the name again, in a header. Only `$name` counts.
                return self._name(after)
            case "$arguments":
                slot = Braces if self.is_lenient else partial(self.json, Role.ARGUMENTS)
                return noted(Kind.ARGUMENTS, slot, after)
            case "$object":
                return noted(Kind.OBJECT, Braces, after)
            case "$parameters":
                return self._parameters(after)
            case "$key":
                self.raw_places.append(Raw(_closing(after), is_key=True))
                return Note(self.raw_places[-1], Kind.KEY)
            case "$value" | "$string" | "$json":
                return self._value(symbol, after, rest)
            case "$id":
                return Filler(after, _ID, 16)
            case "$index" | "$count":
                return Filler(
                    after, string.digits.encode(), 6, usual=b"1" if symbol == "$count" else b"0"
                )
        return Space(after, symbol[1:].encode()) if symbol[0] == "~" else slots[symbol[1:]](after)

    def json(self, role: Role, after: Place) -> Place:
        self.json_places.append(Json(after, role))
        return self.json_places[-1]

    def matched(self, arguments: Value, after: Place) -> Place:
        """Text that would be valid as the one string of `arguments`."""
        opened, _ = read(guard.start(arguments), f'{{"{INPUT}": "'.encode())
        self.raw_places.append(Matched(_closing(after)))
        return StateChange(Note(self.raw_places[-1], Kind.TEXT), lambda _: opened)

    def _name(self, after: Place) -> Place:
        ends = NAME_ENDS.union(b"(),]" if "$name(" in self._format.call[0] else b"")
        any_name = AnyName(after, ends)
        if (names := literals(tuple(self._tools))) is None:
            return any_name
        if not self._takes_any_name:
            return Name(after, names, self._tools)
        odd = {name: anything() for name in self._tools if ends.intersection(name.encode())}
        known = literals(tuple(odd))
        return Fork([Name(after, known, odd), any_name]) if known else any_name

    def _parameters(self, after: Place) -> Place:
        choice = Fork([])
        choice.options += [
            StateChange(
                self.chain(self._format.parameter, choice),
                _any_key if self.is_lenient else _next_key,
            ),
            StateChange(after, _if_complete),
        ]
        return StateChange(choice, _as_object)

    def _value(self, slot: str, after: Place, rest: list[Symbol]) -> Place:
        tag = [symbol for symbol in rest if symbol != b"\n"]
        stem = ban(tag[: 1 if isinstance(tag[0], int) else 2])
        raw = Raw(_closing(after), binding=Raw(Fork([_closing(after), stem])))
        self.raw_places.append(raw)
        if self.is_lenient:
            kind = {"$string": Kind.STRING, "$json": Kind.JSON}.get(slot, Kind.UNTYPED)
            return StateChange(Note(raw, kind), _as_string)
        # Text that can be read as another type is of that type, so those come first.
        options: list[Place] = []
        for word, spelled in PYTHON_WORDS.items() if self._format.python_words else ():
            place = noted(Kind.JSON, partial(self.chain, [spelled]), after)
            options.append(StateChange(place, partial(_as_word, word)))
        text = StateChange(Note(raw, Kind.STRING), _as_string)
        if slot == "$string":
            return Fork([*options, text])
        member = self.json(Role.MEMBER, _ended(after))
        if slot == "$json":
            return Fork([*options, Note(StateChange(member, _as_json), Kind.JSON)])
        usual, other = beside_text(StateChange(_ended(after), _after_number), Kind.JSON)
        options += [Note(StateChange(member, _as_json_beside_text), Kind.JSON), usual, text, other]
        return Fork(options)


def _ended(after: Place) -> Place:
    return Note(after, Kind.MARKUP)


def _closing(after: Place) -> Place:
    return StateChange(_ended(after), closed)
