"""Images from a conversation to a prompt: their places, their cache, their limits and notes."""

import asyncio
import json
import subprocess
from dataclasses import replace

import pytest

from strictcall import Engine, Media, Message, RequestError, ToolCall
from strictcall.errors import ContextLengthError
from strictcall.media.pdf import Page
from strictcall.model.loading import Loading
from strictcall.model.tokenizer import read_tokenizer
from strictcall.protocols.base import Compaction
from strictcall.server.divergence import DivergenceTracker
from strictcall.stages.compaction import Compact
from strictcall.stages.generation import Generate
from strictcall.stages.truncation import truncated
from strictcall_grammars.drafts.drafter import Drafter
from strictcall_grammars.drafts.index import Index
from strictcall_grammars.drafts.question import Question
from tests.media.documents import lines, pdf
from tests.support.models import template_text
from tests.support.templates import model_for, tokenizer_for
from tests.support.tools import tool
from tests.support.vision import FakeVision, colours, picture, seeing_model
from tests.support.wishes import InTurn, OneReply, conversation_of

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)
TEMPLATES = ["qwen3_5_nothink", "gemma4", "google-gemma-4-31B-it", "Kimi-K3", "smolvlm", "gemma3"]
ZOOM = tool("zoom", {"level": {"type": "integer", "minimum": 10}})
DAMAGED = picture(size=(300, 300))[:60]


def image(colour, **fields):
    return Media(picture(colour), **fields)


def shots(count):
    """An agent's run, with a screenshot of its own in each result."""
    messages = [Message("user", "Go.")]
    for step in range(count):
        call = ToolCall(str(step), "zoom", '{"level": 10}')
        result = Message(
            "tool", ["Done.", image((step, 0, 0), is_optional=True)], tool_call_id=call.id
        )
        messages += [Message("assistant", tool_calls=[call]), result]
    return messages


@pytest.fixture
def start():
    engines = []

    def start(template=TEMPLATES[0], context=20_000, tokens=16, backend=None, **loading):
        model = seeing_model(template)
        backend = backend or InTurn(model, context)
        backend.vision = FakeVision(model, tokens) if tokens else None
        engines.append(Engine(model, backend, loading=Loading(**loading)))
        return engines[-1]

    yield start
    for engine in engines:
        engine.close()


def prepared(engine, messages, tools=(), **fields):
    return asyncio.run(engine.prepare(conversation_of(tools, messages, **fields)))


def shown(engine, job):
    """The prompt's text, with the template's placeholder in place of each image's tokens."""
    ids, model = list(job.prompt.ids), engine.model
    for placed in reversed(job.prompt.images):
        assert ids[placed.start : placed.end] == placed.image.ids
        ids[placed.start : placed.end] = model.vocabulary.encode_marked(model.image_placeholder)
    return model.vocabulary.spell(ids).decode()


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_users_images_stand_where_the_template_puts_them(start, template):
    engine = start(template)
    job = prepared(engine, [Message("user", [image(RED), "Or this?", image(BLUE)])])
    parts = [{"type": "image"}, text("Or this?"), {"type": "image"}]
    assert shown(engine, job) == engine.model.tokenizer.apply_chat_template(
        [{"role": "user", "content": parts}], tokenize=False, add_generation_prompt=True
    )
    assert colours(job) == [RED, BLUE]


def test_a_results_image_stands_where_a_template_that_takes_one_puts_it(start):
    engine = start()
    call = {"type": "function", "function": {"name": "zoom", "arguments": {"level": 10}}}
    messages = [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": [text("Done."), {"type": "image"}]},
    ]
    assert shown(engine, prepared(engine, shots(1), [ZOOM])) == (
        engine.model.tokenizer.apply_chat_template(
            messages, tools=[ZOOM], tokenize=False, add_generation_prompt=True
        )
    )


@pytest.mark.parametrize("template", TEMPLATES)
def test_no_role_loses_an_image_and_each_follows_its_own_message(start, template):
    engine, calls = start(template), [ToolCall(name, "zoom", "{}") for name in "ab"]
    messages = [
        Message("system", ["rules", image((1, 0, 0))]),
        Message("user", ["asked", image((2, 0, 0))]),
        Message("assistant", ["said", image((3, 0, 0))]),
        Message("user", "Go on."),
        Message("assistant", tool_calls=calls),
        Message("tool", ["second", image((5, 0, 0))], tool_call_id="b"),
        Message("tool", ["first", image((4, 0, 0))], tool_call_id="a"),
    ]
    job = prepared(engine, messages, [ZOOM])
    assert [red for red, _, _ in colours(job)] == [1, 2, 3, 4, 5]
    before = shown(engine, job).split(engine.model.image_placeholder)[:-1]
    words = [piece.split()[-1][-4:] for piece in before]
    assert words == ["ules", "sked", "said", "irst", "cond"]


@pytest.mark.parametrize("template", TEMPLATES)
def test_no_text_can_stand_for_an_image(start, template):
    engine = start(template)
    (placed,) = prepared(engine, [Message("user", [image(RED)])]).prompt.images
    forged = f"{engine.model.image_placeholder} \udbfe{placed.image.key}\udbfe"
    described = {"type": "function", "function": {"name": "zoom", "description": forged}}
    messages = [
        Message("system", forged),
        Message("user", [forged, image(RED), forged]),
        Message("assistant", forged, [ToolCall("a", "zoom", f'{{"{forged}": "{forged}"}}')]),
        Message("tool", forged, tool_call_id="a"),
    ]
    job = prepared(engine, messages, [described])
    (placed,) = job.prompt.images
    others = job.prompt.ids[: placed.start] + job.prompt.ids[placed.end :]
    assert engine.model.vocabulary.reserved_ids.intersection(placed.image.ids).isdisjoint(others)
    assert placed.image.key in shown(engine, job)


def test_the_next_turn_processes_only_its_new_image_and_goes_on_from_the_last_prompt(start):
    engine = start()
    earlier = prepared(engine, shots(20), [ZOOM])
    later = prepared(engine, shots(21), [ZOOM])
    assert len(engine.backend.vision.processed) == 21
    end = earlier.prompt.images[-1].end
    assert later.prompt.ids[:end] == earlier.prompt.ids[:end]
    assert later.prompt.images[:20] == earlier.prompt.images


def test_another_salt_finds_none_of_them(start):
    engine = start()
    jobs = [prepared(engine, shots(2), cache_salt=salt) for salt in ("a", "b", "a")]
    keys = [{one.image.key for one in job.prompt.images} for job in jobs]
    assert keys[0] == keys[2] and keys[0].isdisjoint(keys[1])
    assert len(engine.backend.vision.processed) == 4


def test_a_retry_has_the_images_and_processes_none_again(start):
    model = seeing_model()
    wrong, right = (model.format.write([("zoom", f'{{"level": {n}}}')]) for n in (1, 10))
    engine = start(backend=OneReply(model, [wrong], told=[right]), mm_processor_cache_gb=0)
    reply = asyncio.run(engine.complete(conversation_of([ZOOM], shots(2), on_conflict="retry")))
    assert [call.arguments for call in reply.message.tool_calls] == ['{"level": 10}']
    first, *_, last = engine.backend.jobs
    assert len(last.prompt.ids) > len(first.prompt.ids) == reply.usage.prompt_tokens
    assert last.prompt.images == first.prompt.images and len(first.prompt.images) == 2
    assert len(engine.backend.vision.processed) == 2


def test_a_check_quotes_the_last_words_of_the_user_and_not_a_lone_screenshot(start):
    model = seeing_model()
    wrong, right = (model.format.write([("zoom", f'{{"level": {n}}}')]) for n in (1, 10))
    engine = start(backend=OneReply(model, [wrong], told=[right]))
    messages = [*shots(1), Message("user", [image(RED), " "])]
    asyncio.run(engine.complete(conversation_of([ZOOM], messages)))
    assert 'A user asked: "Go."' in shown(engine, engine.backend.checks[0])


def test_a_reply_is_not_recalled_after_another_image(start):
    engine = start()
    places = [prepared(engine, [Message("user", [image(one)])]).prompt.place for one in (RED, BLUE)]
    assert places[0].history != places[1].history and places[0].digest != places[1].digest


def test_counts_have_every_token_of_an_image(start):
    engine, asked = start(tokens=500), conversation_of((), shots(3))
    count = asyncio.run(engine.count_tokens(asked))
    assert count == len(asyncio.run(engine.tokenize(asked))) > 1500
    assert count == asyncio.run(engine.complete(asked)).usage.prompt_tokens


def test_images_past_the_context_are_refused_before_the_rest_are_processed(start):
    engine = start(context=2000, tokens=500)
    with pytest.raises(ContextLengthError):
        prepared(engine, shots(100))
    assert len(engine.backend.vision.processed) == 4


@pytest.mark.parametrize(("limit", "most"), [({}, 999), ({"image": 2}, 2)])
def test_too_many_images_are_refused_before_any_is_processed(start, limit, most):
    engine = start(tokens=1, limit_mm_per_prompt=limit)
    with pytest.raises(RequestError, match=f"has {most + 1} images.*at most {most}"):
        prepared(engine, [Message("user", [image(RED)] * (most + 1))])
    assert not engine.backend.vision.processed
    assert len(prepared(engine, [Message("user", [image(RED)] * most)]).prompt.images) == most


def test_a_prompts_start_is_cut_only_between_images(start):
    engine, messages = start(), [Message("user", [image(RED), "or", image(BLUE), "?"])]
    whole = prepared(engine, messages).prompt
    count = len(whole.ids) - whole.images[1].start
    job = prepared(engine, messages, max_prompt_tokens=count)
    assert (colours(job), job.prompt.images[0].start) == ([BLUE], 0)
    with pytest.raises(RequestError, match="inside an image"):
        prepared(engine, messages, max_prompt_tokens=count - 1)


def test_truncation_keeps_the_newest_images_that_fit(start):
    engine = start(context=4000, tokens=500)
    kept = asyncio.run(truncated(engine, conversation_of((), shots(30))))
    reds = [red for red, _, _ in colours(asyncio.run(engine.prepare(kept)))]
    assert 3 <= len(reds) <= 6 and reds == list(range(30))[-len(reds) :]


async def compaction_of(engine, conversation):
    rule, never = Compaction(is_whole_reply=True), float("inf")
    stage = Compact(Generate(engine, never), engine, rule, None, never, on_omitted=list)
    return [event async for event in (await stage.prepare(conversation)).events(0)]


async def test_a_summary_is_written_from_every_older_image_and_the_newest_stays(start):
    engine, asked = start(context=4000, tokens=500), conversation_of((), shots(12))
    _, compacted, _ = await compaction_of(engine, asked)
    read = [red for job in engine.backend.jobs for red, _, _ in colours(job)]
    assert read == list(range(11)) and len(engine.backend.jobs) > 1
    job = await engine.prepare(replace(asked, messages=compacted.messages))
    assert colours(job) == [(11, 0, 0)]


@pytest.mark.parametrize(
    ("tokens", "data", "fault"), [(0, picture(), "reads only text"), (16, DAMAGED, "damaged")]
)
def test_what_cannot_be_read_is_refused_or_else_noted_and_named(start, tokens, data, fault):
    engine = start(tokens=tokens)
    with pytest.raises(RequestError, match=f"shot is of type 'image', but .*{fault}"):
        prepared(engine, [Message("user", [Media(data, place="shot")])])
    job = prepared(engine, [Message("user", [Media(data, place="shot", is_optional=True)])])
    assert fault in shown(engine, job).partition("[image left out: ")[2]
    assert (job.omitted, job.prompt.images) == (["shot"], [])


def test_drafts_never_copy_an_images_tokens():
    vocabulary = seeing_model().vocabulary
    opening, pad = (
        vocabulary.encode("look at this, which is a long sentence, and then"),
        vocabulary.encode("x")[0],
    )
    prompt = [*opening, *[pad] * 50, *opening, *[pad] * 50, *opening]
    gaps = [range(start, start + 50) for start in (len(opening), 2 * len(opening) + 50)]
    indexes = [Index(vocabulary, prompt, {}, given) for given in ([], gaps)]
    copied, spared = (Drafter(one, None, Question.of("")).propose(8, 0.02) for one in indexes)
    assert pad in copied and pad not in spared


def test_files_that_take_too_long_are_refused(start, monkeypatch):
    monkeypatch.setattr("strictcall.engine.media.MOST_SECONDS", -1)
    with pytest.raises(RequestError, match="s to read"):
        prepared(start(), shots(1))


def test_a_placeholder_in_square_brackets_is_found_if_it_is_a_reserved_token():
    source = template_text("mistral_medium_3_5")
    assert [model_for(source, own).image_placeholder for own in (["[IMG]"], [])] == ["[IMG]", ""]


@pytest.mark.parametrize("file", ["chat_template.json", "processor_config.json"])
@pytest.mark.parametrize("own", ["qwen2_base", "qwen2_5"])
def test_a_processors_template_is_used_unless_only_the_tokenizers_knows_tools(tmp_path, file, own):
    seeing = template_text("qwen2_5_vl")
    tokenizer_for(template_text(own)).save_pretrained(tmp_path, save_jinja_files=False)
    (tmp_path / file).write_text(json.dumps({"chat_template": seeing}))
    tokenizer = read_tokenizer(tmp_path, {})
    assert tokenizer.get_chat_template() == seeing
    for_tools = tokenizer.get_chat_template(tools=[ZOOM])
    assert for_tools == (template_text(own) if own == "qwen2_5" else seeing)


def test_past_the_operators_limit_the_oldest_images_become_notes(start):
    engine = start(limit_mm_per_prompt={"image": 2})
    job = prepared(engine, shots(5))
    assert colours(job) == [(3, 0, 0), (4, 0, 0)] and len(engine.backend.vision.processed) == 2
    assert shown(engine, job).count("at most 2 images") == len(job.left_out) == 3


def test_a_cache_that_is_too_small_still_serves_what_it_holds(start):
    engine = start(mm_processor_cache_gb=10.5 * (1000 + 3 * 32 * 24) / 2**30)
    prepared(engine, shots(10))
    prepared(engine, shots(11))
    assert len(engine.backend.vision.processed) == 11


async def test_truncation_processes_an_image_once_with_no_cache(start):
    engine = start(context=4000, tokens=500, mm_processor_cache_gb=0)
    await engine.prepare(await truncated(engine, conversation_of((), shots(12))))
    assert len(engine.backend.vision.processed) == 12


async def test_truncation_keeps_the_task_where_screenshots_follow_their_results(start):
    engine, messages = start(context=4000, tokens=500), []
    for one in shots(20):
        apart = [replace(one, content="Done."), Message("user", one.media)]
        messages += apart if one.media else [one]
    kept = (await truncated(engine, conversation_of((), messages))).messages
    assert [one.role for one in kept[:2]] == ["user", "assistant"] and kept[0].content == "Go."


async def test_truncation_keeps_large_files_that_fit(start):
    engine, messages = start(context=32_000, tokens=12_000), []
    for colour in RED, GREEN, BLUE:
        messages += [Message("user", [image(colour)]), Message("assistant", "Seen.")]
    kept = await truncated(engine, conversation_of((), [*messages, Message("user", "Compare.")]))
    assert colours(await engine.prepare(kept)) == [GREEN, BLUE]


def test_images_before_a_prompts_cut_are_not_held_against_it(start):
    messages = [*shots(9), Message("user", "Many words. " * 50)]
    job = prepared(start(context=2000, tokens=500), messages, max_prompt_tokens=100)
    assert (len(job.prompt.ids), job.prompt.images) == (100, [])


def test_a_changed_image_is_where_a_prompt_parts(start):
    engine, divergences = start(tokens=500), DivergenceTracker()
    later = [Message("assistant", "Seen."), Message("user", "And?"), Message("assistant", "So.")]
    for colour, more in (RED, later[:2]), (BLUE, [*later, Message("user", "Well?")]):
        job = prepared(engine, [Message("user", [image(colour)]), *more])
        divergence = divergences.follow("key", job, 0)
    assert divergence.part == "user_message" and divergence.lost_tokens > 500


@pytest.fixture
def pages(monkeypatch):
    """Stands for a PDF of 30 pages."""

    def read_pdf(data, most_images):
        page_image = picture() * (most_images >= 30)
        return [Page(f"Text {n}. " + "word " * 100, page_image) for n in range(1, 31)]

    monkeypatch.setattr("strictcall.engine.media.read_pdf", read_pdf)
    return Media(b"%PDF-1.7", kind="file")


@pytest.mark.parametrize(("tokens", "images"), [(0, 0), (16, 30), (500, 0)])
def test_a_pdf_gives_its_text_and_the_images_if_they_are_few_enough(start, pages, tokens, images):
    engine = start(tokens=tokens)
    job = prepared(engine, [Message("user", [pages])])
    assert "Page 30:\nText 30." in shown(engine, job)
    assert (len(job.prompt.images), job.omitted) == (images, ["file"] * (tokens == 500))


def test_a_results_long_pdf_is_cut_and_a_users_is_refused(start, pages):
    engine = start(context=4000, tokens=0)
    *before, result = shots(1)
    text = shown(engine, prepared(engine, [*before, replace(result, content=[pages])]))
    assert "Text 5." in text and "Text 30." not in text and "rest of the file left out" in text
    with pytest.raises(ContextLengthError):
        prepared(engine, [Message("user", [pages])])


@pytest.mark.parametrize(
    ("context", "tokens", "most_images"),
    [(4000, 0, 999), (20_000, 500, 999), (20_000, 16, 30)],
    ids=["cut", "too large to show", "past the limit on images"],
)
async def test_a_pdf_that_was_read_ahead_is_still_named_for_what_it_lost(
    start, pages, context, tokens, most_images
):
    engine = start(context=context, tokens=tokens, limit_mm_per_prompt={"image": most_images})
    first, call, result, *later = shots(2 if tokens else 1)
    asked = conversation_of((), [first, call, replace(result, content=[pages, "End."]), *later])
    ahead = await engine.read_ahead(await engine.read_ahead(asked))
    job, direct = await engine.prepare(ahead), await engine.prepare(asked)
    assert job.omitted == direct.omitted == ["file"]
    assert job.prompt.ids == direct.prompt.ids


def test_a_pdf_that_timed_out_is_read_again(start, monkeypatch):
    def busy(command, timeout, **_):
        raise subprocess.TimeoutExpired(command, timeout)

    engine, messages = start(tokens=0), [Message("user", [Media(pdf(lines("Total: 25")))])]
    with monkeypatch.context() as patch, pytest.raises(RequestError, match="seconds to read"):
        patch.setattr(subprocess, "run", busy)
        prepared(engine, messages)
    assert "Total: 25" in shown(engine, prepared(engine, messages))


async def test_a_summary_reads_a_long_pdf_in_pieces(start, pages):
    engine = start(context=4000, tokens=0)
    messages = [Message("user", [pages]), Message("assistant", "Read."), Message("user", "So?")]
    asked = conversation_of((), messages)
    assert len(await compaction_of(engine, asked)) == 3
    assert ["Text 30." in shown(engine, job) for job in engine.backend.jobs][::-1][:2] == [
        True,
        False,
    ]
