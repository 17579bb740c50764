"""Sockets, TLS, a proxy's prefix and probes."""

import shutil
import socket
import ssl
import subprocess
from dataclasses import replace
from pathlib import Path
from threading import Thread

import httpx
import pytest

from strictcall.errors import StartupError
from strictcall.server.http import HttpServer
from strictcall.server.listener import listening, tls_context
from strictcall.server.settings import Settings
from tests.support.live import live, until


@pytest.fixture(scope="module")
def server(smollm2):
    cors = {"cors_origins": ["https://a"], "cors_methods": ["POST"], "cors_credentials": True}
    with live(smollm2, root_path="/llm", **cors) as running:
        yield running


def test_probes_need_no_key(server):
    with httpx.Client(base_url=server.url) as client:
        for path in ("/health", "/ping", "/llm/health"):
            assert {client.request(m, path).status_code for m in ("GET", "HEAD", "POST")} == {200}
        assert client.get("/llm/version").status_code == 401


def test_a_path_works_with_and_without_the_prefix_and_stray_slashes(server):
    for path in ("/v1/models", "/llm/v1/models", "/llm/v1/models/", "//v1/models"):
        assert server.http.get(server.url + path).json()["object"] == "list"
    assert server.http.get("/llmv1/models").status_code == 404
    assert server.http.get("/openapi.json").json()["servers"] == [{"url": "/llm"}]


def test_browsers_get_the_operators_rules(server):
    def preflight(method):
        headers = {"Origin": "https://a", "Access-Control-Request-Method": method}
        return server.http.options("/v1/responses", headers=headers)

    assert preflight("POST").headers["access-control-allow-credentials"] == "true"
    assert preflight("DELETE").status_code == 400


def test_a_container_is_told_to_set_a_key(smollm2):
    with live(smollm2, keys=[]) as keyless:
        reply = keyless.http.get("/v1/models", headers={"Host": "host.docker.internal:8000"})
    assert reply.status_code == 403
    assert "set a key" in reply.text


def test_a_socket_file_is_taken_over_only_if_nothing_listens(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = Settings(["m"], uds=Path("a.sock"))
    with socket.socket(socket.AF_UNIX) as killed:
        killed.bind("a.sock")
    with listening(settings):
        with pytest.raises(StartupError, match="already in use"), listening(settings):
            pass
        assert settings.uds.is_socket()
    assert not settings.uds.exists()
    settings.uds.write_text("mine")
    with pytest.raises(StartupError, match="already in use"), listening(settings):
        pass
    assert settings.uds.read_text() == "mine"


@pytest.mark.parametrize("name", ["ssl_keyfile", "ssl_ca_certs", "ssl_cert_reqs", "ssl_ciphers"])
def test_no_tls_setting_is_lost_on_plain_http(name):
    with pytest.raises(StartupError, match="needs --ssl-certfile"):
        tls_context(Settings(["m"], **{name: 1}))


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_client_must_show_its_certificate_over_a_socket_file(smollm2, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = (
        "openssl req -x509 -nodes -keyout a.pem -out a.pem -subj /CN=localhost -newkey ed25519"
    )
    subprocess.run(command.split(), check=True, capture_output=True)
    pem, trusting = Path("a.pem"), ssl.create_default_context(cafile="a.pem")

    def status():
        with httpx.Client(transport=httpx.HTTPTransport(uds="s", verify=trusting)) as client:
            return client.get("https://localhost/health").status_code

    with live(smollm2) as plain:
        tls = {"ssl_certfile": pem, "ssl_ca_certs": pem, "ssl_cert_reqs": 2}
        settings = replace(plain.settings, uds=Path("s"), **tls)
        secure = HttpServer(plain.app, plain.backend, settings)
        with listening(settings) as listener:
            thread = Thread(target=secure.run, args=[[listener]], daemon=True)
            thread.start()
            try:
                until(lambda: secure.started)
                with pytest.raises(httpx.TransportError):
                    status()
                trusting.load_cert_chain(pem)
                assert status() == 200
            finally:
                secure.should_exit = True
                thread.join()
