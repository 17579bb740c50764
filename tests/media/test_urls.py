"""Only a listed host is asked, for a bounded time and size. Every host here is one on loopback."""

import gzip
import socket
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import unquote

import pytest

from strictcall.errors import UnreadableError
from strictcall.media import urls
from strictcall.media.urls import fetch

FILE, MIB, LISTED = b"the file", 1 << 20, ["127.0.0.1"]


def answer(body=b"", status=200, **headers):
    fields = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.0 {status} hush\r\n{fields}\r\n".encode() + body


ANSWERS = {
    "file": answer(FILE, Content_Length=len(FILE)),
    "gzip": answer(gzip.compress(FILE), Content_Encoding="gzip"),
    "gone": answer(b"hush", 404),
    "loop": answer(status=307, Location="/loop?hush"),
    "announced": answer(Content_Length=MIB + 1),
    "unannounced": answer(bytes(MIB + 1)),
    "bomb": answer(gzip.compress(bytes(8 * MIB)), Content_Encoding="gzip"),
    "brotli": answer(FILE, Content_Encoding="br"),
    "cut": answer(FILE, Content_Length=99),
    "cut-gzip": answer(gzip.compress(FILE)[:-9], Content_Encoding="gzip"),
    "no-http": b"hush\r\n\r\n",
    "slow-headers": b"HTTP/1.0 200 OK\r\nX: ",
    "slow-body": answer(),
}


class Store(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        name, _, query = self.path[1:].partition("?")
        with suppress(ConnectionError):
            self.wfile.write(ANSWERS.get(name) or answer(status=302, Location=unquote(query)))
            while name.startswith("slow"):
                self.wfile.write(b"x")
                time.sleep(0.01)


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setattr(urls, "MOST_BYTES", MIB)
    with ThreadingHTTPServer(("127.0.0.1", 0), Store) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield server
        server.shutdown()


def fault_of(url, hosts=LISTED):
    with pytest.raises(UnreadableError) as raised:
        fetch(url, hosts)
    assert "hush" not in str(raised.value)
    assert raised.value.__context__ is None  # whose text might have the URL
    return str(raised.value)


@pytest.mark.parametrize("path", ["file?signed=1", "gzip", "to?/to?/file"])
def test_a_listed_host_gives_its_file_and_no_proxy_is_used(store, path, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", store.url)
    monkeypatch.setenv("NO_PROXY", "")
    assert fetch(f"{store.url}/{path}", LISTED) == FILE
    assert store.asked[0] == f"/{path}"


def test_a_host_is_listed_in_any_case_and_may_have_a_port(store):
    port = store.server_port
    assert fetch(f"HTTP://localHOST:{port}/file", ["LOCALhost"]) == FILE
    assert fetch(f"{store.url}/file", [f"127.0.0.1:{port}"]) == FILE
    assert "not in --allowed-media-domains" in fault_of(f"{store.url}/file", ["127.0.0.1:1"])


@pytest.mark.parametrize(
    ("url", "hosts", "cause"),
    [
        ("http://localhost:PORT/file", [], "this server fetches no URL"),
        ("http://localhost:PORT/file", LISTED, "not in --allowed-media-domains"),
        ("http://127.0.0.1:hush@localhost:PORT/file", LISTED, "not in --allowed"),
        ("http://127.0.0.1.localhost:PORT/file", ["localhost", *LISTED], "not in --allowed"),
        ("ftp://127.0.0.1:PORT/file", LISTED, "not one of http or https"),
        ("file://127.0.0.1/hush.png", LISTED, "not one of http or https"),
        ("hush.png", LISTED, "not one of http or https"),
        ("http://127.0.0.1:hush/", LISTED, "malformed"),
        ("http://127.0.0.1:99999/", LISTED, "malformed"),
        ("http://127.0.0.1:PORT/\ud800", LISTED, "malformed"),
        ("http://xn--.localhost:PORT/", LISTED, "malformed"),
    ],
)
def test_another_url_causes_no_lookup_and_no_connection(store, monkeypatch, url, hosts, cause):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: pytest.fail("a lookup"))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a connection"))
    assert cause in fault_of(url.replace("PORT", str(store.server_port)), hosts)


def test_every_redirect_is_checked(store):
    elsewhere = f"http://localhost:{store.server_port}/file?hush"
    cause = "the host of the URL that it redirects to is not in --allowed-media-domains"
    assert fault_of(f"{store.url}/to?/to?{elsewhere}") == cause
    assert "not one of http" in fault_of(f"{store.url}/to?file://127.0.0.1/hush")
    assert all(path.startswith("/to?") for path in store.asked)
    assert fetch(f"{store.url}/to?{elsewhere}", ["localhost", *LISTED]) == FILE


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("gone", "its host answered with the status 404"),
        ("loop", "its URL redirects more than 5 times"),
        *((path, "it is larger than 1 MiB") for path in ("announced", "unannounced", "bomb")),
        ("brotli", "compressed it with br"),
        *((path, "damaged or incomplete") for path in ("cut", "cut-gzip", "no-http")),
    ],
)
def test_a_bad_answer_gets_its_cause(store, path, cause):
    assert cause in fault_of(f"{store.url}/{path}?hush")


@pytest.mark.parametrize("path", ["slow-headers", "slow-body"])
def test_a_host_that_never_pauses_and_never_ends_meets_the_deadline(store, monkeypatch, path):
    monkeypatch.setattr(urls, "MOST_SECONDS", 0.2)
    assert fault_of(f"{store.url}/{path}") == "its download took more than 0.2 seconds"


def test_a_host_that_takes_no_connection_gets_its_cause():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "can't be reached" in fault_of(f"http://127.0.0.1:{deaf.getsockname()[1]}/hush")
