"""An option is one field, and all else follows from it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import strictcall

NEW_FIELDS = {
    "config.py": 'warm_runs: Annotated[int, Option("Runs.", alias="-wr", max=9)] = 2',
    "server/settings.py": 'banner: Annotated[Path | None, Option("A file to greet with.")] = None',
    "tool_loop/settings.py": 'has_clock: Annotated[bool, Option("Tells the time.")] = False',
    "model/loading.py": 'mirrors: Annotated[list[str], Option("Other hubs.")] = []',
}
SHOW = """
import sys, types
import strictcall.server
from strictcall.cli.main import app
def show(config, settings):
    mirrors = config.engine_args.get("mirrors")
    print(config.warm_runs, settings.banner, settings.builtins.has_clock, mirrors)
strictcall.server.run = types.SimpleNamespace(serve=show)
app(["serve", *sys.argv[1:]])
"""


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    """Runs a copy of the package in which each settings class has gained one line."""
    root = tmp_path_factory.mktemp("package")
    package = shutil.copytree(Path(strictcall.__file__).parent, root / "strictcall")
    for name, field in NEW_FIELDS.items():
        fields, mark, methods = (text := (package / name).read_text()).partition("\n    @")
        (package / name).write_text(f"{fields}    {field}\n{mark}{methods}")
        assert field.partition(":")[0] not in text
    (root / "etc").mkdir()
    (root / "etc/a.toml").write_text(
        'model = "m"\nwarm-runs = 4\nbanner = "hi.txt"\nhas-clock = true\nmirrors = ["c"]'
    )

    def run(line):
        command = [sys.executable, "-c", SHOW, *line.split()]
        done = subprocess.run(command, cwd=root, capture_output=True, text=True)
        return " ".join((done.stdout + done.stderr).split())

    return run


def test_a_new_field_is_a_flag(serve):
    assert "3 hi.txt True ['a', 'b']" in serve("m -wr 3 --banner=hi.txt --has_clock --mirrors a b")


def test_a_new_field_is_a_key_of_the_file(serve):
    assert "4 etc/hi.txt False ['c']" in serve("--config etc/a.toml --no-has-clock")


def test_a_new_field_is_checked(serve):
    assert serve("m -wr 10") == "error: 'warm-runs': Input should be less than or equal to 9"


def test_a_new_field_is_in_the_help(serve):
    shown = serve("--help")
    assert "--warm-runs, -wr N Runs. At most 9. Default 2." in shown
    assert "--banner PATH A file to greet with." in shown
    assert "--has-clock Tells the time." in shown
    assert "--mirrors TEXT... Other hubs." in shown
