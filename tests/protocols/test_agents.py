"""Requests in the shapes that Codex, Claude Code and Gemini CLI send."""

import json
from itertools import pairwise
from urllib.parse import unquote

import pytest

from tests.support.tools import STRING

SCHEMA = {
    "type": "object",
    "properties": {"cmd": STRING},
    "required": ["cmd"],
    "additionalProperties": False,
}
LINES = {
    "type": "grammar",
    "syntax": "lark",
    "definition": 'start: "+" /(.*)/ LF\n%import common.LF',
}
GEMINI = "/v1beta/models/gemini-pro:streamGenerateContent?alt=sse"
PIXEL = "aGk="


@pytest.fixture(params=["server", "plain_server"])
def any_server(request):
    return request.getfixturevalue(request.param)


def stream(server, path, body):
    response = server.http.post(path, json=body)
    assert response.status_code == 200, response.text
    lines = response.text.splitlines()
    omitted = unquote(response.headers.get("x-strictcall-omitted", "")).split(", ")
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")], set(omitted)


def said(role, *texts):
    return {
        "type": "message",
        "role": role,
        "content": [{"type": "input_text", "text": t} for t in texts],
    }


def assert_each_prompt_extends_the_last(server, count):
    prompts = [job.prompt.ids for job in server.backend.jobs[-count:]]
    for before, after in pairwise(prompts):
        assert after[: len(before)] == before


def test_codex(any_server):
    spaces = [
        {
            "type": "namespace",
            "name": "functions",
            "description": "",
            "tools": [{"type": "custom", "name": "patch", "format": LINES}],
        },
        {
            "type": "namespace",
            "name": "team",
            "description": "Helpers.",
            "tools": [{"type": "function", "name": "spawn", "strict": False, "parameters": SCHEMA}],
        },
    ]
    body = {
        "model": "gpt-x",
        "input": [
            {"type": "additional_tools", "role": "developer", "tools": spaces},
            said("developer", "You are an agent."),
            said("developer", "Skills.", "Permissions."),
            said("user", "<environment_context/>"),
            said("user", "List the files."),
        ],
        "tools": [{"type": "web_search", "external_web_access": False}],
        "parallel_tool_calls": False,
        "reasoning": {"effort": "low", "summary": "auto"},
        "include": ["reasoning.encrypted_content"],
        "text": {"verbosity": "low"},
        "client_metadata": {"turn_id": "1"},
        "prompt_cache_key": "k",
        "store": False,
        "stream": True,
    }
    any_server.wants(("team.spawn", {"cmd": "ls"}), ("patch", {"input": "+a\n"}), "Done.")
    items = []
    for _ in range(3):
        events, omitted = stream(any_server, "/v1/responses", body)
        items.append(item := events[-1]["response"]["output"][-1])
        image = {"type": "input_image", "image_url": f"data:image/png;base64,{PIXEL}"}
        body["input"] += [
            item,
            {"type": f"{item['type']}_output", "call_id": item.get("call_id"), "output": [image]},
        ]
    assert [(i["type"], i.get("namespace"), i.get("name")) for i in items] == [
        ("function_call", "team", "spawn"),
        ("custom_tool_call", "functions", "patch"),
        ("message", None, None),
    ]
    lacks = set() if any_server.engine.can_reason else {"reasoning"}
    unseen = {"input[6].output[0]", "input[8].output[0]"}
    assert omitted == {"web_search", "verbosity"} | lacks | unseen
    assert all(
        t in any_server.prompt()
        for t in ("You are an agent.", "Permissions.", "Helpers.", "[input_image left out")
    )
    assert_each_prompt_extends_the_last(any_server, 3)


def test_claude_code(any_server):
    def text(words):
        return {"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}

    body = {
        "model": "claude-x",
        "messages": [
            {"role": "user", "content": [text("<system-reminder/>"), text("List the files.")]},
            {
                "role": "system",
                "content": [text("# Environment")],
                "output_config": {"effort": "low"},
            },
        ],
        "tools": [
            {"name": "Bash", "input_schema": SCHEMA},
            {"name": "ToolSearch", "input_schema": SCHEMA},
            {"name": "Later", "input_schema": SCHEMA, "defer_loading": True},
            {"type": "web_search_20250305", "name": "web_search"},
        ],
        "metadata": {"user_id": "u"},
        "max_tokens": 128000,
        "thinking": {"type": "adaptive", "display": "omitted"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "output_config": {"effort": "medium"},
        "stream": True,
    }
    screenshot = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": PIXEL},
    }
    steps = [
        ("Bash", screenshot),
        ("Bash", text("a.txt")),
        ("ToolSearch", {"type": "tool_reference", "tool_name": "Later"}),
        ("Later", text("")),
    ]
    for turn, (name, content) in enumerate(steps):
        any_server.wants((name, {"cmd": "ls"}))
        body["system"] = [
            text(f"x-anthropic-billing-header: cch={turn};"),
            text("You are an agent."),
        ]
        events, omitted = stream(any_server, "/v1/messages?beta=true", body)
        (use,) = [event["content_block"] for event in events if "content_block" in event]
        assert use["name"] == name
        assert ('"Later"' in any_server.prompt()) == (name == "Later")
        body["messages"] += [
            {"role": "assistant", "content": [use | {"input": {"cmd": "ls"}}]},
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": use["id"], "content": [content]}
                ],
            },
            {"role": "system", "content": f"Reminder {turn}."},
        ]
        if turn == 2:
            assert_each_prompt_extends_the_last(any_server, 3)
    assert omitted >= {"web_search", "context_management"}
    assert all(
        words in any_server.prompt()
        for words in ("# Environment", "Reminder 2.", "[image left out")
    )
    assert "billing" not in any_server.prompt()
    assert "tool_search" not in any_server.prompt()


def test_anthropics_tools_change_in_the_middle_of_a_conversation(server):
    changes = [
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "old"}},
        {
            "type": "tool_addition",
            "tool": {
                "type": "tool_definition",
                "definition": {"name": "new", "input_schema": SCHEMA},
            },
        },
    ]
    messages = [{"role": "user", "content": "Hi"}, {"role": "system", "content": changes}]
    server.wants(dict.fromkeys(server.spell((name, {"cmd": "ls"})) for name in ("old", "new")))
    body = {"messages": messages, "tools": [{"name": "old", "input_schema": SCHEMA}]}
    body["on_conflict"] = "nearest"
    assert server.http.post("/v1/messages", json=body).json()["content"][0]["name"] == "new"


def test_a_tools_screenshot_in_the_message_after_its_result_is_a_placeholder(server):
    call = {"id": "1", "function": {"name": "look", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Look."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "See the picture."},
        {"role": "user"} | pictured("chat")[2],
    ]
    assert server.chat(messages=messages).status_code == 200
    assert "[image_url left out" in server.prompt()


def test_gemini_cli(any_server):
    thinking = {"includeThoughts": True, "thinkingLevel": "HIGH"}
    body = {
        "contents": [
            {"role": "user", "parts": [{"text": "<session_context/>"}, {"text": "List the files."}]}
        ],
        "systemInstruction": {"role": "user", "parts": [{"text": "You are an agent."}]},
        "tools": [
            {"functionDeclarations": [{"name": "shell", "parametersJsonSchema": SCHEMA}]},
            {"googleSearch": {}},
        ],
        "generationConfig": {
            "temperature": 1,
            "topP": 0.95,
            "topK": 64,
            "thinkingConfig": thinking,
        },
    }
    any_server.wants(*[("shell", {"cmd": "ls"})] * 3, '{"score": 3}')
    for _ in range(3):
        chunks, omitted = stream(any_server, GEMINI, body)
        (part,) = chunks[0]["candidates"][0]["content"]["parts"]
        result = {"id": "the-clients-own", "name": "shell", "response": {"output": "A picture."}}
        body["contents"] += [
            {
                "role": "model",
                "parts": [part | {"thoughtSignature": "skip_thought_signature_validator"}],
            },
            {
                "role": "user",
                "parts": [
                    {"functionResponse": result},
                    {"inlineData": {"mimeType": "image/png", "data": PIXEL}},
                ],
            },
        ]
    assert "googleSearch" in omitted
    assert "[image/png left out" in any_server.prompt()
    assert_each_prompt_extends_the_last(any_server, 3)
    # Its router's JSON Schema has OpenAPI's type names.
    schema = {"type": "OBJECT", "properties": {"score": {"type": "INTEGER"}}}
    config = {"responseMimeType": "application/json", "responseJsonSchema": schema}
    chunks, _ = stream(
        any_server, GEMINI, {"contents": body["contents"][:1], "generationConfig": config}
    )
    assert (
        "".join(c["candidates"][0]["content"]["parts"][0]["text"] for c in chunks) == '{"score": 3}'
    )


def pictured(protocol):
    """A path, the field of the history, and a user's message with a picture."""
    return {
        "chat": (
            "/v1/chat/completions",
            "messages",
            {"content": [{"type": "image_url", "image_url": {"url": PIXEL}}]},
        ),
        "responses": (
            "/v1/responses",
            "input",
            {"content": [{"type": "input_image", "image_url": PIXEL}]},
        ),
        "anthropic": ("/v1/messages", "messages", {"content": [{"type": "image", "source": {}}]}),
        "gemini": (GEMINI, "contents", {"parts": [{"fileData": {"mimeType": "image/png"}}]}),
    }[protocol]


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic", "gemini"])
def test_an_image_is_refused_only_until_the_model_has_answered(server, protocol):
    path, field, picture = pictured(protocol)
    history = [{"role": "user"} | picture]
    refused = server.http.post(path, json={field: history})
    assert refused.status_code == 400
    assert f"{field}[0]" in refused.text
    assert "reads only text" in refused.text
    said = {"content": "Never mind.", "parts": [{"text": "Never mind."}]}
    history.append({"role": "user"} | said)
    assert server.http.post(path, json={field: history}).status_code == 400
    history.insert(1, {"role": "assistant"} | said)
    assert server.http.post(path, json={field: history}).status_code == 200
    assert "left out: this model reads only text]" in server.prompt()


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (
            "/v1/responses",
            {
                "input": "Hi",
                "tools": [{"type": "web_search"}],
                "tool_choice": {"type": "web_search"},
            },
        ),
        (
            "/v1/responses",
            {"input": "Hi", "tools": [{"type": "web_search"}], "tool_choice": "required"},
        ),
        (
            "/v1/messages",
            {
                "messages": [{"role": "user", "content": "Hi"}],
                "tools": [{"type": "web_search_1", "name": "web_search"}],
                "tool_choice": {"type": "tool", "name": "web_search"},
            },
        ),
        (
            GEMINI,
            {
                "contents": "Hi",
                "tools": [{"googleSearch": {}}],
                "toolConfig": {"functionCallingConfig": {"mode": "ANY"}},
            },
        ),
    ],
)
def test_a_hosted_tool_is_refused_when_it_is_forced(server, path, body):
    response = server.http.post(path, json=body)
    assert response.status_code == 400
    assert "a hosted tool that this server lacks" in response.text


def test_what_is_omitted_stays_text_in_the_header(server):
    tools = [{"type": "a\r\nSet-Cookie: b 北\ud800"}, *({"type": f"tool_{n}"} for n in range(900))]
    response = server.http.post(
        "/v1/responses", content=json.dumps({"input": "Hi", "tools": tools})
    )
    header = response.headers["x-strictcall-omitted"]
    assert unquote(header).startswith("a\r\nSet-Cookie: b 北")
    assert header.endswith(", ...")
    assert "set-cookie" not in response.headers
