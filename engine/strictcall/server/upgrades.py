"""Serves a request that offers another protocol: a WebSocket, or HTTP/2 as Java's client does.

A server may ignore an offer (RFC 9110, 7.8). But httptools ends such a request at its headers, and
uvicorn then drops the body. Its other parser, h11, keeps it, and is slower for every request.
"""

from __future__ import annotations

import sys

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from strictcall.server.sockets import CLOSING_SECONDS


class SocketProtocol(WebSocketsSansIOProtocol):
    """Leaves it to the app when a socket ends."""

    def shutdown(self) -> None:
        """uvicorn would close it at once, in the middle of a reply."""
        self.close_timeout = 1.0  # an idle client may not read, and so never answers the closing

    async def run_asgi(self) -> None:
        await super().run_asgi()
        if not self.disconnected:  # closing waits for the client to read, which it may never do
            self.loop.call_later(CLOSING_SECONDS, self.transport.abort)


class HttpProtocol(HttpToolsProtocol):
    """Starts a WebSocket, or else reads the request again without its offer."""

    def data_received(self, data: bytes | memoryview) -> None:
        self._unread: bytes | None = bytes(data)
        while (received := self._unread) is not None:
            self._received, self._unread = received, None
            super().data_received(received)
        self._received = b""

    def _should_upgrade(self) -> bool:
        return self.scope["method"] != "CONNECT"  # which httptools takes for an upgrade too

    def handle_websocket_upgrade(self) -> None:
        """uvicorn calls it as it handles the parser's exception, which says where the body is."""
        is_idle = self.cycle is None or self.cycle.response_complete
        if is_idle and self.scope["method"] == "GET" and super()._should_upgrade():
            super().handle_websocket_upgrade()
            return
        offer, parser = sys.exception(), self.parser
        assert isinstance(offer, httptools.HttpParserUpgrade)
        version = parser.get_http_version().encode()
        lines = [b"%s %s HTTP/%s" % (parser.get_method(), self.url, version)]
        lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        self._unread = b"\r\n".join([*lines, b"", self._received[offer.args[0] :]])
        self.parser = httptools.HttpRequestParser(self)
