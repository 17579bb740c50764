import re

import pytest

from strictcall import errors
from strictcall.protocols.openai_chat.completions import CompletionRequest
from strictcall.protocols.openai_chat.request import ChatRequest
from tests.support.docs import run_snippet, snippets
from tests.support.live import live
from tests.support.served import ROOT

PAGE = (ROOT / "docs/api.md").read_text()
HELLO = {"messages": [{"role": "user", "content": "Hi"}]}


def names(pattern):
    """What stands in backticks in each match."""
    return re.findall(r"`(\w+)`", " ".join(re.findall(pattern, PAGE, re.M)))


def test_the_example_prints_what_the_page_shows(smollm2, capsys):
    with live(smollm2, keys=[], names=["local"]) as server:
        server.wants(("get_weather", {"city": "Paris"}))
        run_snippet(*snippets("api.md"), server.url)
    assert [capsys.readouterr().out] == snippets("api.md", "text")


def test_the_table_has_each_field_of_a_chat_request_once():
    assert sorted(names(r"^\| ((?:`\w+`(?:, )?)+) \|")) == sorted(ChatRequest.model_fields)


def test_the_row_of_plain_completions_has_their_own_fields():
    own = CompletionRequest.model_fields.keys() - ChatRequest.model_fields.keys()
    assert own <= set(names(r"^\| `POST /v1/completions`.*"))


def test_the_fields_that_the_page_calls_refused_are_refused():
    refused = names(r"^(.*) get a 400\. Any other field")
    assert refused
    for name in refused:
        with pytest.raises(errors.RequestError, match=f"'{name}' is not supported"):
            ChatRequest.parse(HELLO | {name: 2}).translate()


def test_each_error_code_has_its_status():
    kinds = [kind for kind in vars(errors).values() if getattr(kind, "code", None)]
    statuses = {kind.code: str(kind.status) for kind in kinds}
    rows = re.findall(r"^\| ([\d, ]+) \| (`.*?) \|", PAGE, re.M)
    assert rows
    for listed, codes in rows:
        assert [statuses[code] for code in re.findall(r"\w+", codes)] == listed.split(", ")
