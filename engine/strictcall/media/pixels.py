"""Decodes an image into the RGB pixels that a viewer would show."""

from __future__ import annotations

from io import BytesIO

from PIL import Image, ImageOps

from strictcall.errors import UnreadableError

MOST_PIXELS = 1 << 26
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")


def decode_image(data: bytes) -> Image.Image:
    try:
        image = Image.open(BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        return ImageOps.exif_transpose(image).convert("RGB")
    except Image.DecompressionBombError:
        raise UnreadableError(f"it has more than {MOST_PIXELS:,} pixels") from None
    except (OSError, ValueError) as error:
        raise UnreadableError("it is damaged, or is not a PNG, JPEG, WebP, GIF or PDF") from error
