"""The ways to ask for a call."""

from __future__ import annotations

import json
from collections.abc import Iterator

from strictcall.conversation import (
    ONLY_TEXT,
    Content,
    Media,
    Message,
    content_of,
    media_note,
    parts_of,
    prefixed,
)
from strictcall.media.encoded import to_data_url
from strictcall.media.pdf import is_pdf
from strictcall_bench.accuracy.cases import Case, Json, messages_of
from strictcall_bench.accuracy.results import Settings
from strictcall_bench.choices import Mode

_REACT_PROMPT = """\
You have these tools:
{tools}

To use one, write these lines. Repeat the last two for each further call.
Thought: what you will do
Action: the tool's name
Action Input: its arguments, as one JSON object

If no tool fits, write instead:
Final Answer: your reply

For example, with a tool named add_numbers, you would answer "What is 2 plus 5?" with:
Thought: I will add the two numbers.
Action: add_numbers
Action Input: {{"first": 2, "second": 5}}"""
MEANINGS = {
    Mode.STRICT: "Calls are held to their schemas.",
    Mode.NEAREST: "As strict, but a value that stays forbidden is bent into a valid one.",
    Mode.UNCONSTRAINED: "The model is left alone, and its first reply counts.",
    Mode.RETRY: "As unconstrained, but an invalid call is sent back once with the error.",
    Mode.REACT: "The tools are described in a ReAct prompt, and calls are read from the text.",
}
_TOOL_FIELDS = ("tool_choice", "parallel_tool_calls")  # refused in a request without tools


def request_for(case: Case, mode: Mode, settings: Settings) -> Json:
    request: Json = {"model": settings.model, "temperature": 0, "max_tokens": settings.max_tokens}
    if mode is Mode.REACT:
        request |= {"messages": list(_react_messages(case)), "stop": ["Observation:"]}
    else:
        strict = {"strict": True} if mode in (Mode.STRICT, Mode.NEAREST) else {}
        tools = [{"type": "function", "function": t.model_dump() | strict} for t in case.tools]
        request |= {"messages": case.messages, "tools": tools or None}
        if settings.is_strictcall and not strict:
            request["constrain"] = False
    request |= settings.request_fields
    if mode is Mode.NEAREST:
        request["on_conflict"] = "nearest"
    if not request.get("tools"):
        request |= dict.fromkeys(_TOOL_FIELDS)
    return {name: value for name, value in request.items() if value is not None}


def _react_messages(case: Case) -> Iterator[Json]:
    tools = "\n".join(
        f"{tool.name}: {tool.description} {json.dumps(tool.parameters, ensure_ascii=False)}"
        for tool in case.tools
    )
    messages = messages_of(case)
    system = messages.pop(0) if messages[0].role == "system" else Message("system")
    yield _message("system", system.with_paragraph(_REACT_PROMPT.format(tools=tools)).content)
    for message in messages:
        if message.role == "tool":
            yield _message("user", prefixed("Observation: ", message.content))
        else:
            actions = (f"Action: {c.name}\nAction Input: {c.arguments}" for c in message.tool_calls)
            content = content_of([*parts_of(message.content), *actions])
            yield _message(message.role, content.strip() if isinstance(content, str) else content)


def _message(role: str, content: Content) -> Json:
    parts = content if isinstance(content, str) else list(map(_part, content))
    return {"role": role, "content": parts}


def _part(part: str | Media) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if not (part.data or part.url):
        return _part(media_note(part.kind, part.fault or ONLY_TEXT))
    url = part.url or to_data_url(part.data)
    if is_pdf(part.data):
        return {"type": "file", "file": {"file_data": url}}
    return {"type": "image_url", "image_url": {"url": url}}
