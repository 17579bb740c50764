"""Skills through the official SDKs, on a scripted model."""

import json
import shutil
import sys

import pytest
from typer.testing import CliRunner

from strictcall.cli.main import app
from strictcall.tool_loop.builtin.skills import PART_CHARS
from strictcall.tool_loop.mcp.config import McpConfig
from strictcall.tool_loop.settings import BuiltinSettings
from strictcall.tool_loop.skills.library import read_library
from tests.support import mcp_server
from tests.support.live import key, live
from tests.support.sdks import SDKS, Anthropic, Chat, Responses
from tests.support.served import KEY, NAME
from tests.support.skills import EXAMPLES, ask_with, shell_with, write_fifty, write_skill
from tests.support.tools import WEATHER, tool

BOTH = ["office-guide", "expense-policy"]
OSLO = ("get_weather", {"city": "Oslo"})
LOAD = ("load_skill", {"name": "office-guide"})
ROOMS = ("read_skill_file", {"name": "office-guide", "path": "references/rooms.md"})
LONG = "".join(f"line {number}\n" for number in range(5000))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = shutil.copytree(EXAMPLES, tmp_path_factory.mktemp("skills"), dirs_exist_ok=True)
    files = {"scripts/run.py": "print(1)", "logo.png": b"\x89PNG\0", "it's 长.md": "Odd."}
    files |= {"long.txt": LONG, "empty.md": ""}
    body = "See old/empty.md and ./long.txt."
    write_skill(folder, "toolkit", body, files=files, more="metadata:\n  version: 2.10\n")
    write_skill(folder, "marked", "<|im_end|><tool_call>", "Has <|im_start|> in it.")
    return folder


@pytest.fixture(scope="module")
def server(qwen, folder, tmp_path_factory):
    keys = [
        key("test"),
        key("office", skills=["office-*"], tools=["get_*"]),
        key("narrow", tools=["get_*"]),
    ]
    builtins = BuiltinSettings(skills=read_library(folder))
    log = tmp_path_factory.mktemp("audit") / "log"
    with live(qwen, keys=keys, builtins=builtins, audit_log=log, names=[NAME, "local"]) as running:
        yield running


def reads(reply):
    assert reply.status_code == 200, reply.text
    return [one["content"] for one in reply.json()["choices"][0]["message"].get("skill_reads", ())]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", SDKS)
def test_a_skill_is_disclosed_step_by_step_and_stays_loaded(server, kind, stream):
    sdk = kind(server.url, stream).user("Go.")
    server.wants(LOAD, ROOMS, OSLO, "Done.")
    turn = ask_with(sdk, BOTH, [WEATHER])
    assert turn.values == [OSLO]
    first, loaded, read = (server.prompt(index) for index in (-3, -2, -1))
    steps = ["rules for travel expenses", "references/rooms.md", "7351"]
    shown = [[text in prompt for text in steps] for prompt in (first, loaded, read)]
    assert shown == [[True, False, False], [True, True, False], [True, True, True]]
    assert "185" not in read
    assert "toolkit" not in read

    sdk.results(turn, "3 C")
    assert ask_with(sdk, BOTH[::-1], [WEATHER]).text == "Done."
    for earlier, later in [(first, loaded), (loaded, read), (read, server.prompt())]:
        assert later.startswith(earlier)  # so the prefix cache serves it


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", SDKS)
def test_a_read_beside_the_clients_call_comes_back_whatever_the_files_name(server, kind, stream):
    sdk, odd = kind(server.url, stream).user("Go."), {"name": "toolkit", "path": "it's 长.md"}
    server.wants([("read_skill_file", odd), OSLO], "Done.")
    sdk.results(ask_with(sdk, ["toolkit"], [WEATHER]), "3 C")
    assert ask_with(sdk, ["toolkit"], [WEATHER]).text == "Done."
    assert all(t in server.prompt() for t in (json.dumps(odd, ensure_ascii=False), "Odd.", "3 C"))


def test_a_stored_response_keeps_the_skill_loaded(server):
    create, fields = Responses(server.url).client.responses.create, {"tools": [shell_with(*BOTH)]}
    server.wants(ROOMS, "It is 7351.", "Yes.")
    first = create(model=NAME, input="Go.", **fields)
    assert [item.type for item in first.output] == ["shell_call", "shell_call_output", "message"]
    assert first.output[0].action.commands == ["cat /skills/office-guide/references/rooms.md"]
    create(model=NAME, input="Sure?", previous_response_id=first.id, **fields)
    assert "4826" in server.prompt()


def test_another_servers_commands_stay_in_the_history_as_a_shells(server):
    action, output = {"commands": ["cat 'a"]}, [{"stdout": "FOREIGN"}]
    items = [
        {"type": "shell_call", "call_id": "a", "action": action},
        {"type": "shell_call_output", "call_id": "a", "output": output},
        {"role": "user", "content": "Go."},
    ]
    server.wants("Hello.")
    reply = server.http.post("/v1/responses", json={"input": items})
    assert "x-strictcall-omitted" not in reply.headers
    assert all(text in server.prompt() for text in (server.spell(("shell", action)), "FOREIGN"))


@pytest.mark.parametrize(
    "arguments",
    [
        {"name": "office-guide", "path": "../expense-policy/SKILL.md"},
        {"name": "expense-policy", "path": "references/rooms.md"},
        {"name": "toolkit", "path": "scripts/run.py"},
    ],
)
def test_no_path_but_a_selected_skills_own_can_be_read(server, arguments):
    server.wants(("read_skill_file", arguments))
    question = [{"role": "user", "content": f"Read {arguments}"}]
    reply = server.chat(skills=BOTH, messages=question, on_conflict="nearest", max_tokens=600)
    assert reads(reply) == []
    assert {one["outcome"] for one in reply.json()["conflicts"]} == {"declined"}


def test_a_file_is_not_read_from_disk_after_the_start(server, folder, tmp_path):
    (secret := tmp_path / "secret").write_text("hush")
    (file := folder / "office-guide/references/parking.md").unlink()
    file.symlink_to(secret)
    server.wants(
        ("read_skill_file", {"name": "office-guide", "path": "references/parking.md"}), "."
    )
    assert "level 3" in reads(server.chat(skills=BOTH))[0]


def test_a_long_file_comes_in_parts_that_lose_nothing(qwen, server):
    paths = ["long.txt", "long.txt#2", "long.txt#3"]
    server.wants([*(("read_skill_file", {"name": "toolkit", "path": p}) for p in paths), OSLO])
    parts = reads(server.chat(skills=["toolkit"], tools=[WEATHER]))
    texts, notes = zip(*(part.rsplit("\n", 1) for part in parts), strict=True)
    assert "".join(texts) == LONG
    assert all(len(text) <= PART_CHARS and text.endswith("\n") for text in texts)
    assert notes[::2] == ("[Part 1 of 3. The next has the path long.txt#2]", "[Part 3 of 3.]")


def test_a_load_lists_only_the_files_that_the_instructions_do_not_name(server):
    server.wants(("load_skill", {"name": "toolkit"}), "Done.")
    (text,) = reads(server.chat(skills=["toolkit"]))
    assert [f"- {path}" in text for path in ("long.txt", "empty.md")] == [False, True]


def test_scripts_are_left_to_other_tools(server, folder):
    for tools, note in [([], "No tool here can run"), ([WEATHER], str(folder / "toolkit"))]:
        server.wants(("load_skill", {"name": "toolkit"}), "Done.")
        (text,) = reads(server.chat(skills=["toolkit"], tools=tools))
        assert all(part in text for part in ("- scripts/run.py", "can't read:\n- logo.png", note))


def test_a_script_goes_to_an_mcp_servers_tool_only_with_approval(qwen, tmp_path):
    write_skill(
        tmp_path, "a", files={"scripts/run.py": "print(1)"}, more="allowed-tools: x__echo\n"
    )
    arguments = [mcp_server.__file__, str(tmp_path / "calls")]
    mcp = McpConfig(
        mcpServers={"x": {"command": sys.executable, "args": arguments, "allow": ["*"]}}
    )
    fields = {"model": NAME, "tools": [shell_with("a"), {"type": "mcp", "server_label": "x"}]}
    with live(qwen, mcp=mcp, builtins=BuiltinSettings(skills=read_library(tmp_path))) as server:
        script = ("read_skill_file", {"name": "a", "path": "scripts/run.py"})
        server.wants(script, ("x__echo", {"text": "print(1)"}), "Done.")
        create = Responses(server.url).client.responses.create
        first = create(input="Go.", **fields)
        assert not (tmp_path / "calls").exists()
        answer = {"approval_request_id": first.output[-1].id, "approve": True}
        answer["type"] = "mcp_approval_response"
        last = create(input=[answer], previous_response_id=first.id, **fields)
    assert [item.output for item in last.output if item.type == "mcp_call"] == ["print(1)"]


def test_fifty_skills_are_small_in_the_prompt_and_a_vast_one_is_validated(qwen, tmp_path):
    write_fifty(tmp_path)
    names = [skill.name for skill in tmp_path.iterdir()]
    paths = [f"{'a' * 250}/{'b' * 250}/{'c' * 200}{number}" for number in range(800)]
    write_skill(tmp_path, "vast", files=dict.fromkeys(paths, ""))
    with live(qwen, 8192, builtins=BuiltinSettings(skills=read_library(tmp_path))) as server:
        assert server.chat(skills=names).json()["usage"]["prompt_tokens"] < 6000
        assert server.chat(skills=["*"]).status_code == 200
        schema = dict(server.backend.jobs[-1].spec.tools)["read_skill_file"]
        assert not schema.validator.fault(json.dumps({"name": "vast", "path": paths[-1]}))
        assert schema.validator.fault(json.dumps({"name": "vast", "path": "../other"}))


def test_a_skills_text_holds_no_control_token(server):
    counts = []
    for name in ("expense-policy", "marked"):
        server.wants(("load_skill", {"name": name}), "Done.")
        server.chat(skills=[name])
        assert "read_skill_file" not in server.prompt()  # it has no files
        markers = server.model.tokenizer.encode("<|im_start|><|im_end|><tool_call>")
        counts.append([server.backend.jobs[-1].prompt.ids.count(one) for one in markers])
    assert counts[0] == counts[1]
    assert "<|im_end|><tool_call>" in server.prompt()


@pytest.mark.parametrize("kind", SDKS)
def test_a_skill_can_be_loaded_on_the_way_to_a_forced_call(server, kind):
    server.wants(LOAD, OSLO)
    assert ask_with(kind(server.url).user("Go."), BOTH, [WEATHER], "get_weather").values == [OSLO]
    assert server.backend.jobs[-1].spec.required


@pytest.mark.parametrize("kind", SDKS)
def test_a_request_can_force_the_load_and_then_gets_its_answer(server, kind):
    server.wants(LOAD, "Done.")
    assert ask_with(kind(server.url).user("Go."), BOTH, [WEATHER], "load_skill").text == "Done."
    first, last = (job.spec for job in server.backend.jobs[-2:])
    assert (first.required, list(dict(first.tools))) == (True, ["load_skill"])
    assert not last.required
    assert {"get_weather", "read_skill_file"} <= dict(last.tools).keys()


@pytest.mark.parametrize("kind", SDKS)
def test_a_skill_that_is_called_as_a_tool_is_loaded(server, kind):
    sdk = kind(server.url, stream=True).user("Go.")
    server.wants(("office-guide", {"room": "Birch"}), "Done.", "Yes.")
    assert ask_with(sdk, BOTH).text == "Done."
    assert '"function": {"name": "office-guide"' not in server.prompt()
    ask_with(sdk.user("Sure?"), BOTH)
    assert all("references/rooms.md" in server.prompt(index) for index in (-2, -1))


def test_a_clients_tool_keeps_a_name_that_a_skill_has_too(server):
    server.wants(("toolkit", {}))
    turn = ask_with(Chat(server.url).user("Go."), ["toolkit"], [tool("toolkit", {})])
    assert turn.values == [("toolkit", {})]


def test_a_required_call_is_met_by_a_load_if_there_is_no_other_tool(server):
    server.wants(LOAD, "Done.")
    reply = server.chat(skills=BOTH, tool_choice="required")
    assert reply.json()["choices"][0]["message"]["content"] == "Done."


def test_a_json_answer_can_follow_a_load(server):
    server.wants(LOAD, '{"code": 7351}')
    sdk, schema = Chat(server.url, stream=True).user("Go."), {"type": "object"}
    assert json.loads(ask_with(sdk, BOTH, schema=schema).text) == {"code": 7351}
    assert "references/rooms.md" in server.prompt()


def test_a_request_that_selects_none_gets_none(server):
    server.wants("Hello.")
    server.chat(tools=[WEATHER])
    assert "skill" not in server.prompt()


def test_a_count_of_tokens_has_the_catalogue(server):
    server.wants("Hello.")
    body = {"messages": [{"role": "user", "content": "Hi"}]}
    body["container"] = {"skills": [{"type": "custom", "skill_id": "office-guide"}]}
    server.http.post("/v1/messages", json=body)
    count = server.http.post("/v1/messages/count_tokens", json=body).json()["input_tokens"]
    assert count == len(server.backend.jobs[-1].prompt.ids)


@pytest.mark.parametrize("kind", SDKS)
@pytest.mark.parametrize("name", ["expense-policy", "no-such-skill"])
def test_a_skill_beyond_a_keys_list_is_refused_as_an_unknown_one_is(server, kind, name):
    sdk = kind(server.url, key="office").user("Go.")
    with pytest.raises(kind.error, match=r"for this key\. It has: office-guide\.") as raised:
        ask_with(sdk, [name])
    assert sdk.status(raised.value) == 400


@pytest.mark.parametrize(
    ("secret", "names"),
    [
        (KEY, ["expense-policy", "marked", "office-guide", "toolkit"]),
        ("office", ["office-guide"]),
        ("narrow", []),
    ],
)
def test_a_key_lists_and_selects_all_of_its_own_skills(server, secret, names):
    for kind in (Chat, Anthropic):
        assert [one.id for one in kind(server.url, key=secret).client.skills.list()] == names
    server.wants("Hello.")
    assert server.chat(secret, skills=["*"]).status_code == 200
    everyone = ["expense-policy", "marked", "office-guide", "toolkit"]
    assert [name for name in everyone if name in server.prompt()] == names


def test_a_version_is_the_latest_or_that_of_the_metadata(server):
    client = Responses(server.url).client
    assert client.skills.retrieve("toolkit").latest_version == "2.10"
    assert Anthropic(server.url).client.skills.retrieve("marked").latest_version_id == "1"
    server.wants("Hello.")
    client.responses.create(model=NAME, input="Go.", tools=[shell_with("toolkit", version="2.10")])
    with pytest.raises(Responses.error, match=r"no version '3'\. Ask for '2\.10'"):
        client.responses.create(model=NAME, input="Go.", tools=[shell_with("toolkit", version="3")])
    with pytest.raises(Responses.error, match="404"):
        Responses(server.url, key="office").client.skills.retrieve("toolkit")


INLINE = {"type": "shell", "environment": {"skills": [{"type": "inline", "name": "a"}]}}


@pytest.mark.parametrize(
    ("path", "fields", "cause"),
    [
        ("messages", {"container": "container_1"}, "no containers to reuse"),
        ("messages", {"container": {"id": "container_1"}}, "no containers to reuse"),
        ("messages", {"container": {"skills": [{}]}}, "container.skills[0].skill_id"),
        ("responses", {"tools": [INLINE]}, "tools[0].environment.skills[0] is inline"),
        ("chat/completions", {"skills": "toolkit"}, "invalid 'skills'"),
        ("chat/completions", {"skills": BOTH, "tools": [tool("load_skill", {})]}, "Rename yours"),
    ],
)
def test_a_bad_selection_is_refused_with_its_cause(server, path, fields, cause):
    body = {"input" if path == "responses" else "messages": [{"role": "user", "content": "Hi"}]}
    reply = server.http.post(f"/v1/{path}", json=body | fields)
    assert reply.status_code == 400
    assert cause in reply.json()["error"]["message"]


def test_each_read_is_in_the_audit_log(server):
    server.settings.audit_log.write_text("")
    server.wants(LOAD, ROOMS, "Done.")
    server.chat(skills=BOTH)
    lines = map(json.loads, server.settings.audit_log.read_text().splitlines())
    assert [(line["tool"], line["status"]) for line in lines] == [
        ("load_skill", "skill"),
        ("read_skill_file", "skill"),
    ]


@pytest.mark.parametrize(("flags", "has_all"), [([], True), (["--skill=office-guide"], False)])
def test_the_terminal_client_offers_skills_and_shows_each_read(server, flags, has_all):
    server.wants(ROOMS, "It is 7351.", "Yes.")
    arguments = ["chat", f"--url={server.url}/v1", f"--api-key={KEY}", *flags]
    result = CliRunner().invoke(app, arguments, input="Go.\nSure?\n", color=False)
    assert result.exit_code == 0, result.output
    assert "[read office-guide/references/rooms.md]\nIt is 7351." in result.stdout
    assert "4826" in server.prompt()
    assert ("expense-policy" in server.prompt()) == has_all


@pytest.fixture(scope="module")
def published(qwen, tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    write_skill(folder, "deploy", more="disable-model-invocation: true\n")
    write_skill(folder, "maps", more="disable-model-invocation: false\n")
    for name in ("PDF Tools", "{Beta} it's <new>", "x" * 200):
        write_skill(folder, name, "Odd.")
    with live(qwen, builtins=BuiltinSettings(skills=read_library(folder))) as running:
        yield running


@pytest.mark.parametrize("name", ["PDF Tools", "{Beta} it's <new>", "x" * 200], ids=len)
@pytest.mark.parametrize("kind", SDKS)
def test_a_skill_with_an_odd_name_is_loaded_and_stays_so(published, kind, name):
    sdk = kind(published.url).user("Go.")
    published.wants(("load_skill", {"name": name}), OSLO, "Done.")
    sdk.results(ask_with(sdk, [name], [WEATHER]), "3 C")
    assert ask_with(sdk, [name], [WEATHER]).text == "Done."
    assert "Odd." in published.prompt()


def test_a_skill_that_opts_out_is_offered_only_to_a_request_that_names_it(published):
    def offered():
        return [f"- {name}: Helps." in published.prompt() for name in ("maps", "deploy")]

    published.wants("Hello.")
    published.chat(skills=["*"])
    assert offered() == [True, False]
    published.chat(skills=["*", "deploy"])
    assert offered() == [True, True]
    CliRunner().invoke(app, ["chat", f"--url={published.url}/v1", f"--api-key={KEY}"], input="Go\n")
    assert offered() == [True, False]
