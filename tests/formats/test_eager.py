"""In every format, a call's fragments are a start of its arguments."""

import json
from dataclasses import replace

import pytest

from strictcall_grammars.parsing import Call, Parser
from strictcall_grammars.parsing.eager import Fragment, Opened
from strictcall_grammars.spec import Reasoning
from tests.support.families import model_of
from tests.support.live import live
from tests.support.replies import spec_of, spell
from tests.support.tools import INTEGER, NOW, STRING, tool

WRITE = tool(
    "write", {"n": INTEGER, "on": {"type": "boolean"}, "text": STRING, "tags": {"type": "array"}}
)
VALUES = {
    "n": 12,
    "text": 'a "b" 北京 😀 }\n' * 30 + "<p>x</p>",
    "on": True,
    "tags": ["x", {"y": None}],
}


def test_fragments_add_up_to_the_arguments(model):
    spec = replace(spec_of(model, [WRITE, NOW]), eager=frozenset(["write"]))
    for call in [("write", VALUES), ("now", {})]:
        parser = Parser(spec, model.vocabulary, Reasoning.OFF)
        tokens = model.vocabulary.encode_marked(spell(model, call))
        *before, whole = [p for token in tokens for p in parser.feed(token)] + parser.finish(
            is_cut=False
        )
        assert whole == Call(call[0], json.dumps(call[1], ensure_ascii=False))
        if call[0] == "now":
            assert not before
        else:
            assert before[0] == Opened("write")
            assert len(before) > 100
            assert all(isinstance(piece, Fragment) for piece in before[1:])
            assert "".join(piece.text for piece in before[1:]) + "}" == whole.arguments


@pytest.mark.parametrize("name", ["qwen-xml", "minimax-m2"])
def test_what_a_misstep_takes_back_has_not_left(name):
    tools = [tool("edit", {"old": STRING, "path": STRING})]
    with live(model_of(name)) as server:
        wishes = [server.spell(("edit", {"old": "x = 1.", key: "a"})) for key in ("pth", "path")]
        server.wants(dict.fromkeys(wishes))
        fields = {"stream": True, "eager_input_streaming": True, "reasoning_effort": "none"}
        lines = server.chat(tools=tools, on_conflict="nearest", **fields).text.splitlines()
    deltas = [
        json.loads(line[6:])["choices"][0]["delta"] for line in lines if line.startswith("data: {")
    ]
    pieces = [
        call["function"]["arguments"] for delta in deltas for call in delta.get("tool_calls", ())
    ]
    assert json.loads("".join(pieces)) == {"old": "x = 1.", "path": "a"}
