"""An entry as a row of the store's one table. A change to this file needs a new `VERSION`."""

from __future__ import annotations

import hashlib
import json
import sqlite3
import zlib
from typing import Any, NamedTuple, Self

VERSION = 3
APPLICATION = int.from_bytes(b"STRC")  # tells our files from other SQLite databases
SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN;
CREATE TABLE entries (id INTEGER PRIMARY KEY, place, name, links, size, used, checksum, packed);
PRAGMA application_id = {APPLICATION};
PRAGMA user_version = {VERSION};
COMMIT;
"""
PART = 0  # in `used`, of an entry that is kept only for those that link to it
LOST = 0  # in `links`
# A short turn is mostly this text, so compression starts from it. `%s` is the entry's name.
_DICTIONARY = (
    b'{"type":"function_call_output","call_id":"call_","output":"'
    b'{"type":"function_call","id":"fc_%s_0","status":"completed","call_id":"call_","name":"'
    b'","arguments":"{\\"{"type":"reasoning","id":"rs_","summary":[],"content":[{"type":"'
    b'reasoning_text","text":"{"type":"message","role":"user","content":[{"type":"input_text",'
    b'"text":"{"input":[{"role":"user","content":""}],"output":[{"type":"message","id":"msg_%s_0",'
    b'"status":"completed","role":"assistant","content":[{"type":"output_text","text":"'
    b'.","annotations":[],"logprobs":[]}]}],"head":{"error":null,"incomplete_details":null,'
    b'"metadata":{},"status":"completed","created_at":17,"completed_at":18,"usage":{'
    b'"input_tokens":,"input_tokens_details":{"cached_tokens":0,"cache_write_tokens":0},'
    b'"output_tokens":,"output_tokens_details":{"reasoning_tokens":0},"total_tokens":'
)


class DamageError(sqlite3.DatabaseError):
    """A row is not as it was written, though SQLite finds nothing wrong with its page."""

    sqlite_errorcode = sqlite3.SQLITE_CORRUPT


class Row(NamedTuple):
    """A row links only to rows that were written before it, which have lower ids."""

    id: int
    place: bytes  # its shelf and its owner
    name: bytes
    links: bytes  # a JSON list of ids
    size: int  # of the value, before compression
    used: int  # when it was last written or read
    checksum: int
    packed: bytes

    @classmethod
    def of(
        cls, row_id: int, place: bytes, name: bytes, links: list[int], used: int, value: bytes
    ) -> Self:
        packer = zlib.compressobj(wbits=-zlib.MAX_WBITS, zdict=_dictionary(name))
        packed = packer.compress(value) + packer.flush()
        ids = json.dumps(links, separators=(",", ":")).encode()
        return cls(row_id, place, name, ids, len(value), used, 0, packed).signed()

    def signed(self) -> Self:
        described = repr((self.id, self.place, self.name, self.links, self.size)).encode()
        checksum = zlib.crc32(self.packed, zlib.crc32(described))
        return self._replace(checksum=checksum - (1 << 31))  # SQLite's four-byte numbers are signed

    @property
    def is_intact(self) -> bool:
        has_types = isinstance(self.packed, bytes) and isinstance(self.used, int)
        return has_types and self == self.signed()

    @property
    def targets(self) -> list[int]:
        ids: list[int] = json.loads(self.links)
        return ids

    @property
    def value(self) -> bytes:
        return zlib.decompressobj(-zlib.MAX_WBITS, _dictionary(self.name)).decompress(self.packed)


def checked(columns: Any) -> Row:
    if not (columns and (row := Row(*columns)).is_intact):
        raise DamageError("an entry is not as it was written")
    return row


def write(database: sqlite3.Connection, row: Row) -> None:
    database.execute("REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)


def shelf_prefix(shelf: str) -> bytes:
    return hashlib.sha256(shelf.encode()).digest()[:2]


def place_of(shelf: str, owner: str) -> bytes:
    """Short, since every row has it. Only the operator can name an owner."""
    return shelf_prefix(shelf) + hashlib.sha256(owner.encode()).digest()[:6]


def _dictionary(name: bytes) -> bytes:
    return _DICTIONARY.replace(b"%s", name[-16:].hex().encode())
