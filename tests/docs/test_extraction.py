from tests.media.documents import lines, pdf
from tests.support.docs import run_snippet, snippets
from tests.support.vision import picture, seeing_server


def test_a_text_an_image_and_a_pdf_each_give_the_answer(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "receipt.png").write_bytes(picture())
    (tmp_path / "invoice.pdf").write_bytes(pdf(lines("Invoice 4711")))
    (shown,) = snippets("extraction.md", "text")
    with seeing_server(keys=[]) as server:
        server.wants(*[shown.strip()] * 3)
        run_snippet(*snippets("extraction.md"), server.url)
        assert [len(job.prompt.images) for job in server.backend.jobs] == [0, 1, 1]
        assert "Invoice 4711" in server.prompt()
    assert capsys.readouterr().out == shown * 3
