"""The audit log: one JSON line for each tool call. docs/operating.md gives the format."""

from __future__ import annotations

import json
import logging
import os
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from strictcall.errors import GenerationError, StartupError

VERSION = 3

logger = logging.getLogger(__name__)


class AuditError(GenerationError):
    status = 503


class AuditLog:
    """Opens the file anew for each line, so that it can be moved or truncated at any time."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._owed = b""  # lines of calls that ran, and that the disk has yet to take
        self.on_failure: Callable[[], None] = lambda: None
        try:
            self._append(b"")
        except OSError as error:
            raise StartupError(f"can't write the audit log {file}: {error.strerror}") from None

    def write(self, records: Sequence[dict[str, Any]], has_happened: bool) -> None:
        """Writes all or none. Raises `AuditError`, unless the calls have happened. Their lines are
        then kept for later."""
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        head = {"version": VERSION, "time": now}
        lines = "".join(f"{json.dumps(head | record)}\n" for record in records).encode()
        if has_happened:
            self._owed += lines
            self.catch_up()
        else:
            self._flush(lines)

    def catch_up(self) -> None:
        if self._owed:
            with suppress(AuditError):
                self._flush(b"")

    def _flush(self, more: bytes) -> None:
        try:
            self._append(self._owed + more)
        except OSError as error:
            self.on_failure()
            logger.error("Can't write the audit log %s: %s", self._file, error.strerror)
            reason = (
                f"the audit log can't be written ({error.strerror}), so no further call is made"
            )
            raise AuditError(reason) from None
        self._owed = b""

    def _append(self, lines: bytes) -> None:
        descriptor = os.open(self._file, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            status = os.fstat(descriptor)
            is_file = stat.S_ISREG(status.st_mode)
            if is_file and status.st_mode & 0o077:
                os.fchmod(descriptor, 0o600)
            if is_file and status.st_size and os.pread(descriptor, 1, status.st_size - 1) != b"\n":
                lines = b"\n" + lines  # after a line that a crash cut short
            try:
                while lines:
                    lines = lines[os.write(descriptor, lines) :]
            except OSError:
                if is_file:
                    os.ftruncate(descriptor, status.st_size)
                raise
        finally:
            os.close(descriptor)
