from strictcall.cli.check.model import check_model
from strictcall_grammars.formats import FORMATS
from tests.support.docs import snippets, table_names
from tests.support.templates import template_text

PAGE = "families.md"


def test_the_check_of_smollm3s_template_begins_as_shown(tiny_folders, tmp_path):
    (file := tmp_path / "template.jinja").write_text(template_text("smollm3"))
    report = check_model(str(tiny_folders["qwen"]), None, file, False).as_text()
    (shown,) = snippets(PAGE, "text")
    assert report.replace("<|endoftext|> ", "", 1).startswith(shown)  # a stop of the stand-in's


def test_the_table_names_the_declared_formats():
    assert {*table_names(PAGE, "Format"), "generic"} == set(FORMATS)
