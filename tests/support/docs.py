import re

from tests.support.served import ROOT


def snippets(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def run_snippet(code, url):
    """Returns its variables."""
    exec(code.replace("http://127.0.0.1:8000", url), variables := {})
    return variables


def table_names(page, heading):
    """The code spans in the first column of the table where that column has this heading."""
    text = (ROOT / "docs" / page).read_text()
    (rows,) = re.findall(rf"^\| {re.escape(heading)} \|.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    return [name for row in rows.splitlines() for name in re.findall("`(.*?)`", row.split("|")[1])]
