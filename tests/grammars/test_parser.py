"""The parser gives the same pieces however a reply is split into tokens."""

import json
import random
from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from strictcall_grammars.formats import FORMATS
from strictcall_grammars.parser import Call, NoCall, Parser, Text, Thought
from strictcall_grammars.turn import Reasoning, Turn
from strictcall_grammars.vocabulary import Vocabulary

MARKERS = [b"<tool_call>", b"</tool_call>", b"<think>", b"</think>"]
TRICKY = ['"', "\\", "{", "}", "]", "北", "😀", " ", "\n", "a", "<tool_call>", "</tool_call>"]


def parse(family, text, seed=0, is_cut=False, reasoning=Reasoning.OPTIONAL):
    """Splits `text` at random, keeping Qwen's markers whole, and joins runs of text again."""
    choose, raw, pieces = random.Random(seed), text.encode(), []
    reserved = MARKERS if family == "qwen" else []
    while raw:
        size = next((len(marker) for marker in reserved if raw.startswith(marker)), None)
        starts = [index for marker in reserved if (index := raw.find(marker)) > 0]
        size = size or min([choose.randint(1, 6), *starts])
        pieces.append(raw[:size])
        raw = raw[size:]
    spellings = list(dict.fromkeys([b"", *reserved, b'"', *pieces]))
    vocabulary = Vocabulary(spellings, [0], list, range(1, len(reserved) + 1))
    parser = Parser(Turn(FORMATS[family]), vocabulary, reasoning)
    found = [piece for token in pieces for piece in parser.feed(spellings.index(token))]
    joined = []
    for kind, group in groupby([*found, *parser.finish(is_cut=is_cut)], type):
        run = list(group)
        joined += [kind("".join(piece.text for piece in run))] if kind in (Text, Thought) else run
    return joined


@pytest.mark.parametrize("family", FORMATS)
@given(
    texts=st.lists(st.lists(st.sampled_from(TRICKY)).map("".join), min_size=1, max_size=3),
    seed=st.integers(),
)
def test_calls_come_back_byte_for_byte(family, texts, seed):
    calls = [("f", json.dumps({text: [text]}, ensure_ascii=False)) for text in texts]
    reply = f"I <t think 北京.\n\n{FORMATS[family].write(calls)}\n"
    assert parse(family, reply, seed) == [
        Text("I <t think 北京."),
        *(Call(*call) for call in calls),
    ]


@pytest.mark.parametrize("family", FORMATS)
def test_a_cut_anywhere_leaves_no_markup(family):
    calls = [("f", '{"a": "}"}'), ("g", "{}")]
    written = FORMATS[family].write(calls)
    for length in range(len("<tool_call>") if family == "qwen" else 0, len(written)):
        if family == "qwen" and "<" in written[:length].rpartition(">")[2]:
            continue  # a reserved token is never cut
        pieces = parse(family, "Hi" + written[:length], length, is_cut=True)
        assert pieces == [Text("Hi"), *(Call(*call) for call in calls)][: len(pieces)]


def test_text_that_only_looks_like_a_marker_is_kept():
    assert parse("smollm2", "  a <tool_ca") == [Text("  a <tool_ca")]


def test_reasoning_opens_in_the_prompt_or_with_the_first_token_only():
    both = [Thought("a\n\nb"), Text("Hi")]
    assert parse("qwen", "<think>\na\n\nb\n</think>\n\nHi") == both
    assert parse("qwen", "a\n\nb\n</think>\n\nHi", reasoning=Reasoning.OPEN) == both
    assert parse("qwen", "Hi<think>!") == [Text("Hi!")]


@pytest.mark.parametrize(
    ("block", "piece"),
    [
        ("[]", NoCall()),
        ('[{"arguments": {"a": 1}, "name": "f"}]', Call("f", '{"a": 1}')),
        ('[{"name": "f"}]', Call("f", "{}")),
        ("[{'name': 'f'}]", Text("{'name': 'f'}")),
        ('[{"name": "f", "arguments": {', Text('[{"name": "f", "arguments": {')),
    ],
)
def test_an_unconstrained_block_is_a_call_if_it_parses_and_else_text(block, piece):
    assert parse("smollm2", f"<tool_call>{block}</tool_call>") == [piece]
