"""SmolVLM on vLLM answers about images through each official SDK, and as stock vLLM does."""

import json
from io import BytesIO

import httpx
import pytest
from google.genai import types
from PIL import Image, ImageDraw, ImageFont

from strictcall.backends.hardware import vllm_arguments, vllm_environment
from strictcall.model.files import load_model
from strictcall_bench.servers import engine_flags, running, stock_command, strictcall_command
from tests.support.logs import logged_errors
from tests.support.sdks import SDKS, Anthropic, Chat, Gemini, Responses
from tests.support.served import KEY, NAME
from tests.support.vision import SEEING_MODEL, data_url, encoded, image_part, picture

# One tile for each image, and not thirteen.
ARGUMENTS = {"mm_processor_kwargs": {"size": {"longest_edge": 512}}, "max_model_len": 2048}
COLOUR = {"type": "object", "properties": {"color": {"type": "string"}}, "required": ["color"]}
QUESTION = "What color is the circle in the image?"


def circle(colour, words=""):
    image, file = Image.new("RGB", (400, 300), "white"), BytesIO()
    draw = ImageDraw.Draw(image)
    draw.ellipse((110, 30, 290, 210), colour)
    draw.text((100, 230), words, "black", ImageFont.load_default(48))
    image.save(file, "PNG")
    return file.getvalue()


def parts(sdk, data, text):
    if sdk is Gemini:
        return [types.Part.from_bytes(data=data, mime_type="image/png"), text]
    source = {"type": "base64", "media_type": "image/png", "data": encoded(data)}
    image, kind = {
        Chat: (image_part(data), "text"),
        Responses: ({"type": "input_image", "image_url": data_url(data)}, "input_text"),
        Anthropic: ({"type": "image", "source": source}, "text"),
    }[sdk]
    return [image, {"type": kind, "text": text}]


def photo_taken(sdk, data):
    """A call and its result. This model was not trained to make calls."""
    name, photo = "take_photo", parts(sdk, data, "")[:1]
    if sdk is Gemini:
        photo = [types.FunctionResponsePart.from_bytes(data=data, mime_type="image/png")]
        result = types.Part.from_function_response(name=name, response={}, parts=photo)
        call = types.Part.from_function_call(name=name, args={})
        return [types.ModelContent([call]), types.Content(role="tool", parts=[result])]
    function = {"name": name, "arguments": "{}"}
    call = {"id": "1", "type": "function", "function": function}
    use = {"type": "tool_use", "id": "1", "name": name, "input": {}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": photo}
    return {
        Chat: [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": photo},
        ],
        Responses: [
            {"type": "function_call", "call_id": "1", **function},
            {"type": "function_call_output", "call_id": "1", "output": photo},
        ],
        Anthropic: [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}],
    }[sdk]


def ours(folder):
    flags = ["--backend=vllm", "--dtype=float32", f"--api-key={KEY}", "--api-key=other"]
    flags += [f"--served-model-name={NAME}", *engine_flags(ARGUMENTS)]
    return running(strictcall_command(SEEING_MODEL, *flags), folder / "server.log")


def ask(url, content, key=KEY, **fields):
    body = {"model": NAME, "messages": [{"role": "user", "content": content}], "temperature": 0}
    headers = {"Authorization": f"Bearer {key}"}
    body |= {"max_tokens": 24} | fields
    response = httpx.post(f"{url}/v1/chat/completions", json=body, headers=headers, timeout=300)
    assert response.is_success, response.text
    return response.json()


class TestOnOneServer:
    @pytest.fixture(scope="class")
    @staticmethod
    def url(tmp_path_factory):
        with ours(folder := tmp_path_factory.mktemp("seeing")) as server:
            yield server.url
        assert not logged_errors((folder / "server.log").read_text())

    @pytest.mark.parametrize("colour", ["red", "blue"])
    @pytest.mark.parametrize("sdk", SDKS)
    def test_an_image_in_a_message(self, url, sdk, colour):
        reply = (
            sdk(url).user(parts(sdk, circle(colour), QUESTION)).ask(schema=COLOUR, max_tokens=60)
        )
        assert json.loads(reply.text) == {"color": colour}

    @pytest.mark.parametrize("colour", ["red", "blue"])
    @pytest.mark.parametrize("sdk", SDKS)
    def test_an_image_in_a_result(self, url, sdk, colour):
        client = sdk(url).user("Take a photo.")
        client.history += photo_taken(sdk, circle(colour))
        assert json.loads(client.user(QUESTION).ask(schema=COLOUR, max_tokens=60).text) == {
            "color": colour
        }

    def test_an_image_is_a_hit_only_for_its_own_key_and_its_own_pixels(self, url):
        def cached(colour, key=KEY):
            usage = ask(url, [image_part(picture(colour))], key, max_tokens=1)["usage"]
            return usage["prompt_tokens_details"]["cached_tokens"]

        assert [cached("pink"), cached("pink", "other"), cached("teal")] == [0, 0, 0]
        assert cached("pink") >= 64

    def test_an_image_that_was_only_counted_can_be_sent_later(self, url):
        content = parts(Chat, circle("green"), QUESTION)
        body = {"model": NAME, "messages": [{"role": "user", "content": content}]}
        headers = {"Authorization": f"Bearer {KEY}"}
        count = httpx.post(f"{url}/tokenize", json=body, headers=headers).json()["count"]
        reply = ask(url, content)
        assert "green" in reply["choices"][0]["message"]["content"].lower()
        assert reply["usage"]["prompt_tokens"] == count


@pytest.mark.slow
def test_prompts_and_greedy_replies_equal_stock_vllms(tmp_path):
    contents = [
        parts(Chat, circle("red", "EXIT"), "What does the image say?"),
        parts(Chat, circle("blue"), "Describe this image.")[::-1],
        [*parts(Chat, circle("red"), "and"), *parts(Chat, circle("green"), "How do they differ?")],
    ]

    def outcomes(url):
        for content in contents:
            body = {"model": NAME, "messages": [{"role": "user", "content": content}]}
            headers = {"Authorization": f"Bearer {KEY}"}
            ids = httpx.post(f"{url}/tokenize", json=body, headers=headers).json()["tokens"]
            reply = ask(url, content)
            assert reply["usage"]["prompt_tokens"] == len(ids)
            yield ids, reply["choices"][0]["message"]["content"].strip()

    with ours(tmp_path) as server:
        own = list(outcomes(server.url))
    model = load_model(SEEING_MODEL)
    arguments = vllm_arguments(model.config, "float32", 2048) | ARGUMENTS
    command = stock_command(str(model.folder), arguments | {"served_model_name": NAME})
    with running(command, tmp_path / "stock.log", vllm_environment()) as server:
        assert own == list(outcomes(server.url))
    print(*(reply for _, reply in own), sep="\n")
