"""Stored responses and approvals: their age, their size, and the file that can hold them."""

import json
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

import openai
import pytest

from strictcall.conversation import Sampling, Usage
from strictcall.errors import GenerationError, StartupError
from strictcall.events import Finish
from strictcall.protocols.openai_responses.request import ResponsesRequest
from strictcall.protocols.openai_responses.response import ResponsesRenderer
from strictcall.server.keys import Key, digest
from strictcall.server.storage import Storage
from tests.support.live import live, until
from tests.support.sdks import Responses
from tests.support.served import KEY, NAME
from tests.support.stored import DAY, prose

USER = {"role": "user", "content": "Hi"}


def create(server, key=KEY, **fields):
    client = Responses(server.url, key=key).client
    return client.responses.create(**{"model": NAME, "input": "Hi"} | fields)


def test_a_response_lasts_for_30_days_after_its_last_use(smollm2, clock):
    with live(smollm2) as server:
        referred, continued, unused = (create(server) for _ in range(3))
        for _ in range(3):
            clock.now += 29 * DAY
            create(server, input=[USER, {"id": referred.output[0].id}, USER])
            create(server, previous_response_id=continued.id)
        with pytest.raises(openai.BadRequestError, match="expired"):
            create(server, previous_response_id=unused.id)
        body = json.dumps({"previous_response_id": "\ud800"})
        assert server.http.post("/v1/responses", content=body).status_code == 400


def test_a_client_that_leaves_at_the_last_event_has_a_completed_response():
    saved = []
    renderer = ResponsesRenderer(
        ResponsesRequest().translate([]),
        model=NAME,
        sampling=Sampling(),
        is_openai_sdk=True,
        save=lambda response: not saved.append(response),
    )
    list(renderer.feed(0, Finish("stop", Usage(1))))
    renderer.failure(GenerationError("the client left"))
    assert [response["status"] for response in saved] == ["completed"]


def test_a_file_keeps_responses_for_their_keys_across_a_restart(smollm2, file):
    def keys(named, first, second):
        secrets = {"team": named, "key-1": first, "key-2": second}
        return [Key(name, digest(secret)) for name, secret in secrets.items()]

    with live(smollm2, store_file=file, keys=keys("old", "a", "b")) as server:
        teams, flags = create(server, "old"), create(server, "a")
        assert {stat.S_IMODE(one.stat().st_mode) for one in file.parent.iterdir()} == {0o600}
    with live(smollm2, store_file=file, keys=keys("new", "b", "a")) as server:
        assert Responses(server.url, key="new").client.responses.retrieve(teams.id) == teams
        create(server, "a", previous_response_id=flags.id)
        with pytest.raises(openai.BadRequestError):
            create(server, "b", previous_response_id=flags.id)


def test_a_full_store_is_an_error_and_spoils_nothing(smollm2, file):
    storage = Storage(file)
    with live(smollm2, storage=storage) as server:
        kept = create(server)
        storage._database.execute("PRAGMA max_page_count = 1")
        with pytest.raises(openai.InternalServerError, match="full"):
            create(server, metadata={"note": prose(100_000, 0)})
        create(server, previous_response_id=kept.id, store=False)


@pytest.mark.parametrize("how", ["whole", "streamed", "left", "deleted"])
def test_a_slow_disk_holds_up_only_those_who_need_it(smollm2, how):
    storage, is_waiting, disk = Storage(), Event(), Event()

    def slow(_):
        is_waiting.set()
        disk.wait()

    def use():
        if how == "deleted":
            return server.http.delete("/v1/responses/none").status_code == 404
        if how == "whole":
            return create(server).store
        with create(server, stream=True) as stream:
            response = next(stream).response if how == "left" else list(stream)[-1].response
        until(is_waiting.is_set)
        return create(server, previous_response_id=response.id).store

    with live(smollm2, storage=storage) as server, ThreadPoolExecutor() as pool:
        create(server)  # which follows the first sweep
        storage._database.set_trace_callback(slow)
        server.wants("word " * (2000 if how == "left" else 1))
        used = pool.submit(use)
        try:
            until(is_waiting.is_set)
            assert server.http.get("/health", timeout=10).is_success
            assert not used.done()
        finally:
            disk.set()
        assert used.result()


def test_a_file_that_is_not_ours_to_write_is_refused_and_left_alone(file):
    def refused(cause):
        before = file.read_bytes()
        with pytest.raises(StartupError, match=cause):
            Storage(file)
        assert file.read_bytes() == before
        file.unlink()

    def sql(statement):
        with closing(sqlite3.connect(file)) as database:
            database.execute(statement)

    file.write_text("Some notes of mine, which are not a database.")
    refused("not a database")
    sql("CREATE TABLE theirs (a)")
    refused("another program's")
    Storage(file).close()
    sql("PRAGMA user_version = 4")
    refused("has version 4")
    Storage(file).close()
    with closing(Storage(file)), pytest.raises(StartupError, match="another process has it open"):
        Storage(file)
    with pytest.raises(StartupError, match="not a regular file"):
        Storage(file.parent)


def test_a_write_is_synced_so_that_a_power_cut_cannot_reopen_an_approval(file):
    with closing(Storage(file)) as storage:
        assert storage._database.execute("PRAGMA synchronous").fetchone() == (2,)  # FULL
