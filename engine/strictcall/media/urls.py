"""Fetches a file from a host that the operator lists. No error quotes a URL: it may be signed."""

from __future__ import annotations

import asyncio
import zlib
from collections.abc import Sequence
from contextlib import aclosing, closing
from functools import cache

import httpx

from strictcall.errors import UnreadableError
from strictcall.version import __version__

MOST_BYTES = 32 << 20
MOST_REDIRECTS = 5
MOST_SECONDS = 15.0  # for the whole download
_PORTS = {"http": 80, "https": 443}
_HEADERS = {"User-Agent": f"strictcall/{__version__}", "Accept-Encoding": "identity"}
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_tls_context = cache(httpx.create_ssl_context)


def fetch(url: str, hosts: Sequence[str]) -> bytes:
    """Each of `hosts` is a name or an address, with or without a port. This call blocks."""
    if not hosts:
        raise UnreadableError("this server fetches no URL, so send the file's data")
    # httpx times only each read, so a deadline needs a loop. `asyncio.run` would outstay that
    # deadline, to wait for a slow DNS lookup.
    with closing(asyncio.new_event_loop()) as loop:
        try:
            return loop.run_until_complete(asyncio.wait_for(_download(url, hosts), MOST_SECONDS))
        except TimeoutError:
            fault = f"its download took more than {MOST_SECONDS:g} seconds"
        except (httpx.InvalidURL, UnicodeError):
            fault = "its URL is malformed"
        except httpx.ConnectError:
            fault = "its host can't be reached, or has no valid certificate"
        except (httpx.HTTPError, zlib.error):
            fault = "its host's answer is damaged or incomplete"
        finally:
            loop.run_until_complete(loop.shutdown_asyncgens())
    raise UnreadableError(fault)


async def _download(url: str, hosts: Sequence[str]) -> bytes:
    # The environment's proxies and passwords are the operator's, and this URL is a client's.
    client = httpx.AsyncClient(verify=_tls_context(), trust_env=False, timeout=None)
    async with client:
        request, whose = httpx.Request("GET", url.strip(), headers=_HEADERS), "its URL"
        for _ in range(1 + MOST_REDIRECTS):
            _check(request.url, hosts, whose)
            async with aclosing(await client.send(request, stream=True)) as response:
                if response.next_request is None:
                    return await _body(response)
                request, whose = response.next_request, "the URL that it redirects to"
    raise UnreadableError(f"its URL redirects more than {MOST_REDIRECTS} times")


def _check(url: httpx.URL, hosts: Sequence[str], whose: str) -> None:
    if url.scheme not in _PORTS:
        raise UnreadableError(f"{whose} is not one of http or https")
    port = _PORTS[url.scheme] if url.port is None else url.port
    if not 0 < port < 1 << 16:
        raise UnreadableError(f"{whose} is malformed")
    names = {f"[{url.host}]"} if ":" in url.host else {url.host, url.raw_host.decode()}
    spellings = {url.host, *names, *(f"{name}:{port}" for name in names)}
    if spellings.isdisjoint(host.lower() for host in hosts):
        raise UnreadableError(f"the host of {whose} is not in --allowed-media-domains")


async def _body(response: httpx.Response) -> bytes:
    if not response.is_success:
        raise UnreadableError(f"its host answered with the status {response.status_code}")
    _check_length(int(response.headers.get("content-length", 0)))
    body = bytearray()
    async for piece in response.aiter_raw():  # httpx would expand a piece without any bound
        body += piece
        _check_length(len(body))
    encoding = response.headers.get("content-encoding", "").lower()
    if encoding in ("br", "zstd", "compress"):
        raise UnreadableError(f"its host compressed it with {encoding}, which was not asked for")
    # A store sends a file as it was uploaded, whatever encoding is asked for.
    return _expanded(body) if encoding in ("gzip", "x-gzip", "deflate") else bytes(body)


def _expanded(body: bytearray) -> bytes:
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    data = stream.decompress(body, MOST_BYTES + 1)
    _check_length(len(data))
    if not stream.eof:
        raise zlib.error
    return data


def _check_length(length: int) -> None:
    if length > MOST_BYTES:
        raise UnreadableError(f"it is larger than {MOST_BYTES >> 20} MiB")
