"""In every family, what the template writes is accepted and read back, and nothing invalid is."""

import json
import random
import re
from itertools import takewhile

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from strictcall import Conversation, Message, ToolCall
from strictcall.engine.spec import compile_cached
from strictcall.model.prompt import Prompter
from strictcall_grammars.drafts.drafter import Drafter
from strictcall_grammars.drafts.index import Index
from strictcall_grammars.drafts.question import Question
from strictcall_grammars.formats import FORMATS
from strictcall_grammars.formats.notations import Elements
from strictcall_grammars.formats.patterns import SIGNS, VALUE_SLOT
from strictcall_grammars.instances import respell_integers
from strictcall_grammars.parsing import Call, FalseClosing, Parser, Text
from strictcall_grammars.spec import Reasoning
from tests.support.families import FAMILIES, model_of
from tests.support.judge import assert_valid
from tests.support.replies import (
    advance,
    assert_violations_are_sound,
    constraint_of,
    holds_one_call,
    mask_of,
    parse,
    say,
    spec_of,
    spell,
    unbent,
)
from tests.support.tools import NOW, SAVE, STRING, VARIED, WEATHER, schema_of, tool

EVERY_TYPE = tool(
    "a-b.c",
    {
        "text": STRING,
        "short": {"type": "string", "maxLength": 40},
        "code": {"type": "string", "pattern": r"^[a-z]{1,3}\.$"},
        "unit": {"enum": ["°C", 'a"b', "x\ny", "1"]},
        "n": {"type": "integer"},
        "x": {"type": ["number", "null"]},
        "on": {"type": "boolean"},
        "list": {"type": "array", "items": STRING},
        "at": {"anyOf": [{"type": "object", "additionalProperties": STRING}, {"type": "null"}]},
        "键 2": STRING,
    },
    [],
)
OPEN = tool("open", {"id": STRING}, [], additionalProperties={"type": "integer"})
PIECES = [
    *(
        '"',
        "\\",
        "{",
        "}",
        "]",
        "<",
        ">",
        "北",
        "😀",
        " ",
        "\t",
        "\n",
        "a",
        "1200",
        "true",
        "&amp;",
    ),
    *("</parameter>", "</arg_value>", "</｜DSML｜parameter>", "</tool_call>", "<think>", "None"),
]
texts = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)
arguments = st.fixed_dictionaries(
    {},
    optional={
        "text": texts,
        "short": texts.map(lambda text: re.sub(r">\s*<", "> x <", text)[:40]),
        "code": st.sampled_from(["a.", "the."]),
        "unit": st.sampled_from(EVERY_TYPE["function"]["parameters"]["properties"]["unit"]["enum"]),
        "n": st.integers(-(10**20), 10**20),
        "x": st.none() | st.floats(allow_nan=False, allow_infinity=False),
        "on": st.booleans(),
        "list": st.lists(texts, max_size=2),
        "at": st.none() | st.dictionaries(texts, texts, max_size=2),
        "键 2": texts,
    },
).flatmap(lambda members: st.permutations(list(members.items())).map(dict))


def rendered(model, calls):
    """The calls as they stand in the next prompt, which is the chat template's work."""
    made = [ToolCall(str(n), name, json.dumps(values)) for n, (name, values) in enumerate(calls)]
    results = [Message("tool", "RESULT", tool_call_id=call.id) for call in made]
    conversation = Conversation(
        [Message("user", "QUESTION"), Message("assistant", "", made), *results]
    )
    prompter = Prompter(model)
    ids = prompter.encode(prompter.render(conversation), conversation).ids
    text = b"".join(model.vocabulary.spellings[token] for token in ids).decode()
    text = text[text.index(model.format.opener or calls[0][0], text.index("QUESTION")) :]
    return text[: min(text.find(stop) for stop in model.format.stops if stop in text)]


def split(model, text, choose):
    """Other tokens than the tokenizer would choose, down to single bytes."""
    vocabulary, tokens = model.vocabulary, []
    ids = ordinary_ids(vocabulary)
    for piece in vocabulary.split_marked(text):
        raw = b"" if isinstance(piece, int) else piece.encode()
        tokens += [piece] if isinstance(piece, int) else []
        while raw:
            size = choose([n for n in range(1, min(len(raw), 12) + 1) if raw[:n] in ids])
            tokens.append(ids[raw[:size]])
            raw = raw[size:]
    return tokens


def ordinary_ids(vocabulary, known={}):  # noqa: B006
    if vocabulary not in known:
        known[vocabulary] = {vocabulary.texts[t]: t for t in vocabulary.ids(vocabulary.prose)}
    return known[vocabulary]


def holds_a_near_ending(model, values):
    """Such a string is data only if the conversation shows it: see test_closing_tags.py."""
    if not model.format.parameter:
        return False
    tag = VALUE_SLOT.split(model.format.parameter[0])[1].strip("~\n")
    ending = re.compile(rf"(?s).{tag}\s*\Z|(\A|\n[ \t]*|(</[^<]*|{tag})\s*)</tool_call>")
    return any(ending.search(v if isinstance(v, str) else json.dumps(v)) for v in values.values())


def spellable(model, values):
    """Without what a template can't write: odd keys where none has quotes, and MiniMax's null."""
    notation = model.format.notation
    has_elements = isinstance(notation, Elements)
    if values.get("at") and (has_elements or (notation and notation.has_bare_keys)):
        values = values | {"at": {k: v for k, v in values["at"].items() if k.isalnum()}}
    return {k: v for k, v in values.items() if v is not None or not has_elements}


def test_every_format_is_tested_and_recognised():
    assert {name: model_of(name).format.name for name in FAMILIES} == {n: n for n in FORMATS}


@settings(max_examples=20)
@given(st.lists(arguments, min_size=1, max_size=2), st.randoms(use_true_random=False))
def test_what_the_template_writes_is_accepted_and_read_back(model, members, choose):
    assume(not any(holds_a_near_ending(model, values) for values in members))
    is_parallel = not model.template.writes_calls or model.template.keeps_parallel_calls
    calls = [("a-b.c", spellable(model, values)) for values in members[: 2 if is_parallel else 1]]
    text = rendered(model, calls)
    for required in (False, True):
        spec = spec_of(model, [WEATHER, EVERY_TYPE], required=required)
        assert unbent(model, spec, text) == calls
    for tokens in (split(model, text, min), split(model, text, choose.choice)):
        assert constraint_of(model, spec).accept_prefix(tokens) == len(tokens)
        assert parse(model, spec, tokens) == calls
        assert parse(model, spec, tokens, is_lenient=True) == calls


def test_a_bounded_string_may_be_a_closing_tag(model):
    call = ("a-b.c", {"short": "</parameter>"})
    assert unbent(model, spec_of(model, [EVERY_TYPE]), rendered(model, [call])) == [call]


def test_no_arguments_and_undeclared_ones(model):
    spec = spec_of(model, [NOW, OPEN])
    for call in [("now", {}), ("open", {"idea": 1, "id": "2", "北 x": 3})]:
        assert unbent(model, spec, rendered(model, [call])) == [call]


def test_a_cut_anywhere_leaves_no_markup(model):
    calls = [("save", {"text": "}"}), ("now", {})]
    calls = calls[: 1 if holds_one_call(model) else 2]
    spec, tokens = spec_of(model, [SAVE, NOW]), split(model, spell(model, *calls), min)
    found = [parse(model, spec, tokens[:n], is_cut=True) for n in range(len(tokens) + 1)]
    assert all(pieces == calls[: len(pieces)] for pieces in found)
    assert found[-1] == calls


def test_text_is_text(model):
    text = ' A <b> {"name": "x"} [T\n\n北京 <tool'
    assert unbent(model, spec_of(model, [SAVE]), say(model, text)) == [Text(text)]
    answer = spec_of(model, [SAVE], answer=compile_cached({"type": "object"}, "answer"))
    assert unbent(model, answer, say(model, '{"name": "save"}')) == [Text('{"name": "save"}')]
    call = ("save", {"text": "x"})
    assert unbent(model, answer, spell(model, call)) == [call]


def test_an_answer_need_not_be_an_object(model):
    spec = spec_of(model, [SAVE], **MODES["answer"])
    for text in ('"save"', "-1.5", "null", "[{}]"):
        assert unbent(model, spec, say(model, text)) == [Text(text)]


def test_each_stop_token_ends_a_reply(model):
    stops = [model.vocabulary.reserved.get(stop) for stop in model.format.stops]
    constraint = constraint_of(model, spec_of(model, [NOW], required=True))
    assert not mask_of(constraint)[list(model.vocabulary.stop_ids)].any()
    advance(constraint, spell(model, ("now", {})))
    assert any(stops)
    assert all(mask_of(constraint)[stop] for stop in stops if stop is not None)


PLAIN_TRIGGERS = ("qwen-coder", "qwen-xml", "llama-3", "llama-pythonic", "smollm2", "generic")


@pytest.mark.parametrize("name", [name for name in FAMILIES if name not in PLAIN_TRIGGERS])
def test_a_reserved_marker_counts_only_by_its_id(name):
    model = model_of(name)
    vocabulary, text = model.vocabulary, spell(model, ("now", {}))
    start, end = (vocabulary.encode_marked(part) for part in say(model, "@").split("@"))
    tokens = [*start, *vocabulary.encode(text), *end]
    assert unbent(model, spec_of(model, [NOW]), tokens) == [Text(text)]


def walk(constraint, choose, steps):
    """Yields each mask of a random walk. It leans towards drafts and markup, to end."""
    vocabulary = constraint.grammar.vocabulary
    family = constraint.grammar.graph.spec.format
    drafter = Drafter(Index(vocabulary, [], {}), constraint, Question())
    closers = [VALUE_SLOT.split(p)[1].replace("~", "") for p in family.parameter[:1]]
    closers += [tag + family.call[0].partition("$parameters")[2].rstrip("!") for tag in closers]
    closers += [closers[0] + p.partition("$key")[0] for p in family.parameter[:1]]
    heads = [p.partition("$key")[2].partition("!")[0].replace("~", "") for p in family.parameter]
    markup = [family.opener, family.reasoning[1], *closers, *heads, '"', "}", "]", "<|message|>"]
    for pattern in family.notation.markup if family.notation else ():
        markup += [*SIGNS.sub("\0", pattern.replace("!", "")).split("\0"), ")"]
    planned = []
    while len(constraint.tokens) < steps and not constraint.is_stopped:
        mask = mask_of(constraint)
        yield mask
        if not planned and choose.random() < 0.6:
            options = [vocabulary.encode_marked(text) for text in markup if text]
            options = [drafter.propose(3), *(o for o in options if constraint.valid_prefix(o) == o)]
            planned = choose.choice([options[0] or options[-1], choose.choice(options)])[::-1]
        pool = np.flatnonzero(mask)
        picks = [int(choose.choice(pool)) for _ in range(4)]
        token = (
            planned.pop()
            if planned
            else max(picks, key=lambda t: vocabulary.texts[t].strip()[:1] != b"")
        )
        if not mask[token]:  # in a \u escape, the mask may ask for shorter tokens
            token, planned = picks[0], []
        assert constraint.accept(token)
        drafter.extend([token])


@pytest.mark.parametrize("entry", [*VARIED, EVERY_TYPE, OPEN], ids=lambda t: t["function"]["name"])
def test_random_walks_make_only_valid_calls(model, entry):
    """The engine takes back a false closing and generates again, so the rest of such a walk is
    nothing that it would read. Up to there, the parser must take all that the masks let through."""
    spec = spec_of(model, [entry], required=True, parallel=False)
    calls, false_closings = [], 0
    for seed in range(20):
        constraint = constraint_of(model, spec)
        for _ in walk(constraint, random.Random(seed), 300):
            pass
        parser = Parser(spec, model.vocabulary, Reasoning.OFF)
        pieces = [piece for token in constraint.tokens for piece in parser.feed(token)]
        assert not constraint.is_stopped or pieces
        assert not any(isinstance(piece, Text) for piece in pieces)
        read = list(takewhile(lambda piece: not isinstance(piece, FalseClosing), pieces))
        text = model.tokenizer.decode(constraint.tokens)
        assert all(isinstance(piece, Call) for piece in read), (read, text)
        calls += read
        false_closings += read != pieces
        if len(calls) == 3:
            break
    assert len(calls) == 3
    assert false_closings <= len(calls)
    for call in calls:
        text = respell_integers(spec.tools[0][1], call.arguments)
        assert_valid(schema_of([entry], call.name), text)


MODES = {
    "auto": {},
    "required": {"required": True},
    "answer": {"answer": compile_cached(True, "answer")},
}


@pytest.mark.parametrize("mode", MODES)
def test_masks_match_acceptance_and_roll_back_exactly(model, mode):
    vocabulary, choose = model.vocabulary, random.Random(mode)
    spec = spec_of(model, [EVERY_TYPE, OPEN, *VARIED[3:6]], **MODES[mode])
    awkward = vocabulary.ids(
        vocabulary.mask_where(lambda t: len(t) < 5 and not t.strip().isalpha())
    )
    for _ in range(3):
        constraint, masks = constraint_of(model, spec, Reasoning.OPTIONAL), []
        for mask in walk(constraint, choose, 50):
            masks.append(mask)
            allowed = np.flatnonzero(mask)
            probes = [
                *choose.sample(awkward, 40),
                *(int(choose.choice(allowed)) for _ in range(20)),
            ]
            # In a \u escape, and at the end of a call's id, the mask may ask for shorter tokens.
            may_differ = getattr(constraint.state, "pending", b"").startswith(b"\\u") or any(
                hasattr(thread.place, "most") for thread in constraint.threads
            )
            for token in [*probes, *vocabulary.reserved_ids]:
                accepted = bool(constraint.valid_prefix([token]))
                assert mask[token] == accepted or (accepted and may_differ), (
                    model.tokenizer.decode(constraint.tokens),
                    vocabulary.spellings[token],
                )
        for mask in reversed(masks):
            constraint.rollback(1)
            assert (mask_of(constraint) == mask).all()


@pytest.mark.parametrize("mode", MODES)
def test_masks_for_form_hold_the_schemas_and_agree_with_the_parser(model, mode):
    choose = random.Random(mode)
    for tools in ([EVERY_TYPE, OPEN], VARIED):
        constraint = constraint_of(model, spec_of(model, tools, **MODES[mode]), Reasoning.OPTIONAL)
        for _ in walk(constraint, choose, 50):
            pass
        tokens = constraint.tokens
        assert_violations_are_sound(constraint.grammar, tokens, choose, Reasoning.OPTIONAL)


@pytest.mark.parametrize("value", [" \nx", "\n" * 5 + "x"])
def test_the_bound_on_spacing_spares_the_start_of_a_raw_string(value):
    model = model_of("qwen-xml")
    tokens = split(model, rendered(model, [("a-b.c", {"text": value})]), max)
    at = [model.vocabulary.spellings[token] for token in tokens].index(b"=text") + 1
    rest = model.vocabulary.spell(tokens[at:]).decode().removeprefix(">")
    tokens[at:] = [*split(model, ">", max), *split(model, rest, max)]
    assert constraint_of(model, spec_of(model, [EVERY_TYPE])).accept_prefix(tokens) == len(tokens)
