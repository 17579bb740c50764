"""Reshapes a conversation's messages, so that a chat template drops none of their text."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from strictcall.conversation import Message, ToolCall
from strictcall.errors import RequestError
from strictcall.model.prompt.hiding import Hide
from strictcall.model.prompt.images import hidden_content
from strictcall.model.samples import Fields, as_text
from strictcall.model.template import Template
from strictcall_grammars.formats import Format

_NO_RESULT = "The conversation holds no result for this call."


def fitted(
    messages: Sequence[Message], system: str, template: Template, hide: Hide
) -> list[Fields]:
    """`system` is ours, and joins the first system message. `hide` is for users' text."""
    history = [
        Message(
            message.role,
            hidden_content(message.content, hide),
            calls,
            reasoning=message.reasoning and hide(message.reasoning),
            tool_call_id=answered_id,
        )
        for message, calls, answered_id in _paired(messages, template.format)
        if message.role != "assistant" or message.content or message.tool_calls
    ]
    first = next((n for n, message in enumerate(history) if message.role != "system"), len(history))
    systems, history = history[:first], history[first:]
    if not template.writes_calls:
        history = list(_with_calls_as_text(history, template, hide))
    if not template.keeps_later_system:
        systems = [Message("system", _joined(m.text for m in systems))] if systems else []
        history = _without_system(history)
    if system:
        systems[:1] = [Message("system", _joined([*(m.text for m in systems[:1]), system]))]
    if not template.keeps_text_beside_calls:
        history = list(_text_apart(history, template.format))
    if not template.keeps_parallel_calls:
        history = list(_one_call_each(history))
    is_greeting = history and history[0].role != "user" and not template.keeps_greeting
    if is_greeting or (template.needs_user and not any(m.role == "user" for m in history)):
        history.insert(0, Message("user"))
    if systems and not template.keeps_system:
        opening = [history.pop(0)] if history and history[0].role == "user" else []
        systems, history = (
            [],
            [Message("user", _joined(m.text for m in systems + opening)), *history],
        )
    if template.needs_alternation:
        history = _alternating(history, "" if template.takes_empty_answer else " ")
    return [_fields(message, template, hide) for message in systems + history]


def _joined(texts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, texts))


def _paired(
    messages: Sequence[Message], tool_format: Format
) -> Iterator[tuple[Message, list[ToolCall], str | None]]:
    """Puts results right after their calls and in their order. With each message come its calls
    and the id that it answers, under the ids that the model knows."""
    # Some clients reuse an id. It then stands for its newest message's calls, in order.
    places: dict[str | None, list[tuple[int, int]]] = {}
    ids: dict[tuple[int, int], str] = {}
    placed = []
    for index, message in enumerate(messages):
        place = (index, -1)
        if message.role == "tool":
            if not (calls := places.get(message.tool_call_id)):
                reason = f"answers '{message.tool_call_id}', which is no earlier tool call's id"
                raise RequestError(f"messages[{index}] {reason}", f"messages[{index}].tool_call_id")
            place = calls.pop(0) if len(calls) > 1 else calls[0]
        for call in message.tool_calls:
            places[call.id] = []
        renamed = []
        for position, call in enumerate(message.tool_calls):
            places[call.id].append((index, position))
            ids[index, position] = tool_format.call_id.format(index=len(ids), name=call.name)
            renamed.append(ToolCall(ids[index, position], call.name, call.arguments))
        placed.append((place, (message, renamed, ids.get(place))))
    answered = {place for place, _ in placed}
    placed += [  # templates pair results with calls by position, so none may be missing
        (place, (Message("tool", _NO_RESULT), [], call_id))
        for place, call_id in ids.items()
        if place not in answered
    ]
    return (entry for _, entry in sorted(placed, key=lambda pair: pair[0]))


def _with_calls_as_text(
    messages: list[Message], template: Template, hide: Hide
) -> Iterator[Message]:
    """Writes calls into the assistant's text, and results into a user's if they have no role."""
    names: dict[str | None, str] = {}
    tool_format, wording = template.format, template.format.tool_prompt
    for is_result, group in groupby(messages, lambda message: message.role == "tool"):
        if is_result and not template.shows_results:
            results = (
                wording.result.format(name=names[m.tool_call_id], content=m.text) for m in group
            )
            yield Message("user", "\n".join([*results, wording.after_results]))
            continue
        for message in group:
            names |= {call.id: hide(call.name) for call in message.tool_calls}
            calls = [
                (names[c.id], as_text(hide(_arguments(c, template), True)))
                for c in message.tool_calls
            ]
            written = tool_format.write(calls) if calls else ""
            yield replace(message, content=message.text + written, tool_calls=())


def _without_system(messages: list[Message]) -> list[Message]:
    """A later system message stays in its place, so that the prompt before it stays cached."""
    kept: list[Message] = []
    for message in messages:
        if message.role != "system":
            kept.append(message)
        elif kept[-1].role == "assistant":
            kept.append(Message("user", f"System: {message.text}"))
        else:
            # After a new user turn, templates would drop the reasoning that came before it.
            content = _joined([kept[-1].text, f"System: {message.text}"])
            kept[-1] = replace(kept[-1], content=content)
    return kept


def _text_apart(messages: list[Message], tool_format: Format) -> Iterator[Message]:
    answers = (n for n, m in enumerate(messages) if m.role == "assistant" and not m.tool_calls)
    last_answer = max(answers, default=-1)
    for index, message in enumerate(messages):
        if not (message.tool_calls and message.text.strip()):
            yield replace(message, content="") if message.tool_calls else message
        elif tool_format.preamble and index > last_answer:
            # A message of its own would be a final answer, which erases the loop's reasoning.
            reasoning = _joined([message.reasoning, message.text])
            yield replace(message, content="", reasoning=reasoning)
        else:
            yield from (Message("assistant", message.text), replace(message, content=""))


def _one_call_each(messages: list[Message]) -> Iterator[Message]:
    """Each call is followed by its result."""
    results: dict[str | None, list[Message]] = {}
    for message in messages:
        results.setdefault(message.tool_call_id, []).append(message)
    for message in messages:
        if not message.tool_calls and message.role != "tool":
            yield message
        for index, call in enumerate(message.tool_calls):
            yield replace(Message("assistant") if index else message, tool_calls=[call])
            yield from results.get(call.id, ())


def _alternating(messages: list[Message], filler: str) -> list[Message]:
    """User and assistant take turns, apart from calls and results."""
    kept: list[Message] = []
    last = -1  # the newest message that counts
    for message in messages:
        if message.role in ("user", "assistant") and not message.tool_calls:
            if last >= 0 and kept[last].role == message.role:
                if last == len(kept) - 1:
                    kept[last] = replace(message, content=_joined([kept[last].text, message.text]))
                    continue
                if message.role == "user":
                    kept.append(Message("assistant", filler))
                else:
                    kept.insert(last + 1, Message("user"))
            last = len(kept)
        kept.append(message)
    return kept


def _arguments(call: ToolCall, template: Template) -> Any:
    """Arguments in the history are never refused."""
    try:
        arguments = json.loads(call.arguments or "{}")
    except (ValueError, RecursionError):
        arguments = call.arguments
    fits = isinstance(arguments, dict) or template.takes_any_arguments
    return arguments if fits else {"arguments": call.arguments}


def _fields(message: Message, template: Template, hide: Hide) -> Fields:
    fields: Fields = {"role": message.role, "content": message.text}
    if message.reasoning:
        fields |= dict.fromkeys(["reasoning_content", "thinking"], message.reasoning)
    if message.tool_call_id:
        fields["tool_call_id"] = hide(message.tool_call_id)
    for call in message.tool_calls:
        arguments = hide(_arguments(call, template), True)
        function = {"name": hide(call.name), "arguments": template.arguments.shaped(arguments)}
        entry = {"id": hide(call.id), "type": "function", "function": function}
        fields.setdefault("tool_calls", []).append(entry)
    return fields
