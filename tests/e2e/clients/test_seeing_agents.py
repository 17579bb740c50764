"""Real agents show images to the scripted model that sees: `make test-clients`."""

import json
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest

from tests.e2e.clients.test_clients import run
from tests.e2e.clients.test_launched_agents import assert_finished, launch
from tests.support.served import KEY, ROOT
from tests.support.vision import colours, picture, seeing_server

pytestmark = pytest.mark.slow

RED, BLUE = (255, 0, 0), (0, 0, 255)
PAGE = '<body style="background: {}"><p>Colours</p>'
OFFLINE = {
    "ANONYMIZED_TELEMETRY": "false",
    "BROWSER_USE_CLOUD_SYNC": "false",
    "BROWSER_USE_VERSION_CHECK": "false",
    "BROWSER_USE_DISABLE_EXTENSIONS": "1",
}


@pytest.fixture
def server():
    with seeing_server(context_length=1 << 18) as running:
        scripted = running.backend.replies_for

        def after_any_thought(job):
            """For an agent that asks for reasoning, the template opens a thought."""
            is_open = running.model.tokenizer.decode(job.prompt.ids[-9:]).endswith("<think>\n")
            return ["Yes.\n</think>\n\n" * is_open + reply for reply in scripted(job)]

        running.backend.replies_for = after_any_thought
        yield running


@pytest.fixture
def site(tmp_path):
    for colour in ("red", "blue"):
        (tmp_path / f"{colour}.html").write_text(PAGE.format(colour))
    pages = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), pages) as site:
        Thread(target=site.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{site.server_address[1]}"
        site.shutdown()


@pytest.mark.parametrize(
    ("agent", "tool", "argument"),
    [
        ("claude", "Read", "file_path"),
        ("codex", "view_image", "path"),
        ("opencode", "read", "filePath"),
        ("pi", "read", "path"),
    ],
)
def test_an_agent_reads_a_png(server, tmp_path, agent, tool, argument):
    (project := tmp_path / "project").mkdir()
    (file := project / "flag.png").write_bytes(picture("red"))
    server.wants((tool, {argument: str(file)}), "All done.")
    assert_finished(launch(server, project, agent))
    assert [colours(job) for job in server.backend.jobs] == [[], [RED]]
    assert "iVBOR" not in server.prompt()  # how a PNG starts in Base64


def step(action):
    """A reply in browser-use's own schema."""
    notes = dict.fromkeys(["thinking", "evaluation_previous_goal", "memory", "next_goal"], "Fine.")
    return json.dumps(notes | {"current_plan_item": None, "plan_update": None, "action": [action]})


def test_browser_use_sees_one_page_and_then_another(server, site, tmp_path):
    chromium = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    assert chromium, "Install Chromium, such as with `apt-get install chromium`."
    done = {"text": "It is blue.", "success": True, "files_to_display": []}
    go = {"url": f"{site}/blue.html", "new_tab": False}
    server.wants(step({"navigate": go}), step({"done": done}))
    script = Path(__file__).with_name("browser_agent.py")
    command = [ROOT / ".venv/browser-use/bin/python", script, server.url, KEY, chromium]
    output = run([*command, f"Go to {site}/red.html and then on."], tmp_path, **OFFLINE)
    assert "errors: []\nanswer: It is blue.\n" in output
    assert [colours(job) for job in server.backend.jobs[:2]] == [[RED], [BLUE]]
