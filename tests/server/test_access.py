"""Who may do what, and what one key can learn of another."""

import re

import httpx
import pytest

from tests.support.live import key, live
from tests.support.served import KEY
from tests.support.tools import SAVE, WEATHER


@pytest.fixture(scope="module")
def keyed(smollm2):
    keys = [key("test"), key("other"), key("narrow", tools=["get_*"])]
    with live(smollm2, keys=keys) as server:
        yield server


@pytest.fixture(scope="module")
def keyless(smollm2):
    fields = {"cors_origins": ["https://app.example"], "forbid_unconstrained": True}
    with live(smollm2, keys=[], **fields) as server:
        yield server


def test_no_route_but_health_and_the_playgrounds_page_is_open_without_a_key(keyed):
    routes = [(m, re.sub(r"\{.*?\}", "x", r.path)) for r in keyed.app.routes for m in r.methods]
    assert len(routes) > 30
    with httpx.Client(base_url=keyed.url) as client:
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"x-api-key": ""}):
            statuses = {
                route: client.request(*route, headers=headers).status_code for route in routes
            }
            unguarded = {path for (_, path), status in statuses.items() if status != 401}
            assert unguarded == {"/health", "/playground"}
        for path in ("/health/", "/health/../metrics", "//health", "/docs"):
            assert client.get(path).status_code == 401


def test_every_reply_has_an_id_of_its_own(keyed):
    replies = [keyed.chat(), keyed.chat(stream=True), keyed.chat("wrong"), keyed.chat(n=0)]
    replies += [keyed.http.get("/health"), keyed.http.get("/none")]
    assert len({reply.headers["x-request-id"] for reply in replies}) == len(replies)


def test_a_key_does_not_share_its_prefix_cache(keyed):
    def cached(secret, **fields):
        return keyed.chat(secret, **fields).json()["usage"]["prompt_tokens_details"][
            "cached_tokens"
        ]

    assert [bool(cached(secret)) for secret in ("other", "other", KEY, KEY)][1:] == [
        True,
        False,
        True,
    ]
    assert not cached(KEY, cache_salt="tenant")


def test_a_limited_key_offers_only_its_tools_and_never_unconstrained(keyed):
    assert keyed.chat("narrow", tools=[WEATHER]).status_code == 200
    assert keyed.chat(tools=[SAVE], constrain=False).status_code == 200
    barred = keyed.chat("narrow", tools=[WEATHER, SAVE])
    assert (barred.status_code, "'save'" in barred.text) == (403, True)
    assert keyed.chat("narrow", tools=[WEATHER], constrain=False).status_code == 403


def test_the_operator_can_forbid_unconstrained(keyless):
    assert keyless.chat(constrain=False).status_code == 403


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000"}, 200),
        ({"Host": "[::1]:8000", "Origin": "http://localhost:3000"}, 200),
        ({"Origin": "https://app.example"}, 200),
        ({"Host": "site.example"}, 403),
        ({"Host": "127.0.0.1.site.example"}, 403),
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "http://localhost.site.example"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_a_keyless_server_refuses_foreign_hosts_and_origins(keyless, headers, status):
    assert keyless.http.get("/v1/models", headers=headers).status_code == status


def test_cors_is_off_unless_configured(keyed, keyless):
    headers = {"Origin": "https://app.example", "Access-Control-Request-Method": "POST"}
    allowed = [
        server.http.options("/v1/messages", headers=headers).headers.get(
            "access-control-allow-origin"
        )
        for server in (keyed, keyless)
    ]
    assert allowed == [None, "https://app.example"]
