"""PDFs, spelled out object by object."""

import zlib

LETTER = "0 0 612 792"


def stream(content, entries=""):
    packed = zlib.compress(content.encode("latin-1") if isinstance(content, str) else content)
    head = f"<< {entries} /Filter /FlateDecode /Length {len(packed)} >>"
    return b"%s\nstream\n%s\nendstream" % (head.encode(), packed)


def lines(*texts):
    return "BT /F 24 Tf 30 TL 72 700 Td " + " ".join(f"({text}) Tj T*" for text in texts) + " ET"


def pdf(*contents, box=LETTER, page="", resources="", catalog="", trailer="", others=()):
    """One page for each content stream. The font is object 3, and `others` start at 4."""
    first = 4 + len(others)
    kids = " ".join(f"{first + 2 * n} 0 R" for n in range(len(contents)))
    objects = [
        f"<< /Type /Catalog /Pages 2 0 R {catalog} >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(contents)} >>",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>",
        *others,
    ]
    for content in contents:
        objects += [
            f"<< /Type /Page /Parent 2 0 R /MediaBox [{box}] /Contents {len(objects) + 2} 0 R "
            f"/Resources << /Font << /F 3 0 R >> {resources} >> {page} >>",
            stream(content),
        ]
    data, table = bytearray(b"%PDF-1.7\n"), f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(data):010} 00000 n \n"
        body = body.encode() if isinstance(body, str) else body
        data += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    end = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R {trailer} >>\nstartxref\n{len(data)}"
    return bytes(data) + f"{table}{end}\n%%EOF\n".encode()
