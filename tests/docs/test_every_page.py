"""What holds for the whole manual: its links lead somewhere, and its commands exist."""

import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

from strictcall.cli.main import app
from strictcall.cli.serve.flags import Flags
from tests.support.docs import snippets
from tests.support.served import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
MANUAL = [page for page in PAGES if page.name != "CHANGELOG.md"]  # which names what is gone
SERVE_FLAGS = Flags()


def each(pages):
    return pytest.mark.parametrize("page", sorted(pages), ids=lambda page: page.name)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands(page, program):
    """The words after the program's name, in shell snippets and in code spans."""
    lines = "".join(snippets(page, "sh")).replace("\\\n", " ").splitlines()
    lines += [span for span in re.findall("`(.*?)`", prose(page)) if " is " not in span]  # output
    found = (re.match(rf"(?:\.venv/bin/)?{program} (.*)", line) for line in lines)
    return [shlex.split(line[1], comments=True) for line in found if line]


@each(PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), (path, anchor)


@each(MANUAL)
def test_make_has_the_targets(page):
    rules = re.findall(r"^([\w./ -]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    targets = " ".join(rules).split()
    assert {words[0] for words in commands(page, "make")} <= set(targets)


@each(MANUAL)
def test_commands_exist_and_have_their_options(page):
    for words in commands(page, "strictcall"):
        command, rest = get_command(app), words[: [*words, "--"].index("--")]
        while rest and hasattr(command, "get_command") and not rest[0].startswith("-"):
            command = command.get_command(None, rest.pop(0))
            assert command, words
        given = {word.partition("=")[0] for word in rest if re.match(r"--[\w-]+(=|$)", word)}
        options = {name for one in command.params for name in (*one.opts, *one.secondary_opts)}
        for flag in given - options - {"--help"}:
            assert command.name == "serve", words
            assert SERVE_FLAGS.find(flag, flag, may_be_cut=False), words


@each(page for page in MANUAL if snippets(page) and page.name != "python.md")
def test_a_page_with_python_has_a_test_that_runs_it(page):
    """Those of python.md load a model, and so are in tests/e2e."""
    assert "run_snippet(" in Path(__file__).with_name(f"test_{page.stem.lower()}.py").read_text()
