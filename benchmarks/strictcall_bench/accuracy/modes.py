"""The ways to ask for a call, and to read the answer."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from strictcall.protocols.openai_chat.messages import ChatMessage, to_messages
from strictcall.protocols.wire import as_text
from strictcall_bench.accuracy.cases import Case, Json
from strictcall_bench.accuracy.scoring import Call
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
_ACTION = re.compile(
    r"^\W*Action\W*:[\s*`]*([^\n*`]*?)[\s*`]*\n\W*Action Input\W*?:(?:[\s*]|```\w*)*", re.MULTILINE
)
_TRIED_ACTION = re.compile(r"^\W*Action\W*:(?![\s*]*(?:None|N/A)\b)", re.MULTILINE)
# What a server leaves in the text when its parser gives up on a call.
_MARKUP = re.compile(
    r"<[^<>\s]{0,20}(?:tool.?call|function[=_]|invoke )|\[TOOL_CALLS\]|<\|python_tag\|>"
    r'|\{\s*"name"\s*:\s*"[^"\n]{1,200}"\s*,\s*"(?:arguments|parameters)"'
)


def request_for(case: Case, mode: Mode, is_strictcall: bool) -> Json:
    if mode is Mode.REACT:
        return {"messages": list(_react_messages(case)), "stop": ["Observation:"]}
    strict = {"strict": True} if mode is Mode.STRICT else {}
    tools = [{"type": "function", "function": t.model_dump() | strict} for t in case.tools]
    request: Json = {"messages": case.messages} | ({"tools": tools} if tools else {})
    return request | ({"constrain": False} if is_strictcall and not strict else {})


def _react_messages(case: Case) -> Iterator[Json]:
    tools = "\n".join(
        f"{tool.name}: {tool.description} {json.dumps(tool.parameters, ensure_ascii=False)}"
        for tool in case.tools
    )
    messages = to_messages([ChatMessage.model_validate(message) for message in case.messages])
    system = [messages.pop(0).content] if messages[0].role == "system" else []
    yield {"role": "system", "content": "\n\n".join([*system, _REACT_PROMPT.format(tools=tools)])}
    for message in messages:
        if message.role == "tool":
            yield {"role": "user", "content": f"Observation: {message.content}"}
        else:
            actions = (
                f"\nAction: {c.name}\nAction Input: {c.arguments}" for c in message.tool_calls
            )
            yield {"role": message.role, "content": (message.content + "".join(actions)).strip()}


def text_of(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def calls_in(message: Json, mode: Mode) -> tuple[list[Call], bool]:
    """A reply's calls, and whether its text holds one that could not be read."""
    text = text_of(message).rpartition("</think>")[2]  # some servers leave reasoning in it
    if mode is not Mode.REACT:
        functions = [call["function"] for call in message.get("tool_calls") or ()]
        calls = [
            Call(name=f["name"], arguments=as_text(f.get("arguments")) or "{}") for f in functions
        ]
        return calls, bool(_MARKUP.search(text))
    calls = []
    for action in _ACTION.finditer(text):
        if not _TRIED_ACTION.search(action[0]):
            continue
        try:
            _, end = json.JSONDecoder().raw_decode(text, action.end())
        except (ValueError, RecursionError):
            continue
        calls.append(Call(name=action[1], arguments=text[action.end() : end]))
    return calls, len(calls) < len(_TRIED_ACTION.findall(text))
