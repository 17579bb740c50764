"""GBNF, the grammar notation of llama.cpp and xgrammar, rewritten as Lark's."""

from __future__ import annotations

import re

_RULE = re.compile(r"^[ \t]*[\w.-]+\s*::=", re.MULTILINE)
_PIECE = re.compile(
    r"""(?P<blank>\s+|\#[^\n]*)
      | (?P<text>"(?:\\.|[^"\\])*+"?)
      | (?P<set>\[(?:\\.|[^\]\\])*+\]?|\.)
      | (?P<name>\w[\w-]*)(?P<defines>\s*::=)?
      | \{\s*+(?P<least>\d++)\s*+(?P<comma>,)?\s*+(?P<most>\d*+)\s*+\}
      | (?P<other>.)""",
    re.VERBOSE | re.DOTALL,
)


def as_lark(grammar: str) -> str:
    """Any other text is left as it is, and Lark names whatever is wrong with the result."""
    if not _RULE.search(grammar):
        return grammar
    pieces: list[str] = []
    groups: list[int] = []  # where each open bracket stands among the pieces
    repeated: list[str] = []  # rules for what is repeated without a limit
    item = 0  # where the last item starts
    for match in _PIECE.finditer(grammar):
        text = match[0]
        if match["blank"]:
            continue
        start, item = item, len(pieces)
        if name := match["name"]:
            name = "start" if name == "root" else f"r_{_lower(name)}"
            text = f"\n{name}:" if match["defines"] else name
        elif match["set"]:
            text = r"/[\s\S]/" if text == "." else "/" + re.sub(r"(\\.)|/", _slash, text) + "/"
        elif text == '""':
            text = "nothing"
        elif text == "(":
            groups.append(item)
        elif text == ")" and groups:
            item = groups.pop()
        elif match["comma"] and not match["most"]:
            rule, item = f"many_{len(repeated)}", start
            repeated.append(f"\n{rule}: {' '.join(pieces[start:])}")
            text, pieces[start:] = f"{rule} ~ {match['least']} {rule}*", []
        elif least := match["least"]:
            text = f"~ {least}..{match['most'] or least}"
        pieces.append(text)
    return " ".join([*pieces, *repeated, "\nnothing:" * ('""' in grammar)])


def _lower(name: str) -> str:
    """Lark's rules have only small letters, so the others are spelled by their codes."""
    return re.sub(r"[^a-z0-9]", lambda other: f"_{ord(other[0])}_", name)


def _slash(match: re.Match[str]) -> str:
    return match[1] or r"\/"
