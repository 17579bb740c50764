"""Tells a file's format by its first bytes, whatever media type came with it."""

from __future__ import annotations

import re

PDF = "application/pdf"
# The formats that a model can be shown.
_MEDIA_TYPES = {
    "PNG": "image/png",
    "JPEG": "image/jpeg",
    "GIF": "image/gif",
    "WEBP": "image/webp",
    "PDF": PDF,
}
_SIGNATURES = {
    "PNG": rb"\x89PNG\r\n",
    "JPEG": rb"\xff\xd8\xff",
    "GIF": rb"GIF8[79]a",
    "WEBP": rb"RIFF....WEBP",
    "PDF": rb"%PDF-",
    # These are known only so that an error can name them.
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM",
    "AVIF": rb"....ftypavi[fs]",
    "ICO": rb"\0\0\x01\0",
    "JPEG2000": rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ",
    "PSD": rb"8BPS",
    "QOI": rb"qoif",
}
_ANY = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), start) for name, start in _SIGNATURES.items()),
    re.DOTALL,
)
_PDF_AFTER_JUNK = re.compile(rb".{1,1024}?%PDF-\d", re.DOTALL)  # readers skip that much


def format_of(data: bytes, may_be_text: bool = False) -> str:
    """Such as "PNG", or else empty. None of the format's parser is run."""
    if found := _ANY.match(data):
        return str(found.lastgroup)
    return "PDF" if not may_be_text and _PDF_AFTER_JUNK.match(data) else ""  # a text may quote it


def type_of(data: bytes, may_be_text: bool = False) -> str:
    """Its media type. Empty unless a model can be shown that format."""
    return _MEDIA_TYPES.get(format_of(data, may_be_text), "")
