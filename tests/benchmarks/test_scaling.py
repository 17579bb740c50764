"""The benchmark that needs no model runs to its end."""

from typer.testing import CliRunner

from strictcall.cli.main import app


def output_of(*arguments):
    result = CliRunner().invoke(app, ["bench", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_scaling_dictates_every_size(tiny_folders):
    assert len(output_of("scaling", tiny_folders["smollm2"], "--rounds=1").splitlines()) == 11
