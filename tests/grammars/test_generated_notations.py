"""On generated schemas, every notation admits what JSON does, and its masks are exact."""

import json
from itertools import product

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from strictcall_grammars import CompiledSchema
from strictcall_grammars.formats import FORMATS
from strictcall_grammars.formats.notations import Elements
from strictcall_grammars.masks.constraint import Constraint
from strictcall_grammars.masks.grammar import Grammar
from strictcall_grammars.parsing import Parser
from strictcall_grammars.spec import Reasoning, ReplySpec
from strictcall_grammars.vocabulary import Vocabulary
from tests.grammars.test_generated_schemas import SCALE, loaded, schemas, values

_PIECES = ["", "a", "b", "é", '"', "'", "\\", "\\n", ",", ":", "=", " ", "]", "}", "{", "1", ">"]
_TEXTS = {"".join(three).encode() for three in product(_PIECES, _PIECES, ["", "'"])}
_ORDINARY = [*(bytes([byte]) for byte in range(256)), *sorted(t for t in _TEXTS if len(t) > 1)]
_MARKERS = [b'<|"|>', b"<|open|>", b"<|close|>", b"<|sep|>", b"]<]minimax[>["]
_SPELLINGS = [*_ORDINARY, *_MARKERS, b""]
AWKWARD = Vocabulary(
    _SPELLINGS,
    [len(_SPELLINGS) - 1],
    lambda text: list(text.encode()),
    range(len(_ORDINARY), len(_SPELLINGS)),
)


@pytest.fixture(params=["gemma-4", "lfm2.5", "kimi-k3", "minimax-m3"], scope="module")
def tool_format(request):
    return FORMATS[request.param]


def spec_of(tool_format, schema):
    tool = loaded({"type": "object", "properties": {"v": schema}, "required": ["v"]})
    assume(tool and not tool.is_relaxed)
    return ReplySpec(tool_format, (("f", tool),), required=True, parallel=False)


@settings(max_examples=25 * SCALE)
@given(schemas, st.lists(values, min_size=6, max_size=6))
def test_a_value_is_accepted_as_its_json_is(tool_format, schema, instances):
    spec = spec_of(tool_format, schema)
    accepts = CompiledSchema(spec.tools[0][1]).accepts
    for text in (json.dumps({"v": value}, ensure_ascii=False) for value in instances):
        parser = Parser(spec, AWKWARD, Reasoning.OFF)
        tokens = AWKWARD.encode_marked(tool_format.write([("f", text)]))
        pieces = []
        while tokens and parser.takes(tokens[0]):
            pieces += parser.feed(tokens.pop(0))
        read = [piece.arguments for piece in pieces]
        if isinstance(tool_format.notation, Elements):  # where 1 and "1" are spelled alike
            assert all(map(accepts, read)) and (read or not accepts(text))
        else:
            assert read == [text] * accepts(text)


@settings(max_examples=10 * SCALE)
@given(schemas, st.randoms(use_true_random=True))
def test_masks_are_exact_and_lead_to_no_dead_end(tool_format, schema, choose):
    constraint = Constraint(Grammar(spec_of(tool_format, schema), AWKWARD))
    start = tool_format.write([("f", '{"v": 1}')]).partition("v")[0]
    constraint.accept_prefix(AWKWARD.encode_marked(start))
    while len(constraint.tokens) < len(start) + 40 and not constraint.is_stopped:
        mask = AWKWARD.unpack(constraint.mask())
        is_in_code = getattr(constraint.state, "pending", b"").startswith(b"\\u")
        for token in choose.sample(range(AWKWARD.size), 30):
            accepted = bool(constraint.valid_prefix([token]))
            place = constraint.text(), AWKWARD.spellings[token]
            assert mask[token] == accepted or (accepted and is_in_code), place
        allowed = mask.nonzero()[0].tolist()
        visible = [token for token in allowed if not AWKWARD.spellings[token].isspace()]
        some = visible[-len(_MARKERS) :] if choose.random() < 0.2 else visible
        assert constraint.accept(choose.choice(some or allowed))
