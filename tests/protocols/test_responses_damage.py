"""Whichever value of a request is damaged, it is refused or can be rendered, stored and listed."""

import json
from copy import deepcopy

import pytest

from strictcall import Message
from strictcall.conversation import Usage
from strictcall.errors import RequestError
from strictcall.events import Compacted, Finish
from strictcall.protocols.base import HttpRequest, ServerInfo
from strictcall.protocols.openai_responses import compaction
from strictcall.protocols.openai_responses.protocol import ResponsesProtocol
from strictcall.server.storage import Storage
from tests.support.responses import assistant, user

PING = {"type": "function", "name": "ping"}
FORMAT = {"format": {"type": "json_schema", "json_schema": {"name": "a", "schema": {}}}}
SKILL = {"name": "a", "description": "b", "path": "c"}
CHUNK = {"stdout": "a", "outcome": {"type": "exit", "exit_code": 1}}
ITEMS = [
    {"type": "message", "id": "1", "status": "incomplete"}
    | assistant([{"type": "output_text", "text": "a"}]),
    assistant("", tool_calls=[{"id": "1", "function": {"name": "f", "arguments": "{}"}}]),
    {
        "type": "reasoning",
        "summary": [{"type": "summary_text", "text": "a"}],
        "status": "completed",
    },
    {"type": "function_call_output", "id": "1", "name": "f", "output": [{"type": "input_image"}]},
    {
        "type": "shell_call",
        "action": {"commands": ["cat /skills/a/b"]},
        "environment": {"type": ""},
    },
    {"type": "shell_call_output", "call_id": "1", "output": [CHUNK]},
    {"type": "apply_patch_call", "id": "1", "operation": {"type": "delete_file", "path": "a"}},
    {"type": "apply_patch_call_output", "status": "failed", "output": "a"},
    {"type": "file_search_call", "id": "1", "queries": ["a"], "results": [{"text": "a"}]},
    {"type": "current_time_reminder", "current_time": "now"},
    {"type": "compaction", "encrypted_content": compaction.encoded([], [Message("user", "a")], [])},
    {
        "type": "configuration_update",
        "reasoning": {"effort": "low"},
        "text": FORMAT,
        "tools": {"replace": [{"reference": PING}], "add": [PING], "remove": [PING]},
    },
]
FIELDS = [
    {"tools": [{"type": "shell", "environment": {"type": "local", "skills": [SKILL]}}]},
    {"tools": [{"type": "function", "function": {"name": "f", "parameters": {}, "strict": True}}]},
    {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [PING]}}},
    {"text": FORMAT, "reasoning": {"summary": "auto", "effort": "max"}},
    {"context_management": [{"type": "compaction", "compact_threshold": 1}]},
    *({"input": [user("Hi"), item]} for item in ITEMS),
]
DAMAGE = [None, True, -1, 0.5, "", "x", "\ud800", [], [None], [[]], {}, {"type": []}]


def paths(value, above=()):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield (*above, key)
        yield from paths(value[key], (*above, key))


def damaged(body):
    for *above, last in paths(body):
        for value in DAMAGE:
            holder = copy = deepcopy(body)
            for key in above:
                holder = holder[key]
            holder[last] = value
            yield copy


def serve(protocol, body):
    def request(**query):
        path_params = {"response_id": query.pop("id", "")}
        return HttpRequest(owner="", path_params=path_params, query=query, headers={}, body=body)

    try:
        translated, renderer = protocol.responses(request())
    except RequestError:
        return "refused"
    for event in (Compacted(translated.conversation.messages), Finish("stop", Usage(1))):
        json.dumps(list(renderer.feed(0, event)))
    response_id = renderer.whole()["id"]
    protocol.stored_response(request(id=response_id, stream="true"))
    protocol.input_items(request(id=response_id))
    return "served"


@pytest.mark.parametrize("body", FIELDS, ids=lambda body: json.dumps(body)[:70])
def test_damage_is_never_the_servers_error(body):
    shelf = Storage().shelf("responses", 1 << 20, 60)
    info = ServerInfo(names=["m"], aliases=[], context_length=99, max_body_bytes=99, shelf=shelf)
    protocol = ResponsesProtocol(info)
    assert serve(protocol, body) == "served"
    assert {serve(protocol, one) for one in damaged(body)} == {"served", "refused"}
