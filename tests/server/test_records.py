"""Metrics and the audit log."""

import errno
import json
import os
import stat
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.live import live, until
from tests.support.tools import SAVE, STRING, tool

TEXT = 'two\nlines \u2028 "北" \x1b[2J'
CALL = ("save", {"text": TEXT})


@pytest.fixture
def server(smollm2, tmp_path):
    with live(smollm2, audit_log=tmp_path / "audit.jsonl") as running:
        yield running


def call(server, **fields):
    server.wants([CALL, CALL])
    return server.chat(tools=[SAVE], **fields)


def test_each_call_is_one_line_of_version_3(server):
    reply = call(server)
    file, calls = server.settings.audit_log, reply.json()["choices"][0]["message"]["tool_calls"]
    first, second = map(json.loads, file.read_text().splitlines())
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert first.pop("time").endswith("Z")
    assert first.pop("seconds") >= 0
    assert 0 < first.pop("completion_tokens") < second["completion_tokens"]
    assert first == {
        "version": 3,
        "request_id": reply.headers["x-request-id"],
        "key": "test",
        "protocol": "chat",
        "model": "test-model",
        "call_id": calls[0]["id"],
        "tool": "save",
        "arguments": calls[0]["function"]["arguments"],
        "status": "valid",
        "conflicts": [],
        "prompt_tokens": reply.json()["usage"]["prompt_tokens"],
    }


def test_it_survives_rotation_and_a_torn_line(server):
    file = server.settings.audit_log
    call(server)
    moved = file.rename(file.with_suffix(".1"))
    file.write_text('{"version": 1, "ti')
    file.chmod(0o644)
    call(server, stream=True)
    _, *lines = file.read_text().splitlines()
    assert [json.loads(line)["tool"] for line in [*lines, *moved.read_text().splitlines()]] == [
        "save"
    ] * 4
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_with_a_full_disk_no_call_leaves_unrecorded(server, caplog):
    file = server.settings.audit_log
    file.unlink()
    file.symlink_to(Path("/dev/full"))
    whole, streamed = call(server), call(server, stream=True)
    assert whole.status_code == 503
    for reply in (whole, streamed):
        assert "No space left" in reply.text
        assert "tool_calls" not in reply.text
    assert "No space left" in caplog.text
    assert server.metric("strictcall_audit_failures_total") == 2
    file.unlink()
    assert call(server).status_code == 200


def test_a_whole_reply_whose_lines_do_not_all_fit_leaves_none(server, monkeypatch):
    file, write = server.settings.audit_log, os.write
    call(server)
    room = file.stat().st_size * 3 // 4
    file.write_text("")

    def limited(descriptor, data):
        if not os.path.samestat(os.fstat(descriptor), file.stat()):
            return write(descriptor, data)
        if not (left := room - file.stat().st_size):
            raise OSError(errno.ENOSPC, "No space left")
        return write(descriptor, data[:left])

    monkeypatch.setattr("os.write", limited)
    assert (call(server).status_code, file.read_text()) == (503, "")
    assert server.metric('strictcall_tool_calls_total{outcome="valid"}') == 2


def test_a_log_of_earlier_versions_is_appended_to(smollm2, tmp_path):
    call_fields = {"call_id": "call_1", "tool": "save", "arguments": "{}", "status": "valid"}
    earlier = [{"version": 1, **call_fields}, {"version": 2, **call_fields, "conflicts": []}]
    (file := tmp_path / "old.jsonl").write_text("".join(f"{json.dumps(e)}\n" for e in earlier))
    with live(smollm2, audit_log=file) as server:
        call(server)
    lines = list(map(json.loads, file.read_text().splitlines()))
    assert (lines[:2], [line["version"] for line in lines[2:]]) == (earlier, [3, 3])


def test_metrics_count_what_happened_and_hold_no_users_text(server):
    usages = [call(server).json()["usage"] for _ in range(2)]
    server.chat(tools=[tool("hush", {"hush": STRING | {"pattern": "("}})])
    server.chat(model="hush")
    server.http.post("/hush")
    text = server.http.get("/metrics").text
    assert "hush" not in text
    assert len(list(text_string_to_metric_families(text))) > 10
    accepted = sum(u["completion_tokens_details"]["accepted_prediction_tokens"] for u in usages)
    expected = {
        'tool_calls_total{outcome="valid"}': 4,
        'refusals_total{cause="invalid_json_schema"}': 1,
        'requests_total{protocol="chat",status="200"}': 2,
        'draft_tokens_total{result="accepted"}': accepted,
        'prompt_tokens_total{cache="hit"}': usages[1]["prompt_tokens"] - 1,
        "first_token_seconds_count": 2,
        "validator_catches_total": 0,
    }
    assert {name: server.metric(f"strictcall_{name}") for name in expected} == expected
    assert accepted
    assert server.metric("strictcall_schema_cache_hits_total")
    assert server.metric("strictcall_schema_compile_seconds_sum")
    assert "strictcall_validator_catches_total 0.0" in text  # a missing series also sums to 0


def test_an_eager_call_that_was_cut_is_recorded_as_far_as_it_left(server):
    call(server, stream=True, eager_input_streaming=True, max_tokens=22)
    until(server.settings.audit_log.read_text)
    record = json.loads(server.settings.audit_log.read_text())
    assert (record["status"], record["arguments"][:13]) == ("cut", '{"text": "two')
