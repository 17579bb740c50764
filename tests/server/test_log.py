"""One line for each request, with nothing of a user's in it."""

import logging
import os
import re

import pytest

from strictcall.server import log
from tests.support.live import live, until
from tests.support.tools import WEATHER


@pytest.fixture(scope="module")
def server(smollm2):
    with live(smollm2, unlogged_paths=["/version"]) as running:
        yield running


@pytest.fixture
def line_of(caplog):
    caplog.set_level(logging.INFO, log.__name__)

    def line(reply):
        request_id = reply.headers["x-request-id"]
        until(lambda: request_id in caplog.text)
        (found,) = [one for one in caplog.messages if request_id in one]
        return re.sub(r" [\d.]+s id=\w+", "", found)

    return line


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_has_its_counts(server, line_of, stream):
    server.wants(("get_weather", {"city": "hush"}))
    assert re.fullmatch(
        r"POST /v1/chat/completions 200 key=test prompt_tokens=[1-9]\d+ cached_tokens=\d+ "
        r"completion_tokens=[1-9]\d+ finish=tool_calls valid_calls=1( parted=none)?",
        line_of(server.chat(tools=[WEATHER], stream=stream)),
    )


def test_a_refusal_has_its_code_and_none_of_the_users_text(server, line_of):
    replies = [
        server.chat("hush"),
        server.chat(temperature="hush"),
        server.http.get("/v1/responses/hush?key=hush"),
        server.http.get("/hush%0AERROR"),
    ]
    assert list(map(line_of, replies)) == [
        "POST - 401 error=invalid_api_key",
        "POST /v1/chat/completions 400 key=test error=invalid_request",
        "GET /v1/responses/{response_id} 404 key=test error=not_found",
        "GET - 404 key=test error=not_found",
    ]


def test_a_route_has_the_prefix_that_it_was_reached_by(server, line_of):
    for path in ("/v1/models", "/v1beta/models"):
        assert line_of(server.http.get(path)) == f"GET {path} 200 key=test"


def test_probes_and_chosen_paths_have_no_line(server, line_of, caplog):
    for path in ("/health", "/ping", "/metrics", "/version"):
        assert server.http.get(path).status_code == 200
    line_of(server.http.get("/v1/models"))
    assert [record.name for record in caplog.records] == [log.__name__]


def test_a_slow_start_shows_progress(monkeypatch, caplog):
    monkeypatch.setattr(log, "PROGRESS_SECONDS", 0.01)
    with caplog.at_level(logging.INFO), log.showing_progress():
        until(lambda: "Still loading" in caplog.text)
    assert caplog.records[0].levelno == logging.INFO


@pytest.mark.parametrize(
    ("level", "shown", "vllms"),
    [
        ("debug", ["probe", "request", "trouble"], "INFO"),
        ("info", ["request", "trouble"], "ERROR"),
        ("error", [], "ERROR"),
    ],
)
def test_no_level_lets_a_library_log_its_traffic(level, shown, vllms, monkeypatch, capsys):
    monkeypatch.setattr("os.environ", {})
    monkeypatch.setattr(logging.root, "handlers", [])
    log.configure_log(level)
    library = logging.getLogger("a library that set its own level")
    library.setLevel(logging.DEBUG)
    log.logger.debug("probe")
    log.logger.info("request")
    library.info("traffic")
    library.warning("trouble")
    logging.getLogger("strictcall").setLevel(logging.NOTSET)
    assert [line.split()[-1] for line in capsys.readouterr().err.splitlines()] == shown
    assert os.environ["VLLM_LOGGING_LEVEL"] == vllms
