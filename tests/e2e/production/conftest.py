"""Real server processes under stress and failure: `make test-production`."""

import json
from contextlib import contextmanager

import pytest

from strictcall_bench.servers import running, strictcall_command
from tests.support.judge import assert_valid
from tests.support.sdks import SDKS
from tests.support.served import KEY, NAME
from tests.support.tools import tool

SWITCH = tool(
    "switch", {"on": {"type": "boolean"}, "level": {"type": "integer", "minimum": 1, "maximum": 9}}
)


def command(model, backend, *flags):
    common = [f"--backend={backend}", f"--api-key={KEY}", f"--served-model-name={NAME}"]
    return strictcall_command(str(model), *common, "--dtype=float32", *flags)


def loop_in_every_protocol(url, kinds=SDKS):
    """A valid call and a turn after its result, whatever the weights."""
    for number, kind in enumerate(kinds):
        sdk = kind(url, stream=number % 2).user("Lights on")
        turn = sdk.ask([SWITCH], "switch", max_tokens=600)
        assert turn.calls
        for _, values in turn.values:
            assert_valid(SWITCH["function"]["parameters"], json.dumps(values))
        sdk.results(turn, *["done"] * len(turn.calls))
        sdk.ask([SWITCH], max_tokens=5)


@pytest.fixture
def start(tiny_folders, tmp_path):
    @contextmanager
    def started(backend, *flags, name="server"):
        with running(
            command(tiny_folders["smollm2"], backend, *flags), tmp_path / f"{name}.log"
        ) as server:
            yield server

    return started
