"""A PDF gives its pages' text and images, or the cause why it can't."""

import subprocess
import sys
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import pytest

from strictcall.errors import UnreadableError
from strictcall.media import pdf as reader
from strictcall.media.encoded import read_file
from strictcall.media.pdf import Page, is_pdf, read_pdf
from strictcall.media.pixels import decode_image
from tests.media.documents import lines, pdf, stream
from tests.media.pictures import chunk, picture, saved, with_chunks

RED_CORNER = "1 0 0 rg 0 692 100 100 re f 0 g "
TWO_PAGES = pdf(RED_CORNER + lines("Invoice 17", "Caf\xe9 au lait"), lines("Total: 25"))
LOCK = f"<< /Filter /Standard /V 1 /R 2 /P -4 /O <{'01' * 32}> /U <{'02' * 32}> >>"


@pytest.fixture
def limit(monkeypatch):
    return lambda **limits: monkeypatch.setattr(reader, "LIMITS", reader.Limits(**limits))


def fault_of(data, most_images=0):
    with pytest.raises(UnreadableError) as raised:
        read_pdf(data, most_images)
    return str(raised.value)


def multiplied(content, levels):
    """A few kB, which draw `content` ten times more for each level."""
    form = "/Type /XObject /Subtype /Form /BBox [0 0 612 792] /Resources "
    forms = [stream(content, form + "<< /Font << /F 3 0 R >> >>")]
    for below in range(4, 4 + levels):
        forms.append(stream("/X Do " * 10, form + f"<< /XObject << /X {below} 0 R >> >>"))
    return pdf("/X Do", resources=f"/XObject << /X {4 + levels} 0 R >>", others=forms)


def test_each_page_has_its_text_and_an_image_at_100_dpi():
    pages = read_pdf(TWO_PAGES, most_images=2)
    assert [page.text for page in pages] == ["Invoice 17\nCafé au lait", "Total: 25"]
    images = [decode_image(page.image) for page in pages]
    assert [image.size for image in images] == [(850, 1100)] * 2
    assert [image.getpixel((9, 9)) for image in images] == [(255, 0, 0), (255, 255, 255)]
    assert images[1].getextrema()[0][0] == 0  # the letters


def test_with_too_many_pages_or_bytes_of_images_none_has_one(limit):
    texts = [Page("Invoice 17\nCafé au lait", b""), Page("Total: 25", b"")]
    assert read_pdf(TWO_PAGES, most_images=1) == texts
    limit(image_bytes=1000)
    assert read_pdf(TWO_PAGES, most_images=2) == texts


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ({"box": "0 0 14400 14400"}, (2000, 2000)),
        ({"box": "0 0 14400 3"}, (2000, 20)),
        ({"page": "/Rotate 90"}, (1100, 850)),
    ],
    ids=["poster", "sliver", "turned"],
)
def test_a_page_of_any_shape_gives_a_bounded_image(shape, size):
    (page,) = read_pdf(pdf("", **shape), 1)
    assert (page.text, decode_image(page.image).size) == ("", size)


def test_a_hyphen_at_a_lines_end_stays_a_hyphen():
    assert read_pdf(pdf(lines("a well-", "known fact")), 0)[0].text == "a well-\nknown fact"


def test_what_was_filled_into_a_form_is_in_the_text():
    field = (
        "<< /Type /Annot /Subtype /Widget /FT /Tx /T (name) /V (Alice) /F 4 "
        "/Rect [200 690 400 730] /DA (/F 24 Tf 0 g) >>"
    )
    form = "/AcroForm << /Fields [4 0 R] /DR << /Font << /F 3 0 R >> >> >>"
    (page,) = read_pdf(pdf(lines("Name:"), page="/Annots [4 0 R]", catalog=form, others=[field]), 0)
    assert page.text.split() == ["Name:", "Alice"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pdf("", others=[LOCK], trailer="/Encrypt 4 0 R /ID [<00> <00>]"), "needs a password"),
        (pdf("", others=["<< /Filter /Other >>"], trailer="/Encrypt 4 0 R"), "an unknown way"),
        (TWO_PAGES[:200], "damaged or incomplete"),
        (pdf("").replace(b"/Count 1", b"/Count 2"), "damaged or incomplete"),
        (pdf(), "without pages"),
        (pdf(*[""] * 1001), "it has 1,001 pages, and at most 1,000 are read"),
    ],
    ids=["password", "other lock", "cut", "page missing", "empty", "long"],
)
def test_a_file_that_cannot_be_read_gets_its_cause(data, cause):
    assert cause in fault_of(data)


def test_the_text_of_all_pages_is_bounded(limit):
    limit(characters=30)
    assert fault_of(TWO_PAGES) == "it has more than 30 characters of text"


def test_a_small_file_can_take_neither_all_memory_nor_all_time(limit, capfd):
    limit(memory_bytes=100 << 20)
    assert "more than 100 MiB of memory" in fault_of(multiplied(lines("x" * 5000), 9))
    limit(seconds=0.3)
    assert (
        fault_of(multiplied("0 0 612 792 re f", 4), 1) == "it takes more than 0.3 seconds to read"
    )
    assert "Traceback" not in capfd.readouterr().err


def test_threads_read_at_once():
    with ThreadPoolExecutor() as threads:
        read = threads.map(lambda n: read_pdf(pdf(lines(n)), 0)[0].text, "12")
        assert "".join(read) == "12"


def test_junk_may_precede_the_header_but_an_image_is_no_pdf():
    behind_junk = b"\xef\xbb\xbfContent-Type: application/pdf\r\n\r\n" + TWO_PAGES
    assert is_pdf(behind_junk)
    assert read_pdf(behind_junk, 0)[1].text == "Total: 25"
    assert not is_pdf(b" " * 1025 + TWO_PAGES)
    assert not is_pdf(b"")
    assert not is_pdf(with_chunks(saved(picture()), chunk(b"tEXt", b"Source\0%PDF-1.7")))
    assert not is_pdf(saved(picture(), "JPEG", comment=b"%PDF-1.7"))


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setattr(reader, "find_spec", lambda _: None)
    assert "'pdf' extra" in fault_of(TWO_PAGES)


def test_the_process_is_light():
    script = "import sys, strictcall.media.pdf_process; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"torch", "numpy", "pydantic"}.isdisjoint(loaded)


def test_a_text_that_opens_by_quoting_the_header_stays_text():
    text = "# %PDF-1.4 is the header"
    assert read_file(b64encode(text.encode()).decode(), "text/plain") == text
