import re

from tests.support.served import ROOT


def snippets(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def run_snippet(code, url):
    """Returns its variables."""
    exec(code.replace("http://127.0.0.1:8000", url), variables := {})
    return variables
