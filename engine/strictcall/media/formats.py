"""Tells an image's format by its first bytes, whatever media type came with it."""

from __future__ import annotations

from PIL import Image

# Pillow knows more, but by marks so weak that they would misname other files.
_NAMED = ("PNG", "JPEG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "ICO", "JPEG2000", "PSD", "QOI")


def image_format(data: bytes) -> str | None:
    """By Pillow's name. None of the format's parser is run."""
    Image.init()
    tests = ((name, Image.OPEN[name][1]) for name in _NAMED if name in Image.OPEN)
    return next((name for name, accepts in tests if accepts and accepts(data[:16])), None)
