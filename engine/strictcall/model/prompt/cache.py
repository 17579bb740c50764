"""Remembers work on the texts of a conversation, which an agent sends again with every turn."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Sequence
from threading import Lock

from cachetools import LRUCache

_ENTRY_BYTES = 320  # a digest, and its places in the cache's tables


class TextCache:
    """What `work` made of each text, up to `max_bytes` in all. Threads may share it.

    A result is found only under the salt that it was made for, so the time that a request takes
    tells nothing of another key's texts. Entries are bytes, which no garbage collection visits.
    """

    def __init__(self, work: Callable[[Sequence[str]], Iterable[bytes]], max_bytes: int) -> None:
        """`work` takes a batch of texts, and gives a result for each."""
        self._work, self._lock = work, Lock()
        self._results: LRUCache[bytes, bytes] = LRUCache(max_bytes, _size)

    def results(self, texts: Iterable[str], salt: str | None) -> dict[str, bytes]:
        salted = salt_digest(salt)
        keys = {text: salted_digest(salted, utf8(text)) for text in dict.fromkeys(texts)}
        with self._lock:
            known = {t: self._results[key] for t, key in keys.items() if key in self._results}
        missing = [text for text in keys if text not in known]
        new = dict(zip(missing, self._work(missing), strict=True))
        with self._lock:
            for text, result in new.items():
                if _size(result) <= self._results.maxsize:
                    self._results[keys[text]] = result
        return known | new


def salt_digest(salt: str | None) -> bytes:
    """A salt may be of any length."""
    return hashlib.sha256(utf8(salt or "")).digest()


def salted_digest(salt: bytes, data: bytes) -> bytes:
    digest = hashlib.sha256(salt)
    digest.update(data)  # to join the two would copy long data once more
    return digest.digest()


def utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _size(result: bytes) -> int:
    return _ENTRY_BYTES + len(result)
