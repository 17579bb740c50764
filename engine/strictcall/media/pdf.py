"""Reads a PDF's pages, in a process of its own: PDFium is not thread-safe, and a small file can
take it any amount of time and memory."""

from __future__ import annotations

import pickle
import signal
import subprocess
import sys
from importlib.util import find_spec
from typing import NamedTuple

from strictcall.errors import UnreadableError
from strictcall.media.formats import PDF, type_of

_WAIT_FACTOR = 4  # on a busy machine, a second of the CPU takes several


class TimedOutError(UnreadableError):
    """The wait ended before the file had had its share of the CPU. A later try may succeed."""


class Page(NamedTuple):
    text: str
    image: bytes  # a file for `decode_image`, or empty


class Limits(NamedTuple):
    pages: int = 1000
    characters: int = 4_000_000
    page_side: int = 2000  # in pixels
    image_bytes: int = 256 << 20  # of all pages
    memory_bytes: int = 1 << 30
    seconds: float = 30  # of the CPU


LIMITS = Limits()


def is_pdf(data: bytes) -> bool:
    return type_of(data) == PDF


def read_pdf(data: bytes, most_images: int) -> list[Page]:
    """With more pages than `most_images`, or with images that are too large together, none has
    an image."""
    if not find_spec("pypdfium2"):
        raise UnreadableError("this server reads no PDFs, since it lacks strictcall's 'pdf' extra")
    too_slow = f"it takes more than {LIMITS.seconds:g} seconds to read"
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", f"{__package__}.pdf_process"],
            input=pickle.dumps((data, most_images, LIMITS)),
            stdout=subprocess.PIPE,
            timeout=_WAIT_FACTOR * LIMITS.seconds,
        )
    except subprocess.TimeoutExpired:
        raise TimedOutError(too_slow) from None
    if child.returncode == -signal.SIGPROF:
        raise UnreadableError(too_slow)
    if child.returncode:  # PDFium aborts when it is refused memory
        memory = f"{LIMITS.memory_bytes >> 20:,} MiB"
        raise UnreadableError(f"it is damaged, or takes more than {memory} of memory to read")
    pages_or_fault: list[Page] | str = pickle.loads(child.stdout)
    if isinstance(pages_or_fault, str):
        raise UnreadableError(pages_or_fault)
    return pages_or_fault
