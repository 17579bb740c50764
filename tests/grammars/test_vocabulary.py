"""What is built from a vocabulary lasts as long as it does."""

from strictcall_grammars.masks.thread_masks import masks_of
from strictcall_grammars.vocabulary import byte_vocabulary

new_vocabulary = byte_vocabulary.__wrapped__


def test_tables_are_built_once_however_many_vocabularies_take_turns():
    vocabularies = [new_vocabulary() for _ in range(20)]
    first = list(map(masks_of, vocabularies))
    assert len(set(map(id, first))) == len(vocabularies)
    assert all(masks_of(one) is masks for one, masks in zip(vocabularies, first, strict=True))
