from dataclasses import fields
from typing import get_args

import pytest
from openai import UnprocessableEntityError

from strictcall.conversation import Conflict, OnConflict
from strictcall.server.keys import gather_keys
from tests.support.docs import run_snippet, snippets, table_names
from tests.support.live import live

PAGE = "contract.md"
TOO_LITTLE = ("transfer", {"amount": 9.99})


def test_the_transfer_is_declined_as_shown(smollm2, capsys):
    with live(smollm2, keys=[]) as server:
        server.wants(TOO_LITTLE)
        run_snippet(*snippets(PAGE), server.url)
    assert [capsys.readouterr().out] == snippets(PAGE, "text")


def test_the_key_fails_on_a_decline_though_the_request_names_no_policy(smollm2, tmp_path):
    (file := tmp_path / "keys.toml").write_text(*snippets(PAGE, "toml"))
    (code,) = snippets(PAGE)
    code = code.replace('"none"', '"a long random text"').replace('"on_conflict": "decline"', "")
    with live(smollm2, keys=gather_keys([], file)) as server:
        server.wants(TOO_LITTLE, ("transfer", {"amount": 10}))
        with pytest.raises(UnprocessableEntityError, match="below the minimum"):
            run_snippet(code, server.url)


def test_the_tables_name_every_policy_and_every_field_of_a_conflict():
    assert table_names(PAGE, "`on_conflict`") == list(get_args(OnConflict))
    assert set(table_names(PAGE, "Field")) == {"choice", *(one.name for one in fields(Conflict))}
