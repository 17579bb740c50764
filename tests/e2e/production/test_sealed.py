"""A traced start and tool loop, in a network namespace that has only loopback."""

import ipaddress
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from strictcall.model.files import fetch
from strictcall_bench.servers import running
from tests.e2e.production.conftest import command, loop_in_every_protocol
from tests.support.models import SMALL_MODEL
from tests.support.sdks import Chat, Responses
from tests.support.served import ROOT

ADDRESS = re.compile(r'sin6?_port=htons\((\d+)\).*?"([\d.:a-f]+)"')


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def outward(trace):
    """Lines that reach, or listen on, an address beyond loopback, or that ask a resolver."""
    return [
        line
        for line in trace.splitlines()
        if "systemd/resolve" in line
        or any(port == "53" or not is_loopback(host) for port, host in ADDRESS.findall(line))
    ]


def test_the_check_can_fail():
    line = 'connect(3, {{sa_family=AF_INET, sin_port=htons({}), sin_addr=inet_addr("{}")}}, 16)'
    lines = [
        line.format(*pair) for pair in [(80, "192.0.2.1"), (53, "127.0.0.53"), (80, "127.0.0.1")]
    ]
    assert outward("\n".join(lines)) == lines[:2]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["transformers", "vllm"])
def test_nothing_connects_out_or_looks_up_a_name(backend, tmp_path):
    fetch(SMALL_MODEL)
    inside = f'ip link set lo up && exec "$0" -m {__name__} {backend} "$1"'
    arguments = [
        "unshare",
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        inside,
        sys.executable,
        tmp_path,
    ]
    subprocess.run(arguments, cwd=ROOT, check=True)
    trace = (tmp_path / "trace").read_text()
    assert any("bind(" in line and ADDRESS.search(line) for line in trace.splitlines())
    assert outward(trace) == []
    assert "Lights on" not in (tmp_path / "server.log").read_text()


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    strace = ["strace", "-f", "--seccomp-bpf", "-e", calls, "-s0", "-o", folder / "trace"]
    # By its hub name, which must not be checked against the hub.
    # This model is too small to write a call of its own.
    served = command(SMALL_MODEL, sys.argv[1], "--max-model-len=1024", "--on-conflict=nearest")
    with running([*strace, *served], folder / "server.log") as (url, tracer):
        loop_in_every_protocol(url, [Chat, Responses])
        psutil.Process(tracer.pid).children()[0].terminate()
        tracer.wait()
