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
    # These are known only so that an error can name them.
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM",
    "AVIF": rb"....ftypavi[fs]",
    "ICO": rb"\0\0\x01\0",
    "JPEG2000": rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ",
    "PSD": rb"8BPS",
    "QOI": rb"qoif",
    # Readers skip that much junk. It comes last, since an image's metadata may hold it too.
    "PDF": rb".{0,1024}?%PDF-\d",
}
_ANY = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), start) for name, start in _SIGNATURES.items()),
    re.DOTALL,
)


def format_of(data: bytes) -> str:
    """Such as "PNG", or else empty. None of the format's parser is run."""
    return str(found.lastgroup) if (found := _ANY.match(data)) else ""


def type_of(data: bytes) -> str:
    """Its media type. Empty unless a model can be shown that format."""
    return _MEDIA_TYPES.get(format_of(data), "")
