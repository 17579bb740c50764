"""The distribution, installed away from the checkout, serves a call."""

import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from openai import OpenAI

from strictcall_bench.servers import running
from tests.support.judge import assert_valid
from tests.support.served import ROOT
from tests.support.tools import tool

SWITCH = tool("switch", {"on": {"type": "boolean"}})


def run(*command):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout


def wheel(folder):
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)  # by way of the sdist
    return next(folder.glob("*.whl"))


def git_url(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    return f"strictcall @ git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, pytest.param(git_url, marks=pytest.mark.slow)])
def test_an_installed_copy_serves_a_call(source, tmp_path, tiny_folders):
    home = tmp_path / "venv"
    venv.create(home)
    python = home / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", source(tmp_path))
    packages = Path(sysconfig.get_path("purelib", vars={"base": home}))
    installed = {path.name for path in packages.iterdir() if path.suffix != ".dist-info"}
    assert installed == {"strictcall", "strictcall_bench", "strictcall_grammars"}
    # Borrows the dependencies. A folder added this way has its own .pth files ignored, so the
    # editable install stays out of reach.
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    assert str(home) in run(python, "-I", "-c", "import strictcall; print(strictcall.__file__)")

    command = [home / "bin" / "strictcall", "serve", tiny_folders["smollm2"]]
    with running([*command, "--backend=transformers"], tmp_path / "server.log") as (url, _):
        client = OpenAI(base_url=f"{url}/v1", api_key="none")
        completion = client.chat.completions.create(
            model=client.models.list().data[0].id,
            messages=[{"role": "user", "content": "Lights on"}],
            tools=[SWITCH],
            tool_choice={"type": "function", "function": {"name": "switch"}},
        )
    (call,) = completion.choices[0].message.tool_calls
    assert_valid(SWITCH["function"]["parameters"], call.function.arguments)
    assert f"strictcall is ready at {url}/v1" in (tmp_path / "server.log").read_text()
