"""The server's socket and its TLS. Both are made before the model loads, to fail at once."""

from __future__ import annotations

import errno
import resource
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from strictcall.errors import StartupError
from strictcall.server.settings import Settings

_BACKLOG = 2048
_OPEN_FILES = 65535  # a shell's usual 1,024 would run out before --max-requests does


def _on_port(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        advice = "Choose another --port or --host."
        raise StartupError(f"can't listen on {host}:{port}: {error.strerror}. {advice}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _remove_if_abandoned(file: Path) -> None:
    """A server that was killed leaves its socket's file behind."""
    if file.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            if probe.connect_ex(str(file)) == errno.ECONNREFUSED:
                file.unlink()


def _on_file(file: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        _remove_if_abandoned(file)
        listener.bind(str(file))
    except OSError as error:
        listener.close()
        cause = error.strerror or error
        raise StartupError(f"can't listen on {file}: {cause}. Choose another --uds.") from error
    listener.listen(_BACKLOG)
    return listener


@contextmanager
def listening(settings: Settings) -> Iterator[socket.socket]:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        most = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
    file = settings.uds
    with _on_file(file) if file else _on_port(settings.host, settings.port) as listener:
        try:
            yield listener
        finally:
            if file:
                file.unlink(missing_ok=True)


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    if not settings.ssl_certfile:
        for name in ("ssl_keyfile", "ssl_ca_certs", "ssl_cert_reqs", "ssl_ciphers"):
            if getattr(settings, name):
                raise StartupError(f"--{name.replace('_', '-')} needs --ssl-certfile")
        return None
    if settings.ssl_cert_reqs and not settings.ssl_ca_certs:
        raise StartupError("--ssl-cert-reqs needs --ssl-ca-certs, to check clients against")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.VerifyMode(settings.ssl_cert_reqs)
    try:
        context.load_cert_chain(settings.ssl_certfile, settings.ssl_keyfile, password="")
    except OSError as error:
        advice = "Give a PEM certificate and its key, without a passphrase."
        raise StartupError(f"can't load the TLS certificate: {error}. {advice}") from error
    try:
        if settings.ssl_ca_certs:
            context.load_verify_locations(settings.ssl_ca_certs)
        if settings.ssl_ciphers:
            context.set_ciphers(settings.ssl_ciphers)
    except OSError as error:
        raise StartupError(f"can't use --ssl-ca-certs or --ssl-ciphers: {error}") from error
    return context
