"""The structure of a pattern, whichever dialect it was written in."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

from strictcall_grammars.strings.ranges import Ranges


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
    is_lazy: bool = False


@dataclass(frozen=True, eq=False)
class Group:
    """Compared by identity, which makes it a cheap cache key."""

    options: tuple[tuple[Term, ...], ...]
    labels: tuple[str, ...] = ()  # if it captures: its number, and then its name if it has one
    is_atomic: bool = False


@dataclass(frozen=True)
class Look:
    """A pattern's lookahead or lookbehind."""

    item: Group
    behind: bool
    negated: bool


@dataclass(frozen=True)
class Backreference:
    """The text that a group has captured. It fails if the group took no part in the match."""

    label: str
    ignores_case: bool


@dataclass(frozen=True)
class Captured:
    """Tests whether a group took part in the match, and reads nothing."""

    label: str
    negated: bool


Term: TypeAlias = Characters | Anchor | Repeat | Group | Look | Backreference | Captured


def sequence(*terms: Term) -> Group:
    return Group((terms,))


@lru_cache(maxsize=512)
def split_lengths(term: Group) -> tuple[Group, int, int | None]:
    """^[a-z]{3,500}$ is ^[a-z]*$ with lengths, which takes one state rather than hundreds."""
    match term.options:
        case (
            (Anchor("^") as start, Repeat(Characters() as item, least, most), Anchor("$") as end),
        ):
            return sequence(start, Repeat(item, 0, None), end), least, most
        case ((Anchor("^") as start, Look(Group((inner,)), False, False), *rest),):
            look, least, most = split_lengths(sequence(start, *inner))
            if least or most is not None:  # as in ^(?=.{1,253}$)
                return sequence(start, Look(look, False, False), *rest), least, most
    return term, 0, None


def spell(term: Term, backtracks: bool = False) -> str:
    """For the validator's own engine, or for the `regex` module, which `backtracks`. No shorthand
    is left for them to differ on."""
    match term:
        case Characters(((low, high),)) if low == high:
            return _letter(low)
        case Characters(spans):
            members = "".join(f"{_letter(low)}-{_letter(high)}" for low, high in spans)
            return f"[{members}]" if spans else "(?:a^)"
        case Anchor(kind):
            word = "[0-9A-Z_a-z]"
            boundary = f"(?<={word})(?!{word})|(?<!{word})(?={word})"
            end = r"\Z" if backtracks else "$"
            return {r"\b": f"(?:{boundary})", r"\B": f"(?!{boundary})", "$": end}.get(kind, kind)
        case Repeat(item, least, most, is_lazy):
            counts = f"{{{least},{'' if most is None else most}}}"
            return spell(item, backtracks) + counts + "?" * (is_lazy and backtracks)
        case Look(item, behind, negated):
            return f"(?{'<' * behind}{'!' if negated else '='}{spell(item, backtracks)})"
        case Backreference(label, ignores_case):
            return rf"(?{'i' * ignores_case}:\g<{label}>)"
        case Captured(label, negated):
            return f"(?({label}){'(?!)' if negated else '|(?!)'})"
    opener = "?>" if term.is_atomic else "?:"
    if backtracks and term.labels:
        opener = f"?P<{term.labels[1]}>" if term.labels[1:] else ""
    options = ("".join(spell(item, backtracks) for item in option) for option in term.options)
    return f"({opener}{'|'.join(options)})"


def _letter(code: int) -> str:
    return chr(code) if code > 0x7F or chr(code).isalnum() else f"\\x{code:02x}"
