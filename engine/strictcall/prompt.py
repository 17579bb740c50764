"""A conversation as the token ids that the model was trained to see."""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from jinja2 import TemplateError

from strictcall.conversation import Conversation, Message, Tool, ToolCall
from strictcall.errors import RequestError
from strictcall.model import Model
from strictcall_grammars.formats.format import Format, ToolPrompt
from strictcall_grammars.turn import Reasoning

_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    reasoning: Reasoning
    question: str  # the newest user message and what follows it, for drafts to copy from


def well_formed(text: str) -> str:
    """Clients that cut text inside an emoji send half a surrogate pair."""
    return _SURROGATE.sub("\ufffd", text)


class Prompter:
    """Users' text never becomes a reserved token. While the template runs, each character that
    could start one is replaced by a lone surrogate, which well-formed text never holds."""

    def __init__(self, model: Model) -> None:
        self._model = model
        starts = sorted({spelling[0] for spelling in model.vocabulary.reserved})
        self._stand_ins = {start: chr(0xD800 + index) for index, start in enumerate(starts)}
        arguments = inspect.signature(model.tokenizer.apply_chat_template).parameters
        self._reserved_options = {*arguments, *model.tokenizer.special_tokens_map, "messages"}

    def render(self, conversation: Conversation) -> str:
        """The prompt's text, for `encode`."""
        family = self._model.format
        if taken := self._reserved_options.intersection(conversation.template_options):
            raise RequestError(f"'{min(taken)}' is not a template option", "chat_template_kwargs")
        # A model that is shown tools it may not call writes their JSON as text.
        offered = () if conversation.tool_choice.mode == "none" else conversation.tools
        tools = [_definition(tool) for tool in offered]
        messages = list(_paired(conversation.messages))
        if conversation.answer_schema is not None:
            messages = _with_system(messages, _answer_instruction(conversation, bool(tools)))
        if family.tool_prompt:
            messages, tools = _in_plain_roles(messages, tools, family, family.tool_prompt), []
        try:
            text: str = self._model.tokenizer.apply_chat_template(
                self._hide([_template_message(message) for message in messages]),
                tools=self._hide(tools) or None,
                add_generation_prompt=True,
                tokenize=False,
                **self._hide(conversation.template_options),
            )
        except (TemplateError, TypeError) as error:
            raise RequestError(
                f"the chat template refused the request: {error}", "messages"
            ) from None
        return text

    def encode(self, text: str, messages: Sequence[Message]) -> Prompt:
        ids = self._model.vocabulary.encode_marked(text, self._restore)
        newest = max((i for i, message in enumerate(messages) if message.role == "user"), default=0)
        question = "\n".join(message.content for message in messages[newest:])
        return Prompt(ids, self._reasoning(text), well_formed(question))

    def _reasoning(self, text: str) -> Reasoning:
        markers = self._model.format.reasoning
        if not markers or not self._model.thinks or text.rstrip().endswith(markers[1]):
            return Reasoning.OFF
        return Reasoning.OPEN if text.rstrip().endswith(markers[0]) else Reasoning.OPTIONAL

    def _hide(self, value: Any) -> Any:
        if isinstance(value, str):
            value = well_formed(value)
            for start, stand_in in self._stand_ins.items():
                value = value.replace(start, stand_in)
            return value
        if isinstance(value, Mapping):
            return {self._hide(key): self._hide(member) for key, member in value.items()}
        return [self._hide(item) for item in value] if isinstance(value, list | tuple) else value

    def _restore(self, text: str) -> str:
        for start, stand_in in self._stand_ins.items():
            text = text.replace(stand_in, start)
        return text


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _definition(tool: Tool) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": {k: v for k, v in function.items() if v is not None}}


def _paired(messages: Sequence[Message]) -> Iterator[Message]:
    """Puts results in the order of their calls, which is all that ties them in a prompt."""
    # Some clients reuse an id. It then stands for its newest message's calls, in order.
    places: dict[str | None, list[tuple[int, int]]] = {}
    answered: set[tuple[int, int]] = set()
    for is_result, group in groupby(enumerate(messages), lambda pair: pair[1].role == "tool"):
        run = []
        for index, message in group:
            place = (index, 0)
            if is_result:
                if not (calls := places.get(message.tool_call_id)):
                    reason = f"answers '{message.tool_call_id}', which is no earlier tool call's id"
                    field = f"messages[{index}].tool_call_id"
                    raise RequestError(f"messages[{index}] {reason}", field)
                place = calls.pop(0) if len(calls) > 1 else calls[0]
                answered.add(place)
            places |= {call.id: [] for call in message.tool_calls}
            for position, call in enumerate(message.tool_calls):
                places[call.id].append((index, position))
            run.append((place, message))
        for (index, position), message in sorted(run, key=lambda pair: pair[0]):
            if position and (index, position - 1) not in answered:
                field = f"messages[{index}].tool_calls[{position - 1}]"
                raise RequestError(f"{field} has no result, though the next call has", field)
            yield message


def _with_system(messages: list[Message], text: str) -> list[Message]:
    if messages[0].role != "system":
        return [Message("system", text), *messages]
    return [Message("system", f"{messages[0].content}\n\n{text}"), *messages[1:]]


def _answer_instruction(conversation: Conversation, has_tools: bool) -> str:
    when = "Unless you call a tool, answer" if has_tools else "Answer"
    return f"{when} with JSON alone, following this schema: {_json(conversation.answer_schema)}"


def _in_plain_roles(
    messages: list[Message], tools: list[dict[str, Any]], family: Format, wording: ToolPrompt
) -> list[Message]:
    """Writes tools, calls and results into the text of system, assistant and user messages."""
    names: dict[str | None, str] = {}
    plain: list[Message] = []
    for is_result, group in groupby(messages, lambda message: message.role == "tool"):
        if is_result:
            results = (
                wording.result.format(name=names[m.tool_call_id], content=m.content) for m in group
            )
            plain.append(Message("user", "\n".join([*results, wording.after_results])))
            continue
        for message in group:
            names |= {call.id: call.name for call in message.tool_calls}
            calls = [(call.name, _arguments_text(call)) for call in message.tool_calls]
            written = family.write(calls) if calls else ""
            plain.append(replace(message, content=message.content + written, tool_calls=()))
    return _with_system(plain, wording.system.replace("{tools}", _json(tools))) if tools else plain


def _arguments(call: ToolCall) -> Any:
    """Templates expect an object. What is not JSON stays text."""
    try:
        return json.loads(call.arguments or "{}")
    except (ValueError, RecursionError):
        return call.arguments


def _arguments_text(call: ToolCall) -> str:
    arguments = _arguments(call)
    return arguments if isinstance(arguments, str) else _json(arguments)


def _template_message(message: Message) -> dict[str, Any]:
    rendered: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.reasoning:
        rendered["reasoning_content"] = message.reasoning
    if message.tool_calls:
        rendered["tool_calls"] = [
            {"type": "function", "function": {"name": call.name, "arguments": _arguments(call)}}
            for call in message.tool_calls
        ]
    return rendered
