"""Lowers the normal form to xgrammar's EBNF.

The grammar holds what is context-free: JSON's syntax, UTF-8, types, keys and fixed strings. It
admits more than the schema does, and the guard removes the rest.
"""

from __future__ import annotations

import json
from collections import defaultdict, deque
from collections.abc import Iterable

from strictcall_grammars.schema.nodes import (
    Array,
    Choice,
    Node,
    Number,
    String,
    Value,
    Word,
)
from strictcall_grammars.schema.spelling import spellings

# A rule's compile time grows with the square of its size: 5,000 keys take 24 s. A larger one is
# replaced by plain JSON, and the guard alone holds its keys and values.
_MAX_RULE_CHARS = 4000
# Likewise for the deepest values of a grammar, which bounds its compile time whatever the schemas.
_MAX_GRAMMAR_CHARS = 100_000

# `text` is right-recursive: xgrammar masks that shape in microseconds, and `char*` in milliseconds.
# For the same reason, an escape goes on into `text`, and does not return to it.
_COMMON = r"""
ws ::= [ \t\r\n]*
string ::= "\"" text
text ::= "\"" | [ !#-\[\]-\ud7ff\ue000-\U0010ffff] text | "\\" escape
escape ::= ["\\/bfnrt] text | "u" ([0-9a-cA-CeEfF] hex3 | [dD] [0-7] hex2 | pair)
pair ::= [dD] [89abAB] [0-9a-fA-F] [0-9a-fA-F] "\\u" [dD] [c-fC-F] hex2
hex3 ::= [0-9a-fA-F] hex2
hex2 ::= [0-9a-fA-F] [0-9a-fA-F] text
integer ::= "-"? ("0" | [1-9] [0-9]*) ("." "0"+)?
number ::= "-"? ("0" | [1-9] [0-9]*) ("." [0-9]+)? ([eE] [+\-]? [0-9]+)?
any ::= string | number | "true" | "false" | "null" | array | "{" ws (member ("," ws member)*)? "}"
array ::= "[" ws (any ws ("," ws any ws)*)? "]"
member ::= string ws ":" ws any ws
"""


def quote(text: str) -> str:
    """An EBNF terminal, whose escapes are a superset of JSON's."""
    return json.dumps(text, ensure_ascii=False)


def fixed_string(*values: str) -> str:
    return " | ".join(quote(form) for value in values for form in spellings(value))


class Rules:
    """A grammar under construction. Rules with the same body are shared."""

    def __init__(self) -> None:
        self._bodies: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._values: dict[Value, str] = {}
        self._queue: deque[tuple[str, Value]] = deque()
        self._size = 0

    def rule(self, body: str) -> str:
        if body not in self._names:
            name = self._names[body] = f"r{len(self._names)}"
            self._bodies[name] = body
            self._size += len(body)
        return self._names[body]

    def value(self, value: Value) -> str:
        """The name of a rule for `value`."""
        if value not in self._values:
            if any(node.depth for node in value.options):
                # Named now and written later, since a container may hold itself.
                self._values[value] = f"v{len(self._values)}"
                self._queue.append((self._values[value], value))
            else:
                self._values[value] = self.rule(self._union(value))
        return self._values[value]

    def text(self, root: str) -> str:
        while self._queue:
            name, value = self._queue.popleft()
            self._bodies[name] = self._union(value)
            self._size += len(self._bodies[name])
        rules = (f"{name} ::= {body}\n" for name, body in self._bodies.items())
        return f"root ::= {root}{_COMMON}{''.join(rules)}"

    def _union(self, value: Value) -> str:
        if self._size > _MAX_GRAMMAR_CHARS:
            return "any"
        body = " | ".join(dict.fromkeys(map(self._node, value.options)))
        return body if len(body) <= _MAX_RULE_CHARS else "any"

    def _node(self, node: Node) -> str:
        if isinstance(node, Word):
            return quote(node.text.decode())
        if isinstance(node, Number):
            return "number" if node.real else "integer"
        if isinstance(node, String):
            return "string"
        if isinstance(node, Choice):
            is_short = sum(map(len, node.values)) <= _MAX_RULE_CHARS
            body = fixed_string(*node.values) if is_short else ""
            return body if 0 < len(body) <= _MAX_RULE_CHARS else "string"
        if isinstance(node, Array):
            items = [self.value(value) for value in node.values() if value.is_possible]
            return self._sequence("[", items, "]")
        keys: dict[str, dict[str, None]] = defaultdict(dict)
        for slot, value in node.members():
            if value.is_possible:
                key = fixed_string(slot) if isinstance(slot, str) else "string"
                keys[self.value(value)][key] = None
        members = [f'({" | ".join(names)}) ws ":" ws {rule}' for rule, names in keys.items()]
        return self._sequence("{", members, "}")

    def _sequence(self, opener: str, elements: Iterable[str], closer: str) -> str:
        """Any number of `elements`, in any order, between brackets."""
        body = " | ".join(dict.fromkeys(elements))
        if not body:
            return f'"{opener}" ws "{closer}"'
        if len(body) > _MAX_RULE_CHARS:
            return "any"
        element = self.rule(body)
        return f'"{opener}" ws ({element} ws ("," ws {element} ws)*)? "{closer}"'
