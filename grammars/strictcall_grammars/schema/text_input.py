"""The arguments of a tool that takes one free-form text, held to a regex or a Lark grammar."""

from __future__ import annotations

import re
from functools import cache
from importlib.resources import files
from typing import Any

from strictcall_grammars.schema import Schema, load_schema, pack
from strictcall_grammars.schema.errors import SchemaError
from strictcall_grammars.schema.nodes import Object, String, Value
from strictcall_grammars.strings.automaton import Automaton
from strictcall_grammars.strings.patterns import automaton_of
from strictcall_grammars.strings.rules import Rules, automaton_of_rules
from strictcall_grammars.strings.syntax import PatternError, characters, parse

INPUT = "input"

# Lark's own is lazy, so that it ends at a quote only in a lexer.
_QUOTED = r'%override ESCAPED_STRING: /"(?:[^"\\\n]|\\[^\n])*"/'
_ESCAPE = r"\\(?:[pPxu]\{[^}]*\}|x\w\w|u\w{4}|U\w{8}|.)"
_PIECE = re.compile(rf"{_ESCAPE}|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?P<\w+>|\(\?|[*+?}}]\?|.", re.DOTALL)
_SET = re.compile(r"\[.+|\\[^bB1-9k].*", re.DOTALL)
_RESPELLED = {r"\A": "^", r"\z": "$", r"\Z": "$", ".": r"[^\n]"}
# In these dialects, unlike in ECMA-262, they are not only ASCII.
_MEMBERS = {r"\d": r"\p{Nd}", r"\D": r"\P{Nd}", r"\w": r"\p{L}\p{N}_"}


def arguments_schema(**keywords: Any) -> dict[str, Any]:
    properties = {INPUT: {"type": "string", **keywords}}
    return {"type": "object", "properties": properties, "required": [INPUT]}


def load_text_input(syntax: str, definition: str) -> Schema:
    """Raises `SchemaError`."""
    try:
        if syntax == "regex":
            return load_schema(arguments_schema(pattern=_whole(definition, "")), is_tool=True)
        automaton = automaton_of_rules(_rules(definition))
        if not automaton.start:
            raise PatternError("admits no text")
    except (PatternError, SchemaError) as error:
        reason = error.reason if isinstance(error, SchemaError) else str(error)
        raise SchemaError("/format", "definition", reason) from None
    text = Value((String(automaton=automaton),), 0)
    arguments = Object({INPUT: text}, frozenset([INPUT]), depth=1)
    return pack(Value((arguments,), 1), arguments_schema())


def _whole(regex: str, flags: str) -> str:
    """As an ECMA-262 pattern for a whole text."""
    if leading := re.match(r"\(\?([a-z]+)\)", regex):
        regex, flags = regex[leading.end() :], flags + leading[1]
    stack, pieces, position = [flags], [], 0
    while match := _PIECE.match(regex, position):
        piece, position = match[0], match.end()
        if piece == "(?" and (scoped := re.compile("([a-z]+):").match(regex, position)):
            stack.append(stack[-1] + scoped[1])
            piece, position = "(?:", scoped.end()
        elif piece[0] == "(":
            stack.append(stack[-1])
            piece = "(" if piece.startswith("(?P") else piece
        elif piece == ")" and len(stack) > 1:
            stack.pop()
        elif piece == ")":
            raise PatternError("has a bracket that closes nothing")
        else:
            piece = _under_flags(piece, stack[-1])
        pieces.append(piece)
    return f"^(?:{''.join(pieces)})$"


def _under_flags(piece: str, flags: str) -> str:
    if unknown := set(flags).difference("isu"):
        raise PatternError(f"has the flag '{min(unknown)}', which can't be enforced")
    if piece == "." and "s" in flags:
        return r"[\s\S]"
    is_set = _SET.fullmatch(piece) or ("i" in flags and piece.isalpha())
    if piece in _RESPELLED or not is_set:
        return _RESPELLED.get(piece, piece)
    piece = r"[^\w]" if piece == r"\W" else piece if piece[0] == "[" else f"[{piece}]"
    opener = "[^" if piece[1] == "^" else "["
    members = re.sub(rf"^\]|{_ESCAPE}|-$", _member, piece[len(opener) : -1])
    if "i" in flags:
        ranges = characters(f"[{members}]")
        cased = (c for c in _cased() if any(low <= ord(c) <= high for low, high in ranges))
        members += "".join(other for c in cased if len(other := c.swapcase()) == 1)
    return f"{opener}{members}]"


def _member(match: re.Match[str]) -> str:
    text = match[0]
    if text[:2] == r"\U" or text[:3] == r"\x{":
        return rf"\u{{{text[2:].strip('{}')}}}"
    return f"\\{text}" if text in "]-" else _MEMBERS.get(text, text)


@cache
def _cased() -> list[str]:
    return [c for c in map(chr, range(0x20000)) if c.lower() != c.upper()]


def _terminal(name: str, regex: str) -> Automaton:
    try:
        if any(piece in ("*?", "+?", "??", "}?") for piece in _PIECE.findall(regex)):
            raise PatternError("has a lazy repeat, which can't be enforced")
        if re.search(r"\(\?<?[=!]", regex):
            raise PatternError("has a lookaround, which can't be enforced in a terminal")
        return automaton_of(parse(_whole(regex, "")))
    except PatternError as error:
        raise PatternError(f"has the terminal {name}, which {error}") from None


def _common_only(_: object, file: str) -> tuple[str, str]:
    """Lark would otherwise read any file that a request names."""
    if file != "common.lark":
        raise PatternError("imports from a module other than 'common'")
    return file, f"{(files('lark.grammars') / file).read_text()}\n{_QUOTED}\n"


def _rules(definition: str) -> Rules:
    from lark.exceptions import LarkError
    from lark.load_grammar import load_grammar

    try:
        grammar, _ = load_grammar(definition, "<string>", [_common_only], False)  # type: ignore[no-untyped-call]
        terminals, rules, ignored = grammar.compile(["start"], set())
    except PatternError:
        raise
    except (LarkError, ValueError, AssertionError, KeyError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise PatternError(f"is not a Lark grammar: {cause}") from None
    productions = [(str(r.origin.name), tuple(str(s.name) for s in r.expansion)) for r in rules]
    automata = {str(t.name): _terminal(t.name, t.pattern.to_regexp()) for t in terminals}
    known = {*automata, *(head for head, _ in productions)}
    if missing := {"start", *(symbol for _, body in productions for symbol in body)} - known:
        raise PatternError(f"does not define {min(missing)}")
    return Rules("start", productions, automata, list(map(str, ignored)))
