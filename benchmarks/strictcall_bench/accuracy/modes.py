"""The ways to ask for a call."""

from __future__ import annotations

import json
from collections.abc import Iterator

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
    system = [messages.pop(0).text] if messages[0].role == "system" else []
    yield {"role": "system", "content": "\n\n".join([*system, _REACT_PROMPT.format(tools=tools)])}
    for message in messages:
        if message.role == "tool":
            yield {"role": "user", "content": f"Observation: {message.text}"}
        else:
            actions = (
                f"\nAction: {c.name}\nAction Input: {c.arguments}" for c in message.tool_calls
            )
            yield {"role": message.role, "content": (message.text + "".join(actions)).strip()}
