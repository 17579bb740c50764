"""Drafts, replayed against calls as a model would write them."""

import json
import random
from contextlib import suppress

import pytest

from strictcall import Message
from strictcall_bench.drafts.simulation import accepted
from strictcall_devtools.gold_calls import gold_calls
from strictcall_grammars import SchemaError
from strictcall_grammars.drafts import grammar_proposer
from strictcall_grammars.drafts.grammar_proposer import GrammarProposer
from strictcall_grammars.masks.recent import Recent
from strictcall_grammars.spec import Reasoning
from tests.support.families import model_of
from tests.support.replies import constraint_of, drafter_of, passes, spec_of, spell, think
from tests.support.tools import INTEGER, STRING, WEATHER, tool

TOOLS = [WEATHER, tool("read_file", {"path": STRING, "max_lines": INTEGER}, ["path"])]
CASES = [
    ("What is the weather in San Luis Obispo?", "get_weather", {"city": "San Luis Obispo"}),
    ("乌鲁木齐，天气怎么样？", "get_weather", {"city": "乌鲁木齐"}),
    (
        "Read the file '/srv/app/main.py', 1,250 lines at most.",
        "read_file",
        {"path": "/srv/app/main.py", "max_lines": 1250},
    ),
]


def test_every_family_gets_drafts(model):
    spec, lengths = spec_of(model, TOOLS), []
    for question, *call in CASES:
        tokens = model.vocabulary.encode_marked(spell(model, call))
        lengths += map(len, passes(model, spec, question, tokens))
    # A call's id can't be guessed.
    assert sum(lengths) / len(lengths) >= (2 if "$id" in model.format.call[0] else 3)


@pytest.mark.parametrize("name", ["qwen", "qwen-xml", "minimax-m2"])
def test_one_draft_spans_the_end_of_reasoning(name):
    model, (question, *call) = model_of(name), CASES[0]
    tokens = model.vocabulary.encode_marked(
        think(model, "I need the weather.") + spell(model, call)
    )
    found = passes(model, spec_of(model, TOOLS), question, tokens, Reasoning.OPTIONAL)
    spanning = model.format.reasoning[1].lstrip() + model.format.opener
    assert any(spanning in model.tokenizer.decode(tokens) for tokens in found)


@pytest.mark.parametrize("step", [40, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("name", "reasons"),
    [
        ("qwen", False),
        ("qwen", True),
        ("qwen-coder", False),
        ("qwen-xml", True),
        ("llama-3", False),
    ],
)
def test_bfcls_gold_calls_take_three_tokens_a_pass(name, reasons, step):
    """With reasoning, it counts from the marker that ends it."""
    model, lengths, replayed = model_of(name), [], []
    cases = list(gold_calls())[::step]
    thought = model.vocabulary.encode_marked("I see.\n" * reasons)
    closer = model.format.reasoning[1].lstrip() * reasons
    reasoning = Reasoning.OPEN if reasons else Reasoning.OFF
    for question, tools, calls in cases:
        tokens = thought + model.vocabulary.encode_marked(closer + spell(model, *calls))
        tokens.append(model.tokenizer.eos_token_id)
        with suppress(SchemaError):
            spec = spec_of(model, tools)
            # Some gold calls break their own schema.
            if constraint_of(model, spec, reasoning).valid_prefix(tokens) == tokens:
                replayed.append(question)
                found = passes(model, spec, question, tokens, reasoning)
                lengths += list(map(len, found))[len(thought) :]
    rate = sum(lengths) / len(lengths)
    print(f"\n{name}, reasoning {reasons}: {rate:.2f} on {len(replayed)} of {len(cases)} cases")
    assert len(replayed) > 0.9 * len(cases)
    assert rate >= 3


def test_drafts_shorten_under_load_and_for_a_model_with_other_habits(monkeypatch):
    model, (_, *call) = model_of("qwen"), CASES[2]
    question = "Read '/srv/old/notes.txt', 7 lines at most."  # so that guesses at values fail

    def fed(text, least_odds):
        """Drafted tokens, and those of them that were wrong."""
        drafter, constraint = drafter_of(model, spec_of(model, TOOLS), question)
        rest, drafted, wrong = model.vocabulary.encode_marked(text), 0, 0
        while rest:
            draft = drafter.propose(16, least_odds)
            right = accepted(draft, rest, 0)
            constraint.accept_prefix(rest[: right + 1])
            drafter.extend(rest[: right + 1])
            rest, drafted = rest[right + 1 :], drafted + len(draft)
            wrong += len(draft) - right
        return drafted, wrong

    habitual = spell(model, call, call)
    (_, alone), (drafted, loaded) = fed(habitual, 0), fed(habitual, 0.7)
    assert loaded < alone / 2
    assert drafted > 20
    spaced = spell(model, *[call] * 4).replace('": ', '" :\t').replace('{"', '{\t"')
    _, learning = fed(spaced, 0.7)
    monkeypatch.setattr(GrammarProposer, "learn", lambda self, guess, is_right: None)
    assert learning < 0.7 * fed(spaced, 0.7)[1]


FILE = "".join(
    f'def {word}_total(rows):\n    """Of "{word}"."""\n'
    f"    return sum(r.{word} * {n} for r in rows)\n"
    for n, word in enumerate(["freight", "tariff", "rebate", "escrow", "levy", "royalty", "toll"])
)
WRITE = [tool("write", {"path": STRING, "text": STRING}, ["path", "text"])]
READERS = {
    "plain": lambda text: text,
    "cat -n": lambda text: "".join(
        f"{n:6}\t{line}" for n, line in enumerate(text.splitlines(True))
    ),
    "arrows": lambda text: "".join(f"{n:5}→{line}" for n, line in enumerate(text.splitlines(True))),
    "in JSON": lambda text: json.dumps({"size": 3, "content": text}),
}


def tokens_a_pass(model, messages, reply, tools=WRITE, **options):
    tokens = model.vocabulary.encode_marked(reply)
    return len(tokens) / len(
        list(passes(model, spec_of(model, tools), messages, tokens, **options))
    )


def read(text):
    return [Message("user", "Copy it."), Message("tool", text)]


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("name", ["qwen", "qwen-xml"])
def test_a_file_is_copied_through_escapes_and_line_numbers(name, reader):
    model = model_of(name)
    reply = spell(model, ("write", {"path": "a", "text": FILE}))
    assert tokens_a_pass(model, read(READERS[reader](FILE)), reply) > 9
    assert tokens_a_pass(model, read("Nothing."), reply) < 4.5


@pytest.mark.parametrize("name", ["qwen-xml", "minimax-m2", "deepseek-v3.2"])
def test_the_tags_between_two_values_are_guessed_from_any_token_on(name):
    model = model_of(name)
    tokens = model.vocabulary.encode_marked(spell(model, ("write", {"path": "7", "text": "9"})))
    first, second = (tokens.index(model.vocabulary.encode(digit)[0]) for digit in "79")
    drafter, constraint = drafter_of(model, spec_of(model, WRITE), "Go.")
    for place, token in enumerate(tokens[:second]):
        if place > first + 2:
            assert drafter.propose(1) == [token], model.tokenizer.decode(tokens[:place])
        constraint.accept(token)
        drafter.extend([token])


def test_a_copy_resumes_after_the_changed_middle_of_an_edit():
    model = model_of("qwen")
    edited = FILE.replace("r.escrow * 3", "round(r.escrow, digits) + 17")
    same, changed = (
        len(list(passes(model, spec_of(model, WRITE), read(FILE), tokens)))
        for text in (FILE, edited)
        for tokens in [
            model.vocabulary.encode_marked(spell(model, ("write", {"path": "a", "text": text})))
        ]
    )
    assert changed - same <= len(model.vocabulary.encode("round(r.escrow, digits) + 17"))


@pytest.mark.parametrize("part", ["prose", "reasoning"])
def test_prose_and_reasoning_are_drafted(part):
    model = model_of("qwen")
    reply = think(model, FILE) if part == "reasoning" else FILE
    assert tokens_a_pass(model, read(FILE), reply, reasoning=Reasoning.OPTIONAL) > 9


@pytest.mark.parametrize("in_call", [False, True])
def test_a_prediction_is_one_more_text_to_copy_from(in_call):
    model = model_of("qwen")
    reply = spell(model, ("write", {"path": "a", "text": FILE})) if in_call else FILE
    assert tokens_a_pass(model, "Write it.", reply, prediction=FILE) > 9


def test_a_reply_longer_than_the_first_room_still_copies_from_itself():
    model, draw = model_of("qwen"), random.Random(0)
    text = " ".join(str(draw.randrange(10**6)) for _ in range(200))
    found = list(
        passes(model, spec_of(model, WRITE), "Go.", model.vocabulary.encode(f"{text} {text}"))
    )
    assert [len(tokens) for tokens in found[-70:-1]] == [17] * 69


def test_what_other_replies_left_in_the_shared_caches_changes_no_draft(model, monkeypatch):
    spec = spec_of(model, TOOLS)

    def drafted(question, *call):
        tokens = model.vocabulary.encode_marked(spell(model, call))
        drafter, constraint = drafter_of(model, spec, question)
        for token in tokens:
            yield drafter.propose(16, 0.02)
            constraint.accept(token)
            drafter.extend([token])

    alone = []
    for case in CASES:
        monkeypatch.setattr(grammar_proposer, "_walks", Recent(64))
        alone.append(list(drafted(*case)))
    assert [list(drafted(*case)) for case in CASES * 2] == alone * 2
