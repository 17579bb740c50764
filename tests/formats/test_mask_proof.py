"""The trial reply at a start passes on masks that bind, in every format, and on no others."""

from strictcall.backends.base import Output
from strictcall.backends.vllm.proof import obeys_masks
from strictcall_grammars.masks.constraint import Constraint
from strictcall_grammars.masks.grammar import grammar_of


def writing(vocabulary, choose):
    async def generate(job):
        constraint = Constraint(grammar_of(job.spec, vocabulary), job.start)
        while len(constraint.tokens) < job.max_tokens and not constraint.is_stopped:
            token = choose(vocabulary.ids(constraint.mask()))
            assert constraint.accept(token)
            yield Output([token])

    return generate


async def test_any_model_that_is_masked_passes(model):
    for choose in min, max:
        for has_drafts in False, True:
            generate = writing(model.vocabulary, choose)
            assert await obeys_masks(generate, model, has_drafts)


async def test_a_model_that_writes_freely_fails(model):
    async def generate(job):
        yield Output(model.vocabulary.encode(", world"), finish="length")

    assert not await obeys_masks(generate, model, has_drafts=False)
