"""Reads a file that a request or a tool's result gives in base64, or by a URL."""

from __future__ import annotations

import codecs
import re
from contextlib import suppress
from urllib.parse import unquote_to_bytes

import pybase64

from strictcall.conversation import Media
from strictcall.media.formats import PDF, type_of

# Where each protocol and framework names a file's media type.
TYPE_KEYS = ("media_type", "mime_type", "mediaType", "mimeType")
BINARY_TYPES = re.compile(rf"(image|audio|video|font)/|{PDF}")

_UNREAD_TYPES = ("audio/", "video/", "font/")
_START_LETTERS = 16
_TO_STANDARD = bytes.maketrans(b"-_", b"+/")
_URL = re.compile(r"[a-z][a-z\d+.-]{0,30}://", re.IGNORECASE)
# Python has codecs that are no character sets, and some of those are slow or yield surrogates.
_CHARSET = re.compile(
    r"charset=\"?(utf-?(?:8|16|32)(?:le|be)?|iso-8859-\d\d?|latin-?1|(?:windows-|cp)\d{3,4}"
    r"|shift_jis|euc-(?:jp|kr)|gbk|gb2312|gb18030|big5|koi8-[ru])\b"
)


def read_file(given: str, media_type: str, at: str = "") -> str | Media:
    """From base64, a `data:` URL or an address. A file that is text gives that text. The bytes of
    an image or a PDF count for more than the type that it is said to have."""
    data, is_base64 = given, True
    if is_data_url(given):
        header, _, data = given.partition(",")
        is_base64 = header.lower().endswith(";base64")
        media_type = header[len("data:") :]
    media_type = encoded_type(data) or media_type.lower()
    kind = media_type.partition(";")[0][:100] or "file"
    if not data or kind.startswith(_UNREAD_TYPES):
        return Media(kind=kind, place=at)
    if _URL.match(given):
        return Media(url=given, kind=kind, place=at)
    try:
        raw = from_base64(data) if is_base64 else unquote_to_bytes(data)
    except ValueError:
        return Media(kind=kind, place=at, fault="its data is not base64, nor a URL")
    if not (type_of(raw, may_be_text=True) or (BINARY_TYPES.match(kind) and "svg" not in kind)):
        with suppress(ValueError, LookupError):
            text = raw.decode(_encoding(raw, media_type)).removeprefix("\ufeff")
            if "\0" not in text:
                return text
        if kind.startswith("text/"):
            fault = "it is not UTF-8, nor in a charset that its type names"
            return Media(kind=kind, place=at, fault=fault)
    return Media(raw, kind=kind, place=at)


def is_data_url(text: str) -> bool:
    return text[:5].lower() == "data:"


def encoded_type(text: str) -> str:
    """As `type_of`, from the start of a file's base64, which may be in a `data:` URL."""
    start = text[:200].partition(",")[2] if is_data_url(text) else text[:200]
    try:
        return type_of(from_base64("".join(start.split())[:_START_LETTERS]), may_be_text=True)
    except ValueError:
        return ""


def from_base64(text: str) -> bytes:
    """In either alphabet, with or without line breaks and padding. Raises `ValueError`."""
    with suppress(ValueError):
        return pybase64.b64decode(text, validate=True)
    letters = text.encode("ascii").translate(_TO_STANDARD, b" \t\r\n").rstrip(b"=")
    return pybase64.b64decode(letters + b"=" * (-len(letters) % 4), validate=True)


def to_base64(data: bytes) -> str:
    return pybase64.b64encode_as_string(data)


def to_data_url(data: bytes) -> str:
    return f"data:{type_of(data)};base64,{to_base64(data)}"


def _encoding(raw: bytes, media_type: str) -> str:
    if named := _CHARSET.search(media_type):
        return named[1]
    return "utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
