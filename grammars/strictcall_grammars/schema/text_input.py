"""The arguments of a tool that takes one free-form text, held to a regex or a Lark grammar."""

from __future__ import annotations

from importlib.resources import files
from typing import Any

from strictcall_grammars.schema.assertions import ReadPattern
from strictcall_grammars.schema.compiled import Schema, load_schema, pack
from strictcall_grammars.schema.errors import SchemaError, UnsatisfiableSchemaError
from strictcall_grammars.schema.nodes import Object, String, Value
from strictcall_grammars.schema.private_keywords import FORMAT_RULE
from strictcall_grammars.schema.validator import Standard
from strictcall_grammars.strings.automaton import ANYTHING, Automaton
from strictcall_grammars.strings.earley import Earley
from strictcall_grammars.strings.matching import Backtracker
from strictcall_grammars.strings.patterns import automaton_of
from strictcall_grammars.strings.rules import Rules, automaton_of_rules
from strictcall_grammars.strings.stand_ins import ANY_STRING, stand_in
from strictcall_grammars.strings.syntax import NATIVE, parse
from strictcall_grammars.strings.terms import (
    Anchor,
    Group,
    Look,
    PatternError,
    Repeat,
    Term,
    sequence,
)

INPUT = "input"

# Lark's own is lazy, so that it ends at a quote only in a lexer.
_QUOTED = r'%override ESCAPED_STRING: /"(?:[^"\\\n]|\\[^\n])*"/'


def arguments_schema(**keywords: Any) -> dict[str, Any]:
    properties = {INPUT: {"type": "string", **keywords}}
    return {"type": "object", "properties": properties, "required": [INPUT]}


def load_text_input(syntax: str, definition: str, is_hurried: bool = False) -> Schema:
    """Raises `SchemaError`."""
    try:
        if syntax == "regex":
            pattern = ReadPattern(definition, _whole(parse(definition, NATIVE)))
            schema = arguments_schema(pattern=pattern)
            return load_schema(schema, is_tool=True, is_hurried=is_hurried)
        return _of_grammar(definition, is_hurried)
    except PatternError as error:
        raise SchemaError("/format", "definition", str(error)) from None
    except SchemaError as error:
        raise type(error)("/format", "definition", error.reason) from None


def _whole(pattern: Group) -> Group:
    only = pattern.options[0] if len(pattern.options) == 1 else (pattern,)
    start, end = Anchor("^"), Anchor("$")
    return sequence(*[start] * (only[:1] != (start,)), *only, *[end] * (only[-1:] != (end,)))


def _of_grammar(definition: str, is_hurried: bool) -> Schema:
    rules, lexed = _rules(definition, is_hurried)
    automaton, is_exact = (ANYTHING, False) if is_hurried else automaton_of_rules(rules)
    if not automaton.start:
        raise UnsatisfiableSchemaError("", "", "admits no text")
    text = Value((String(automaton=automaton),), 0)
    root = Value((Object({INPUT: text}, frozenset([INPUT]), depth=1),), 1)
    if is_exact and not lexed:
        return pack(root, Standard(arguments_schema()), (), is_relaxed=False)
    standard = Standard(arguments_schema(**{FORMAT_RULE: 0}), [Earley(rules, lexed)])
    return pack(root, standard, (), is_relaxed=True)


def _terminal(name: str, regex: str, is_hurried: bool) -> tuple[Automaton, Backtracker | None]:
    """With a backtracker if the automaton is only a stand-in."""
    try:
        pattern = parse(regex, NATIVE)
        whole, needs_lexer = _whole(pattern), _needs_lexer(pattern)
        masked = ANY_STRING if is_hurried else stand_in(whole, keeps_looks=not needs_lexer)
        return automaton_of(masked), None if masked is whole else Backtracker.of(pattern)
    except PatternError as error:
        raise PatternError(f"has the terminal {name}, which {error}") from None


def _needs_lexer(term: Term) -> bool:
    """Whether it looks past its own ends, or asks for its shortest match."""
    if isinstance(term, Group):
        return any(_needs_lexer(item) for option in term.options for item in option)
    if isinstance(term, Repeat):
        return term.is_lazy or _needs_lexer(term.item)
    return isinstance(term, Look)


def _common_only(_: object, file: str) -> tuple[str, str]:
    """Lark would otherwise read any file that a request names."""
    if file != "common.lark":
        raise PatternError("imports from a module other than 'common'")
    return file, f"{(files('lark.grammars') / file).read_text()}\n{_QUOTED}\n"


def _rules(definition: str, is_hurried: bool) -> tuple[Rules, dict[str, Backtracker]]:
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
    read = {str(t.name): _terminal(t.name, t.pattern.to_regexp(), is_hurried) for t in terminals}
    automata = {name: automaton for name, (automaton, _) in read.items()}
    lexed = {name: backtracker for name, (_, backtracker) in read.items() if backtracker}
    known = {*automata, *(head for head, _ in productions)}
    if missing := {"start", *(symbol for _, body in productions for symbol in body)} - known:
        raise PatternError(f"does not define {min(missing)}")
    return Rules("start", productions, automata, list(map(str, ignored))), lexed
