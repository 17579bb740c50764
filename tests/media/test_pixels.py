"""An image gives the pixels that a viewer shows, or the cause why it can't."""

import pickle
import random
import struct
import subprocess
import sys
import zlib
from io import BytesIO

import pytest
from PIL import ExifTags, Image, ImageFile, ImageOps

from strictcall.errors import UnreadableError
from strictcall.media import pixels
from strictcall.media.pixels import decode_image
from tests.media.pictures import chunk, picture, png, saved, with_chunks

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")

FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
RED, WHITE = (255, 0, 0), (255, 255, 255)
MEGABYTE = zlib.compress(bytes(1_000_000))


def fault_of(data):
    with pytest.raises(UnreadableError) as raised:
        decode_image(data)
    return str(raised.value)


def oriented(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif.tobytes()


def row_of(image):
    return [image.getpixel((x, 0)) for x in range(image.width)]


@pytest.mark.parametrize(
    ("form", "mode", "options"),
    [
        *(("PNG", mode, {}) for mode in ("RGB", "RGBA", "L", "LA", "1")),
        ("PNG", "L", {"transparency": picture("L").getpixel((0, 0))}),
        *(("JPEG", mode, {}) for mode in ("RGB", "L", "CMYK")),
        ("JPEG", "RGB", {"progressive": True, "exif": oriented(6)}),
        *(("WEBP", mode, {}) for mode in ("RGB", "RGBA")),
        *(("GIF", mode, {}) for mode in ("RGB", "RGBA", "L")),
    ],
)
def test_the_pixels_are_those_of_vllms_loader(form, mode, options):
    from vllm.multimodal.media.image import ImageMediaIO

    data = saved(picture(mode), form, **options)
    ours, theirs = decode_image(data), ImageMediaIO().load_bytes(data).media
    assert (ours.mode, ours.size, ours.tobytes()) == ("RGB", theirs.size, theirs.tobytes())


@pytest.mark.parametrize("form", ["PNG", "JPEG", "WEBP", "MPO"])
@pytest.mark.parametrize("orientation", range(10))
def test_a_photo_is_turned_once(form, orientation):
    second = {"save_all": True, "append_images": [picture("L")]} if form == "MPO" else {}
    data = saved(picture(), form, exif=oriented(orientation), **second)
    shown, image = ImageOps.exif_transpose(Image.open(BytesIO(data))), decode_image(data)
    assert (image.size, image.tobytes()) == (shown.size, shown.tobytes())
    assert ImageOps.exif_transpose(image).tobytes() == shown.tobytes()  # as transformers does


@pytest.mark.parametrize("form", ["PNG", "JPEG", "WEBP"])
@pytest.mark.parametrize("block", [b"junk", b"MM\0*\xff\xff\xff\xff", oriented(6)[6:20]])
def test_broken_exif_leaves_the_picture_as_it_is(form, block):
    image = decode_image(saved(picture(), form, exif=b"Exif\0\0" + block))
    assert image.tobytes() == decode_image(saved(picture(), form)).tobytes()


@pytest.mark.parametrize("form", ["GIF", "PNG", "WEBP"])
def test_an_animation_gives_its_first_frame(form):
    first, second = (Image.new("RGB", (2, 2), colour) for colour in ("red", "blue"))
    data = saved(first, form, save_all=True, append_images=[second], lossless=True)
    assert row_of(decode_image(data)) == [RED, RED]


def test_cmyk_is_not_inverted_and_transparency_is_white():
    red = Image.new("CMYK", (1, 1), (0, 255, 255, 0))
    assert row_of(decode_image(saved(red, "JPEG"))) == [RED]
    clear = Image.frombytes("RGBA", (3, 1), bytes([0, 0, 0, 0, 0, 0, 0, 128, *RED, 255]))
    assert row_of(decode_image(saved(clear))) == [WHITE, (127, 127, 127), RED]
    for mode, key in (("P", 0), ("L", 0), ("RGB", (0, 0, 0))):
        assert row_of(decode_image(saved(Image.new(mode, (1, 1)), transparency=key))) == [WHITE]
    with_alpha_in_palette = decode_image(saved(clear.convert("P")))
    assert row_of(with_alpha_in_palette) == [WHITE, (127, 127, 127), RED]


@pytest.mark.parametrize(
    ("colour_type", "samples", "clear", "shown"),
    [
        (0, [0x0100, 0x8000, 0xFFFF], None, [(1, 1, 1), (128, 128, 128), WHITE]),
        (0, [0x8000, 0x8001], b"\x80\x01", [(128, 128, 128), WHITE]),
        (4, [0x8000, 0xFFFF, 0x8000, 0], None, [(128, 128, 128), WHITE]),
        (2, [0xFFFF, 0x8000, 0x0100], None, [(255, 128, 1)]),
        (6, [0xFFFF, 0x8000, 0x0100, 0xFFFF, 0, 0, 0, 0], None, [(255, 128, 1), WHITE]),
    ],
)
def test_16_bits_are_scaled(colour_type, samples, clear, shown):
    data = png((len(shown), 1), 16, colour_type, struct.pack(f">x{len(samples)}H", *samples))
    data = with_chunks(data, chunk(b"tRNS", clear) if clear else b"")
    assert row_of(decode_image(data)) == shown


@pytest.mark.parametrize("form", FORMATS)
def test_half_a_file_is_refused_even_if_other_code_told_pillow_to_take_it(form, monkeypatch):
    data = saved(picture(size=(64, 64)), form)
    for length in (20, len(data) // 2):
        monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
        assert fault_of(data[:length]) == f"it is a damaged or incomplete {form} file"


@pytest.mark.parametrize("form", FORMATS)
def test_damage_anywhere_gives_pixels_or_a_cause(form):
    whole = saved(picture(), form, exif=oriented(6))
    chance, outcomes = random.Random(1), set()
    for _ in range(150):
        data = bytearray(whole)
        data[chance.randrange(len(data)) // chance.choice([1, 8])] = chance.randrange(256)
        try:
            outcomes.add(decode_image(bytes(data)).mode)
        except UnreadableError:
            outcomes.add("refused")
    assert outcomes == {"RGB", "refused"}


@pytest.mark.parametrize("form", ["TIFF", "BMP", "ICO"])
def test_another_format_is_named(form):
    cause = f"its format is {form}, and not PNG, JPEG, WebP, GIF or PDF"
    assert fault_of(saved(picture(), form)) == cause


def test_an_unknown_file_gets_the_list_of_formats():
    for data in (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", b"<svg></svg>", b"P"):
        assert fault_of(data) == "it is not a PNG, JPEG, WebP, GIF or PDF"
    assert fault_of(b"") == "it is empty"


def bombs():
    """Each is small, and has the words of its refusal."""
    small, gif, webp = (saved(picture(), form) for form in ("PNG", "GIF", "WEBP"))
    jpeg = saved(picture("L"), "JPEG", progressive=True)
    sides, scan = jpeg.index(b"\xff\xc2") + 5, jpeg[jpeg.rindex(b"\xff\xda") : -2]
    texts = b"".join(chunk(b"zTXt", b"%d\0\0" % n + MEGABYTE) for n in range(2000))
    wide_webp = webp[:26] + struct.pack("<HH", 8000, 8000) + webp[30:]
    return [
        (png((8193, 8192)), "it has 8193 by 8192 pixels, which is more than 67,108,864"),
        (png((2**31 - 1, 2**31 - 1)), "more than 67,108,864"),
        (jpeg[:sides] + b"\xfd\xe8" * 2 + jpeg[sides + 4 :], "more than 67,108,864"),
        (gif[:6] + b"\xff" * 4 + gif[10:], "more than 67,108,864"),
        (wide_webp, "more than 33,554,432"),
        (png((40_000, 400)), "a side may have at most 32,768"),
        (png((1, 201)), "at most 200 times the other"),
        (with_chunks(small, chunk(b"zTXt", b"a\0\0" + zlib.compress(bytes(2 << 20)))), "metadata"),
        (with_chunks(small, texts), "its metadata is too large"),
        (with_chunks(small, chunk(b"juNk") * 200_000), "too many chunks"),
        (jpeg[:-2] + scan * 100 + jpeg[-2:], "too many chunks or scans"),
    ]


def test_bombs_are_refused_in_little_memory():
    script = """
import pickle, psutil, resource, sys
from strictcall.errors import UnreadableError
from strictcall.media.pixels import decode_image
files = pickle.load(sys.stdin.buffer)
resource.setrlimit(resource.RLIMIT_AS, [psutil.Process().memory_info().vms + (600 << 20)] * 2)
for data in files:
    try:
        print(decode_image(data))
    except UnreadableError as error:
        print(error)
"""
    files, causes = zip(*bombs(), strict=True)
    told = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(files))
    for line, cause in zip(told.decode().splitlines(), causes, strict=True):
        assert cause in line


def test_a_file_that_keeps_the_decoder_busy_is_given_up(monkeypatch):
    monkeypatch.setattr(pixels, "MOST_SECONDS", 0)
    assert "too many chunks" in fault_of(saved(picture()))
