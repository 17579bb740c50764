"""Fetches a file from a host that the operator lists."""

from __future__ import annotations

from collections.abc import Sequence

from strictcall.errors import UnreadableError


def fetch(url: str, hosts: Sequence[str]) -> bytes:
    raise UnreadableError("this server fetches no URL")
