"""Runs `strictcall serve` in this process, up to where the model would load."""

import logging
import os
import shlex
from unittest.mock import patch

import pytest
from typer.testing import CliRunner

from strictcall.cli.main import app


@pytest.fixture
def own_process_state(monkeypatch, tmp_path):
    monkeypatch.setattr("os.environ", dict(os.environ))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    yield
    logging.getLogger("strictcall").setLevel(logging.NOTSET)


def attempt(*arguments):
    """The result, and the configuration and settings that the server was given, if any."""
    seen = []
    with patch("strictcall.server.run.serve", lambda *given: seen.extend(given)):
        result = CliRunner().invoke(app, ["serve", *map(str, arguments)])
    assert isinstance(result.exception, SystemExit | None), result.exception
    return result, seen


def started(*arguments):
    result, seen = attempt(*arguments)
    assert result.exit_code == 0, result.output
    return seen


def started_by(line):
    return started(*shlex.split(line))


def refusal(*arguments):
    """The one line of a start that fails."""
    result = CliRunner().invoke(app, ["serve", "--port=0", *map(str, arguments)])
    assert result.exit_code == 1, result.output
    (line,) = [line for line in result.stderr.splitlines() if not line.startswith("Loading")]
    return line
