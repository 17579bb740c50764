"""Images and PDFs, from the message's box to the model, and on into what can be taken away."""

import os
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from strictcall_bench.accuracy.cases import read_cases
from tests.media.documents import lines, pdf
from tests.media.pictures import picture as noise
from tests.media.pictures import saved
from tests.playground.browser.steps import give_key, press, run, sent, tools_box
from tests.support.served import KEY
from tests.support.vision import colours, picture, seeing_server

pytestmark = pytest.mark.slow

RED, BLUE, WHITE = (255, 0, 0), (0, 0, 255), (255, 255, 255)
INVOICE = ("invoice.pdf", "application/pdf", pdf(lines("Invoice 17")))
TRANSFER = """([name, type, bytes]) => {
  const transfer = new DataTransfer();
  transfer.items.add(new File([new Uint8Array(bytes)], name, { type }));
  return transfer;
}"""
COPY = """([bytes, texts]) => {
  const image = new Blob([new Uint8Array(bytes)], { type: "image/png" });
  return navigator.clipboard.write([new ClipboardItem({ "image/png": image, ...texts })]);
}"""


def png(colour):
    return f"{colour}.png", "image/png", picture(colour)


def attach(page, *files):
    with page.expect_file_chooser() as chooser:
        press(page, "Attach")
    chooser.value.set_files([{"name": n, "mimeType": t, "buffer": data} for n, t, data in files])


def attached(page):
    return page.get_by_label("Attached files").get_by_role("listitem")


def paste(page, image, texts):
    page.evaluate(COPY, [list(image), texts])
    page.get_by_label("Message").press("ControlOrMeta+V")


@pytest.fixture(scope="module")
def seeing():
    with seeing_server(max_body_mib=8) as server:
        yield server


@pytest.fixture
def sees(visit, seeing):
    seeing.wants()
    page = visit(seeing.url)
    give_key(page, KEY)
    expect(page.locator("#tools-count")).to_have_text("1 of 1 enforced")
    return page


def test_picked_pasted_and_dropped_files_reach_the_model_and_stay_in_the_history(sees, seeing):
    attach(sees, png("green"), png("red"))
    press(sees, "Remove green.png")
    paste(sees, picture("blue"), {})
    expect(attached(sees)).to_have_count(2)
    dragged = sees.evaluate_handle(TRANSFER, [*INVOICE[:2], list(INVOICE[2])])
    sees.locator("h1").dispatch_event("drop", {"dataTransfer": dragged})
    expect(attached(sees).last).to_contain_text("invoice.pdf")
    expect(sees.get_by_alt_text("red.png")).to_have_js_property("naturalWidth", 32)

    run(sees, "What are these?")
    expect(attached(sees)).to_have_count(0)
    expect(sees.get_by_label("Sent files").get_by_role("listitem")).to_have_count(3)
    assert colours(seeing.backend.jobs[-1]) == [RED, BLUE, WHITE]

    attach(sees, png("red"))  # with no text
    run(sees)
    expect(sees.locator(".turn").nth(1).locator("[aria-busy=false]")).to_have_count(2)
    assert colours(seeing.backend.jobs[-1]) == [RED, BLUE, WHITE, RED]
    assert seeing.prompt().index("Invoice 17") < seeing.prompt().index("What are these?")


def test_cells_of_a_spreadsheet_are_pasted_as_text(sees):
    sees.get_by_label("Message").clear()
    paste(sees, picture(), {"text/plain": "1\t2", "text/html": "<table></table>"})
    expect(sees.get_by_label("Message")).to_have_value("1\t2")
    expect(attached(sees)).to_have_count(0)


def test_files_keep_to_their_bench_and_come_back_with_edit(sees):
    attach(sees, png("red"))
    tools_box(sees).fill(tools_box(sees).input_value() + "\n")  # the work moves to "Your own"
    sees.locator("#examples button").first.click()
    expect(attached(sees)).to_have_count(0)
    press(sees, "Your own")
    run(sees, "Look.")
    attach(sees, png("blue"))
    expect(attached(sees)).to_have_count(1)
    press(sees, "Edit")
    assert sees.questions == ["Discard the message that you have not sent?"]
    sees.agrees = True
    press(sees, "Edit")
    expect(attached(sees).get_by_role("img")).to_have_attribute("alt", "red.png")
    expect(sees.get_by_label("Message")).to_have_value("Look.")


def test_a_photo_is_folded_in_the_dialog_and_whole_in_what_is_taken_away(sees, seeing):
    attach(sees, ("photo.png", "image/png", saved(noise(size=(1400, 1200)))))
    strict, _ = run(sees, "Look.")
    shown = seeing.backend.jobs[-1]
    for name, program in (("curl", "sh"), ("Python", sys.executable)):
        press(strict, name)
        assert len(sees.locator("#sheet-text").input_value()) < 3000
        press(sees, "Copy")
        expect(sees.get_by_role("dialog")).to_contain_text("Copied.")
        source = sees.evaluate("navigator.clipboard.readText()")
        press(sees, "Close")
        environment = os.environ | {"API_KEY": KEY}
        subprocess.run([program], input=source.encode(), env=environment, check=True)
        job = seeing.backend.jobs[-1]
        assert job is not shown and job.prompt.images[0].image is shown.prompt.images[0].image
        shown = job
    press(strict, "Save as a case")
    with sees.expect_download() as download:
        press(sees, "Save")
    assert read_cases(download.value.path())[0].messages == sent(sees)[0]["messages"]


def test_a_file_that_cannot_be_sent_is_named_and_the_others_stay(sees):
    large = ("large.png", "image/png", bytes(7 << 20))
    attach(sees, ("a.heic", "image/heic", b"x"), ("b.png", "image/png", b""), large, png("red"))
    expect(sees.locator("#message-fault")).to_have_text(
        "a.heic is not a PNG, JPEG, WebP, GIF or PDF. b.png is empty. "
        "With large.png in base64, the conversation would pass the server's limit of 8 MiB."
    )
    expect(attached(sees)).to_have_count(1)
    attach(sees, ("cut.png", "image/png", picture()[:60]))
    expect(run(sees)[0]).to_contain_text("it is a damaged or incomplete PNG file")


def test_a_model_that_cannot_see_takes_only_pdfs(page, server):
    server.wants()
    attach(page, png("red"), INVOICE)
    expect(page.locator("#message-fault")).to_contain_text("red.png is an image, and this model")
    run(page)
    assert "Invoice 17" in server.prompt()
