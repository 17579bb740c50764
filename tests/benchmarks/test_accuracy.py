"""`strictcall bench accuracy`, against a small server that the test runs."""

import json
import shutil
import subprocess
import sys
import zipfile
from html.parser import HTMLParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Event, Thread

import pytest
from typer.testing import CliRunner

from strictcall.cli.main import app
from strictcall_bench.accuracy import bfcl, client
from strictcall_bench.accuracy.cases import read_cases
from strictcall_bench.accuracy.results import read_results
from tests.support.bfcl import FOLDER
from tests.support.tools import WEATHER

MARKUP = "<script>alert(1)</script><img src=x>\ud800"


class Handler(BaseHTTPRequestHandler):
    """Strict gets every city right. The other modes write markup for the city named 0."""

    def log_message(self, *arguments):
        pass

    def answer(self, body, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        has_key = self.headers["Authorization"] in (None, "Bearer secret")
        self.answer({"data": [{"id": "m"}]}, 200 if has_key else 401)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        city = request["messages"][-1]["content"]
        if request["max_tokens"] == 1:  # a server may refuse the warm-up
            return self.answer({}, 400)
        self.server.last = request
        if request["messages"][-1]["content"].startswith("Error"):
            city = request["messages"][0]["content"]
        self.server.cities.append(city)
        if len(self.server.cities) == self.server.hangs_on:
            return self.server.reached.set() or self.server.freed.wait()
        if city == self.server.fails_on:
            return self.answer({}, 503)
        if city == "Too long.":
            return self.answer({"error": {"code": "context_length_exceeded"}}, 400)
        if city.endswith("Sunny"):
            return self.answer({"choices": [{"message": {"content": "It is sunny."}}]})
        arguments = json.dumps({"city": city})
        message = {"tool_calls": [{"function": {"name": "get_weather", "arguments": arguments}}]}
        if "tools" not in request:
            message = {"content": f"Action: get_weather\nAction Input: {arguments}"}
        if city == "0" and "strict" not in json.dumps(request):
            message = {"content": f"<tool_call>{MARKUP}"}
        return self.answer({"choices": [{"message": message, "finish_reason": "stop"}]})


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(client, "PAUSES", (0,))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.cities, server.fails_on, server.hangs_on = [], None, None
        server.reached, server.freed = Event(), Event()
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.freed.set()
        server.shutdown()


def line(city, **fields):
    expected = [{"name": "get_weather", "arguments": {"city": city}}]
    messages = [{"role": "user", "content": city}]
    return json.dumps({"messages": messages, "tools": [WEATHER], "expected": expected} | fields)


@pytest.fixture
def command(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.jsonl").write_text("\n".join(line(str(n)) for n in range(6)))
    url = f"http://127.0.0.1:{server.server_port}/v1"
    return ["bench", "accuracy", "--url", url, "--cases", "mine.jsonl", "--concurrency=1"]


def run(*arguments):
    return CliRunner().invoke(app, arguments)


def test_a_run_scores_every_mode_and_keeps_model_text_as_text(command):
    result = run(*command, "--api-key=secret")
    assert result.exit_code == 0, result.output
    assert "Against unconstrained, strict fixed 1 and broke 0" in result.stdout
    assert "Against react, strict fixed 1 and broke 0" in result.stdout
    assert "Replies: 24/24" in result.stderr
    assert "secret" not in Path("accuracy.jsonl").read_text()
    page, tags, texts = HTMLParser(), [], []
    page.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    page.handle_data = texts.append
    page.feed(Path("accuracy.html").read_text())
    assert "svg" in tags
    assert not {"script", "img", "link", "src", "href"}.intersection(tags)
    assert MARKUP[:-1] in "".join(texts)


def test_a_killed_run_resumes_with_nothing_lost_or_repeated(command, server):
    server.hangs_on = 8
    with subprocess.Popen([sys.executable, "-m", "strictcall", *command]) as process:
        assert server.reached.wait(120)
        assert "another run is writing" in run(*command).stderr
        process.kill()
    before, server.hangs_on = set(server.cities[:6]), None
    with open("accuracy.jsonl", "a") as file:
        file.write('{"case": "mine:4", "mo')
    server.cities.clear()
    assert "6 of 6 cases are scored" in run(*command).stdout
    assert len(server.cities) == 19 - 7  # only the city named 0 needs a request for its retry
    assert before.isdisjoint(server.cities)
    assert len(Path("accuracy.jsonl").read_text().splitlines()) == 1 + 24


def test_server_errors_are_not_the_models_and_are_tried_again(command, server):
    server.fails_on = "2"
    first = run(*command)
    assert first.exit_code == 1
    assert "5 of 6 cases are scored.\n4 requests failed in the transport" in first.stdout
    page = Path("accuracy.html").read_text()
    assert all(f"{n} <small>mine:{n + 1}</small>" in page for n in range(6))
    assert "mine:3" in page.partition("so not scored")[2]
    server.fails_on, server.cities = None, []
    assert "6 of 6 cases are scored" in run(*command).stdout
    assert server.cities == ["2"] * 3


def test_no_file_is_disturbed_by_a_run_that_does_not_fit_it(command):
    run(*command)
    kept = {name: Path(name).read_bytes() for name in ("accuracy.jsonl", "mine.jsonl")}
    assert "differs in: cases" in run(*command, "--limit=2").stderr
    assert "is not a results file" in run(*command, "--out=mine.jsonl").stderr
    assert "wants another key" in run(*command, "--api-key=wrong").stderr
    assert "needs a strictcall server" in run(*command, "--mode=nearest").stderr
    assert kept == {name: Path(name).read_bytes() for name in kept}


def test_bad_lines_are_reported_by_number_before_any_request(command, server):
    lines = [
        line("a", id=1),
        "{",
        "",
        line("b", expected=[{"name": "other"}]),
        line("c", messages=[{"role": "robot", "content": "Hi"}]),
        line("d", id="1"),
        line("e", tools=[{"name": "get_weather", "parameters": {"type": "thing"}}]),
        line("f", tools=[{"name": "get_weather", "parameters": {"$ref": "#/$defs/gone"}}]),
        line("g", expected=[{"name": "get_weather", "values": {"city": "g"}}]),
    ]
    Path("mine.jsonl").write_text("\n".join(lines))
    result = run(*command)
    assert [int(row.split("line ")[1][0]) for row in result.stderr.splitlines()] == [
        2,
        *range(4, 10),
    ]
    assert (result.exit_code, server.cities, Path("accuracy.jsonl").exists()) == (1, [], False)


def test_cases_read_alike_as_people_write_them(tmp_path):
    function = WEATHER["function"]
    call = {"id": "c", "function": {"name": "get_weather", "arguments": '{"city": "a"}'}}
    tools = [{"name": function["name"], "input_schema": function["parameters"]}]
    file = tmp_path / "cases.jsonl"
    file.write_text(line("a"))
    clean = read_cases(file)
    file.write_text(f"{line('a', tools=tools, expected=[call])}\r\n\r\n", "utf-8-sig")
    assert read_cases(file) == clean
    file.write_text(line("a", expected=[{"name": "get_weather", "args": {"city": "a"}}]))
    assert read_cases(file) == clean


def test_bfcl_is_read_from_its_wheel(tmp_path):
    with zipfile.ZipFile(tmp_path / "bfcl.whl", "w") as wheel:
        for file in (FOLDER / "data").rglob("BFCL_v4_*.json"):
            wheel.write(file, file.relative_to(FOLDER.parent))
    cases = bfcl.load(tmp_path / "bfcl.whl")
    assert (len(cases), len({case.category for case in cases})) == (3475, 10)


def conversation(*cities, **fields):
    turns = [json.loads(line(city, tools=[])) for city in cities]
    for turn in turns:
        turn["expected"][0]["result"] = "Sunny"
    return json.dumps({"tools": [WEATHER], "turns": turns} | fields)


def test_conversations_run_in_every_mode_beside_single_turns(command, server):
    lines = [
        line("1"),
        conversation("2", "0", "3"),
        conversation("4", "Too long."),
        conversation("5", "6"),
    ]
    Path("mine.jsonl").write_text("\n".join(lines))
    result = run(*command)
    assert result.exit_code == 0, result.output
    assert "Against unconstrained, strict fixed 1 and broke 0" in result.stdout
    assert "mine:3  context full in turn 2" in result.stdout
    assert server.cities.count("6") == 3  # `retry` starts from the replies of `unconstrained`
    _, asked, said, observed, *_ = (message["content"] for message in server.last["messages"])
    assert said == f'Action: get_weather\nAction Input: {{"city": "{asked}"}}'
    assert observed == "Observation: Sunny"
    page = Path("accuracy.html").read_text()
    assert "unparsable in turn 2" in page
    assert "It first went wrong here.</b> It did not call get_weather" in page
    assert "<script>" not in page


def test_react_keeps_a_cases_images_and_pdfs(command, server):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
    pdf = {"type": "file", "file": {"file_data": "data:application/pdf;base64,JVBERi0xLjQK"}}
    question = {"type": "text", "text": "Where is this?"}
    call = {"id": "c", "name": "get_weather", "arguments": {}}
    messages = [
        {"role": "user", "content": [image, pdf, question]},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": [image]},
        {"role": "user", "content": "1"},
    ]
    Path("mine.jsonl").write_text(line("1", messages=messages))
    assert run(*command, "--mode=react").exit_code == 0
    _, asked, _, observed, _ = (message["content"] for message in server.last["messages"])
    assert asked == [image, pdf, question]
    assert observed == [{"type": "text", "text": "Observation: "}, image]


def test_a_first_request_that_is_too_long_is_not_the_models_doing(command):
    Path("mine.jsonl").write_text(conversation("Too long."))
    result = run(*command, "--mode=strict")
    assert (result.exit_code, "0 of 1 cases are scored" in result.stdout) == (1, True)


def test_bfcls_conversations_are_run_and_resumed(command, server):
    command += ["--mode=strict", "--max-steps=1", "--max-tools=18", "--limit=2", f"--bfcl={FOLDER}"]
    command[command.index("mine.jsonl")] = "bfcl-multi-turn"
    result = run(*command)
    assert "multi_turn_base_" in result.stdout
    assert "valid but wrong" not in result.stdout
    assert len(server.last["tools"]) <= 18
    server.cities.clear()
    assert (run(*command).stdout, server.cities) == (result.stdout, [])
    assert "has more than 3 tools" in run(*command, "--max-tools=3").stderr


def test_two_runs_are_compared_on_the_cases_that_both_answered(command, server):
    run(*command, "--mode=strict", "--out=a.jsonl")
    Path("mine.jsonl").write_text("\n".join(line(city) for city in "0123x"))
    server.fails_on = "2"
    run(*command, "--mode=unconstrained", "--max-tokens=9", "--out=b.jsonl")
    compare = ["bench", "compare", "a.jsonl", "b.jsonl"]
    assert "as in --mode strict:unconstrained" in run(*compare).stderr
    assert "b.jsonl has no mode 'strict'" in run(*compare, "--mode=strict").stderr
    assert "must end in .html" in run(*compare, "--out=a.jsonl").stderr
    printed = run(*compare, "--mode=strict:unconstrained").stdout
    assert "3 cases are alike in both and answered in both, of 6 and 5" in printed
    assert "differ in max_tokens: 2048 against 9" in printed
    assert "Against B unconstrained, A strict fixed 1 and broke 0" in printed
    assert "mine:1  A strict: correct; B unconstrained: unparsable" in printed
    wins, _, ties = Path("comparison.html").read_text().partition("neither run did better")
    assert "&lt;script&gt;" in wins and "mine:2" in ties
    assert "no case in common" in run(*compare[:3], str(pinned(2, "."))).stderr


def test_version_2_is_resumed(command, server):
    run(*command, "--mode=strict")
    header, *lines = map(json.loads, Path("accuracy.jsonl").read_text().splitlines())
    del header["settings"]["max_steps"]
    for case in header["cases"]:
        del case["turns"], case["scenario"]
    kept = [header | {"version": 2}, *lines[:-1]]
    Path("accuracy.jsonl").write_text("\n".join(map(json.dumps, kept)))
    server.cities.clear()
    assert "6 of 6 cases are scored" in run(*command, "--mode=strict").stdout
    assert len(server.cities) == 1


def pinned(version, folder):
    return Path(shutil.copy(Path(__file__).with_name(f"accuracy-v{version}.jsonl"), folder))


@pytest.mark.parametrize("version", [1, 2, 3])
def test_pinned_results_open_with_every_field(version, tmp_path):
    file = pinned(version, tmp_path)
    header, *lines = map(json.loads, file.read_text().splitlines())
    results = read_results(file)
    records = [results.header, *results.outcomes.values()]
    assert [record.model_dump(mode="json", exclude_unset=True) for record in records] == [
        header,
        *(
            line | {"valid_but_wrong": False} if version == 1 and line["failure"] else line
            for line in lines
        ),
    ]
    assert "Against unconstrained, strict fixed" in run("bench", "report", str(file)).stdout
    assert "Against unconstrained" in file.with_suffix(".html").read_text()
    compared = run("bench", "compare", str(file), str(file), f"--out={tmp_path}/both.html")
    assert "Against B strict, A strict fixed 0 and broke 0" in compared.stdout


def test_version_1_is_judged_for_wrong_calls_and_has_no_costs(tmp_path):
    file = pinned(1, tmp_path)
    wrong = json.loads(file.read_text().splitlines()[1].replace("Oslo", "Rome"))
    file.write_text(file.read_text() + json.dumps(wrong | {"failure": "wrong value"}))
    printed = run("bench", "report", str(file)).stdout
    assert "mine:1  strict: valid but wrong (wrong value); unconstrained: unparsable" in printed
    assert "seconds" not in printed


def test_version_1_is_not_resumed_and_a_later_one_not_opened(command, server, tmp_path):
    file = pinned(1, tmp_path)
    kept = file.read_text()
    assert "no run can add to" in run(*command, f"--out={file}").stderr
    assert (file.read_text(), server.cities) == (kept, [])
    file.write_text(kept.replace('"version": 1', '"version": 4'))
    assert "from a later strictcall" in run("bench", "report", str(file)).stderr


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"forbidden": {"value": 1, "keyword": "type"}}, "must expect no call"),
        ({"expected": [], "forbidden": {"keyword": "type"}}, "lacks its 'value'"),
        ({"expected": [], "forbidden": {"value": 1, "keyword": "min"}}, "the keyword 'min'"),
        ({"expected": [], "forbidden": {"value": 1}}, "forbidden.keyword: Field required"),
        ({"expected": [], "spelling": True}, "must expect a call"),
    ],
)
def test_a_conflict_case_that_contradicts_itself_is_reported(command, fields, cause):
    Path("mine.jsonl").write_text(line("a", **fields))
    assert cause in run(*command).stderr
