"""What the server keeps between requests: SQLite, in memory or in the file of --store-file."""

from __future__ import annotations

import asyncio
import logging
import os
import sqlite3
import stat
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import TypeVar

from strictcall.errors import StartupError, StorageError

VERSION = 1
_APPLICATION = int.from_bytes(b"STRC")  # tells our files from other SQLite databases
ENTRY_BYTES = 300  # what an entry takes beside its value, with its place in the indexes

_SCHEMA = f"""
BEGIN;
CREATE TABLE entries (
    shelf TEXT NOT NULL,
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    bundle TEXT NOT NULL,
    size INTEGER NOT NULL,
    used REAL NOT NULL,
    value TEXT NOT NULL,
    UNIQUE (shelf, owner, name)
);
CREATE INDEX by_bundle ON entries (shelf, owner, bundle);
CREATE INDEX by_use ON entries (shelf, owner, used, size DESC);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {VERSION};
COMMIT;
"""
_MINE = "shelf = ? AND owner = ?"
_LEAST_USED = f"rowid = (SELECT rowid FROM entries WHERE {_MINE} ORDER BY used, size DESC LIMIT 1)"

T = TypeVar("T")

logger = logging.getLogger(__name__)


class Storage:
    """One database for all shelves. A write has reached the file by the time that it returns.

    Any use may wait for the disk, so the event loop goes through `in_turn` or `leave`.
    """

    def __init__(self, file: Path | None = None) -> None:
        self._lock = Lock()  # requests are read in threads
        self._thread = ThreadPoolExecutor(1, "strictcall-store")
        self._left: asyncio.Future[object] | None = None  # the newest work that nobody waits for
        self._shelves: list[Shelf] = []
        try:
            self._database = _opened(file)
            totals = "SELECT shelf, owner, sum(size) FROM entries GROUP BY shelf, owner"
            self._sizes = Counter({row[:2]: row[2] for row in self._database.execute(totals)})
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", error)
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                cause = "another process has it open. Give each server a file of its own."
            raise StartupError(f"can't open the store {file}: {cause}") from None

    def shelf(self, name: str, max_bytes: int, seconds: float) -> Shelf:
        self._shelves.append(shelf := Shelf(self, name, max_bytes, seconds))
        return shelf

    def in_turn(self, work: Callable[[], T]) -> asyncio.Future[T]:
        """Runs it after all earlier such work, even if its caller is cancelled meanwhile."""
        return asyncio.shield(asyncio.wrap_future(self._thread.submit(work)))

    def leave(self, work: Callable[[], object]) -> None:
        """For a request that has been cancelled, and so can't wait for its last write."""
        self._left = self.in_turn(work)

    async def caught_up(self) -> None:
        """With all that was left."""
        if self._left and not self._left.done():
            await asyncio.wait([self._left])

    @contextmanager
    def transaction(self) -> Iterator[tuple[sqlite3.Connection, Counter[tuple[str, str]]]]:
        """With the bytes on each shelf by owner, for the caller to keep up to date."""
        with self._lock:
            sizes = self._sizes.copy()
            try:
                with self._database:
                    yield self._database, sizes
            except sqlite3.Error as error:
                logger.error("Can't use the store: %s", error)
                raise StorageError(f"the server's store can't be used ({error})") from None
            self._sizes = sizes

    def expire(self) -> None:
        """Otherwise an idle key's entries would stay past their time."""
        with suppress(StorageError):
            with self.transaction() as (database, sizes):
                seconds = {shelf.name: shelf.seconds for shelf in self._shelves}
                for place in [place for place in sizes if place[0] in seconds]:
                    oldest = time.time() - seconds[place[0]]
                    sizes[place] -= _remove(database, "used <= ?", *place, oldest)
            with self.transaction() as (database, _):
                # Gives the room back, and leaves no deleted text in the write-ahead log.
                database.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._thread.submit(lambda: None).result()  # what was left is written first
        with self._lock:
            self._database.close()


@dataclass(frozen=True)
class Shelf:
    """Named texts, apart for each owner. An entry goes once it has not been used for `seconds`,
    or when its owner's have outgrown `max_bytes` and it is the least recently used."""

    storage: Storage
    name: str
    max_bytes: int
    seconds: float

    def in_turn(self, work: Callable[[], T]) -> Awaitable[T]:
        return self.storage.in_turn(work)

    def leave(self, work: Callable[[], object]) -> None:
        self.storage.leave(work)

    def put(self, owner: str, bundle: str, values: Mapping[str, str]) -> bool:
        """Keeps all of `values` or none. False if they are larger than the whole shelf."""
        needed = sum(len(value) + ENTRY_BYTES for value in values.values())
        if needed > self.max_bytes:
            return False
        place, now = (self.name, owner), time.time()
        with self.storage.transaction() as (database, sizes):
            for name in values:
                sizes[place] -= _remove(database, "name = ?", *place, name)
            while sizes[place] + needed > self.max_bytes:
                sizes[place] -= _remove(database, _LEAST_USED, *place, *place)
            database.executemany(
                "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)",
                [(*place, n, bundle, len(v) + ENTRY_BYTES, now, v) for n, v in values.items()],
            )
            sizes[place] += needed
        return True

    def get(self, owner: str, name: str) -> str | None:
        query = f"SELECT value FROM entries WHERE {_MINE} AND name = ? AND used > ?"
        with self.storage.transaction() as (database, _):
            values = self.name, owner, _storable(name), time.time() - self.seconds
            row = database.execute(query, values).fetchone()
        return row[0] if row else None

    def renew(self, owner: str, names: Sequence[str]) -> None:
        """A full disk does not keep anyone from reading, so a failure is only logged."""
        query = f"UPDATE entries SET used = ? WHERE {_MINE} AND name = ? AND used > ?"
        now = time.time()
        with suppress(StorageError), self.storage.transaction() as (database, _):
            rows = [(now, self.name, owner, name, now - self.seconds) for name in names]
            database.executemany(query, rows)

    def delete(self, owner: str, bundle: str) -> bool:
        """Whatever is left of one `put`. False if nothing was."""
        with self.storage.transaction() as (database, sizes):
            freed = _remove(database, "bundle = ?", self.name, owner, _storable(bundle))
            sizes[self.name, owner] -= freed
        return bool(freed)


def _storable(text: str) -> str:
    """A request's JSON can hold a lone surrogate, and SQLite can't."""
    return text.encode(errors="replace").decode()


def _remove(database: sqlite3.Connection, condition: str, *values: object) -> int:
    """Of one shelf and owner. Returns the bytes that it freed."""
    rows = f"FROM entries WHERE {_MINE} AND {condition}"
    (freed,) = database.execute(f"SELECT total(size) {rows}", values).fetchone()
    if freed:
        database.execute(f"DELETE {rows}", values)
    return int(freed)


def _opened(file: Path | None) -> sqlite3.Connection:
    if file and not file.exists():
        file.touch(0o600)  # SQLite gives its write-ahead log the same mode
    if file and not file.is_file():
        raise StartupError(f"the store {file} is not a regular file")
    path = file.absolute() if file else ":memory:"
    database = sqlite3.connect(path, timeout=0, check_same_thread=False)
    try:
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        is_new = _is_new(database, file)
        for one in (path, f"{path}-wal") if file else ():
            if os.path.exists(one) and stat.S_IMODE(os.stat(one).st_mode) & 0o077:
                os.chmod(one, 0o600)
        database.executescript(
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;"
            "PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;"
        )
        database.executescript(_SCHEMA if is_new else "BEGIN EXCLUSIVE; COMMIT")
    except BaseException:
        database.close()
        raise
    return database


def _is_new(database: sqlite3.Connection, file: Path | None) -> bool:
    """Refuses a file that is not ours to write, before anything in it has changed."""
    application, version = (
        database.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("application_id", "user_version")
    )
    is_empty = not database.execute("SELECT 1 FROM sqlite_master").fetchone()
    if is_empty and not application:
        return True
    if application != _APPLICATION:
        raise StartupError(f"the store {file} is another program's database")
    if version != VERSION:
        reason = f"has version {version}, and this release reads version {VERSION}"
        raise StartupError(f"the store {file} {reason}. Upgrade strictcall, or give another file.")
    return False
