"""The process in which PDFium reads one file. It answers a pickle on its standard streams."""

from __future__ import annotations

import logging
import math
import pickle
import resource
import signal
import sys
from collections.abc import Iterator
from contextlib import closing
from io import BytesIO

import pypdfium2 as pdfium

from strictcall.errors import UnreadableError
from strictcall.media.pdf import Limits, Page

_PIXELS_A_POINT = 100 / 72
_MOST_RATIO = 100  # of a page's sides, since `decode_image` refuses a sliver
_HYPHEN_AT_LINES_END = "\x02"
_DAMAGED = "it is a damaged or incomplete PDF"
_FAULTS = {
    pdfium.raw.FPDF_ERR_SUCCESS: "it is a PDF without pages",
    pdfium.raw.FPDF_ERR_PASSWORD: "it is an encrypted PDF, which needs a password",
    pdfium.raw.FPDF_ERR_SECURITY: "it is a PDF that is encrypted in an unknown way",
}


def _read(data: bytes, most_images: int, limits: Limits) -> list[Page]:
    with pdfium.PdfDocument(data) as document:
        document.init_forms()
        if (count := len(document)) > limits.pages:
            raise UnreadableError(f"it has {count:,} pages, and at most {limits.pages:,} are read")
        texts = _texts(document, limits)
        images = _images(document, limits) if count <= most_images else None
        return list(map(Page, texts, images or [b""] * count))


def _pages(document: pdfium.PdfDocument) -> Iterator[pdfium.PdfPage]:
    for page in document:
        with closing(page):
            yield page


def _texts(document: pdfium.PdfDocument, limits: Limits) -> list[str]:
    if document.formenv:  # what was filled in becomes part of the page, and so of its text
        for page in _pages(document):
            pdfium.raw.FPDFPage_Flatten(page, pdfium.raw.FLAT_NORMALDISPLAY)
    texts, room = [], limits.characters
    for page in _pages(document):
        text = page.get_textpage().get_text_bounded()
        if (room := room - len(text)) < 0:
            raise UnreadableError(f"it has more than {limits.characters:,} characters of text")
        texts.append(text.replace("\r\n", "\n").replace(_HYPHEN_AT_LINES_END, "-\n"))
    return texts


def _images(document: pdfium.PdfDocument, limits: Limits) -> list[bytes] | None:
    images, room = [], limits.image_bytes
    for page in _pages(document):
        images.append(_image(page, limits))
        if (room := room - len(images[-1])) < 0:
            return None
    return images


def _image(page: pdfium.PdfPage, limits: Limits) -> bytes:
    # PDFium rounds a side up.
    scale = min(_PIXELS_A_POINT, (limits.page_side - 0.5) / max(page.get_size()))
    picture, file = page.render(scale=scale).to_pil(), BytesIO()
    least = math.ceil(max(picture.size) / _MOST_RATIO)
    picture.resize([max(side, least) for side in picture.size]).save(file, "PNG", compress_level=1)
    return file.getvalue()


def _confine(limits: Limits) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # open requests may end after a Ctrl-C
    signal.setitimer(signal.ITIMER_PROF, limits.seconds)  # kills, even inside native code
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (limits.memory_bytes, limits.memory_bytes))


def _answer() -> None:
    logging.disable()  # pypdfium2 would advise the operator on every unusual form
    data, most_images, limits = pickle.load(sys.stdin.buffer)
    _confine(limits)
    pages_or_fault: list[Page] | str
    try:
        pages_or_fault = _read(data, most_images, limits)
    except UnreadableError as error:
        pages_or_fault = str(error)
    except pdfium.PdfiumError as error:
        pages_or_fault = _FAULTS.get(error.err_code, _DAMAGED)
    except MemoryError:
        sys.exit(1)
    pickle.dump(pages_or_fault, sys.stdout.buffer)


if __name__ == "__main__":
    _answer()
