"""Reads tools and schemas that come without a route, as in a file, with the protocols' readers.

So whatever takes a file of tools reads it as the server would.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from pydantic.alias_generators import to_snake

from strictcall.conversation import Conversation, InputGrammar, Json, Tool, schema_of
from strictcall.errors import RequestError
from strictcall.protocols.common.structured_outputs import StructuredOutputs
from strictcall.protocols.common.wire import parsed
from strictcall.protocols.gemini.config import GenerationConfig
from strictcall.protocols.gemini.hosted import HOSTED_KINDS
from strictcall.protocols.gemini.schema import has_gemini_types
from strictcall.protocols.gemini.tools import Declaration
from strictcall.protocols.openai_chat.sampled import ResponseFormat
from strictcall.protocols.openai_chat.tools import ChatTool

DECLARATIONS = ("functionDeclarations", "function_declarations")
_ANSWER_FIELDS = ("response_schema", "response_json_schema", "response_format")  # Gemini's


@dataclass(frozen=True)
class Definition:
    """A tool or an answer's schema. One with a `fault` has only its name, or else its place."""

    name: str
    schema: Any = None
    is_tool: bool = True
    description: str | None = None
    fault: str | None = None
    grammar: InputGrammar | None = None  # which is enforced in place of the schema
    has_fixed_schema: bool = False  # it comes with the tool's type, and the user can't change it
    unknown_type: str | None = None  # of a function that a request would have to call "function"


def read_tools(entries: list[Any], at: str, is_gemini: bool = False) -> Iterator[Definition]:
    """Each entry may have another protocol's shape, and a bad one does not hide the rest."""
    for index, entry in enumerate(entries):
        place = f"{at}[{index}]"
        if not isinstance(entry, dict):
            yield Definition(place, fault="it is not an object")
        elif key := next((key for key in DECLARATIONS if entry.get(key) is not None), None):
            members = entry[key] if isinstance(entry[key], list) else [entry[key]]
            yield from read_tools(members, f"{place}.{key}", is_gemini=True)
        else:
            try:
                yield from _tools(entry, place, is_gemini)
            except RequestError as error:
                yield Definition(_name(entry) or place, fault=str(error))


def read_answers(request: Json) -> Iterator[Definition]:
    """The schemas that a request of any protocol has for its answer."""
    for name, path, schema_in in _ANSWERS:
        given: Any = request
        for key in path.split("."):
            given = given.get(key) if isinstance(given, dict) else None
        if isinstance(given, dict) and given:
            try:
                if (schema := schema_in(given, path)) is not None:
                    yield Definition(name, schema, is_tool=False)
            except RequestError as error:
                yield Definition(name, is_tool=False, fault=str(error))


def _name(entry: Json) -> str | None:
    holders = entry.get("function"), entry.get("custom"), entry
    names = (holder.get("name") for holder in holders if isinstance(holder, dict))
    return next((name for name in names if isinstance(name, str)), None)


def _tools(entry: Json, at: str, is_gemini: bool) -> list[Definition]:
    kind = entry.get("type") or next((k for k in entry if to_snake(k) in HOSTED_KINDS), None)
    if kind in (None, "function", "custom") and _name(entry) is None:
        raise RequestError("it has no name")
    # Without a type or a wrapper, only its schema tells Gemini's declaration from Chat's.
    is_gemini = is_gemini or (kind is None and has_gemini_types(schema_of(entry)))
    if is_gemini and kind in (None, "function") and "custom" not in entry:
        return [_definition(parsed(Declaration, entry, at).to_tool(is_eager=False))]
    entry = entry | {"type": kind}
    if found := _of_chat(entry, at) or _of_responses(entry, at) or _of_anthropic(entry, at):
        return found
    if _name(entry) is None or schema_of(entry) is None:
        raise RequestError(f"it is of type {kind!r}, not a function")
    (function,) = _of_chat(entry | {"type": "function"}, at)
    return [replace(function, unknown_type=kind)]


def _definition(tool: Tool, has_fixed_schema: bool = False) -> Definition:
    return Definition(
        tool.name,
        tool.parameters,
        description=tool.description,
        grammar=tool.grammar,
        has_fixed_schema=has_fixed_schema,
    )


def _of_chat(entry: Json, at: str) -> list[Definition]:
    """A function or a custom tool, in the shape of any protocol or of MCP."""
    given = parsed(ChatTool, entry, at)
    tool = given.to_tool(at, is_eager=False)
    return [_definition(tool, given.type == "custom")] if tool else []


def _of_responses(entry: Json, at: str) -> list[Definition]:
    """A namespace's tools, or one that OpenAI defines."""
    # Few files get this far, so `check` starts without these two readers.
    from strictcall.protocols.openai_responses.tools import Toolbox

    found = Toolbox(is_eager=False, can_see=True).read(entry, at)
    return [
        _definition(tool, known.type not in ("function", "tool_search")) for tool, known in found
    ]


def _of_anthropic(entry: Json, at: str) -> list[Definition]:
    """A tool that Anthropic defines."""
    from strictcall.protocols.anthropic.messages import BlockReader
    from strictcall.protocols.anthropic.tools import Toolbox

    toolbox = Toolbox([], BlockReader(), is_streamed=False, has_eager_beta=False, can_see=True)
    toolbox.add(entry, at)
    return [_definition(tool, has_fixed_schema=True) for tool in toolbox.tools]


def _of_format(given: Json, at: str) -> Any:
    """Chat's reader takes the shapes of Responses and Anthropic too."""
    answer = parsed(ResponseFormat, given | {"type": given.get("type") or "json_schema"}, at)
    return answer.applied_to(Conversation([])).answer_schema


def _of_outputs(given: Json, at: str) -> Any:
    return parsed(StructuredOutputs, given, at).applied_to(Conversation([])).answer_schema


def _of_config(given: Json, at: str) -> Any:
    fields = {key: value for key, value in given.items() if to_snake(key) in _ANSWER_FIELDS}
    return parsed(GenerationConfig, fields, at).answer_schema()


# What a report calls the schema, where a request has it, and its reader.
_ANSWERS = (
    ("response_format", "response_format", _of_format),
    ("response_format", "text.format", _of_format),
    ("response_format", "output_format", _of_format),
    ("response_format", "output_config.format", _of_format),
    ("structured_outputs", "structured_outputs", _of_outputs),
    ("responseSchema", "generationConfig", _of_config),
    ("responseSchema", "generation_config", _of_config),
)
