"""Each spelling of a file gives its bytes or its URL, and no base64 is left in a result's text."""

import base64
import json

import pytest

from strictcall.conversation import Media
from strictcall.media.embedded import ATTACHED, as_string, lifted
from strictcall.protocols.common.history import History
from strictcall.protocols.common.parts import read_content, read_result
from tests.support.vision import data_url, encoded, picture

PNG, PDF = (
    picture() + b"\xfb\xff" * 4,
    b"%PDF-1.4 plain",
)  # with letters that the alphabets differ in
DATA, URL, ADDRESS = encoded(PNG), data_url(PNG), "https://files.example/a.png"
MCP = {"type": "image", "data": DATA, "mimeType": "image/png"}
SOURCE = {"type": "base64", "media_type": "image/png", "data": DATA}
PARTS = [
    {"type": "image_url", "image_url": {"url": URL, "detail": "low"}},
    {"type": "image_url", "image_url": URL},
    {"type": "input_image", "image_url": URL},
    {"type": "computer_screenshot", "image_url": URL},
    {"type": "file", "file": {"file_data": URL}},
    {"type": "input_file", "file_data": URL},
    {"type": "image", "source": SOURCE},
    {"type": "document", "source": SOURCE},
    {"type": "document", "source": {"type": "content", "content": [MCP]}},
    {"inlineData": {"mimeType": "image/png", "data": DATA}},
    {"type": "image", "base64": DATA, "mime_type": "image/png"},  # LangChain's
    {"type": "image", "source_type": "base64", "data": DATA},
    {"type": "image", "image": DATA},  # the AI SDK's
    {"type": "file", "data": DATA, "mediaType": "image/png"},
    {"type": "media", "data": DATA, "mediaType": "image/png"},
    {"type": "image-data", "data": DATA, "mediaType": "image/png"},
    MCP,
    {"type": "resource", "resource": {"uri": "", "blob": DATA}},
]


def result(value):
    history = History()
    history.result(None, read_result(value, "at"))
    return history.messages()[0]


@pytest.mark.parametrize("part", [*PARTS, {"image_url": URL}])
def test_each_spelling_gives_the_bytes(part):
    (media,) = read_content([part], "content")
    assert media.data == PNG
    assert media.place.startswith("content[0]")


@pytest.mark.parametrize(
    "data",
    [
        DATA,
        base64.urlsafe_b64encode(PNG).decode().rstrip("="),
        base64.encodebytes(PNG).decode().replace("\n", "\r\n"),
        *(data_url(PNG, kind) for kind in ("", "text/plain;charset=latin-1", "audio/wav")),
        f"DATA:application/octet-stream;BASE64,{DATA}",
        "data:," + "".join(f"%{byte:02x}" for byte in PNG),
    ],
)
def test_neither_the_encoding_nor_the_media_type_matters(data):
    parts = [{"type": "input_image", "image_url": data}, {"type": "input_file", "file_data": data}]
    assert [media.data for media in read_content(parts, "")] == [PNG, PNG]


@pytest.mark.parametrize(
    ("part", "fields"),
    [
        ({"type": "image_url", "image_url": {"url": ADDRESS}}, {"url": ADDRESS}),
        ({"type": "image", "source": {"type": "url", "url": ADDRESS}}, {"url": ADDRESS}),
        ({"type": "document", "source": {"type": "url", "url": ADDRESS}}, {"url": ADDRESS}),
        ({"type": "input_file", "file_url": ADDRESS}, {"url": ADDRESS}),
        ({"type": "input_file", "file_data": data_url(PDF, "text/plain")}, {"data": PDF}),
        ({"type": "input_image", "file_id": "file-1"}, {}),
        ({"type": "input_audio", "input_audio": {"data": "aGk="}}, {}),
        ({"type": "file", "data": "!", "mediaType": "video/mp4"}, {}),
        ({"type": "image", "data": "a.png"}, {"fault": "its data is not base64, nor a URL"}),
    ],
)
def test_what_is_known_of_any_other_file(part, fields):
    assert read_content(part, "") == [Media(kind=part["type"], **fields)]


def test_an_image_is_kept_beside_a_text_key():
    assert read_content(MCP | {"text": ""}, "") == [Media(PNG)]
    assert read_content(MCP | {"text": "A cat."}, "") == ["A cat.", Media(PNG)]


@pytest.mark.parametrize("part", PARTS)
def test_a_file_is_lifted_from_a_results_json(part):
    value = {"title": "MARK", "pages": [part]}
    for given in (value, json.dumps(value)):
        message = result(given)
        assert [(one.data, one.is_optional) for one in message.media] == [(PNG, True)]
        assert message.text.endswith(json.dumps(value).replace(URL, DATA).replace(DATA, ATTACHED))


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([{"type": "text", "text": "MARK"}, MCP], indent=2),
        json.dumps(MCP | {"alt": "MARK"}).replace("/", "\\/").replace("=", "\\u003d"),
        json.dumps(json.dumps(["MARK", MCP])),
        json.dumps({"MARK": json.dumps([MCP])}),
        json.dumps({"content": [MCP], "structuredContent": {"MARK": DATA, "again": MCP}}),
        json.dumps(["MARK\ud800", MCP]),
        f"Wall time: 1 s\nOutput:\n{json.dumps([MCP])}\nMARK",
        f'[INFO] MARK\n{{"broken\n{json.dumps(MCP)}',
        json.dumps({"MARK": URL}),
        json.dumps({"MARK": {"image_url": {"url": URL}}, "again": f" {URL}\n"}),
        f"MARK took a shot: {json.dumps(MCP)}.",
        f"MARK took some: {json.dumps([MCP], indent=2)}",
        json.dumps({"MARK": 1}) + json.dumps(MCP),
    ],
)
def test_it_is_found_once_however_the_json_is_wrapped(text):
    message = result(text)
    assert [one.data for one in message.media] == [PNG]
    assert b"MARK" in message.text.encode()
    assert DATA[:12] not in message.text


@pytest.mark.parametrize(
    ("text", "count"),
    [(json.dumps(URL), 1), (f"\n {URL}\n", 1), (json.dumps([URL]), 1), (json.dumps(MCP) * 2, 2)],
)
def test_a_result_of_only_files_gives_them_with_its_field(text, count):
    parts = lifted([text], "at")
    assert [(one.data, one.place) for one in parts if isinstance(one, Media)] == [
        (PNG, "at")
    ] * count
    assert DATA[:12] not in result(text).text


def test_a_file_that_no_model_reads_is_lifted_too():
    sound = {"type": "audio", "data": "A" * 400, "mimeType": "audio/wav"}
    notes = {"uri": "a", "mimeType": "text/plain", "blob": encoded(b"A note.")}
    message = result({"sound": sound, "notes": notes})
    assert message.media == [Media(kind="audio")]
    assert "AAAA" not in message.text
    assert '"blob": "A note."' in message.text
    assert lifted([URL]) == [Media(PNG)]


@pytest.mark.parametrize(
    "value",
    [
        {"type": "file", "path": "logo.png", "encoding": "base64", "content": DATA},
        {"name": "logo.png", "data": DATA},
        {"html": f'<img src="{URL}">', "caption": f"{URL} is the logo"},
        {"link": data_url(b"A note." * 40, "image/png")},
        {"outputs": [{"data": {"image/png": DATA}}]},
        {"mimeType": "application/json", "data": encoded(b"{}" * 200)},
        {"mimeType": "image/png", "data": "pending", "image": "f" * 64},
        {"uri": "git://a", "blob": "f" * 40},
        [{"type": "image", "name": "a.png", "url": ADDRESS}, {"type": "video", "name": "b"}],
        [{"type": "image", "data": "cover", "width": 3}],
    ],
)
def test_a_tools_own_data_keeps_its_text(value):
    text = json.dumps(value, indent=1)
    assert lifted([text]) == [text]
    assert result(value).content.endswith(json.dumps(value))


@pytest.mark.parametrize("text", ["[" * 5000 + '"image"', '\n{"image' * 5000, "", "{}", "[]"])
def test_a_text_that_only_looks_like_json_stays(text):
    assert lifted([text]) == [text]


@pytest.mark.parametrize(
    "content",
    ["[1]", (Media(PNG),), ("a\n", Media(PNG), Media(PNG), '{"b": 1}', Media(PDF, kind="file"))],
)
def test_a_content_comes_back_from_its_string(content):
    assert lifted([as_string(content)]) == list([content] if isinstance(content, str) else content)
