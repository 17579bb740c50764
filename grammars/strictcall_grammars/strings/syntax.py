"""The structure of an ECMA-262 pattern. `regress` checks its syntax and reads its classes."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TypeAlias

import regress

Ranges: TypeAlias = tuple[tuple[int, int], ...]  # of code points, both ends included

LAST = 0x10FFFF
EVERYTHING: Ranges = ((0, LAST),)
MAX_PATTERN_CHARS = 10_000
_MAX_NESTING = 50


class PatternError(ValueError):
    """Its message completes a sentence about the keyword."""


@dataclass(frozen=True)
class Characters:
    ranges: Ranges


@dataclass(frozen=True)
class Anchor:
    kind: str  # ^ $ \b or \B


@dataclass(frozen=True)
class Repeat:
    item: Term
    least: int
    most: int | None


@dataclass(frozen=True, eq=False)
class Group:
    """Compared by identity, which makes it a cheap cache key."""

    options: tuple[tuple[Term, ...], ...]


@dataclass(frozen=True)
class Look:
    """A pattern's lookahead or lookbehind."""

    item: Group
    behind: bool
    negated: bool


Term: TypeAlias = Characters | Anchor | Repeat | Group | Look

_TOKEN = re.compile(
    r"""(?P<open>\((?:\?(?:[:=!]|<[=!]|<[^>]+>)|(?!\?))) | (?P<close>\)) | (?P<bar>\|)
    | (?P<repeat>(?:[*+?]|\{\d+(?:,\d*)?\})\??) | (?P<anchor>[$^]|\\[bB])
    | (?P<refused>\\[1-9]|\\k<|\()
    | \[(?:\\.|[^\]\\])*\] | \\[pPu]\{[^}]*\} | \\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w
    | \\u[0-9a-fA-F]{4} | \\x[0-9a-fA-F]{2} | \\c[A-Za-z] | \\0[0-7]{0,2} | \\?.""",
    re.VERBOSE | re.DOTALL,
)
_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
# Other dialects' syntax, which ECMA-262 would read as plain characters.
_FOREIGN = re.compile(r"\\.|(\[:\^?[a-z]+:\]|\{,\d+\})", re.DOTALL)


def _plain_escape(match: re.Match[str]) -> str:
    return match[0] if match[1].isascii() and match[1].isalnum() else _letter(ord(match[1]))


def _regex(pattern: str, is_atom: bool = False) -> regress.Regex:
    """Schemas often hold what Unicode mode forbids, such as [\\w-.], so the old mode is next."""
    pattern = _ESCAPE.sub(_plain_escape, pattern)
    try:
        return regress.Regex(pattern, "u")
    except regress.RegressError as error:
        if is_atom and re.search(r"\\[pP]|\\u\{", pattern):  # the old mode reads \p as p
            advice = r"A property is written as \p{L} or \p{Script=Han}."
            raise PatternError(
                f"is not an ECMA-262 regular expression: {error}. {advice}"
            ) from None
        return regress.Regex(pattern)


@lru_cache(maxsize=512)
def parse(pattern: str) -> Group:
    if len(pattern) > MAX_PATTERN_CHARS:
        raise PatternError(f"is past the limit of {MAX_PATTERN_CHARS} characters")
    # The old mode would read another dialect's \A or \Z as the letter.
    for letter in re.findall(r"\\(.)", pattern):
        if letter.isascii() and letter.isalpha() and letter not in "bBcdDfknpPrsStuvwWx":
            raise PatternError(f"is not an ECMA-262 regular expression: it has \\{letter}")
    if foreign := next(filter(None, _FOREIGN.findall(pattern)), None):
        raise PatternError(f"is not an ECMA-262 regular expression: it has {foreign}")
    try:
        _regex(pattern)
    except (regress.RegressError, UnicodeError) as error:
        raise PatternError(f"is not an ECMA-262 regular expression: {error}") from None
    stack: list[tuple[str, list[list[Term]]]] = [("(", [[]])]
    for token in _TOKEN.finditer(pattern):
        text, options = token[0], stack[-1][1]
        if token["refused"]:
            raise PatternError("has a backreference or a flag, which can't be enforced")
        if token["open"]:
            stack.append((text, [[]]))
            if len(stack) > _MAX_NESTING:
                raise PatternError(f"is past the limit of {_MAX_NESTING} levels")
        elif token["close"]:
            opener, _ = stack.pop()
            group = Group(tuple(map(tuple, options)))
            is_look = opener[-1] in "=!"
            stack[-1][1][-1].append(Look(group, "<" in opener, "!" in opener) if is_look else group)
        elif token["bar"]:
            options.append([])
        elif token["repeat"]:
            options[-1].append(Repeat(options[-1].pop(), *_counts(text)))
        else:
            options[-1].append(Anchor(text) if token["anchor"] else Characters(characters(text)))
    return Group(tuple(map(tuple, stack[0][1])))


def _counts(text: str) -> tuple[int, int | None]:
    if text[0] in _COUNTS:
        return _COUNTS[text[0]]
    least, comma, most = text.strip("{}?").partition(",")
    return int(least[:18]), int((most or least)[:18]) if most or not comma else None


@cache
def _code_points(last: int) -> bytes:
    return "".join(map(chr, [*range(min(last + 1, 0xD800)), *range(0xE000, last + 1)])).encode()


@lru_cache(maxsize=4096)
def characters(atom: str) -> Ranges:
    """What one class, escape or literal matches, found by matching it against code points."""
    if len(atom) == 1 and atom != ".":
        return ((ord(atom), ord(atom)),)
    # All code points past the last that an atom could tell apart are alike.
    if re.search(r"\\[pP]|\\u[{dD]|[^\x00-\uffff]", atom):
        last = LAST
    else:
        last = 0x10000 if atom == "." or re.search(r"\\[sSux0-7]|[^\x00-\x7f]", atom) else 0x80
    text, ranges = _code_points(last), []
    for match in _regex(f"(?:{atom})+", is_atom=True).find_iter(text.decode()) or ():
        run = text[match.range()].decode()
        ranges.append((ord(run[0]), LAST if ord(run[-1]) == last else ord(run[-1])))
    return tuple(ranges)


@lru_cache(maxsize=512)
def split_lengths(term: Group) -> tuple[Group, int, int | None]:
    """^[a-z]{3,500}$ is ^[a-z]*$ with lengths, which takes one state rather than hundreds."""
    match term.options:
        case (
            (Anchor("^") as start, Repeat(Characters() as item, least, most), Anchor("$") as end),
        ):
            return Group(((start, Repeat(item, 0, None), end),)), least, most
        case ((Anchor("^") as start, Look(Group((inner,)), False, False), *rest),):
            look, least, most = split_lengths(Group(((start, *inner),)))
            if least or most is not None:  # as in ^(?=.{1,253}$)
                return Group(((start, Look(look, False, False), *rest),)), least, most
    return term, 0, None


def spell(term: Term) -> str:
    """In the syntax that the validator's engine shares, with no shorthand left to differ on."""
    if isinstance(term, Characters):
        spans = [(0xE000 if 0xD800 <= a < 0xE000 else a, b) for a, b in term.ranges]
        if len(spans) == 1 and spans[0][0] == spans[0][1]:
            return _letter(spans[0][0])
        return f"[{''.join(f'{_letter(a)}-{_letter(b)}' for a, b in spans)}]" if spans else "(?:a^)"
    if isinstance(term, Anchor):
        word = "[0-9A-Z_a-z]"
        boundary = f"(?<={word})(?!{word})|(?<!{word})(?={word})"
        return {r"\b": f"(?:{boundary})", r"\B": f"(?!{boundary})"}.get(term.kind, term.kind)
    if isinstance(term, Repeat):
        return f"{spell(term.item)}{{{term.least},{'' if term.most is None else term.most}}}"
    if isinstance(term, Look):
        return f"(?{'<' * term.behind}{'!' if term.negated else '='}{spell(term.item)})"
    return f"(?:{'|'.join(''.join(map(spell, option)) for option in term.options)})"


def _letter(code: int) -> str:
    return chr(code) if code > 0x7F or chr(code).isalnum() else f"\\x{code:02x}"
