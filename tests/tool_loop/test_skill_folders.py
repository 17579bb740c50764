"""What `--skills` and `strictcall check` make of a folder."""

import json
import os

import pytest
from typer.testing import CliRunner

from strictcall.cli.main import app
from strictcall.errors import StartupError
from strictcall.server.keys import gather_keys
from strictcall.tool_loop.skills.folder import MAX_FILE_BYTES, read_skill
from strictcall.tool_loop.skills.library import read_library, survey
from tests.support.docs import snippets
from tests.support.skills import EXAMPLES, write_skill

CLEAN = "---\nname: a\ndescription: Café rules.\n---\n# Title\n\n---\nMore.\n"


def check(path, *flags):
    return CliRunner().invoke(app, ["check", str(path), *flags])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(": ", ":\xa0"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\n \n" + CLEAN.replace("---\nname", "--- \nname").rstrip(),
        CLEAN.replace("Café rules.", ">\n  Café\n  rules."),
        CLEAN.replace("Café rules.", '"Cafe\u0301 rules."\nlicense: MIT\nmetadata:\n  a: 1'),
    ],
)
def test_the_ways_to_save_a_skill_give_the_same_one(tmp_path, text):
    manifest = read_skill(write_skill(tmp_path, "a", files={"SKILL.md": text})).manifest
    assert (manifest.description, manifest.body) == ("Café rules.", "# Title\n\n---\nMore.")
    assert not manifest.advice


@pytest.mark.parametrize("name", ["404", "no", "1e3", "größe", "报销", "a" * 64])
def test_a_name_is_text_in_any_script(tmp_path, name):
    assert read_skill(write_skill(tmp_path, name)).name == name


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "must start with a line of ---"),
        ("# Title\n" + CLEAN, "must start with a line of ---"),
        ("---\nname: a\n", "before and after it"),
        ("---\n- a\n---\n", "lines such as"),
        ("---\nname: a\n---\n", "has no 'description'"),
        ("---\nname:\ndescription: b\n---\n", "has no 'name'"),
        (CLEAN.replace("Café", "Use when: a"), "line 3 is not valid YAML"),
        (CLEAN.replace("name: a", "name: a\nname: b"), "duplicate key"),
        (CLEAN.replace("Café", "\x07"), "not valid YAML"),
        (CLEAN.replace("Café rules.", "[TODO]"), "'description' must be text"),
        (CLEAN.replace("Café rules.", "x" * 1025), "1025 characters, past 1024"),
        (CLEAN.replace("name: a", "name: b"), "that of its folder, 'a'"),
        *(
            (CLEAN.replace("name: a", f"name: {name}"), "lower-case letters and digits")
            for name in ("A", "-a", "a-", "a--b", "a_b", "a b")
        ),
        (CLEAN.encode("cp1252"), "Save it as UTF-8"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_malformed_skill_is_named_by_file_and_cause(tmp_path, text, cause):
    file = write_skill(tmp_path, "a", files={"SKILL.md": text}) / "SKILL.md"
    (fault,) = survey(tmp_path)
    assert fault.file == file
    assert cause in fault.cause


def test_only_visible_text_can_be_read(tmp_path):
    files = {
        ".env": "hush",
        ".git/config": "hush",
        "__pycache__/a.pyc": b"\0",
        "b/c.md": "\ufeffC\r\n",
    }
    files |= {"logo.png": b"\x89PNG", "huge.csv": "x" * (MAX_FILE_BYTES + 1), "Makefile": "all:"}
    skill = read_skill(write_skill(tmp_path, "a", files=files))
    assert skill.texts == {"Makefile": "all:", "b/c.md": "C\n"}
    assert skill.other_files == ["huge.csv", "logo.png"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_a_table_in_another_encoding_is_not_taken_for_a_binary_file(tmp_path, encoding):
    write_skill(tmp_path, "a", files={"prices.csv": "café;3".encode(encoding)})
    with pytest.raises(StartupError, match=r"prices\.csv: it is not UTF-8"):
        read_library(tmp_path)


@pytest.mark.parametrize(
    ("link", "target", "cause"),
    [
        ("notes.md", "../outside/secret.md", "leads out"),
        ("more", "../outside", "leads out"),
        ("notes.md", "../a-b/secret.md", "leads out"),
        ("SKILL.md", "../outside/secret.md", "leads out"),
        ("notes.md", "gone", "link to nothing"),
        ("notes.md", "notes.md", "link to nothing"),
        ("again", ".", "a folder that holds it"),
    ],
)
def test_no_link_leads_out_of_a_skill(tmp_path, link, target, cause):
    for name in ("outside", "a-b"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "secret.md").write_text(CLEAN)
    (file := write_skill(tmp_path, "a") / link).unlink(missing_ok=True)
    file.symlink_to(target)
    (fault,) = survey(tmp_path)
    assert (fault.file, cause in fault.cause) == (file, True)


def test_a_pipe_is_refused_and_not_waited_for(tmp_path):
    os.mkfifo(write_skill(tmp_path, "a") / "pipe")
    assert "neither a file nor a folder" in survey(tmp_path)[0].cause


def test_a_skill_may_be_a_link_and_have_links_within_it_as_a_mounted_volume_has(tmp_path):
    (real := tmp_path / "v2").mkdir()
    write_skill(real, "a", files={"refs/b.md": "B"}).rename(real / "..data")
    for name in ("SKILL.md", "refs"):
        (real / name).symlink_to(f"..data/{name}")
    (skills := tmp_path / "skills").mkdir()
    (skills / "a").symlink_to(real)
    assert [skill.texts for skill in survey(skills)] == [{"refs/b.md": "B"}]


def test_skills_may_be_grouped_but_not_share_a_name(tmp_path):
    write_skill(tmp_path / "team-1", "a", files={"example/SKILL.md": "Only a file."})
    write_skill(tmp_path / "team-2", "b")
    (tmp_path / "README.md").write_text("Ours.")
    assert [skill.name for skill in survey(tmp_path)] == ["a", "b"]
    write_skill(tmp_path / "team-2", "a")
    with pytest.raises(StartupError, match=r"team-2/a/SKILL\.md: .*team-1/a has the same name"):
        read_library(tmp_path)


def test_serve_names_every_fault_before_the_model_loads(tmp_path):
    write_skill(tmp_path, "a", description="")
    (write_skill(tmp_path, "b") / "SKILL.md").rename(tmp_path / "b" / "skill.md")
    (empty := tmp_path / "empty").mkdir()
    for folder, causes in [
        (tmp_path, ["a/SKILL.md: its front matter has no", "b/skill.md: it must be named"]),
        (empty, ["neither it nor a folder in it"]),
        (tmp_path / "none", ["No such file"]),
    ]:
        result = CliRunner().invoke(app, ["serve", "no-such-model/", f"--skills={folder}"])
        assert result.exit_code == 1
        assert all(cause in result.stderr for cause in causes)


def test_check_reports_each_skill(tmp_path):
    body = "See [a](gone.md), [b](./refs/b%20c.md#top), [c](refs/), [d](https://a.example) `[e](x)`"
    write_skill(tmp_path, "a", body, "Issue #1.", {"refs/b c.md": ""}, more="model: large\n")
    write_skill(tmp_path, "b", description='""')
    result = check(tmp_path, "--json")
    good, bad = json.loads(result.stdout)["skills"]
    assert result.exit_code == 1
    assert (good["name"], good["files"], good["reason"]) == ("a", ["refs/b c.md"], None)
    for advice, words in zip(good["advice"], ["' #'", "here: model", "gone.md"], strict=True):
        assert words in advice
    assert bad["file"] == str(tmp_path / "b" / "SKILL.md")
    assert "1 of 2 skills are valid" in check(tmp_path).stdout


@pytest.mark.parametrize("path", [".", "SKILL.md", "references/..", "../office-guide/"])
def test_check_takes_one_skill_by_any_path(monkeypatch, path):
    monkeypatch.chdir(EXAMPLES / "office-guide")
    result = check(path)
    assert (result.exit_code, "1 of 1" in result.stdout) == (0, True)


def test_the_docs_skill_is_the_example_and_their_keys_file_is_read(tmp_path):
    assert snippets("skills.md", "markdown") == [(EXAMPLES / "expense-policy/SKILL.md").read_text()]
    (file := tmp_path / "keys.toml").write_text(*snippets("skills.md", "toml"))
    (key,) = gather_keys([], file)
    assert [key.may_load(name) for name in ("office-guide", "expense-policy")] == [True, False]
