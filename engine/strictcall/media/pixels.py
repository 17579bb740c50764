"""Decodes an image into the RGB pixels that a viewer would show."""

from __future__ import annotations

import time
from collections.abc import Callable
from io import BytesIO

import numpy as np
from PIL import ExifTags, Image, ImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile

from strictcall.errors import UnreadableError
from strictcall.media.formats import format_of

MOST_PIXELS = 1 << 26
MOST_WEBP_PIXELS = 1 << 25  # its decoder holds four copies of them
MOST_SIDE = 1 << 15
MOST_RATIO = 200  # of the sides, since a processor may enlarge the shorter one
# A small file can also be costly through its number of pieces.
MOST_JPEG_SCANS = 100
MOST_READS = 1 << 18
MOST_SECONDS = 5.0  # of the CPU

# Not `Image.open`, which would parse a phone's MPO beyond its first JPEG, and warn of its size.
_READERS: dict[str, Callable[[BytesIO], Image.Image]] = {
    "PNG": PngImageFile,
    "JPEG": JpegImageFile,
    "WEBP": WebPImageFile,
    "GIF": GifImageFile,
}
_LISTED = "PNG, JPEG, WebP, GIF or PDF"
_TOO_INTRICATE = "it has too many chunks or scans to decode"
_START_OF_SCAN = b"\xff\xda\x00"
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class _RationedFile(BytesIO):
    """Pillow reads each chunk apart, so this is where a decoding can be ended."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._reads, self._deadline = 0, time.thread_time() + MOST_SECONDS

    def read(self, size: int | None = -1, /) -> bytes:
        self._reads += 1
        if self._reads > MOST_READS or time.thread_time() > self._deadline:
            raise UnreadableError(_TOO_INTRICATE)
        return super().read(size)


def decode_image(data: bytes) -> Image.Image:
    """Of an animation, the first frame. At most two copies of the pixels are held at once."""
    image = _loaded(data)
    turn = _turn_of(image)
    image = _as_rgb(image)
    if turn is not None:
        image = image.transpose(turn)
    elif isinstance(image, ImageFile.ImageFile):
        image = image.copy()  # without the file and its decoder
    image.info.clear()  # a processor would turn it once more
    return image


def _loaded(data: bytes) -> Image.Image:
    name = format_of(data)
    if name not in _READERS:
        cause = f"its format is {name}, and not" if name else "it is not a"
        raise UnreadableError(f"{cause} {_LISTED}" if data else "it is empty")
    if name == "JPEG" and data.count(_START_OF_SCAN) > MOST_JPEG_SCANS:
        raise UnreadableError(_TOO_INTRICATE)
    # Some models' code turns this on when it is imported, and half a file would then pass.
    ImageFile.LOAD_TRUNCATED_IMAGES = False
    most_pixels = MOST_WEBP_PIXELS if name == "WEBP" else MOST_PIXELS
    try:
        image = _READERS[name](_RationedFile(data))
        _check_size(image, most_pixels)
        image.load()
    except UnreadableError:
        raise
    except Image.DecompressionBombError:
        raise UnreadableError(f"it has more than {most_pixels:,} pixels") from None
    except Exception as error:  # Pillow raises many kinds, and some of them quote the file
        if "MAX_TEXT" in str(error):
            raise UnreadableError("its metadata is too large") from None
        raise UnreadableError(f"it is a damaged or incomplete {name} file") from None
    return image


def _check_size(image: Image.Image, most_pixels: int) -> None:
    shorter, longer = sorted(image.size)
    size = f"it has {image.width} by {image.height} pixels"
    if shorter * longer > most_pixels:
        raise UnreadableError(f"{size}, which is more than {most_pixels:,}")
    if longer > MOST_SIDE:
        raise UnreadableError(f"{size}, and a side may have at most {MOST_SIDE:,}")
    if longer > MOST_RATIO * shorter:
        raise UnreadableError(f"{size}, and a side may be at most {MOST_RATIO} times the other")


def _turn_of(image: Image.Image) -> Image.Transpose | None:
    """`ImageOps.exif_transpose` would also write every other tag anew, which can fail."""
    try:
        return _TURNS.get(image.getexif().pop(ExifTags.Base.Orientation, 1))
    except Exception:  # the picture is good without it
        return None


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "I;16":
        image = _as_8_bits(image)
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    if image.mode != "RGBA":
        with_alpha = image.convert("RGBA")
        image.close()
        image = with_alpha
    white = Image.new("RGB", image.size, "white")
    white.paste(image, mask=image)
    return white


def _as_8_bits(grey: Image.Image) -> Image.Image:
    """Pillow keeps the high byte of a colour, but would clip a grey to white."""
    levels, clear = np.asarray(grey), grey.info.get("transparency")
    grey.close()
    high = (levels >> 8).astype(np.uint8)
    if clear is not None:
        high[levels == clear] = 255
    return Image.fromarray(high)
