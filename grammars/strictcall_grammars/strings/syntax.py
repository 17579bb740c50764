"""Reads a pattern of ECMA-262, Python, Go, Java, Rust or POSIX into terms.

Nothing says which dialect a pattern is in, and little needs to: what one has and ECMA-262 lacks,
such as `(?i)`, `\\A` or `[[:alpha:]]`, seldom means anything else in another. What they share means
what it does in ECMA-262, as JSON Schema asks.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import lru_cache

from strictcall_grammars.strings.classes import ESCAPE, characters, malformed, members, read_class
from strictcall_grammars.strings.ranges import EVERYTHING
from strictcall_grammars.strings.terms import (
    Anchor,
    Backreference,
    Captured,
    Characters,
    Group,
    Look,
    PatternError,
    Repeat,
    Term,
    sequence,
)

MAX_PATTERN_CHARS = 200_000
_MAX_NESTING = 50

_NAME = r"[\w$]+"
_TOKEN = re.compile(
    rf"""(?P<comment>\(\?\#[^)]*\))
    | \(\?(?P<flags>[a-zA-Z]*)(?:-(?P<off>[a-zA-Z]+))?(?P<scope>[:)])
    | \(\?P=(?P<repeated>{_NAME})\) | \\k<(?P<named>{_NAME})>
    | \\(?![1-3][0-7]{{2}})(?P<numbered>[1-9][0-9]?)
    | (?P<open>\((?:\?(?:<?[=!]|>|P?<(?P<name>{_NAME})>|\((?P<test>{_NAME})\))|(?!\?)))
    | (?P<repeat>[*+?]|\{{(?:[0-9]+,?[0-9]*|,[0-9]+)\}})(?P<manner>[?+]?)
    | {ESCAPE} | .""",
    re.VERBOSE | re.DOTALL,
)
_QUOTED = re.compile(r"\\Q(.*?)(?:\\E|\Z)|\\.", re.DOTALL)
_IGNORED = re.compile(r"(?:[ \t-\r]+|#[^\n]*)*")  # under the flag x
_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_ANCHORS = {"^": "^", "$": "$", r"\A": "^", r"\z": "$", r"\Z": "$", r"\b": r"\b", r"\B": r"\B"}
# Java's U is the others' u. In Go and Rust it makes repeats lazy, which changes no verdict.
_FLAGS = {"U": "u", **{flag: flag for flag in "imsxuad"}}
# For a pattern that is known to be Python's or Rust's: \w and \d are not only ASCII, and the dot
# leaves out \n alone, as under Java's flag d.
NATIVE = "ud"


@dataclass
class _OpenGroup:
    opener: str
    flags: str
    labels: tuple[str, ...] = ()
    test: str | None = None  # the label in (?(1)yes|no)
    options: list[list[Term]] = field(default_factory=lambda: [[]])

    def closed(self) -> Term:
        options = tuple(map(tuple, self.options))
        if self.test is not None:
            if len(options) > 2:
                raise malformed("a conditional has more than two branches")
            yes, no, *_ = *options, ()
            return Group(((Captured(self.test, False), *yes), (Captured(self.test, True), *no)))
        if self.opener[-1] in "=!":
            return Look(Group(options), "<" in self.opener, "!" in self.opener)
        return Group(options, self.labels, is_atomic=self.opener == "(?>")


@lru_cache(maxsize=512)
def parse(pattern: str, flags: str = "") -> Group:
    """Raises `PatternError`."""
    if len(pattern) > MAX_PATTERN_CHARS:
        raise PatternError(f"is past the limit of {MAX_PATTERN_CHARS} characters")
    if re.search("[\ud800-\udfff]", pattern):
        raise malformed("it holds a lone surrogate")
    return _Parser(_QUOTED.sub(_unquoted, pattern), flags).read()


def _unquoted(match: re.Match[str]) -> str:
    return match[0] if match[1] is None else "".join(rf"\u{{{ord(c):x}}}" for c in match[1])


class _Parser:
    def __init__(self, pattern: str, flags: str) -> None:
        self._pattern, self._at, self._is_native = pattern, 0, flags == NATIVE
        self._stack = [_OpenGroup("(", flags)]
        self._captures = 0
        self._labels, self._referenced = set[str](), dict[str, str]()
        self._may_repeat = False

    def read(self) -> Group:
        while token := self._next_token():
            self._take(token)
        if len(self._stack) > 1:
            raise malformed("a group is not closed")
        if missing := self._referenced.keys() - self._labels:
            raise malformed(
                f"it refers to the group {self._referenced[min(missing)]}, and has none"
            )
        return Group(tuple(map(tuple, self._stack[0].options)))

    def _next_token(self) -> re.Match[str] | None:
        if "x" in self._stack[-1].flags and (ignored := _IGNORED.match(self._pattern, self._at)):
            self._at = ignored.end()
        token = _TOKEN.match(self._pattern, self._at)
        self._at = token.end() if token else self._at
        return token

    def _take(self, token: re.Match[str]) -> None:
        group, text = self._stack[-1], token[0]
        if token["comment"]:
            return
        may_repeat, self._may_repeat = self._may_repeat, False
        if token["scope"] == ")":
            group.flags = _with_flags(group.flags, token)
        elif token["scope"] or token["open"]:
            self._open(token)
        elif text == "|":
            group.options.append([])
        elif token["repeat"]:
            if not may_repeat:
                raise malformed(f"{text} has nothing to repeat")
            group.options[-1].append(_repeat(group.options[-1].pop(), token))
        else:
            if text == ")" and len(self._stack) == 1:
                raise malformed("a bracket closes nothing")
            term = self._stack.pop().closed() if text == ")" else self._atom(token, group.flags)
            self._stack[-1].options[-1].append(term)
            self._may_repeat = text not in _ANCHORS

    def _open(self, token: re.Match[str]) -> None:
        flags = self._stack[-1].flags
        group = _OpenGroup(token[0], _with_flags(flags, token) if token["scope"] else flags)
        if token[0] == "(" or token["name"]:
            self._captures += 1
            group.labels = str(self._captures), *([_label(token["name"])] if token["name"] else [])
            self._labels.update(group.labels)
        if token["test"]:
            group.test = self._reference(token["test"])
        self._stack.append(group)
        if len(self._stack) > _MAX_NESTING:
            raise PatternError(f"is past the limit of {_MAX_NESTING} levels")

    def _reference(self, name: str) -> str:
        self._referenced[_label(name)] = name
        return _label(name)

    def _atom(self, token: re.Match[str], flags: str) -> Term:
        text = token[0]
        if name := token["repeated"] or token["named"] or token["numbered"]:
            copy = Backreference(self._reference(name), "i" in flags)
            if token["repeated"] or self._is_native:
                return copy
            # To ECMA-262 alone, a group that took no part has captured the empty string.
            return Group(((copy,), (Captured(copy.label, True),)))
        if text in "^$" and "m" in flags:
            return Look(sequence(Characters(members(r"^\n"))), behind=text == "^", negated=True)
        if text in _ANCHORS:
            return Anchor(_ANCHORS[text])
        if text == ".":
            in_line = members(r"^\n" if "d" in flags else r"^\n\r\u2028\u2029")
            return Characters(EVERYTHING if "s" in flags else in_line)
        if text == r"\R":
            return parse(r"\r\n|[\n-\r\x85\u2028\u2029]")
        if text == "[":
            ranges, self._at = read_class(self._pattern, token.start(), flags)
            return Characters(ranges)
        if text in ("(", "\\"):
            raise malformed(f"it can't be read from {self._pattern[token.start() :][:20]}")
        return Characters(characters(text, flags))


def _label(name: str) -> str:
    """In letters that any engine takes."""
    return name if name.isascii() and name.isdigit() else f"g{name.encode().hex()}"


def _with_flags(flags: str, token: re.Match[str]) -> str:
    on, off = token["flags"], token["off"] or ""
    if unknown := set(on + off).difference(_FLAGS):
        raise malformed(f"it has the unknown flag '{min(unknown)}'")
    gone = {_FLAGS[flag] for flag in off + "u" * ("a" in on)}
    return "".join({*flags, *map(_FLAGS.__getitem__, on)} - gone)


def _repeat(item: Term, token: re.Match[str]) -> Term:
    least, most = _COUNTS.get(token["repeat"]) or _counts(token["repeat"])
    if most is not None and most < least:
        raise malformed(f"{token[0]} counts backwards")
    repeat = Repeat(item, least, most, is_lazy=token["manner"] == "?")
    return Group(((repeat,),), is_atomic=True) if token["manner"] == "+" else repeat


def _counts(text: str) -> tuple[int, int | None]:
    least, comma, most = text.strip("{}").partition(",")
    return int(least[:18] or 0), int((most or least)[:18]) if most or not comma else None
