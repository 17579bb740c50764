"""GBNF, the grammar notation of llama.cpp and xgrammar, rewritten as Lark's."""

from __future__ import annotations

import re

_RULE = re.compile(r"^\s*[\w.-]+\s*::=", re.MULTILINE)
_PIECE = re.compile(
    r"""(?P<blank>\s+|\#[^\n]*)
      | (?P<text>"(?:\\.|[^"\\])*")
      | (?P<set>\[(?:\\.|[^\]\\])*\]|\.)
      | (?P<name>\w[\w-]*)(?P<defines>\s*::=)?
      | \{\s*(?P<least>\d+)\s*(?P<comma>,)?\s*(?P<most>\d*)\s*\}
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
    for match in _PIECE.finditer(grammar):
        text = match[0]
        if match["blank"]:
            continue
        if name := match["name"]:
            name = "start" if name == "root" else f"r_{_lower(name)}"
            text = f"\n{name}:" if match["defines"] else name
        elif match["set"]:
            text = r"/[\s\S]/" if text == "." else "/" + re.sub(r"(\\.)|/", _slash, text) + "/"
        elif text == '""':
            text = "nothing"
        elif text == "(":
            groups.append(len(pieces))
        elif text == ")" and groups:
            start = groups.pop()
            text, pieces[start:] = " ".join([*pieces[start:], text]), []
        elif match["least"] and pieces:
            least, most, item = match["least"], match["most"], pieces.pop()
            if match["comma"] and not most:
                repeated.append(f"\nmany_{len(repeated)}: {item}")
                item = f"many_{len(repeated) - 1}"
                text = f"({item} ~ {least} {item}*)"
            else:
                text = f"({item} ~ {least}..{most or least})"
        pieces.append(text)
    return " ".join([*pieces, *repeated, "\nnothing:"])


def _lower(name: str) -> str:
    """Lark's rules have only small letters, so the others are spelled by their codes."""
    return re.sub(r"[^a-z0-9]", lambda other: f"_{ord(other[0])}_", name)


def _slash(match: re.Match[str]) -> str:
    return match[1] or r"\/"
