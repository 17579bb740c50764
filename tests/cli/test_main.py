from importlib.metadata import version

from typer.testing import CliRunner

from strictcall.cli.main import app


def test_version_prints_the_installed_version():
    result = CliRunner().invoke(app, ["--version"])
    assert (result.exit_code, result.stdout) == (0, f"strictcall {version('strictcall')}\n")
