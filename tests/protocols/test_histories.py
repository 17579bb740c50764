"""What every protocol's reader shares: the parts of a message, and results with their calls."""

import base64

import pytest

from strictcall.conversation import ToolCall
from strictcall.protocols.common.history import History
from strictcall.protocols.common.parts import Media, Thought, read_content

TEXT = "naïve ÿÿ>>>???"


def encoded(encoding="utf-8", encode=base64.b64encode):
    return encode(TEXT.encode(encoding)).decode()


def in_file(data):
    return {"type": "input_file", "file_data": data}


@pytest.mark.parametrize(
    "part",
    [
        TEXT,
        {"text": TEXT},
        *({"type": kind, "text": TEXT} for kind in ("text", "input_text", "output_text", "new")),
        {"type": "refusal", "refusal": TEXT},
        {"type": "text-plain", "text": TEXT},
        {"type": "resource", "resource": {"text": TEXT}},
        {"type": "tool_result", "content": [{"type": "text", "text": TEXT}]},
        {"type": "file", "file": {"file_data": f"data:text/csv;base64,{encoded()}"}},
        {"type": "file", "base64": encoded(), "mime_type": "application/json"},
        {"type": "input_file", "file_url": "data:text/plain,na%C3%AFve %C3%BF%C3%BF>>>???"},
        {"type": "document", "source": {"type": "text", "data": TEXT}},
        {"type": "document", "source": {"type": "content", "content": TEXT}},
        {"type": "document", "source": {"type": "base64", "data": encoded()}},
        in_file(encoded("utf-8-sig")),
        in_file(encoded("utf-16")),
        in_file(encoded(encode=base64.urlsafe_b64encode).rstrip("=")),
        in_file(encoded(encode=base64.encodebytes)),
        in_file(f"data:text/plain;charset=Windows-1252;base64,{encoded('cp1252')}"),
    ],
)
def test_every_kind_of_text_is_read(part):
    assert read_content([part], "content") == read_content(part, "content") == [TEXT]


@pytest.mark.parametrize(
    "part",
    [
        {"type": "thinking", "thinking": TEXT},
        {"type": "thinking", "thinking": [{"type": "text", "text": TEXT}]},
        {"type": "reasoning", "text": TEXT},
        {"type": "reasoning", "reasoning": TEXT},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": TEXT}]},
        {"type": "reasoning_text", "text": TEXT},
    ],
)
def test_every_kind_of_thinking_is_reasoning(part):
    history = History()
    history.assistant(read_content([part, "Hi"], "content"))
    history.user([Thought(TEXT)])
    assistant, user = history.messages()
    assert (assistant.reasoning, assistant.content, user.content) == (TEXT, "Hi", TEXT)


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        (in_file("data:application/pdf;base64,aGk="), "reads only text"),
        (in_file(base64.b64encode(b"PK\3\4\0").decode()), "reads only text"),
        ({"type": "input_file", "file_id": "file-1"}, "reads only text"),
        (in_file(f"data:text/plain;base64,{encoded('cp1252')}"), "not UTF-8"),
        (in_file("data:text/plain;base64,Hello, world"), "not base64"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(server, part, cause):
    refused = server.chat(messages=[{"role": "user", "content": [part]}])
    assert refused.status_code == 400
    assert "content[0] is of type 'input_file'" in refused.text
    assert cause in refused.text


def test_a_file_keeps_its_name_and_cannot_choose_any_codec():
    assert read_content(in_file(encoded()) | {"filename": "a.txt"}, "") == ["a.txt", TEXT]
    assert read_content(in_file("data:text/plain;charset=utf-7,+2AA-"), "") == ["+2AA-"]
    assert read_content({"type": "image_url"}, "at") == [Media(kind="image_url")]


@pytest.mark.parametrize(
    ("ids", "results", "answered"),
    [
        (["", "", ""], [(None, None)] * 3, [0, 1, 2]),
        (["", "", ""], [("x", None), ("y", None)], [0, 1]),
        (["a", "b", "c"], [("a", None), (None, None), ("", None)], [0, 1, 2]),
        (["", "", ""], [(None, "cat"), (None, "ls"), (None, "ls"), (None, "ls")], [1, 0, 2, None]),
        (["a", "b", "c"], [("gone", None), ("gone", "cat"), (None, "rm")], [None, 1, None]),
        ([], [("gone", None), (None, None)], [None, None]),
    ],
)
def test_a_result_finds_its_call_or_is_shown_as_text(ids, results, answered):
    history = History()
    history.assistant(calls=[ToolCall("", "ls", "{}")])  # an older turn's, which stays open
    history.assistant(calls=[ToolCall("old", "ls", "{}")], is_new=True)
    history.result("old", ["done"])
    names = ["ls", "cat", "ls"]
    history.assistant(calls=[ToolCall(i, n, "{}") for i, n in zip(ids, names, strict=False)])
    for call_id, name in results:
        history.result(call_id, ["RESULT"], name=name)
    turn, *shown = history.messages()[3:]
    expected = [("user", None) if n is None else ("tool", turn.tool_calls[n].id) for n in answered]
    assert [(message.role, message.tool_call_id) for message in shown] == expected
    assert all(message.content.endswith("RESULT") for message in shown)
