"""What one escape or one class of a pattern matches, in any of the dialects that `syntax` reads."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache

import regex
import regress

from strictcall_grammars.strings.ranges import (
    LAST,
    SURROGATES,
    Ranges,
    complement,
    difference,
    in_any_case,
    union,
)
from strictcall_grammars.strings.terms import PatternError

ESCAPE = (
    r"\\(?:[pPxuUN]\{[^}]*\}|[pP][A-Za-z]|u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
    r"|U[0-9a-fA-F]{8}|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|c[A-Za-z]|[0-3][0-7]{0,2}|[4-7][0-7]?|.)"
)
_POSIX_CLASS = r"\[:\^?[a-z]+:\]"
_MEMBER = re.compile(rf"{ESCAPE}|{_POSIX_CLASS}|&&|--|~~|.", re.DOTALL)
_PLAIN_MEMBER = rf"(?:\\.|{_POSIX_CLASS}|[^\[\]\\])"
# To ECMA-262, [] and [^] are whole classes. A bracket that would then close nothing shows that
# the first one was meant as a member.
_OPENS_WITH_BRACKET = re.compile(rf"\[\^?\](?:\[|{_PLAIN_MEMBER}*+)\]", re.DOTALL)
# Likewise for Java's and Rust's classes inside classes, such as [a-d[m-p]] and [a-z&&[^aeiou]].
_HAS_SETS = re.compile(
    rf"\[(?:{_PLAIN_MEMBER}*+\[{_PLAIN_MEMBER}++\])++(?:\]|&&|--|~~)"
    rf"|\[{_PLAIN_MEMBER}+?(?:&&|--|~~)(?:\[{_PLAIN_MEMBER}+\]|\[:|\\[pPdDwWsS])",
    re.DOTALL,
)
_OPERATORS: dict[str, Callable[[Ranges, Ranges], Ranges]] = {
    "": union,
    "&&": lambda one, other: difference(one, complement(other)),
    "--": difference,
    "~~": lambda one, other: union(difference(one, other), difference(other, one)),
}
_MAX_NESTING = 8

_CONTROLS = dict(zip("abefnrtv", b"\a\b\x1b\f\n\r\t\v", strict=True))
_POSIX = {
    **{"alpha": "A-Za-z", "upper": "A-Z", "lower": "a-z", "digit": "0-9", "alnum": "0-9A-Za-z"},
    **{"xdigit": "0-9A-Fa-f", "word": "0-9A-Za-z_", "blank": r" \t", "space": r" \t-\r"},
    **{"punct": r"!-/:-@\[-`{-~", "graph": "!-~", "print": " -~"},
    **{"cntrl": r"\x00-\x1f\x7f", "ascii": r"\x00-\x7f"},
}
_SPACES = r" \t\xa0\u1680\u2000-\u200a\u202f\u205f\u3000"
_SHORTHANDS = {
    "d": _POSIX["digit"],
    "w": _POSIX["word"],
    "s": rf"{_SPACES}\n-\r\u2028\u2029\ufeff",
    "h": _SPACES,
}
_UNICODE_SHORTHANDS = _SHORTHANDS | {"d": r"\p{Nd}", "w": r"\p{L}\p{N}_"}


def malformed(cause: str) -> PatternError:
    return PatternError(f"is not a regular expression: {cause[:200]}")


@lru_cache(maxsize=1024)
def members(text: str) -> Ranges:
    """Of the class that has `text` between its brackets."""
    return read_class(f"[{text}]", 0, "")[0]


def characters(atom: str, flags: str) -> Ranges:
    """What one escape or literal matches."""
    found = _member(atom, flags)
    return _cased(union([(found, found)]), flags) if isinstance(found, int) else found


def read_class(pattern: str, start: int, flags: str, depth: int = 0) -> tuple[Ranges, int]:
    """What the class at `start` matches, and where it ends."""
    if depth > _MAX_NESTING:
        raise malformed("its classes nest too deeply")
    has_sets = depth or _HAS_SETS.match(pattern, start)
    is_negated = pattern.startswith("[^", start)
    first = at = start + 1 + is_negated
    # A hyphen that may make a range stays text until its neighbours are known.
    operand: list[int | Ranges | str] = []
    total, operator = union(), ""
    while match := _MEMBER.match(pattern, at):
        text = match[0]
        if text in _OPERATORS and not has_sets:
            text = text[0]
        if text == "[" and has_sets:
            inner, at = read_class(pattern, at, flags, depth + 1)
            operand.append(inner)
            continue
        closes = text == "]" and not (at == first and _OPENS_WITH_BRACKET.match(pattern, start))
        at += len(text)
        if closes or text in _OPERATORS:
            total, operand, operator = _OPERATORS[operator](total, _set(operand, flags)), [], text
            if closes:
                return complement(total) if is_negated else total, at
        else:
            operand.append(text if text == "-" else _member(text, flags))
    raise malformed("a class is not closed")


def _set(pieces: list[int | Ranges | str], flags: str) -> Ranges:
    """A hyphen beside a set, as in [\\w-.], stands for itself."""
    codes = [ord(piece) if isinstance(piece, str) else piece for piece in pieces]
    spans, sets, index = [], [], 0
    while index < len(codes):
        low, *rest = codes[index : index + 3]
        has_hyphen = len(rest) == 2 and pieces[index + 1] == "-"
        if has_hyphen and isinstance(low, int) and isinstance(high := rest[1], int):
            if high < low:
                raise malformed("a range of a class runs backwards")
            spans.append((low, high))
        else:
            taken = [low, *rest] if has_hyphen else [low]
            spans += [(code, code) for code in taken if isinstance(code, int)]
            sets += [ranges for ranges in taken if isinstance(ranges, tuple)]
        index += 3 if has_hyphen else 1
    return union(_cased(union(spans), flags), *sets)


def _cased(ranges: Ranges, flags: str) -> Ranges:
    return in_any_case(ranges) if "i" in flags else ranges


def _member(text: str, flags: str) -> int | Ranges:
    """One code point, which may be the end of a range, or a set."""
    if len(text) == 1:
        return ord(text)
    letter, rest = text[1], text[2:].removeprefix("{").removesuffix("}")
    if letter == ":" and rest:
        if (name := rest.strip("^:]")) not in _POSIX:
            raise malformed(f"{text} is no class")
        ranges, is_negated = _cased(members(_POSIX[name]), flags), rest[0] == "^"
    elif letter in "pP":
        ranges = _cased(_property(rest.removeprefix("^")), flags)
        is_negated = (letter == "P") != rest.startswith("^")
    elif letter.lower() in _SHORTHANDS:
        ranges = members((_UNICODE_SHORTHANDS if "u" in flags else _SHORTHANDS)[letter.lower()])
        is_negated = letter.isupper()
    else:
        return _code(text, letter, rest)
    return complement(ranges) if is_negated else ranges


def _code(escape: str, letter: str, rest: str) -> int:
    with suppress(ValueError, KeyError, TypeError):
        if letter in "01234567":
            return int(escape[1:], 8)
        if letter in _CONTROLS:
            return _CONTROLS[letter]
        if not rest:  # without its Unicode mode, ECMA-262 reads these four as letters too
            if letter in "ckux" or not (letter.isascii() and letter.isalpha()):
                return ord(letter)
        elif letter == "c":
            return ord(rest) % 32
        elif letter == "N":
            return ord(unicodedata.lookup(rest))
        elif "\\" in rest:
            return ord(bytes.fromhex(rest.replace("\\u", "")).decode("utf-16-be"))
        else:
            return ord(chr(int(rest, 16)))
    raise malformed(f"{escape} is no escape")


@cache
def _code_points() -> str:
    return "".join(map(chr, [*range(SURROGATES[0]), *range(SURROGATES[1], LAST + 1)]))


@lru_cache(maxsize=256)
def _property(name: str) -> Ranges:
    """Found by matching it against every code point. ECMA-262's names come first, then Java's for
    the POSIX classes, and then the other dialects' scripts and blocks."""
    if not re.fullmatch(r"[\w =&.-]+", name, re.ASCII):
        raise malformed(rf"\p{{{name}}} is no property")
    run = rf"\p{{{name}}}+"
    try:
        matches, raw = regress.Regex(run, "u").find_iter(_code_points()), _code_points().encode()
        runs = [raw[match.range()].decode() for match in matches or ()]
    except regress.RegressError:
        if name.lower() in _POSIX:
            return members(_POSIX[name.lower()])
        try:
            runs = regex.findall(run, _code_points())
        except regex.error:
            raise malformed(rf"\p{{{name}}} is no property") from None
    return union((ord(text[0]), ord(text[-1])) for text in runs)
