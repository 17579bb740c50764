"""The other spellings of a conversation's text, and what a finished reply leaves behind."""

import json

import pytest

from strictcall_grammars.drafts.sources import likely_values, respellings
from tests.support.families import model_of
from tests.support.replies import advance, constraint_of, spec_of
from tests.support.tools import INTEGER, tool


def test_a_result_that_was_cut_inside_a_string_is_still_respelled():
    body = 'a "b"\n' * 50_000  # a search that started again at each quote would take minutes
    assert respellings(json.dumps({"body": body})[:-2], in_json=False) == body


def test_names_ids_and_quotations_are_likely_values():
    text = "Fly to San Luis Obispo as mia_li_36, seat A12: see 'the red one' in /srv/a.txt. Go."
    assert likely_values(text) == [
        "San Luis Obispo",
        "mia_li_36",
        "A12",
        "the red one",
        "/srv/a.txt",
    ]


@pytest.mark.parametrize(
    ("arguments", "is_shared"),
    [('{"n": 4, "', False), ('{"n": 4', True), ('{"n": 4111', False), ('{"secret": ', False)],
)
def test_a_replys_own_numbers_and_keys_stay_out_of_the_shared_shapes(arguments, is_shared):
    model, saved = model_of("qwen"), tool("save", {"n": INTEGER})
    saved["function"]["parameters"]["additionalProperties"] = True
    constraint = constraint_of(model, spec_of(model, [saved]))
    advance(constraint, f'<tool_call>\n{{"name": "save", "arguments": {arguments}')
    assert constraint.shape.is_shared == is_shared
