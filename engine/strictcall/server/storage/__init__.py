"""What the server keeps between requests: SQLite, in memory or in the file of --store-file."""

from __future__ import annotations

import asyncio
import logging
import sqlite3
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import RLock
from typing import TypeVar

from strictcall.errors import StorageError
from strictcall.protocols.shelf import Entry, FirstKept
from strictcall.server.storage.commits import GroupCommits
from strictcall.server.storage.file import JOURNAL, JOURNAL_IN_MEMORY, error_code, opened
from strictcall.server.storage.graph import Graph, NotKeptError
from strictcall.server.storage.rows import PART, place_of, shelf_prefix

_ADVICE = {
    sqlite3.SQLITE_FULL: "Free some room on its disk, delete responses, or lower --store-mib.",
    sqlite3.SQLITE_CORRUPT: "Restart the server, which repairs it.",
}
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)  # a quota gives the second
_THREADS = 64  # so many writes can share a sync

T = TypeVar("T")

logger = logging.getLogger(__name__)


class Storage:
    """One database for all shelves. A write has reached the disk by the time that it returns.

    Any use may wait for the disk, so the event loop goes through `in_turn` or `leave`.
    """

    def __init__(self, file: Path | None = None, max_bytes: int = sys.maxsize) -> None:
        self._lock = RLock()  # requests are read in threads
        self._threads = [ThreadPoolExecutor(1, "strictcall-store") for _ in range(_THREADS)]
        self._left = set[asyncio.Future[object]]()  # work that nobody waits for
        self._shelves: dict[bytes, Shelf] = {}  # by the prefix of their places
        self._owners: dict[bytes, str] = {}  # by place, for the log. The file has only digests.
        self._max_bytes, self._database = max_bytes, opened(file)
        self._graph = Graph(self._database)
        self.write = GroupCommits(self.transaction).write

    def shelf(self, name: str, max_bytes: int, seconds: float) -> Shelf:
        self._shelves[shelf_prefix(name)] = shelf = Shelf(self, name, max_bytes, seconds)
        return shelf

    def place(self, shelf: str, owner: str) -> bytes:
        self._owners[place := place_of(shelf, owner)] = owner
        return place

    def in_turn(self, subject: str, work: Callable[[], T]) -> asyncio.Future[T]:
        """Runs it after all earlier work on that subject, even if nobody waits for it any more."""
        thread = self._threads[hash(subject) % _THREADS]
        return asyncio.shield(asyncio.wrap_future(thread.submit(work)))

    def leave(self, subject: str, work: Callable[[], object]) -> None:
        """For a reply that has been cancelled, and so can't wait for its last write."""
        self._left.add(left := self.in_turn(subject, work))
        left.add_done_callback(self._left.discard)

    async def caught_up(self) -> None:
        """With all that was left."""
        if self._left:
            await asyncio.wait(self._left)

    @contextmanager
    def transaction(self) -> Iterator[Graph]:
        with self._lock, _reported(), self._database:
            yield self._graph

    def remove(self, removal: Callable[[Graph], T]) -> T:
        """A transaction that works on a full disk too, where it keeps its journal in memory.

        A kill in the middle of such a transaction can damage the file.
        """
        with self._lock, _reported():
            try:
                with self._database:
                    return removal(self._graph)
            except sqlite3.Error as error:
                if error_code(error) not in _NO_ROOM:
                    raise
            self._database.executescript(JOURNAL_IN_MEMORY)
            try:
                with self._database:
                    return removal(self._graph)
            finally:
                self._database.executescript(JOURNAL)

    def make_room(self, graph: Graph, spared: bytes = b"") -> Counter[str]:
        """Holds each owner to its shelf's limit, and then the store to its own, at the cost of the
        owner that has most. Returns how many conversations went, by their key and the cause."""
        evicted = Counter[str]()
        while sizes := graph.sizes():
            shelves = {place: shelf for place in sizes if (shelf := self._shelf_of(place))}
            if over := [one for one, shelf in shelves.items() if sizes[one] > shelf.max_bytes]:
                place, shelf = over[0], shelves[over[0]]
                cause = f"its {shelf.name} outgrew {_mib(shelf.max_bytes)}"
            elif sum(sizes.values()) > self._max_bytes:
                place = max(sizes, key=sizes.__getitem__)
                cause = f"the whole store outgrew {_mib(self._max_bytes)}"
            else:
                break
            if not graph.remove_idlest(place, spared=spared):
                raise NotKeptError(f"with that conversation alone, {cause}")
            evicted[f"{_described(self._owners.get(place))}: {cause}"] += 1
        return evicted

    def sweep(self) -> None:
        """Otherwise an idle key's entries would stay past their time, or past a lowered limit."""
        with suppress(StorageError):
            with self.transaction() as graph:
                places = list(graph.sizes())
            for place in places:
                with suppress(StorageError):
                    if shelf := self._shelf_of(place):
                        shelf.expire(place)
            _log_evictions(self.remove(self.make_room))
            self._save_renewals()

    def close(self) -> None:
        for thread in self._threads:
            thread.shutdown()  # what was left is written first
        with self._lock:
            with suppress(StorageError):
                self._save_renewals()
            self._database.close()

    def _save_renewals(self) -> None:
        with self.transaction() as graph:
            graph.save_renewals()

    def _shelf_of(self, place: bytes) -> Shelf | None:
        return next((one for start, one in self._shelves.items() if place.startswith(start)), None)


@dataclass(frozen=True)
class Shelf:
    """Named entries, apart for each owner. Unless another links to it, an entry goes once it has
    not been used for `seconds`, or when its owner's have outgrown `max_bytes` and it is the least
    recently used. `protocols.shelf.Shelf` describes the methods."""

    storage: Storage
    name: str
    max_bytes: int
    seconds: float

    def in_turn(self, name: str, work: Callable[[], T]) -> Awaitable[T]:
        return self.storage.in_turn(name, work)

    def put(self, owner: str, entries: Callable[[FirstKept], Mapping[bytes, Entry]]) -> bool:
        place = self.storage.place(self.name, owner)

        def change(graph: Graph) -> Counter[str]:
            graph.put(place, new := entries(partial(graph.first_kept, place)), time.time())
            return self.storage.make_room(graph, spared=list(new)[-1])

        try:
            evicted = self.storage.write(change)
        except NotKeptError as cause:
            logger.warning("Not stored for %s: %s.", _described(owner), cause)
            return False
        _log_evictions(evicted)
        return True

    def get(self, owner: str, name: bytes) -> Entry | None:
        with self._using(owner, name) as (graph, row_id):
            return graph.entry(row_id) if row_id else None

    def gather(self, owner: str, name: bytes) -> Callable[[bytes], Entry] | None:
        with self._using(owner, name) as (graph, row_id):
            rows = {row.name: row for row in graph.reached(row_id)} if row_id else {}
        names = {row.id: row.name for row in rows.values()}

        def entry(name: bytes) -> Entry:
            row = rows[name]
            return Entry(row.value, list(map(names.get, row.targets)), row.used == PART)

        return entry if rows else None

    def delete(self, owner: str, name: bytes, remains: Entry) -> None:
        place = self.storage.place(self.name, owner)
        self.storage.remove(lambda graph: graph.delete(place, name, remains, time.time()))

    def read_note(self, owner: str, name: str) -> str | None:
        """A note is a text with no links."""
        entry = self.get(owner, name.encode())
        return entry.value.decode() if entry else None

    def write_note(self, owner: str, name: str, text: str) -> None:
        if not self.put(owner, lambda _: {name.encode(): Entry(text.encode())}):
            raise StorageError(f"the server's store has no room for its {self.name}")

    def delete_note(self, owner: str, name: str) -> None:
        """As a write, since most requests that run a tool end with it."""
        place, nothing = self.storage.place(self.name, owner), Entry(b"", is_part=True)
        self.storage.write(lambda graph: graph.delete(place, name.encode(), nothing, time.time()))

    def expire(self, place: bytes) -> None:
        self.storage.remove(partial(_expire, place, time.time() - self.seconds))

    @contextmanager
    def _using(self, owner: str, name: bytes) -> Iterator[tuple[Graph, int | None]]:
        self.expire(place := self.storage.place(self.name, owner))
        with self.storage.transaction() as graph:
            if row_id := graph.find(place, name):
                graph.renew(row_id, time.time())
            yield graph, row_id


def _expire(place: bytes, until: float, graph: Graph) -> None:
    while graph.remove_idlest(place, until):
        pass


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        advice = _ADVICE.get(error_code(error), "Check its disk.")
        logger.error("Can't use the store: %s. %s", error, advice)
        raise StorageError(f"the server's store can't be used ({error}). {advice}") from None


def _log_evictions(evicted: Counter[str]) -> None:
    for cause, count in evicted.items():
        logger.warning("Evicted the %d least recently used of %s.", count, cause)


def _described(owner: str | None) -> str:
    """An --api-key owns by the digest of its secret, which no log may show."""
    return f"the key '{owner}'" if owner and not owner.startswith("key:") else "a key"


def _mib(size: int) -> str:
    return f"{size / (1 << 20):g} MiB"
