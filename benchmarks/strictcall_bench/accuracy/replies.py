"""Reads a completion: its calls, its words and its conflicts."""

from __future__ import annotations

import json
import re
from typing import Any

from strictcall.protocols.common.wire import as_text
from strictcall_bench.accuracy.cases import Json
from strictcall_bench.accuracy.results import Reply
from strictcall_bench.accuracy.scoring import Call
from strictcall_bench.choices import Mode

_ACTION = re.compile(
    r"^\W*Action\W*:[\s*`]*([^\n*`]*?)[\s*`]*\n\W*Action Input\W*?:(?:[\s*]|```\w*)*", re.MULTILINE
)
_TRIED_ACTION = re.compile(r"^\W*Action\W*:(?![\s*]*(?:None|N/A)\b)", re.MULTILINE)
# What a server leaves in the text when its parser gives up on a call.
_MARKUP = re.compile(
    r"<[^<>\s]{0,20}(?:tool.?call|function[=_]|invoke )|\[TOOL_CALLS\]|<\|python_tag\|>"
    r'|\{\s*"name"\s*:\s*"[^"\n]{1,200}"\s*,\s*"(?:arguments|parameters)"'
)
_JSON_CALL = re.compile(r'\{\s*"(?:name|arguments|parameters)"\s*:')


def read_reply(completion: Json, mode: Mode, seconds: float) -> Reply:
    choice, usage = completion["choices"][0], completion.get("usage") or {}
    calls, has_broken_call = calls_in(choice["message"], mode)
    return Reply(
        text=_text_of(choice["message"]),
        refusal=choice["message"].get("refusal"),
        calls=calls,
        has_broken_call=has_broken_call,
        conflicts=choice.get("conflicts") or completion.get("conflicts") or [],
        finish=choice.get("finish_reason"),
        seconds=round(seconds, 4),
        prompt_tokens=usage.get("prompt_tokens"),
        completion_tokens=usage.get("completion_tokens"),
    )


def _text_of(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def prose_of(text: str) -> str:
    """What comes before any call in a reply's text, so that no call is in the history twice."""
    text = text.rpartition("</think>")[2]
    marks = (pattern.search(text) for pattern in (_MARKUP, _JSON_CALL, _TRIED_ACTION))
    return text[: min((mark.start() for mark in marks if mark), default=None)]


def calls_in(message: Json, mode: Mode) -> tuple[list[Call], bool]:
    """A reply's calls, and whether its text holds one that could not be read."""
    text = _text_of(message).rpartition("</think>")[2]  # some servers leave reasoning in it
    if mode is Mode.REACT:
        return _actions(text)
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    if mode in (Mode.STRICT, Mode.NEAREST):  # these promise calls that need no help
        calls = [
            Call(name=f["name"], arguments=as_text(f.get("arguments")) or "{}") for f in functions
        ]
        return calls, bool(_MARKUP.search(text))
    calls = [_generous(f["name"], f.get("arguments")) for f in functions]
    found, has_broken_call = _json_calls(text)
    echoes = [(call.name, call.values()) for call in calls]
    return calls + [c for c in found if (c.name, c.values()) not in echoes], has_broken_call


def _generous(name: str, arguments: Any) -> Call:
    """Arguments may be an object in a JSON string, as for vLLM's granite4 parser."""
    text = as_text(arguments) or "{}"
    try:
        inner = json.loads(text)
    except (ValueError, RecursionError):
        inner = None
    if isinstance(inner, str) and (call := Call(name=name, arguments=inner)).values() is not None:
        return call
    return Call(name=name, arguments=text)


def _json_calls(text: str) -> tuple[list[Call], bool]:
    """Calls left in the text. vLLM's hermes parser needs no closing tag, its llama3_json none."""
    calls, rest, at = [], "", 0
    for start in _JSON_CALL.finditer(text):
        if start.start() < at:
            continue
        try:
            entry, end = json.JSONDecoder().raw_decode(text, start.start())
        except (ValueError, RecursionError):
            continue
        if isinstance(entry.get("name"), str) and entry.keys() & {"arguments", "parameters"}:
            calls.append(_generous(entry["name"], entry.get("arguments", entry.get("parameters"))))
            rest, at = rest + text[at : start.start()], end
    if not calls:
        return [], bool(_MARKUP.search(text))
    marks = _MARKUP.findall(rest + text[at:])
    openers = [mark for mark in marks if not mark.startswith("</")]
    return calls, len(openers) > len(calls) or any(mark.startswith("{") for mark in marks)


def _actions(text: str) -> tuple[list[Call], bool]:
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
