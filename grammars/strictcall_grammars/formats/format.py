from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class ToolPrompt:
    """Wording for a family whose chat template knows nothing of tools."""

    system: str  # `{tools}` stands for their definitions
    result: str  # `{name}` and `{content}` stand for one call's tool and result
    after_results: str


@dataclass(frozen=True)
class Format:
    """A family that writes each call as a JSON object, in blocks between two markers."""

    name: str
    template_has: tuple[str, ...]
    template_lacks: tuple[str, ...]
    opener: str
    closer: str
    end_of_turn: str
    padding: str = ""  # the habitual spacing inside a block's markers, and between blocks
    listed: bool = False  # a block holds a list of calls, and an empty list means "no call"
    name_key: str = "name"
    arguments_key: str = "arguments"
    reasoning: tuple[str, str] | None = None  # two reserved tokens
    tool_prompt: ToolPrompt | None = None

    def matches(self, chat_template: str) -> bool:
        return all(text in chat_template for text in self.template_has) and not any(
            text in chat_template for text in self.template_lacks
        )

    def write(self, calls: Sequence[tuple[str, str]]) -> str:
        """Names and JSON arguments, as the model would have written them."""
        objects = [
            f'{{"{self.name_key}": "{name}", "{self.arguments_key}": {arguments}}}'
            for name, arguments in calls
        ]
        bodies = [f"[{', '.join(objects)}]"] if self.listed else objects
        return self.padding.join(
            f"{self.opener}{self.padding}{body}{self.padding}{self.closer}" for body in bodies
        )
