import re

from typer.testing import CliRunner

from strictcall.cli.main import app
from strictcall_grammars.strings.formats import FORMATS
from tests.support.docs import snippets
from tests.support.served import ROOT


def test_check_prints_what_is_shown(tmp_path):
    (file := tmp_path / "tools.yaml").write_text(*snippets("schemas.md", "yaml"))
    result = CliRunner().invoke(app, ["check", str(file)])
    assert (result.exit_code, [result.stdout]) == (1, snippets("schemas.md", "text"))


def test_every_enforced_format_is_listed():
    page = (ROOT / "docs/schemas.md").read_text()
    (listed,) = re.findall(r"These formats are enforced: (.*)", page)
    assert set(re.findall(r"`(.*?)`", listed)) == set(FORMATS)
