"""Damaged requests get a 4xx, and any tokens at all parse."""

import json
import os
import random
from itertools import chain, takewhile

import pytest

from strictcall_grammars.parsing import Call, Parser, Violation
from strictcall_grammars.spec import Reasoning
from tests.support.families import model_of
from tests.support.live import live
from tests.support.replies import spec_of, spell
from tests.support.served import NAME
from tests.support.tools import SAVE, WEATHER

SCALE = int(os.environ.get("EXAMPLES_SCALE", 1))
FUNCTION, SCHEMA = WEATHER["function"], WEATHER["function"]["parameters"]
USER, TEXT = {"role": "user", "content": "Hi"}, {"type": "text", "text": "a"}
SOUND = {
    "/v1/chat/completions": {
        "messages": [
            USER,
            {
                "role": "assistant",
                "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{}"}}],
            },
            {"role": "tool", "tool_call_id": "1", "content": [TEXT]},
        ],
        "tools": [WEATHER, SAVE | {"defer_loading": True}],
        "stop": ["x"],
        "max_tokens": 3,
        "stream": True,
    },
    "/v1/responses": {
        "input": [
            USER,
            {"type": "reasoning", "summary": [TEXT], "encrypted_content": "YQ=="},
            {
                "type": "function_call",
                "call_id": "1",
                "name": "f",
                "namespace": "n",
                "arguments": "{}",
            },
            {"type": "function_call_output", "call_id": "1", "output": [TEXT]},
            {"type": "tool_search_call", "call_id": "2", "arguments": {}},
            {
                "type": "tool_search_output",
                "call_id": "2",
                "execution": "client",
                "tools": [{"type": "custom", "name": "q"}],
            },
            {
                "type": "mcp_approval_request",
                "id": "3",
                "server_label": "s",
                "name": "t",
                "arguments": "{}",
            },
            {"type": "mcp_approval_response", "approval_request_id": "3", "approve": False},
            {
                "type": "mcp_call",
                "id": "4",
                "server_label": "s",
                "name": "t",
                "error": {"content": "e"},
            },
        ],
        "tools": [
            {
                "type": "namespace",
                "name": "n",
                "description": "d",
                "tools": [{"type": "function", **FUNCTION}],
            },
            {
                "type": "custom",
                "name": "p",
                "format": {"type": "grammar", "definition": 'start: "a"'},
            },
        ],
        "tool_choice": {
            "type": "allowed_tools",
            "mode": "auto",
            "tools": [{"type": "custom", "name": "p"}],
        },
        "text": {"format": {"type": "json_schema", "schema": SCHEMA}},
        "max_output_tokens": 3,
        "stream": True,
    },
    "/v1/messages": {
        "system": [TEXT],
        "messages": [
            {
                "role": "user",
                "content": [{"type": "document", "source": {"type": "content", "content": [TEXT]}}],
            },
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "signature": "YQ"},
                    {"type": "tool_use", "id": "1", "name": "f", "input": {}},
                ],
            },
            {
                "role": "user",
                "content": [
                    {
                        "type": "tool_result",
                        "tool_use_id": "1",
                        "content": [{"type": "tool_reference", "tool_name": "f"}],
                    }
                ],
            },
        ],
        "tools": [
            {
                "name": "f",
                "input_schema": SCHEMA,
                "input_examples": [{}],
                "eager_input_streaming": True,
            }
        ],
        "tool_choice": {"type": "tool", "name": "f"},
        "thinking": {"type": "enabled", "budget_tokens": 1},
        "max_tokens": 3,
    },
    f"/v1beta/models/{NAME}:generateContent": {
        "contents": [
            {"parts": [{"text": "Hi"}]},
            {
                "role": "model",
                "parts": [{"functionCall": {"name": "f", "args": {}}, "thoughtSignature": "YQ"}],
            },
            {
                "parts": [
                    {
                        "functionResponse": {
                            "name": "f",
                            "response": {"output": 1},
                            "parts": [{"inlineData": {}}],
                        }
                    }
                ]
            },
        ],
        "tools": [
            {
                "functionDeclarations": [
                    {
                        "name": "f",
                        "parameters": {
                            "type": "OBJECT",
                            "properties": {
                                "a": {"type": "INTEGER", "enum": ["1"], "nullable": True}
                            },
                        },
                    }
                ]
            }
        ],
        "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["f"]}},
        "generationConfig": {
            "maxOutputTokens": 3,
            "responseSchema": {"type": "ARRAY", "minItems": "1"},
        },
    },
}
ODD = [
    None,
    True,
    -1,
    1e308,
    2**70,
    "",
    "\ud800",
    "\0",
    "<|im_end|>",
    [],
    [[]],
    [None],
    {},
    {"type": []},
    {"type": {}},
]


def damaged(value, draw):
    if not (isinstance(value, dict | list) and value) or draw.random() < 0.1:
        return draw.choice(ODD)
    copy = value.copy()
    key = draw.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if draw.random() < 0.1:
        del copy[key]
    else:
        copy[key] = damaged(copy[key], draw)
    return copy


@pytest.mark.parametrize("path", SOUND)
def test_a_damaged_request_is_served_or_refused(qwen, path, caplog):
    draw, statuses = random.Random(0), set()
    with live(qwen) as server:
        assert server.http.post(path, json=SOUND[path]).status_code == 200
        for _ in range(100 * SCALE):
            server.wants('{"city": "a"}')
            body = damaged(SOUND[path], draw)
            if isinstance(
                body, dict
            ):  # with no limit, a forced call would run to the context's end
                body = body | {
                    k: v for k, v in SOUND[path].items() if k.startswith(("max_", "generation"))
                }
            response = server.http.post(path, content=json.dumps(body))
            assert "internal error" not in response.text, (body, caplog.text)
            statuses.add(response.status_code)
    assert statuses == {200, 400}


@pytest.mark.parametrize("name", ["qwen", "qwen-xml", "llama-3", "gpt-oss"])
@pytest.mark.parametrize("is_lenient", [False, True])
def test_the_parser_takes_any_tokens(name, is_lenient):
    model, draw = model_of(name), random.Random(0)
    sound = model.vocabulary.encode_marked(spell(model, ("save", {"text": 'a"\n北'})))
    spec, calls = spec_of(model, [SAVE, WEATHER], eager=frozenset(["save"])), []
    for _ in range(100 * SCALE):
        tokens = list(sound)
        for _ in range(draw.randint(0, 3)):
            at, pool = (
                draw.randrange(len(tokens)),
                draw.choice([sound, range(300), [*model.vocabulary.reserved_ids]]),
            )
            tokens[at : at + draw.randint(0, 1)] = draw.choices(pool, k=draw.randint(0, 2))
        parser = Parser(spec, model.vocabulary, draw.choice(list(Reasoning)), is_lenient)
        fed = (piece for token in tokens for piece in parser.feed(token))
        finished = (
            piece for is_cut in [draw.random() < 0.3] for piece in parser.finish(is_cut=is_cut)
        )
        for piece in takewhile(lambda piece: piece != Violation(), chain(fed, finished)):
            # Under masks, it is the validator that would refuse such a call.
            if isinstance(piece, Call) and (is_lenient or tokens == sound):
                calls.append(json.loads(piece.arguments))
    assert {"text": 'a"\n北'} in calls
