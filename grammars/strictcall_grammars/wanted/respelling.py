"""Rules that give the one valid value which means the same as a forbidden one."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from decimal import Context, Decimal, DecimalException, Inexact
from typing import Any
from urllib.parse import quote

from strictcall_grammars.schema import Schema
from strictcall_grammars.schema.bounds import LARGEST
from strictcall_grammars.schema.nodes import Array, Node, Number, Object, String, Word
from strictcall_grammars.wanted.dates import half_width, read_moment
from strictcall_grammars.wanted.faults import (
    UNKNOWN_KEY,
    Fault,
    admits,
    find_faults,
    is_optional,
    members_of,
)
from strictcall_grammars.wanted.layouts import laid_out
from strictcall_grammars.wanted.loose_json import Progress, read_json
from strictcall_grammars.wanted.places import nodes_at, objects_for
from strictcall_grammars.wanted.values import MISSING, Numeral, Path, dumps, value_at, with_value

_NUMBER = re.compile(
    r"[+-]?(?:[1-9][0-9]{0,2}(?:[,_][0-9]{3})+|[1-9][0-9]*|0?[0-9]?)(?:\.[0-9]+)?(?<=[0-9])"
)
_FRACTION = re.compile(r"(-?[0-9]{1,9})\s*/\s*([0-9]{1,9})")
_GROUPED = re.compile(r"[0-9A-Z]{2,}(?:[ -][0-9A-Z]{2,})+")  # as a card's number is, to be read
_WORDS = {"true": True, "yes": True, "false": False, "no": False, "null": None, "none": None}
# Not at an end, as in "A-", and not between digits, as in "1.5".
_INNER_SEPARATORS = re.compile(r"(?<=[^\W\d_])[\s_./-]+(?=[^\W_])|(?<=\d)[\s_./-]+(?=[^\W\d_])")
# In an address, another separator makes another address.
_ADDRESSES = ("email", "hostname", "ipv4", "ipv6", "uri", "iri", "json-pointer", "relative", "idn")


def folded(text: str) -> str:
    """Without letter case, accents, and the separators between words."""
    letters = unicodedata.normalize("NFKD", text.strip()).casefold()
    return _INNER_SEPARATORS.sub("", re.sub("[\u0300-\u036f]", "", letters))


def same_name(name: str, names: Iterable[str]) -> str | None:
    """The one of `names` that differs only in case, or else also in separators."""
    names = list(names)
    for fold in (str.casefold, folded):
        if alike := [other for other in names if fold(other) == fold(name)]:
            return alike[0] if len(alike) == 1 else None
    return None


def same_tool(name: str, names: Collection[str]) -> str | None:
    """Also through the namespace that some models were trained to put first."""
    return same_name(name, names) or same_name(re.sub(r"^(?:functions|tools)\.", "", name), names)


def respelled(schema: Schema, instance: Any, fault: Fault) -> tuple[Any, Path] | None:
    """The instance with the value at fault respelled, and where that now stands."""
    path, value = fault.path, value_at(instance, fault.path)
    if value is MISSING or fault.is_undecided:
        return None
    if fault.keyword == UNKNOWN_KEY:
        parent = value_at(instance, path[:-1])
        objects = objects_for(nodes_at(schema.value, instance, path[:-1]), parent)
        unused = {key for node in objects for key in node.properties} - parent.keys()
        if key := same_name(str(path[-1]), unused):
            renamed = {key if old == path[-1] else old: one for old, one in parent.items()}
            return with_value(instance, path[:-1], renamed), (*path[:-1], key)
    nodes = nodes_at(schema.value, instance, path)

    def is_valid(other: Any) -> bool:
        if not admits(nodes, other):
            return False
        faults = find_faults(schema, with_value(instance, path, other)) if schema.is_loose else ()
        return all(one.path != path for one in faults)

    if (other := _same_value(value, nodes, fault, is_valid)) is not MISSING:
        return with_value(instance, path, other), path
    is_stray_list = path and isinstance(value, list) and fault.keyword == "type"
    if is_stray_list and value_at(instance, path[:-1]) == [value]:
        return with_value(instance, path[:-1], value), path[:-1]  # a list in brackets of its own
    if value in (None, "", [], {}) and is_optional(schema.value, instance, path):  # no value
        return with_value(instance, path, MISSING), path
    return None


def _same_value(
    value: Any, nodes: Sequence[Node], fault: Fault, is_valid: Callable[[Any], bool]
) -> Any:
    if isinstance(value, str):
        for tier in _same_strings(value, nodes, fault):
            if valid := [text for text in tier if text != value and is_valid(text)]:
                return valid[0]
    if any(_is_of_type(value, node) for node in nodes):
        is_whole = (
            isinstance(value, Decimal) and value.copy_abs() <= LARGEST and value == int(value)
        )
        return Numeral(str(int(value))) if is_whole and is_valid(int(value)) else MISSING
    # Of the right type, it may break another rule, and that is then the one to name.
    typed = (other for other in _retyped(value) if any(_is_of_type(other, n) for n in nodes))
    return next(typed, MISSING)


def _is_of_type(value: Any, node: Node) -> bool:
    if isinstance(node, Word):
        return (
            node.text == dumps(value).encode()
            if value is None or isinstance(value, bool)
            else False
        )
    kind = {Number: Decimal, Array: list, Object: dict}.get(type(node), str)
    return isinstance(value, kind)


def _retyped(value: Any) -> Iterator[Any]:
    if isinstance(value, str):
        text = half_width(value).strip()
        if (number := _number(text)) is not None:
            yield number
        if text.lower() in _WORDS:
            yield _WORDS[text.lower()]
        inner = read_json(value)
        if inner.progress is Progress.WHOLE and not (value[inner.end :].strip() or inner.repeats):
            yield from [inner.value] if not isinstance(inner.value, str) else []
        if value and not re.search("[,，、;\n]", value):  # which may part several items
            yield [value]
    elif isinstance(value, Decimal | bool):
        yield dumps(value)
        yield from [bool(value)] if isinstance(value, Decimal) and value in (0, 1) else []
        yield [value]
    elif isinstance(value, dict):
        yield [value]
        yield dumps(value)
    elif isinstance(value, list) and len(value) == 1:
        yield value[0]


def _number(text: str) -> Numeral | None:
    if _NUMBER.fullmatch(text):
        return Numeral(f"{Decimal(re.sub('[,_]', '', text)):f}")
    if fraction := _FRACTION.fullmatch(text):
        try:
            exact = Context(traps=[Inexact]).divide(*map(Decimal, fraction.groups()))
        except DecimalException:
            return None
        return Numeral(f"{exact:f}") if exact.is_finite() else None
    return None


def _same_strings(value: str, nodes: Sequence[Node], fault: Fault) -> Iterator[list[str]]:
    """Groups of strings that mean the same as `value`, the surest first."""
    if member := same_name(value, members_of(nodes)):
        yield [member]
    if fault.keyword == "format" and fault.rule == "regex":  # where every character counts
        return
    text = half_width(value).strip()
    if fault.keyword in ("maxLength", "minLength"):
        is_grouped = _GROUPED.fullmatch(text) and re.search("[0-9]", text)
        yield [value.strip(), *([re.sub("[ -]", "", text)] if is_grouped else [])]
        return
    yield [value.strip(), text]
    if moment := read_moment(text):
        yield moment.spellings()
        if not text.isdigit():
            return
    name = fault.rule if fault.keyword == "format" and fault.rule else ""
    if name.startswith(("uri", "iri")) or re.match(r"\w+://", text):
        yield [quote(re.sub("%(?![0-9A-Fa-f]{2})", "%25", text), safe="%/:=&?~#+!$,;'@()*[]")]
    elif name.startswith(("date", "time", *_ADDRESSES)) or "@" in text[1:]:
        yield [text.lower()]
    else:
        automata = (node.automaton for node in nodes if isinstance(node, String))
        found = {laid_out(text, one) for one in automata if not one.takes_all} - {None}
        yield [one for one in found if one and len(found) == 1]
