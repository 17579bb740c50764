"""However a JSON object is cut, each of its values is given once, and in order."""

import json

from hypothesis import given
from hypothesis import strategies as st

from strictcall.protocols.common.partial_json import PartialJson

TEXTS = st.text('a"\\\n北😀', max_size=4)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-999, 999) | st.just(-1.5e-7) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=12,
)


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return [(path, value)]
    members = value.items() if isinstance(value, dict) else enumerate(value)
    return [leaf for key, member in members for leaf in leaves(member, (*path, key))]


@given(st.dictionaries(TEXTS, VALUES, max_size=3), st.integers(1, 9))
def test_the_pieces_join_to_the_values(value, size):
    text, partial = json.dumps(value, ensure_ascii=False), PartialJson()
    pieces = [p for at in range(0, len(text), size) for p in partial.feed(text[at : at + size])]
    found, begun = [], ""
    for piece in [*pieces, *partial.finish()]:
        whole = begun + piece.value if isinstance(piece.value, str) else piece.value
        begun = whole if piece.goes_on else ""
        found += [] if piece.goes_on else [(piece.path, whole)]
    assert found == leaves(value)
