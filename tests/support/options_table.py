"""`python -m tests.support.options_table` writes the table that ends docs/options.md."""

from itertools import groupby
from pathlib import Path

from strictcall.cli.serve.declared import DECLARED

PAGE = Path(__file__).parents[2] / "docs" / "options.md"
HEAD = "| Option | Meaning |\n|---|---|\n"


def _rows():
    for title, members in groupby(DECLARED.values(), lambda one: one.option.group):
        yield f"| **{title}** ||\n"
        for one in members:
            flag, *alias = one.spellings
            # Choices, JSON and lists are worth showing. A number or a path is plain to see.
            shown = "" if one.placeholder in ("N", "PATH", "TEXT") else one.placeholder
            names = [f"`{flag} {shown}`" if shown else f"`{flag}`", *(f"`{a}`" for a in alias)]
            yield f"| {', '.join(names)} | {one.meaning} |\n"


def fresh_page():
    return PAGE.read_text().partition(HEAD)[0] + HEAD + "".join(_rows())


if __name__ == "__main__":
    PAGE.write_text(fresh_page())
