"""Headless Chromium, in which every test also checks that the page kept to its server."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


@pytest.fixture(scope="module")
def browser():
    executable = next(filter(None, map(shutil.which, _NAMES)), None)
    assert executable, f"one of {', '.join(_NAMES)} must be on PATH"
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=_FLAGS)


@pytest.fixture
def visit(browser):
    """Opens a server's playground. The page's `asked` lists its requests."""
    contexts, visits, faults = [], [], []

    def note(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)  # such as a breach of the page's policy

    def open_page(root, path="/playground", **options):
        contexts.append(context := browser.new_context(**options))
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        page = context.new_page()
        page.asked = []
        visits.append((root, page))
        context.on("request", lambda request: page.asked.append(request))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", note)
        page.goto(root + path)
        return page

    yield open_page
    strays = [
        r.url for root, page in visits for r in page.asked if not r.url.startswith(f"{root}/")
    ]
    for context in contexts:
        context.close()
    assert (strays, faults) == ([], [])
