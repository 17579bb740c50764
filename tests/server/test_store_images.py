"""A stored image takes room once for each key, whichever item holds it."""

import base64
import json
import lzma
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from strictcall.errors import NotFoundError, TooLargeError, UnknownResponseError
from strictcall.server.storage import Storage
from tests.support.responses import user
from tests.support.stored import Stored, on_disk
from tests.support.vision import data_url, encoded

SIZE = 40_000  # of an image, in Base64
OLD = Path(__file__).with_name("version-2")
FOR_EVER = 1 << 40


def image(seed):
    return random.Random(seed).randbytes(SIZE * 3 // 4)


def step(number, seed):
    """A call and its screenshot."""
    ids = {"id": f"cu_{number}", "call_id": f"call_{number}", "status": "completed"}
    shot = {"type": "computer_screenshot", "image_url": data_url(image(seed))}
    return [
        ids | {"type": "computer_call", "action": {"type": "screenshot"}},
        ids | {"type": "computer_call_output", "id": f"cuo_{number}", "output": shot},
    ]


def input_of(stored, response, owner="test"):
    return stored.store.input(owner, response["id"])


@pytest.fixture(params=["memory", "file"])
def stored(request, file):
    with closing(Storage(file if request.param == "file" else None)) as storage:
        yield Stored(storage)


def images_in(stored):
    return round(stored.size() / SIZE - 0.45)


@pytest.mark.parametrize("how", ["chained", "resent", "trimmed", "edited", "alone"])
def test_two_screens_that_recur_take_the_room_of_two(stored, how):
    history, responses = [], []
    for number in range(8):
        history += (new := step(number, seed=number % 2))
        given = {
            "resent": history,
            "trimmed": history[-6:],
            "edited": [user(f"Step {number}."), *history],
        }.get(how, new)
        responses.append(stored.turn(given, responses[-1] if how == "chained" and number else None))
        assert stored.input_items(responses[-1])[:2] == new[::-1]
    assert images_in(stored) == 2
    for response in responses[:-1]:
        stored.delete(response)
    assert images_in(stored) == (1 if how in ("chained", "alone") else 2)
    assert stored.input_items(responses[-1])[:2] == new[::-1]
    stored.delete(responses[-1])
    assert stored.size() == 0


def test_an_image_is_kept_once_in_whatever_field_it_stands(stored):
    text, shown = encoded(image(0)), {"type": "input_image", "image_url": data_url(image(0))}
    result = {"type": "function_call_output", "call_id": "1"}
    items = [
        {"role": "user", "content": [shown, {"type": "input_text", "text": "é \ud800"}, shown]},
        {"role": "user", "content": [shown | {"image_url": data_url(image(0), "image/jpeg")}]},
        {"role": "user", "content": [{"type": "input_file", "file_data": text}]},
        result | {"output": [shown]},
        result | {"output": json.dumps({"type": "image", "data": text})},
    ]
    responses = [stored.turn([item], reply=f"It was {text}.") for item in items]
    assert images_in(stored) == 1
    assert [input_of(stored, one) for one in responses] == [[item] for item in items]
    assert [stored.retrieve(one) for one in responses] == responses
    referring = stored.turn([{"id": responses[0]["output"][0]["id"]}])
    assert input_of(stored, referring) == responses[0]["output"]


def test_base64_with_line_breaks_is_kept_once_too(stored):
    url = "data:image/png;base64," + base64.encodebytes(image(0)).decode()
    items = [user([{"type": "input_image", "image_url": url}, word]) for word in "ab"]
    assert [input_of(stored, stored.turn([item])) for item in items] == [[one] for one in items]
    assert images_in(stored) == 1


def test_each_key_has_a_copy_of_its_own(stored):
    ours, theirs = (stored.turn(step(0, 0), owner=owner) for owner in ("test", "other"))
    assert images_in(stored) == 2
    stored.delete(ours)
    assert images_in(stored) == 1
    assert input_of(stored, theirs, "other") == step(0, 0)


def test_the_disk_has_it_once_and_until_its_last_response_goes(file):
    with closing(Storage(file)) as storage:
        stored = Stored(storage)
        responses = [stored.turn(step(number, 0)) for number in range(10)]
        with storage.transaction() as graph:
            (trace,) = [row.packed[99:140] for row in graph.reached(1) if row.size == SIZE]
    assert on_disk(file) < 2 * SIZE
    with closing(Storage(file)) as storage:
        for response in responses:
            assert file.read_bytes().count(trace) == 1
            Stored(storage).delete(response)
        assert not any(trace in one.read_bytes() for one in file.parent.iterdir())


@pytest.mark.parametrize("where", ["input", "output"])
def test_an_image_that_recurs_cannot_make_a_history_larger_than_the_store(where):
    stored, last = Stored(Storage(), max_bytes=3 * SIZE), None
    for number in range(3):
        given = (step(number, 0), "") if where == "input" else ("Hi", encoded(image(0)))
        last = stored.turn(given[0], last, reply=given[1])
    assert last["store"]
    with pytest.raises(TooLargeError):
        stored.history(last)


def test_a_damaged_image_is_a_gap_until_a_client_sends_it_again(file):
    with closing(Storage(file)) as storage:
        given = Stored(storage).turn(step(0, 0))
        written = Stored(storage).turn("Hi", reply=encoded(image(0)))
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("UPDATE entries SET checksum = 0 WHERE size = ?", [SIZE])
    with closing(Storage(file)) as storage:
        stored = Stored(storage)
        assert input_of(stored, given) == step(0, 0)[:1]
        with pytest.raises(NotFoundError):
            stored.retrieve(written)
        for response in (given, written):
            with pytest.raises(UnknownResponseError, match="deleted or lost"):
                stored.history(response)
        assert input_of(stored, stored.turn(step(0, 0))) == step(0, 0)


def test_a_file_of_version_2_opens_whole_and_then_keeps_images_once(file):
    """Release 0.8.0 wrote the file, and gave these answers about each response."""
    answers = json.loads(lzma.decompress((OLD / "answers.json.xz").read_bytes()))
    file.write_bytes(lzma.decompress((OLD / "store.xz").read_bytes()))
    for _ in range(2):
        with closing(Storage(file)) as storage:
            stored = Stored(storage, seconds=FOR_EVER)
            for then in answers:
                asked = then["response"], then["key"]
                assert stored.retrieve(*asked) == then["response"]
                assert stored.input_items(*asked) == then["input"]
    with closing(sqlite3.connect(file)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (3,)
    with closing(Storage(file)) as storage:
        stored, then = Stored(storage, seconds=FOR_EVER), answers[1]
        before, last = stored.size(), then["response"]
        for number in range(3):
            last = stored.turn(step(number + 10, 0), last)
        assert stored.size() - before < 1.2 * SIZE
        assert [one["id"] for one in stored.input_items(last)[-3:]] == [
            one["id"].replace(then["response"]["id"][5:], last["id"][5:])
            for one in then["input"][-3:]
        ]
