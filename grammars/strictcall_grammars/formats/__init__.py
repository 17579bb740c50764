"""Each model family's tool-call syntax. Grammar, parser and drafts all derive from it."""

from __future__ import annotations

from strictcall_grammars.formats.format import Format
from strictcall_grammars.formats.qwen import QWEN
from strictcall_grammars.formats.smollm2 import SMOLLM2

FORMATS = {family.name: family for family in (QWEN, SMOLLM2)}


def detect_format(chat_template: str) -> Format | None:
    return next((family for family in FORMATS.values() if family.matches(chat_template)), None)


__all__ = ["FORMATS", "Format", "detect_format"]
