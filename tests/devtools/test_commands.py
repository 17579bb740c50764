"""The measurements that need no weights run to their end."""

import json

from typer.testing import CliRunner

from strictcall_devtools.__main__ import app
from tests.support.tools import SAVE, WEATHER


def output_of(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_scaling_dictates_every_kind_of_string(tiny_folders):
    output = output_of("scaling", "--model", tiny_folders["smollm2"], "--rounds=1")
    kinds = [row.rsplit(maxsplit=3)[0] for row in output.splitlines()[1:]]
    assert kinds == ["string", "bounded string", "array of strings"]


def test_overhead_times_both_contenders_on_calls_and_prose(tiny_folders, tmp_path, monkeypatch):
    monkeypatch.setattr("strictcall_devtools.overhead._BATCHES", [(2, 0.5, 100)])
    (path := tmp_path / "tools.json").write_text(json.dumps([SAVE, WEATHER]))
    options = "--model", tiny_folders["qwen"], "--replies=2", "--json"
    results = json.loads(output_of("overhead", path, *options))
    assert list(results["ratio_to_stock"]) == ["calls", "prose"]
    assert results["batches"][0]["tokens_per_pass"] > 2
