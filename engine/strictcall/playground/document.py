"""Joins the files of `page/` into one document that can load nothing else."""

from __future__ import annotations

import base64
import hashlib
from importlib.resources import files
from typing import NamedTuple

# They become one module, so each sees the names of the others. The last one starts the page.
_SCRIPTS = (
    *("dom", "client", "examples", "tools", "tokens", "card", "sheet", "exports", "cases"),
    *("files", "turns", "benches", "start"),
)


class Document(NamedTuple):
    html: str
    headers: dict[str, str]


def _read(name: str) -> str:
    return (files(__package__) / "page" / name).read_text(encoding="utf-8")


def _hashed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def document() -> Document:
    style, script = _read("style.css"), "\n".join(_read(f"{name}.js") for name in _SCRIPTS)
    html = _read("index.html").replace("<!-- style -->", f"<style>{style}</style>")
    html = html.replace("<!-- script -->", f'<script type="module">{script}</script>')
    policy = [
        "default-src 'none'",
        f"script-src {_hashed(script)}",
        f"style-src {_hashed(style)}",
        "connect-src 'self'",
        "img-src data:",  # the icon, and attached images
        "base-uri 'none'",
        "form-action 'none'",
        "frame-ancestors 'none'",
        "require-trusted-types-for 'script'",  # no text can be parsed as markup
    ]
    headers = {
        "Content-Security-Policy": "; ".join(policy),
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "same-origin",
        "Cache-Control": "no-cache",
    }
    return Document(html, headers)
