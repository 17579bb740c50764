"""Image files, also such as Pillow does not write."""

import random
import struct
import zlib
from io import BytesIO

from PIL import Image

_SIGNATURE_AND_HEADER = 33


def picture(mode="RGB", size=(24, 16)):
    """Noise, so that any slip shows."""
    noise = random.Random(0).randbytes(4 * size[0] * size[1])
    return Image.frombytes("RGBA", size, noise).convert(mode)


def saved(image, form="PNG", **options):
    image.save(file := BytesIO(), form, **options)
    return file.getvalue()


def chunk(kind, body=b""):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(size, depth=8, colour_type=0, rows=b""):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *size, depth, colour_type, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND")


def with_chunks(data, chunks):
    return data[:_SIGNATURE_AND_HEADER] + chunks + data[_SIGNATURE_AND_HEADER:]
