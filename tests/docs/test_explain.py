from tests.support.docs import run_snippet, snippets, table_names
from tests.support.live import live

PAGE = "explain.md"


def test_the_snippet_prints_a_confidence_and_the_tables_name_its_replys_fields(smollm2, capsys):
    with live(smollm2, keys=[]) as server:
        server.wants(("transfer", {"amount": 25}))
        explanation = run_snippet(*snippets(PAGE), server.url)["reply"].explanation
    assert [capsys.readouterr().out] == snippets(PAGE, "text")
    assert set(table_names(PAGE, "Field")) == set(explanation)
    assert set(table_names(PAGE, "Token's field")) == set(explanation["tokens"][0])
