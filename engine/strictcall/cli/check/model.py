"""`strictcall check --model`: how a model will be served, from all its files but the weights."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from textwrap import indent

from strictcall.cli.terminal import plain
from strictcall.conversation import Conversation, Message, Tool
from strictcall.model.files import Model, load_model
from strictcall.model.loading import Loading
from strictcall.model.prompt import Prompter
from strictcall.model.recognition import Origin
from strictcall.model.template import Template

_CITY = {"city": {"type": "string", "description": "The city's name"}}
_TOOL = Tool("get_weather", "Tells the weather", {"type": "object", "properties": _CITY})
_QUESTION = Message("user", "What is the weather in Paris?")


@dataclass(frozen=True)
class ModelReport:
    ok: bool
    format: str
    origin: str
    reason: str
    reasons: bool
    stops: list[str]
    supplied: list[str]
    prompt: str
    call: str

    def as_json(self) -> str:
        return json.dumps(asdict(self), indent=2)

    def as_text(self) -> str:
        sections = {
            "Supplied by strictcall": "\n".join(self.supplied) or "nothing",
            "A prompt": self.prompt,
            "A call": self.call,
        }
        lines = [
            f"Format: {self.format}, because {self.reason}.",
            f"Reasoning: {'possible' if self.reasons else 'none'}",
            f"A reply ends at: {' '.join(self.stops)}",
            *(f"\n{title}:\n{indent(text, '    ')}" for title, text in sections.items()),
        ]
        return plain("\n".join(lines))


def check_model(
    name: str, tool_format: str | None, chat_template: Path | None, trust_remote_code: bool
) -> ModelReport:
    """Raises `StartupError`, or `RequestError` if the template refuses a first turn."""
    loading = Loading(trust_remote_code=trust_remote_code)
    model = load_model(name, tool_format, chat_template, loading, needs_weights=False)
    conversation, prompter = Conversation([_QUESTION], [_TOOL]), Prompter(model)
    prompt = prompter.encode(prompter.render(conversation), conversation)
    origin = model.template.origin
    return ModelReport(
        ok=origin is not Origin.NONE,
        format=model.format.name,
        origin=origin.name.lower(),
        reason=origin.value,
        reasons=prompter.can_reason,
        stops=[_text(model, [token]) for token in sorted(model.vocabulary.stop_ids)],
        supplied=list(_supplied(model.template)),
        prompt=_text(model, prompt.ids),
        call=model.format.write([(_TOOL.name, '{"city": "Paris"}')]),
    )


def _text(model: Model, tokens: list[int]) -> str:
    return model.vocabulary.spell(tokens).decode(errors="replace")


def _supplied(template: Template) -> Iterator[str]:
    """What the template lacks, or must be handed in a shape of its own."""
    lacks = {
        "the tool prompt": not template.shows_tools,
        "an example of a call": template.shows_tools and not template.teaches_format,
        "a schema that the template would shorten, in its tool's description": (
            template.shows_tools and not template.shows_schemas
        ),
        "earlier calls, in the assistant's text": not template.writes_calls,
        "results, in a user's message": not template.shows_results,
        "a message for each of several calls": not template.keeps_parallel_calls,
        "a message for the text beside calls": not template.keeps_text_beside_calls,
        "the system message, in the first user's message": not template.keeps_system,
        "later system messages, in the message before them": not template.keeps_later_system,
        "empty messages, so that roles alternate": template.needs_alternation,
    }
    yield from (text for text, is_lacking in lacks.items() if is_lacking)
    yield from dict.fromkeys(trait.value for trait in template.traits)
