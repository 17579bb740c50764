"""Takes a reply through the constraint and the parser, as the engine does, with no model."""

import json
from itertools import groupby

import numpy as np

from strictcall import Conversation, Message
from strictcall.engine.draft_sources import DraftSources
from strictcall.engine.spec import compile_cached
from strictcall_bench.drafts.simulation import verify
from strictcall_grammars.drafts.drafter import Drafter
from strictcall_grammars.drafts.index import Index
from strictcall_grammars.masks.constraint import Constraint
from strictcall_grammars.masks.grammar import grammar_of
from strictcall_grammars.parsing import Call, FalseClosing, Parser, Text, Thought, Violation
from strictcall_grammars.parsing.pieces import Broken
from strictcall_grammars.spec import FullMask, Reasoning, ReplySpec, Start
from tests.support.tools import schema_of


def spec_of(model, tools, **mode):
    names = [entry["function"]["name"] for entry in tools]
    return ReplySpec(
        model.format, tuple((n, compile_cached(schema_of(tools, n), "tool")) for n in names), **mode
    )


def constraint_of(model, spec, reasoning=Reasoning.OFF, budget=None):
    return Constraint(grammar_of(spec, model.vocabulary), Start(reasoning, budget))


def advance(constraint, text):
    """Through all of `text`, so that a test looks at the place that it means to."""
    tokens = constraint.grammar.vocabulary.encode_marked(text)
    assert constraint.accept_prefix(tokens) == len(tokens), text


def assert_violations_are_sound(grammar, tokens, choose, reasoning=Reasoning.OFF):
    """Along a valid reply, the watching masks hold all that the schema's hold, and the constraint
    and the parser take the same tokens for violations."""
    vocabulary = grammar.vocabulary
    full = Constraint(grammar, Start(reasoning))
    form = Constraint(
        grammar, Start(reasoning, full_mask=choose.choice([FullMask.NOWHERE, FullMask.MARKUP]))
    )
    parser = Parser(grammar.graph.spec, vocabulary, reasoning)
    for token in tokens:
        place = b"".join(vocabulary.spellings[one] for one in full.tokens)
        narrow, wide = mask_of(full), mask_of(form)
        assert not (narrow & ~wide).any(), place
        others = np.flatnonzero(wide & ~narrow)
        for other in {int(choose.choice(others)) for _ in others[:3]} - vocabulary.stop_ids:
            assert form.accept(other)
            assert form.is_violated != parser.takes(other), (place, vocabulary.spellings[other])
            if form.is_violated:
                assert set(np.flatnonzero(mask_of(form))) == vocabulary.stop_ids
                assert parser.feed(other) == [Violation()]
            form.rollback(1)
        assert full.accept(token) and form.accept(token) and not form.is_violated, place
        pieces = parser.feed(token)
        assert Violation() not in pieces, place
        if any(isinstance(piece, FalseClosing) for piece in pieces):
            return


def mask_of(constraint):
    mask = np.empty_like(constraint.grammar.vocabulary.stops)
    constraint.fill_mask(mask)
    return constraint.grammar.vocabulary.unpack(mask)


def spell(model, *calls):
    return model.format.write([(n, json.dumps(a, ensure_ascii=False)) for n, a in calls])


def holds_one_call(model):
    return model.format.call_separator is None and model.format.block_separator is None


def say(model, text):
    """`text` as a family's answer."""
    return model.format.text[0].replace("$text", text)


def think(model, text):
    opener, closer = model.format.reasoning
    return opener + text + closer


def parse(model, spec, tokens, reasoning=Reasoning.OFF, is_cut=False, is_lenient=False):
    """The pieces, with runs of text joined, and each call as its name and values."""
    parser = Parser(spec, model.vocabulary, reasoning, is_lenient)
    found = [piece for token in tokens for piece in parser.feed(token)]
    found, joined = [*found, *parser.finish(is_cut=is_cut)], []
    for kind, group in groupby((piece for piece in found if type(piece) is not Broken), type):
        if kind in (Text, Thought):
            joined.append(kind("".join(piece.text for piece in group)))
        else:
            joined += [(p.name, json.loads(p.arguments)) if kind is Call else p for p in group]
    return joined


def unbent(model, spec, reply, reasoning=Reasoning.OFF):
    """The pieces of a reply, given as text or tokens, that every mask lets through."""
    tokens = model.vocabulary.encode_marked(reply) if isinstance(reply, str) else reply
    constraint = constraint_of(model, spec, reasoning)
    for token in [*tokens, min(model.vocabulary.stop_ids)]:
        place = model.tokenizer.decode(constraint.tokens), model.vocabulary.spellings[token]
        assert mask_of(constraint)[token], place
        assert constraint.accept(token), place
    return parse(model, spec, tokens, reasoning)


def drafter_of(model, spec, messages, reasoning=Reasoning.OFF, **request):
    """With its constraint, for a prompt that is only the messages' text. One alone is a user's."""
    messages = [Message("user", messages)] if isinstance(messages, str) else messages
    conversation, text = Conversation(messages, **request), "\n".join(m.content for m in messages)
    sources = DraftSources(model).gather(conversation, spec, text)
    constraint = constraint_of(model, spec, reasoning)
    index = Index(model.vocabulary, model.vocabulary.encode(text), sources.texts)
    return Drafter(index, constraint, sources.question), constraint


def passes(model, spec, messages, tokens, reasoning=Reasoning.OFF, least_odds=0.02, **request):
    """The tokens that each forward pass yields, with drafts, for a model that writes `tokens`."""
    drafter, constraint = drafter_of(model, spec, messages, reasoning, **request)
    rest = list(tokens)
    while rest:
        before = list(constraint.tokens)
        draft = drafter.propose(16, least_odds)
        assert constraint.tokens == before
        assert len(draft) <= 16
        assert constraint.valid_prefix(draft) == draft
        count = verify(draft, rest, 0).end
        assert constraint.accept_prefix(rest[:count]) == len(rest[:count])
        drafter.extend(rest[:count])
        yield rest[:count]
        rest = rest[count:]
