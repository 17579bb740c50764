"""Opens the store's database. A file is checked first, and rebuilt if it is old or damaged."""

from __future__ import annotations

import logging
import os
import sqlite3
import stat
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from strictcall.errors import StartupError
from strictcall.server.storage import migration
from strictcall.server.storage.pages import readable_rows
from strictcall.server.storage.rows import APPLICATION, PART, SCHEMA, VERSION, Row, write

# No write-ahead log: it would keep deleted text, and on a full disk it can't be emptied.
JOURNAL = "PRAGMA main.journal_mode = TRUNCATE"
# Under an exclusive lock, only OFF closes the journal's file.
JOURNAL_IN_MEMORY = "PRAGMA main.journal_mode = OFF; PRAGMA main.journal_mode = MEMORY"
_SETTINGS = f"""
{JOURNAL}; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;
"""
_NEW = 0  # in place of a version
_RESTORE = "Restore it from a backup, or move it away to start with an empty store."
_ADVICE = {
    sqlite3.SQLITE_BUSY: "another process has it open. Give each server a file of its own.",
    sqlite3.SQLITE_FULL: "its disk is full. Free some room there, and start again.",
    sqlite3.SQLITE_NOTADB: f"it is not a database, or its first page is damaged. {_RESTORE}",
    sqlite3.SQLITE_CORRUPT: f"it is cut short, or its first page is damaged. {_RESTORE}",
}

logger = logging.getLogger(__name__)


def opened(file: Path | None) -> sqlite3.Connection:
    """Locked against other processes until it is closed."""
    try:
        return _ready(file.resolve()) if file else _set_up(_connected(":memory:"), _NEW)
    except OSError as error:
        raise StartupError(f"can't open the store {file}: {error.strerror}") from None
    except sqlite3.Error as error:
        cause = _ADVICE.get(error_code(error), error)
        raise StartupError(f"can't open the store {file}: {cause}") from None


def error_code(error: sqlite3.Error) -> int:
    """Without the detail that an extended code adds."""
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF


def _ready(file: Path) -> sqlite3.Connection:
    if not file.exists():
        file.touch(0o600)  # SQLite gives its journal the same mode
    if not file.is_file():
        raise StartupError(f"the store {file} is not a regular file")
    database = _connected(file)
    try:
        version = _version(database, file)
        if stat.S_IMODE(file.stat().st_mode) & 0o077:
            file.chmod(0o600)
        if version != _NEW and not _is_sound(database, version):
            _let_go(database, file)
            _repair(file, version)
        elif version == 1:
            with _replacing(file) as new:
                migration.migrate(database, new)
                _let_go(database, file)
            logger.info("The store %s has been upgraded to version %d.", file, VERSION)
        else:
            return _set_up(database, version)
    except BaseException:
        database.close()
        raise
    return _set_up(_connected(file), VERSION)


def _connected(path: Path | str) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=0, check_same_thread=False)
    database.execute("PRAGMA locking_mode = EXCLUSIVE")
    return database


def _set_up(database: sqlite3.Connection, version: int) -> sqlite3.Connection:
    database.executescript(SCHEMA if version == _NEW else "BEGIN EXCLUSIVE; COMMIT")
    database.executescript(_SETTINGS)
    if version == 2:  # its entries stay as they are, but an earlier release can't read our new ones
        database.execute(f"PRAGMA user_version = {VERSION}")
    return database


def _version(database: sqlite3.Connection, file: Path) -> int:
    """Refuses a file that is not ours to write, before anything in it has changed."""
    application, version = (
        database.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("application_id", "user_version")
    )
    if not application and not database.execute("SELECT 1 FROM sqlite_master").fetchone():
        return _NEW
    if application != APPLICATION:
        raise StartupError(f"the store {file} is another program's database")
    if not 1 <= version <= VERSION:
        reason = f"has version {version}, and this release reads up to version {VERSION}"
        raise StartupError(f"the store {file} {reason}. Upgrade strictcall, or give another file.")
    return int(version)


def _is_sound(database: sqlite3.Connection, version: int) -> bool:
    try:
        if database.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
            return False
        if version == 1:
            return migration.is_sound(database)
        return all(Row(*row).is_intact for row in database.execute("SELECT * FROM entries"))
    except sqlite3.DatabaseError as error:
        # A plain error comes from a damaged schema, or from bytes that now pass for text.
        if error_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR):
            return False
        raise


def _let_go(database: sqlite3.Connection, file: Path) -> None:
    """Closing empties version 1's write-ahead log, which must not be applied to another file."""
    database.close()
    if Path(f"{file}-wal").exists():
        raise StartupError(f"can't open the store {file}: {_ADVICE[sqlite3.SQLITE_FULL]}")


def _repair(file: Path, version: int) -> None:
    kept = Path(f"{file}.damaged-{time.time_ns()}")
    with _replacing(file) as new:
        if version == 1:
            with closing(migration.salvaged(readable_rows(file))) as old:
                migration.migrate(old, new)
        else:
            _copy_intact_rows(file, new)
        (count,) = new.execute("SELECT count(*) FROM entries").fetchone()
        new.commit()
        os.link(file, kept)
    logger.error(
        "The store %s was damaged, and has been rebuilt from the %d entries that were intact. "
        "Check its disk. The damaged file is now %s: delete it when you no longer need it.",
        *(file, count, kept),
    )


def _copy_intact_rows(file: Path, new: sqlite3.Connection) -> None:
    for row_id, columns in readable_rows(file):
        # A record leaves its first column empty, since that is the row's id.
        if len(columns) == len(Row._fields) and (row := Row(row_id, *columns[1:])).is_intact:
            write(new, row)
    # A part is shared by its name. One that leads to a loss must not be shared again.
    whole, broken = set[int](), []
    for row in map(Row._make, new.execute("SELECT * FROM entries ORDER BY id")):
        if whole.issuperset(row.targets):
            whole.add(row.id)
        elif row.used == PART:
            broken.append(row)
    for row in broken:
        name = b"%d/%s" % (row.id, row.name)
        write(new, Row.of(row.id, row.place, name, row.targets, PART, row.value))


@contextmanager
def _replacing(file: Path) -> Iterator[sqlite3.Connection]:
    """A new store, which takes the file's place in one step once it is whole and on the disk."""
    draft = Path(f"{file}-new")
    draft.unlink(missing_ok=True)  # a crash may have left one
    draft.touch(0o600)
    try:
        with closing(_connected(draft)) as new:
            new.executescript(f"PRAGMA journal_mode = MEMORY; PRAGMA temp_store = MEMORY; {SCHEMA}")
            yield new
            new.commit()
        _sync(draft)
        draft.replace(file)
        _sync(file.parent)
    finally:
        draft.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
