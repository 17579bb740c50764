"""A scripted model that sees, and small pictures to show it."""

import base64
from contextlib import contextmanager
from functools import cache
from io import BytesIO

from PIL import Image

from strictcall.model.prompt.images import ProcessedImage
from tests.support.live import live
from tests.support.models import template_text
from tests.support.templates import model_for

SEEING_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
IMAGE_TOKENS = 16


def picture(colour="red", size=(32, 24), form="PNG"):
    file = BytesIO()
    Image.new("RGB", size, colour).save(file, form)
    return file.getvalue()


def encoded(data):
    return base64.b64encode(data).decode()


def data_url(data, media_type="image/png"):
    return f"data:{media_type};base64,{encoded(data)}"


def image_part(data):
    """For Chat Completions."""
    return {"type": "image_url", "image_url": {"url": data_url(data)}}


class FakeVision:
    """An image's ids are the placeholder's and then `tokens` more. Its inputs are its pixels."""

    def __init__(self, model, tokens=IMAGE_TOKENS):
        own = model.vocabulary.encode_marked(model.image_placeholder)
        self._ids, self.processed = own + own[-1:] * tokens, []

    def process(self, image, key):
        self.processed.append(image)
        return ProcessedImage(key=key, ids=self._ids, inputs=image, size=len(image.tobytes()))


@cache
def seeing_model(template="qwen3_5_nothink"):
    """With a vocabulary of about 1,000 tokens, so texts take many."""
    return model_for(template_text(template))


@contextmanager
def seeing_server(context_length=32768, model=None, **fields):
    """As `live`. The images that were processed are in `server.backend.vision.processed`."""
    model = model or seeing_model()
    fields = {"aliases": ["*"]} | fields
    with live(model, context_length, vision=FakeVision(model), **fields) as server:
        yield server


def colours(job):
    """The top left pixel of each image in a job's prompt, in order."""
    return [one.image.inputs.getpixel((0, 0)) for one in job.prompt.images]
