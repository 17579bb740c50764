"""The embedded backend reads images one by one, and gets the logits of one whole pass."""

import logging
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from io import BytesIO

import pytest
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText

from strictcall import Config, Conversation, Engine, Media, Message, Sampling, StartupError
from strictcall.backends.embedded import backend as embedded
from strictcall.backends.embedded.vision import EmbeddedVision
from strictcall.errors import UnreadableError
from strictcall.model.files import load_model
from strictcall.model.loading import Loading
from strictcall_grammars.spec import Start
from tests.support.scripted import FixedCosts
from tests.support.vision import SEEING_MODEL, picture
from tests.support.vision_shapes import FAMILIES, save_random_vision_model


def noise(seed, size):
    draw = torch.Generator().manual_seed(seed)
    pixels = torch.randint(256, (size[1], size[0], 3), generator=draw, dtype=torch.uint8)
    Image.fromarray(pixels.numpy()).save(file := BytesIO(), "PNG")
    return Media(file.getvalue())


WIDE, OTHER_WIDE, TALL = noise(0, (192, 96)), noise(1, (192, 96)), noise(2, (96, 160))


def turns(*images, **fields):
    messages = []
    for image in images:
        messages += [Message("user", [image, "What is it?"]), Message("assistant", "Noise.")]
    fields = {"sampling": Sampling(temperature=0), "max_tokens": 12} | fields
    return Conversation(messages[:-1], **fields)


class Seeing:
    """An engine, beside a model that reads the processor's own batch of a whole prompt."""

    def __init__(self, engine, **settings):
        self.engine, self.network, self._settings = engine, engine.backend.network, settings
        folder = engine.model.folder
        self._whole = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
        self.encodings = 0
        tower = self.network._module.get_encoder("image")
        tower.register_forward_hook(lambda *_: setattr(self, "encodings", self.encodings + 1))

    @torch.inference_mode()
    def expected(self, job, media, written=(), count=1):
        ids, model = list(job.prompt.ids), self.engine.model
        for placed in reversed(job.prompt.images):
            ids[placed.start : placed.end] = model.vocabulary.encode_marked(model.image_placeholder)
        batch = self.engine.backend.vision._processor(
            text=[model.tokenizer.decode(ids) + model.tokenizer.decode(written)],
            images=[[Image.open(BytesIO(one.data)) for one in media]],
            add_special_tokens=False,
            return_tensors="pt",
            **self._settings,
        )
        assert batch["input_ids"][0].tolist() == [*job.prompt.ids, *written]
        return self._whole(**batch, logits_to_keep=count).logits[0]

    async def check(self, *media, text=""):
        """Returns the job, and how many of its tokens were cached."""
        job = await self.engine.prepare(turns(*media))
        written = self.engine.model.tokenizer.encode(text, add_special_tokens=False)
        cached, count = self.network.begin(job), 1 + len(written)
        found = self.network.logits([*job.ids, *written], count)
        expected = self.expected(job, media, written, count)
        torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)
        return job, cached


def loaded(model, **arguments):
    return Engine.load(Config(str(model), "transformers", "float32", engine_args=arguments))


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {one: save_random_vision_model(one, tmp_path_factory.mktemp(one)) for one in FAMILIES}


@pytest.fixture(scope="module", params=FAMILIES)
def seeing(request, folders):
    with loaded(folders[request.param]) as engine:
        yield Seeing(engine)


async def test_two_turns_have_the_logits_of_whole_passes_and_encode_each_image_once(seeing):
    before = seeing.encodings
    first, _ = await seeing.check(WIDE, text="A cat")
    _, cached = await seeing.check(WIDE, TALL, text="A dog")
    assert cached >= first.prompt.images[0].end or not seeing.network.can_rewind
    await seeing.check(WIDE, TALL, text="A fox")  # as after a rewind
    assert seeing.encodings == before + 2


async def test_another_image_with_the_same_ids_is_not_a_hit(seeing):
    first, _ = await seeing.check(TALL, WIDE)
    second, cached = await seeing.check(TALL, OTHER_WIDE, text="A")
    assert first.ids == second.ids
    assert cached == (second.prompt.images[1].start if seeing.network.can_rewind else 0)


async def test_text_after_a_job_with_images_has_plain_positions(seeing):
    await seeing.check(WIDE)
    job = await seeing.engine.prepare(Conversation([Message("user", "Hello.")]))
    seeing.network.begin(job)
    seeing.network.logits(job.ids[:-1], 1)
    expected = seeing._whole(torch.tensor([job.ids])).logits[0, -1:]
    torch.testing.assert_close(seeing.network.logits(job.ids, 1), expected, atol=2e-3, rtol=0)


async def test_a_written_image_token_is_text(seeing):
    job = await seeing.engine.prepare(turns(WIDE, cache_salt="written"))
    token = seeing.network._module.config.image_token_id
    job = replace(job, start=Start(written=(token, token)), constrain=False)
    seeing.network.begin(job)
    at_once = seeing.network.logits(job.ids, 3)
    seeing.network.begin(replace(job, salt_digest="another"))
    stepwise = [seeing.network.logits(job.ids[: len(job.ids) - n], 1) for n in (2, 1, 0)]
    torch.testing.assert_close(at_once, torch.cat(stepwise), atol=2e-3, rtol=0)
    torch.testing.assert_close(at_once[:1], seeing.expected(job, [WIDE]), atol=2e-3, rtol=0)


async def test_a_reply_is_the_same_from_small_pieces_and_with_drafts(seeing, monkeypatch):
    async def tokens(salt, **changes):
        job = await seeing.engine.prepare(turns(WIDE, TALL, cache_salt=salt))
        outputs = seeing.engine.backend.generate(replace(job, **changes))
        return [token async for output in outputs for token in output.tokens]

    plain = await tokens("plain", sources=None)
    monkeypatch.setattr(embedded, "_PREFILL_TOKENS", 7)
    monkeypatch.setattr(seeing.engine.backend, "costs", FixedCosts())
    assert await tokens("pieces") == plain


def test_threads_share_the_processor_and_it_takes_any_shape(seeing):
    sizes = [(1, 1), (3, 3), (3, 200), (200, 1), (640, 480)] * 2

    def ids(size):
        return seeing.engine.backend.vision.process(Image.new("RGB", size, "red"), "key").ids

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ids, sizes)) == list(map(ids, sizes))


async def test_settings_reach_the_processor_and_what_it_refuses_is_unreadable(folders):
    with loaded(folders["qwen3.5"], mm_processor_kwargs={"max_pixels": 128 * 128}) as engine:
        job = await engine.prepare(turns(Media(picture(size=(512, 512)))))
        assert len(job.prompt.images[0].image.ids) == 4 * 4 + 2
        with pytest.raises(UnreadableError, match=r"processor refused it.*aspect ratio"):
            engine.backend.vision.process(Image.new("RGB", (1000, 2)), "key")


def test_wrong_settings_stop_the_start(folders):
    loading = Loading(mm_processor_kwargs={"max_soft_tokens": 3})
    with pytest.raises(StartupError, match=r"--mm-processor-kwargs.*max_soft_tokens"):
        EmbeddedVision.of(load_model(str(folders["gemma4"])), loading)


async def test_a_model_without_a_processor_reads_text_and_says_so(folders, tmp_path, caplog):
    folder = shutil.copytree(folders["qwen3.5"], tmp_path / "model")
    (folder / "processor_config.json").unlink()
    assert EmbeddedVision.of(load_model(str(folder)), Loading(language_model_only=True)) is None
    assert "only text" not in caplog.text
    with caplog.at_level(logging.WARNING), loaded(folder) as engine:
        assert engine.backend.vision is None
        reply = await engine.complete(Conversation([Message("user", "Hello.")], max_tokens=2))
    assert reply.usage.completion_tokens
    assert "will read only text" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("edge", [512, 1024], ids=["whole", "tiles"])
async def test_trained_weights_have_the_logits_of_whole_passes(edge):
    settings = {"size": {"longest_edge": edge}}
    with loaded(SEEING_MODEL, mm_processor_kwargs=settings) as engine:
        seeing = Seeing(engine, **settings)
        first, _ = await seeing.check(WIDE)
        _, cached = await seeing.check(WIDE, TALL, text=" Static")
        assert cached >= first.prompt.images[0].end
        assert seeing.encodings == 2
        reply = await engine.complete(
            Conversation(
                [Message("user", [Media(picture("blue", (96, 64))), "What colour is it?"])],
                sampling=Sampling(temperature=0),
                max_tokens=12,
            )
        )
    assert "blue" in reply.message.content.lower()
