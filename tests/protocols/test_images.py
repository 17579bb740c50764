"""Images reach a model that sees from every place in each protocol, and last through compaction."""

import base64
import hashlib
import json
import random

import pytest
from google.genai import types
from mcp.types import CallToolResult

from strictcall.errors import TooLargeError
from strictcall.server.storage import Storage
from tests.support.responses import assistant, user
from tests.support.sdks import Anthropic, Chat, Gemini, Responses
from tests.support.served import NAME
from tests.support.sockets import open_socket
from tests.support.stored import Stored
from tests.support.vision import colours, data_url, encoded, image_part, picture, seeing_server

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)
CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}


@pytest.fixture(scope="module")
def seeing():
    with seeing_server() as server:
        yield server


def seen(server):
    """In the newest prompt, which has none of them as text."""
    assert "iVBOR" not in server.prompt()
    return colours(server.backend.jobs[-1])


def input_image(colour):
    return {"type": "input_image", "image_url": data_url(picture(colour))}


def block(colour):
    source = {"type": "base64", "media_type": "image/png", "data": encoded(picture(colour))}
    return {"type": "image", "source": source}


def mcp_image(colour):
    return {"type": "image", "data": encoded(picture(colour)), "mimeType": "image/png"}


def responses(server):
    return Responses(server.url).client.responses


@pytest.mark.parametrize(
    "result",
    [
        {"content": [image_part(picture(BLUE))]},
        {"content": "Done.", "images": [encoded(picture(BLUE))]},
        {"content": {"content": [mcp_image(BLUE)], "isError": False}},
        {"content": json.dumps({"content": [mcp_image(BLUE)], "isError": False})},
    ],
)
def test_chat(seeing, result):
    file = {"type": "file", "file": {"file_data": data_url(picture(GREEN), "text/plain")}}
    messages = [
        {"role": "user", "content": [image_part(picture(RED)), file]},
        {"role": "user", "images": [encoded(picture(RED))]},
        {"role": "assistant", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "1", **result},
    ]
    Chat(seeing.url).client.chat.completions.create(model=NAME, messages=messages, max_tokens=5)
    assert seen(seeing) == [RED, GREEN, RED, BLUE]


def answered(kind, output):
    call = {"type": kind, "call_id": "1", "name": "f"}
    return [call, {"type": f"{kind}_output", "call_id": "1", "output": output}]


def mcp_call(**ending):
    return [{"type": "mcp_call", "id": "1", "server_label": "a", "name": "f", **ending}]


@pytest.mark.parametrize(
    "items",
    [
        [user([input_image(BLUE)])],
        [user([{"type": "input_file", "file_data": encoded(picture(BLUE))}])],
        answered("function_call", [input_image(BLUE)]),
        answered("custom_tool_call", [input_image(BLUE)]),
        answered("computer_call", input_image(BLUE) | {"type": "computer_screenshot"}),
        [{"type": "image_generation_call", "id": "1", "result": encoded(picture(BLUE))}],
        mcp_call(output=json.dumps([mcp_image(BLUE)])),
        mcp_call(error={"type": "mcp_tool_execution_error", "content": [mcp_image(BLUE)]}),
    ],
)
def test_responses(seeing, items):
    items = [{"role": "developer", "content": [input_image(RED)]}, user("Look."), *items]
    reply = responses(seeing).create(model=NAME, input=items, max_output_tokens=16)
    assert seen(seeing) == [RED, BLUE]
    counted = responses(seeing).input_tokens.count(model=NAME, input=items)
    assert counted.input_tokens == reply.usage.input_tokens


def test_a_socket_keeps_the_images_of_earlier_turns(seeing):
    with open_socket(seeing) as socket:
        first = socket.respond(input=[user([input_image(RED)])])
        socket.respond(input=[user([input_image(BLUE)])], previous_response_id=first["id"])
    assert seen(seeing) == [RED, BLUE]


def fetched(source):
    page = {"type": "web_fetch_result", "url": "a", "content": {"type": "document", **source}}
    return {"type": "web_fetch_tool_result", "tool_use_id": "1", "content": page}


@pytest.mark.parametrize(
    "blocks",
    [
        [block(BLUE)],
        [{"type": "document", "source": {"type": "content", "content": [block(BLUE)]}}],
        [{"type": "tool_result", "tool_use_id": "1", "content": [block(BLUE)]}],
        [{"type": "mcp_tool_result", "tool_use_id": "1", "content": [block(BLUE)]}],
        [fetched({"source": block(BLUE)["source"]})],
    ],
)
def test_anthropic(seeing, blocks):
    use = {"type": "tool_use", "id": "1", "name": "f", "input": {}}
    history = [
        {"role": "user", "content": [block(RED)]},
        {"role": "assistant", "content": [use, *blocks]},
        {"role": "user", "content": [block(GREEN)]},
    ]
    messages = Anthropic(seeing.url).client.messages
    usage = messages.create(model=NAME, messages=history, max_tokens=100).usage
    assert seen(seeing) == [RED, BLUE, GREEN]
    counted = messages.count_tokens(model=NAME, messages=history)
    assert counted.input_tokens == usage.input_tokens + usage.cache_read_input_tokens


@pytest.mark.parametrize(
    "result",
    [
        {"parts": [types.FunctionResponsePart.from_bytes(data=picture(BLUE), mime_type="a/b")]},
        # As the SDK passes on what an MCP session gave.
        {"response": {"result": CallToolResult(content=[mcp_image(BLUE)])}},
        {"response": {"error": CallToolResult(content=[mcp_image(BLUE)], is_error=True)}},
    ],
)
def test_gemini(seeing, result):
    by_uri = types.Part.from_uri(file_uri=data_url(picture(GREEN)), mime_type="image/png")
    contents = [
        types.UserContent([types.Part.from_bytes(data=picture(RED), mime_type="a/b"), by_uri]),
        types.ModelContent([types.Part.from_function_call(name="f", args={})]),
        types.UserContent([types.Part(function_response={"name": "f", **result})]),
    ]
    client = Gemini(seeing.url).client
    reply = client.models.generate_content(model=NAME, contents=contents)
    assert seen(seeing) == [RED, GREEN, BLUE]
    counted = client.models.count_tokens(model=NAME, contents=contents)
    assert counted.total_tokens == reply.usage_metadata.prompt_token_count


def compacted(server, items):
    server.wants("The user showed pictures.")
    return responses(server).compact(model=NAME, input=items).output


def test_a_compaction_item_keeps_the_media_of_what_it_keeps(seeing):
    rule = {"role": "developer", "content": [input_image(GREEN)]}
    lost = {"type": "input_audio", "input_audio": {}}
    history = [rule, user([input_image(RED)]), assistant("Red."), user([input_image(BLUE)])]
    history += answered("function_call", [input_image(GREEN), lost])
    item = compacted(seeing, history)
    assert seen(seeing) == [RED, BLUE]
    prompts = set()
    for before in ([], history):
        responses(seeing).create(model=NAME, input=[*before, *item])
        assert seen(seeing) == [GREEN, BLUE, GREEN]
        prompts.add(seeing.prompt())
    (prompt,) = prompts
    assert "[input_audio left out" in prompt


def test_a_compaction_item_tells_messages_apart_by_their_images(seeing):
    history = [user([input_image(RED)]), assistant("Red.")]
    item = compacted(seeing, history)
    responses(seeing).create(model=NAME, input=[*history, user([input_image(BLUE)]), *item])
    assert seen(seeing) == [BLUE]


def test_an_item_from_before_there_were_images_still_opens(seeing):
    read = b"Look.\n[input_image left out: this model reads only text]"
    contents = {"items": [user("A summary.")], "digests": [hashlib.sha256(read).hexdigest()[:12]]}
    text = "strictcall-compaction-1:" + base64.b64encode(json.dumps(contents).encode()).decode()
    items = [user(["Look.", input_image(RED)]), {"type": "compaction", "encrypted_content": text}]
    responses(seeing).create(model=NAME, input=items)
    assert seen(seeing) == []
    assert "A summary." in seeing.prompt()
    assert "Look." not in seeing.prompt()


def test_a_kept_screenshot_does_not_stop_a_model_that_cannot_see(server):
    history = [user("Go."), *answered("function_call", "Done."), user([input_image(RED)])]
    responses(server).create(model=NAME, input=compacted(server, history))
    assert "[input_image left out" in server.prompt()


def test_anthropics_summary_is_written_with_the_images_and_replaces_them(seeing):
    messages = Anthropic(seeing.url).client.beta.messages
    history = [{"role": "user", "content": [block(RED)]}, {"role": "assistant", "content": "Red."}]
    fields = {"model": NAME, "max_tokens": 100}
    seeing.wants("The user showed red.")
    summary = messages.create(messages=history, compaction={"type": "summarize"}, **fields)
    assert seen(seeing) == [RED]
    history += [{"role": "assistant", "content": summary.content}, user([block(BLUE)])]
    edits = {"edits": [{"type": "clear_tool_uses_20250919"}]}
    messages.create(messages=history, context_management=edits, **fields)
    assert seen(seeing) == [BLUE]
    assert "The user showed red." in seeing.prompt()


DAMAGED = picture()[:40]
ASKED = [user([image_part(DAMAGED)]), {"role": "assistant", "content": "It is"}]
INLINE = {"inlineData": {"mimeType": "image/png", "data": encoded(DAMAGED)}}
TURNS = [{"role": "user", "parts": [INLINE]}, {"role": "model", "parts": [{"text": "It is"}]}]
BEGUN = [ASKED[0], {"type": "reasoning", "content": "Hm."}, ASKED[1] | {"status": "incomplete"}]
CHAT, GEMINI = "/v1/chat/completions", f"/v1beta/models/{NAME}:generateContent"
SHORT = {"model": NAME, "max_tokens": 50}


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        (CHAT, SHORT | {"messages": ASKED, "continue_final_message": True}, 400),
        (CHAT, SHORT | {"messages": ASKED}, 200),
        ("/v1/messages", SHORT | {"messages": ASKED}, 400),
        ("/v1/messages", SHORT | {"messages": [*ASKED, user("And?"), ASKED[1]]}, 200),
        ("/v1/messages", SHORT | {"messages": ASKED, "compaction": {"type": "summarize"}}, 200),
        ("/v1/responses", {"model": NAME, "input": BEGUN}, 400),
        ("/v1/responses", {"model": NAME, "input": ASKED}, 200),
        (GEMINI, {"contents": TURNS}, 400),
        (GEMINI, {"contents": [*TURNS, {"role": "user", "parts": [{"text": "And?"}]}]}, 200),
    ],
)
def test_a_prefill_is_no_answer_to_an_unreadable_image(seeing, path, body, status):
    seeing.wants(" red.")
    reply = seeing.http.post(path, json=body)
    assert reply.status_code == status, reply.text
    assert status == 200 or "[0] is of type" in reply.text


def test_a_file_that_is_left_out_of_a_results_text_is_named_by_its_field(seeing):
    items = [user("Go."), *answered("function_call", json.dumps({"shot": data_url(DAMAGED)}))]
    reply = seeing.http.post("/v1/responses", json={"model": NAME, "input": items})
    assert "input%5B2%5D.output" in reply.headers["x-strictcall-omitted"]


LARGE = picture() + random.Random(0).randbytes(30_000)
SHOWN = {"type": "input_image", "image_url": data_url(LARGE)}


def test_a_screenshot_that_recurs_counts_for_little_and_is_in_memory_once():
    stored, last = Stored(Storage(), max_bytes=4 * len(LARGE)), None
    for number in range(11):
        last = stored.turn([user([SHOWN, f"Step {number}."])], last)
    files = [one[0].data for one in stored.history(last) if not isinstance(one, str)]
    assert files == [LARGE] * 11
    assert len(set(map(id, files))) == 1
    last = stored.turn([user([SHOWN] * 40)], last)
    with pytest.raises(TooLargeError):
        stored.history(last)


def test_a_compaction_items_image_is_not_stored_again(seeing):
    (item,) = compacted(seeing, [user("Hi"), assistant("Hi."), user([SHOWN])])[-1:]
    item, stored = item.model_dump(exclude_none=True), Stored(Storage())
    first = stored.turn([user([SHOWN])])
    before = stored.size()
    assert stored.history(stored.turn([item], first))[-2][0].data == LARGE
    assert stored.size() - before < len(LARGE) / 4
    item["encrypted_content"] = item["encrypted_content"].partition(".")[0]
    assert "damaged" in seeing.http.post("/v1/responses", json={"input": [item]}).text
