"""A next turn is tokenised only where it is new, and gets the ids that it would get afresh."""

import asyncio
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jinja2.exceptions import SecurityError

from strictcall import Conversation, Engine, Message, Tool, ToolCall
from strictcall.errors import ContextLengthError
from strictcall.model import sandbox
from strictcall.model.prompt import Prompter
from strictcall.model.prompt.cache import TextCache
from strictcall.model.prompt.hiding import Hider
from strictcall.stages.truncation import truncated
from strictcall_grammars.formats.tags import tags_of
from tests.support.families import FAMILIES, model_of
from tests.support.live import live
from tests.support.models import qwen_tokenizer
from tests.support.tools import SAVE
from tests.support.wishes import InTurn

TOOLS = [Tool(**SAVE["function"])]
PARTS = [
    "word",
    " ",
    "\n",
    "12",
    "北",
    "e\u0301",
    "\ud83d",
    "<",
    "[",
    "/",
    "</parameter>",
    "<think>",
]
TEXTS = st.lists(st.sampled_from([*PARTS, "<|im_end|>", "[INST]"]), max_size=6).map("".join)


def round_of(text, result, question):
    call = Message("assistant", text, [ToolCall("a", "save", '{"text": "<a>"}')], reasoning=result)
    answer = [Message("assistant", text or "Done."), Message("user", question)]
    return [call, Message("tool", result, tool_call_id="a"), *(answer if question else ())]


def prepared(engine, conversation):
    return asyncio.run(engine.prepare(conversation))


@pytest.fixture
def tokenised(qwen, monkeypatch):
    """Every text that reaches the tokenizer."""
    texts, vocabulary = [], qwen.vocabulary
    one, batch = vocabulary.encode, vocabulary.encode_batch
    monkeypatch.setattr(vocabulary, "encode", lambda text: texts.append(text) or one(text))
    monkeypatch.setattr(vocabulary, "encode_batch", lambda some: texts.extend(some) or batch(some))
    return texts


@pytest.mark.parametrize("name", ["qwen", "qwen-xml", "glm-4.7", "mistral", "smollm2"])
def test_every_turn_is_what_it_would_be_with_no_cache(name):
    model = model_of(name)
    render, restore = Prompter(model).render, Hider(model.vocabulary.reserved).restore

    @settings(max_examples=20)
    @given(st.lists(st.tuples(TEXTS, TEXTS, TEXTS), min_size=1, max_size=4))
    def check(rounds):
        messages = [Message("user", "Go.")]
        for texts in rounds:
            messages = [*messages, *round_of(*texts)]
            job = prepared(engine, conversation := Conversation(messages, TOOLS))
            assert job.prompt.ids == model.vocabulary.encode_marked(render(conversation), restore)
            if model.format.parameter:
                said = [one.content for one in messages if one.role != "assistant"]
                assert job.start.quoted == tags_of(model.format).passages(said)

    with Engine(model, InTurn(model, 1 << 20)) as engine:
        check()


def test_only_the_new_texts_of_a_turn_are_tokenised(qwen, tokenised):
    first = Conversation([Message("user", "Earlier")], TOOLS)
    with Engine(qwen, InTurn(qwen, 4096)) as engine:
        prepared(engine, first)
        tokenised.clear()
        prepared(engine, replace(first, messages=[*first.messages, *round_of("", "Later", "")]))
    assert ["user\nEarlier" in tokenised, "\nLater\n" in tokenised] == [False, True]


def test_a_key_never_finds_what_another_key_sent(qwen, tokenised):
    def is_tokenised(**fields):
        tokenised.clear()
        server.chat(messages=[{"role": "user", "content": "Secret"}], **fields).raise_for_status()
        return "user\nSecret" in tokenised

    with live(qwen) as server:
        assert [is_tokenised(), is_tokenised()] == [True, False]
        assert is_tokenised(secret="other")
        assert is_tokenised(secret="other", cache_salt='["test", null]')
        assert is_tokenised(cache_salt="tenant")


def test_the_cache_forgets_the_least_recently_used_and_never_keeps_what_is_too_large():
    def missed(*texts):
        made.clear()
        assert cache.results(texts, None) == {text: text.encode() * 1000 for text in texts}
        return made

    made = []
    cache = TextCache(lambda texts: [made.append(t) or t.encode() * 1000 for t in texts], 3000)
    assert missed("a", "b", "a") == ["a", "b"]
    assert missed("a", "large") == ["large"]
    assert missed("c", "large") == ["c", "large"]
    assert missed("a", "b", "c") == ["b"]


@pytest.mark.parametrize("word", [" word", " internationalization"])
def test_a_long_prompt_that_fits_is_tokenised_once(qwen, tokenised, monkeypatch, word):
    monkeypatch.setattr("strictcall.model.prompt.LONG_TEXT", 50_000)
    text = word * (100_000 // len(word))
    conversation, length = Conversation([Message("user", text)]), len(qwen.tokenizer.encode(text))
    with Engine(qwen, InTurn(qwen, length + 20)) as engine:
        ids = prepared(engine, conversation).prompt.ids
        assert len(text) < sum(map(len, tokenised)) < 1.2 * len(text)
        assert asyncio.run(engine.count_tokens(conversation)) == len(ids)


def test_far_too_long_a_prompt_is_refused_after_a_small_part_of_it(qwen, tokenised):
    text = " word" * 1_000_000
    with Engine(qwen, InTurn(qwen, 4096)) as engine, pytest.raises(ContextLengthError):
        prepared(engine, Conversation([Message("user", text)]))
    assert sum(map(len, tokenised)) < len(text) / 20


def test_the_count_of_far_too_long_a_prompt_is_estimated_from_a_small_part(qwen, tokenised):
    text = "".join(f" {number:06}" for number in range(700_000))
    with Engine(qwen, InTurn(qwen, 4096)) as engine:
        count = asyncio.run(engine.count_tokens(Conversation([Message("user", text)])))
    assert count == pytest.approx(len(text), rel=0.01)  # each digit is a token
    assert sum(map(len, tokenised)) < len(text) / 20


def test_truncating_a_very_long_history_tokenises_little_more_than_its_new_turn(qwen, tokenised):
    messages = [
        Message("assistant" if n % 2 else "user", f"{n}{' word' * 400}") for n in range(501)
    ]
    with Engine(qwen, InTurn(qwen, 32768)) as engine:
        asyncio.run(truncated(engine, Conversation(messages[:-2])))
        tokenised.clear()
        kept = asyncio.run(truncated(engine, Conversation(messages))).messages
    assert 50 < len(kept) < 72 and kept[-1] is messages[-1]
    assert sum(map(len, tokenised)) < 20_000


@pytest.mark.parametrize("name", FAMILIES)
def test_the_quick_sandbox_renders_what_transformers_does(name, monkeypatch):
    def stock(tokenizer, source, messages, tools, **options):
        return tokenizer.apply_chat_template(
            messages, tools, None, source, add_generation_prompt=True, tokenize=False, **options
        )

    messages = [Message("system", "Rules"), Message("user", "Go."), *round_of("A", "B", "C")]
    conversation = Conversation([*messages, *round_of("", "D", "")], TOOLS)
    ours = Prompter(model_of(name)).render(conversation)
    monkeypatch.setattr(sandbox, "render", stock)
    assert ours == Prompter(model_of(name)).render(conversation)


def test_a_template_still_cannot_change_its_input_or_reach_internals():
    tokenizer = qwen_tokenizer()
    for code in ["messages.pop()", "messages[0].clear()", "messages[0].__class__.__name__"] * 2:
        with pytest.raises(SecurityError):
            sandbox.render(tokenizer, f"{{{{ {code} }}}}", [{"role": "user"}], None)


def test_a_template_cannot_reach_internals_through_a_strings_format():
    code = "{{ 'a'.strip() }}{{ '{0.__class__.__name__}'.format(messages) }}"
    for _ in range(2):
        with pytest.raises(SecurityError):
            sandbox.render(qwen_tokenizer(), code, [{"role": "user"}], None)
