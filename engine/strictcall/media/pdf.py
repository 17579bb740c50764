"""Reads a PDF's pages."""

from __future__ import annotations

from typing import NamedTuple

from strictcall.errors import UnreadableError


class Page(NamedTuple):
    text: str
    image: bytes  # a file for `decode_image`, or empty


def is_pdf(data: bytes) -> bool:
    return data.startswith(b"%PDF-")


def read_pdf(data: bytes, most_images: int) -> list[Page]:
    """With more pages than `most_images`, none has an image."""
    raise UnreadableError("this server reads no PDFs")
