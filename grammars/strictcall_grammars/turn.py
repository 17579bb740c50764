"""What one reply may hold, and the grammar of its constrained parts."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from strictcall_grammars.formats import Format
from strictcall_grammars.schema import Schema
from strictcall_grammars.schema.ebnf import Rules, fixed_string, quote
from strictcall_grammars.schema.nodes import Array, Choice, Object, Value


class Reasoning(StrEnum):
    OFF = "off"
    OPTIONAL = "optional"  # the model may open a block with its first token
    OPEN = "open"  # the prompt has opened one


@dataclass(frozen=True)
class Turn:
    """Plain data, so that it can key a cache and cross to another process."""

    format: Format
    tools: tuple[tuple[str, Schema], ...] = ()  # the callable ones, by name
    required: bool = False
    parallel: bool = True
    answer: Schema | None = None  # of a reply that is not a call
    knows_tools: bool = True  # if not, the call markers are ordinary text
    has_declined: bool = False  # the model just wrote an empty list of calls, and would again

    def layout(self) -> Layout:
        tools = {name: schema.value for name, schema in self.tools}
        answer = self.answer.value if self.answer and not self.required else None
        return Layout(
            self.format,
            tools,
            self.required,
            self.parallel,
            answer,
            self.knows_tools,
            self.has_declined,
        )


@dataclass(frozen=True, eq=False)
class Layout:
    """A turn with its schemas in normal form."""

    format: Format
    tools: dict[str, Value]
    required: bool = False
    parallel: bool = True
    answer: Value | None = None
    knows_tools: bool = True
    has_declined: bool = False

    @property
    def allows_prose(self) -> bool:
        return not self.required and self.answer is None

    def block(self) -> Value:
        """The JSON between a block's markers."""
        family = self.format
        keys = frozenset((family.name_key, family.arguments_key))
        calls = tuple(
            Object(
                {family.name_key: Value((Choice((name,)),), 0), family.arguments_key: arguments},
                keys,
                depth=arguments.depth + 1,
            )
            for name, arguments in self.tools.items()
        )
        call = Value(calls, min((node.depth for node in calls), default=0))
        if not family.listed:
            return call
        most = None if self.parallel else 1
        listed = Array((((call, ()),),), int(self.required), most, depth=call.depth + 1)
        return Value((listed,), listed.depth)

    def ebnf(self) -> str:
        """Where prose is allowed, this matches one block; elsewhere, all that follows reasoning."""
        rules, choices = Rules(), []
        if self.tools:
            block = self._block_rule(rules)
            repeats = self.parallel and not self.allows_prose
            choices.append(f"{block} (ws {block})*" if repeats else block)
        if self.answer is not None:
            choices.append(rules.value(self.answer))
        return rules.text(f"ws ({' | '.join(choices)}) ws" if choices else '""')

    def _block_rule(self, rules: Rules) -> str:
        family = self.format
        arguments_key = rules.rule(f'ws "," ws ({fixed_string(family.arguments_key)}) ws ":" ws')
        tool = rules.rule(
            " | ".join(
                f"({fixed_string(name)}) {arguments_key} {rules.value(arguments)}"
                for name, arguments in self.tools.items()
            )
        )
        call = f'"{{" ws ({fixed_string(family.name_key)}) ws ":" ws {tool} ws "}}"'
        body = rules.sequence("[", [call], "]") if family.listed else call
        return rules.rule(f"{quote(family.opener)} ws {body} ws {quote(family.closer)}")
