"""What `--skills` and `strictcall check` make of a folder."""

import json
import os

import pytest
from typer.testing import CliRunner

from strictcall.cli.main import app
from strictcall.tool_loop.skills.folder import MAX_FILE_BYTES, MAX_FILES, read_skill
from strictcall.tool_loop.skills.library import read_library, survey
from tests.support.command import own_process_state  # noqa: F401
from tests.support.skills import EXAMPLES, write_skill

CLEAN = "---\nname: a\ndescription: Café rules.\n---\n# Title\n\n---\nMore.\n"


def served(folder):
    return read_library(folder).permitted(lambda _: True)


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
    assert not (manifest.advice or manifest.warnings)


@pytest.mark.parametrize("name", ["404", "no", "1e3", "größe", "报销", "a" * 64])
def test_a_name_is_text_in_any_script(tmp_path, name):
    assert read_skill(write_skill(tmp_path, name)).name == name


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "must start with a line of ---"),
        ("# Title\n" + CLEAN, "must start with a line of ---"),
        ("---\nname: a\n", "before and after it"),
        ("---\n- a\n---\n", "has no 'description'"),
        ("---\nname: a\n---\n", "has no 'description'"),
        (CLEAN.encode("cp1252"), "Save it as UTF-8"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_an_unusable_skill_is_skipped_by_file_and_cause(tmp_path, caplog, text, cause):
    file = write_skill(tmp_path, "a", files={"SKILL.md": text}) / "SKILL.md"
    write_skill(tmp_path, "shelving")
    assert list(served(tmp_path)) == ["shelving"]
    (warning,) = caplog.messages
    assert warning.startswith(f"Skipped the skill {file}: ")
    assert cause in warning


@pytest.mark.parametrize(
    "description",
    [
        "Puts books in order. Use for: returns, new stock.",
        "Use for:\n  returns",
        "\n  Use for: returns",
        "Goes on\nwith no indent, at\nhttps://a.example",
        "Closes issue #12, and posts in #general.",
        "#1 for maps,\n  and #2 for atlases",
        "[TODO]",
        "[Beta] Sorts books.",
        "{{ a: b }}",
        '"Shelve it" means this.',
        "**Sorts** `books`.",
        "@librarians only",
        "x" * 1025,
    ],
    ids=lambda text: text[:20],
)
def test_a_description_is_taken_whole_as_it_is_written(tmp_path, description):
    write_skill(tmp_path, "a", description=description, more="# A note.\nmetadata:\n  version: 2\n")
    manifest = served(tmp_path)["a"].manifest
    assert (manifest.description, manifest.version) == (" ".join(description.split()), "2")


@pytest.mark.parametrize("description", ['"Issue #1" # A note.', "> # A note.\n  Issue #1"])
@pytest.mark.parametrize("more", ["", "hint: [a] [b]\n"])
def test_a_description_in_quotes_or_a_block_keeps_to_yaml(tmp_path, description, more):
    write_skill(tmp_path, "a", description=description, more=more)
    assert served(tmp_path)["a"].manifest.description == "Issue #1"


@pytest.mark.parametrize(
    ("fields", "name", "warning"),
    [
        ("name: shelving", "shelving", "not that of its folder, 'a'"),
        ("name: PDF Tools_2", "PDF Tools_2", "should be lower-case letters"),
        ("name: team: maps", "team: maps", "line 2: mapping values"),
        (f"name: {'b' * 65}", "b" * 65, "65 characters"),
        ("", "a", "goes by that of its folder"),
        ("name: team/maps", "a", "goes by that of its folder"),
        ("name: '*'", "a", "goes by that of its folder"),
        ("name: a # A note.\nargument-hint: [file] [page]", "a", "not valid YAML"),
        ("name: a\nallowed-tools: *", "a", "not valid YAML"),
        ("name: a\nlicense: MIT\nlicense: MIT", "a", "duplicate key"),
        ('name: a\nauthor: "unclosed', "a", "not valid YAML"),
    ],
)
def test_a_blemish_costs_only_a_warning(tmp_path, caplog, fields, name, warning):
    text = f"---\n{fields}\ndescription: Helps.\nmetadata:\n\tversion: 2\n---\nBody."
    file = write_skill(tmp_path, "a", files={"SKILL.md": text}) / "SKILL.md"
    manifest = served(tmp_path)[name].manifest
    assert (manifest.description, manifest.version, manifest.body) == ("Helps.", "2", "Body.")
    (logged,) = [message for message in caplog.messages if warning in message]
    assert logged.startswith(f"Loaded the skill {file}, but ")


def test_the_version_outlasts_a_fault_beside_it(tmp_path):
    write_skill(tmp_path, "a", more="metadata:\n  by: a: b\n  version: 2\nstray words\n")
    assert served(tmp_path)["a"].manifest.version == "2"


def test_a_sound_skill_gets_no_warning(caplog):
    assert len(served(EXAMPLES)) == 2
    assert not caplog.messages


def test_the_file_may_be_named_in_lower_case(tmp_path):
    (write_skill(tmp_path, "a") / "SKILL.md").rename(tmp_path / "a" / "skill.md")
    skill = served(tmp_path)["a"]
    assert (skill.texts, skill.warnings) == ({}, ["it should be named SKILL.md"])


def test_a_file_may_have_any_name_that_fits_on_a_line(tmp_path):
    screenshot = "Screenshot 2026-01-05 at 9.41.07\u202fAM.png"
    files = {screenshot: b"\x89PNG", "a\xa0b.md": "", "Icon\r": "", os.fsdecode(b"\xe9.md"): ""}
    skill = read_skill(write_skill(tmp_path, "a", files=files))
    assert (skill.other_files, list(skill.texts)) == ([screenshot], ["a\xa0b.md"])
    assert ["is left out" in warning for warning in skill.warnings] == [True, True]


def test_of_too_many_files_the_nearest_are_served(tmp_path):
    files = {f"a/{number}.md": "" for number in range(MAX_FILES)} | {"z.md": ""}
    skill = read_skill(write_skill(tmp_path, "a", files=files))
    assert (len(skill.texts), "z.md" in skill.texts) == (MAX_FILES, True)
    assert f"only the {MAX_FILES} files" in skill.warnings[0]


def test_clients_hidden_folders_are_searched_and_no_others(tmp_path, caplog):
    write_skill(tmp_path / ".agents/skills", "a")
    write_skill(tmp_path / ".claude/skills", "b")
    (tmp_path / ".claude/skills/a").symlink_to("../../.agents/skills/a")
    write_skill(tmp_path / ".trash", "c")
    assert list(served(tmp_path)) == ["a", "b"]
    assert not caplog.messages


def test_a_collections_own_hidden_skills_are_served_only_if_it_is_the_folder_given(tmp_path):
    write_skill(tmp_path / "cloned/skills", "published")
    write_skill(tmp_path / "cloned/.claude/skills", "release")
    assert list(served(tmp_path)) == ["published"]
    assert list(served(tmp_path / "cloned")) == ["published", "release"]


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
def test_a_table_in_another_encoding_is_listed_as_unreadable(tmp_path, encoding):
    write_skill(tmp_path, "a", files={"prices.csv": "café;3".encode(encoding)})
    skill = served(tmp_path)["a"]
    assert (skill.texts, skill.other_files) == ({}, ["prices.csv"])
    assert "'prices.csv' is listed as unreadable: it is not UTF-8" in skill.warnings[0]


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
    (found,) = survey(tmp_path)
    if link == "SKILL.md":
        assert (found.file, cause in found.cause) == (file, True)
    else:
        assert (found.texts, found.other_files) == ({}, [])
        assert all(words in found.warnings[0] for words in (f"'{link}' is left out", cause))


def test_a_pipe_is_left_out_and_not_waited_for(tmp_path):
    os.mkfifo(write_skill(tmp_path, "a") / "pipe")
    assert "neither a file nor a folder" in survey(tmp_path)[0].warnings[0]


def test_a_skill_may_be_a_link_and_have_links_within_it_as_a_mounted_volume_has(tmp_path):
    (real := tmp_path / "v2").mkdir()
    write_skill(real, "a", files={"refs/b.md": "B"}).rename(real / "..data")
    for name in ("SKILL.md", "refs"):
        (real / name).symlink_to(f"..data/{name}")
    (skills := tmp_path / "skills").mkdir()
    (skills / "a").symlink_to(real)
    assert [skill.texts for skill in survey(skills)] == [{"refs/b.md": "B"}]


def test_skills_may_be_grouped_and_one_of_each_name_is_served(tmp_path, caplog):
    write_skill(tmp_path / "team-1", "a", files={"example/SKILL.md": "Only a file."})
    write_skill(tmp_path / "team-2", "b")
    (tmp_path / "README.md").write_text("Ours.")
    assert [skill.name for skill in survey(tmp_path)] == ["a", "b"]
    write_skill(tmp_path / "team-2", "a")
    write_skill(tmp_path / "old", "a").rename(tmp_path / "old" / "a copy")
    assert served(tmp_path)["a"].folder == tmp_path / "team-1/a"
    assert ["team-1/a has the same name" in line for line in caplog.messages] == [True, True]


@pytest.mark.usefixtures("own_process_state")
def test_serve_stops_before_the_model_loads_if_no_skill_is_usable(tmp_path):
    write_skill(tmp_path, "a", description="")
    (write_skill(tmp_path, "b") / "SKILL.md").rename(tmp_path / "b" / "SKILL.md.txt")
    (empty := tmp_path / "empty").mkdir()
    for folder, causes in [
        (tmp_path, ["a/SKILL.md: its front matter has no", "b/SKILL.md.txt: it must be named"]),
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
