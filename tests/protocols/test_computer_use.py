"""The computer and browser tools, which the client runs, on a model that sees."""

import json
from typing import get_args

import anthropic
import pytest
from anthropic import types
from anthropic.tools import computer as sdk_computer
from jsonschema import Draft202012Validator
from openai.lib.computer import ComputerToolset
from openai.types.responses import ComputerAction, ResponseComputerToolCall, ResponseItem
from pydantic import TypeAdapter

from strictcall.protocols.anthropic.computer import Display, computer_tool
from strictcall.protocols.anthropic.toolsets import toolset_tool
from strictcall.protocols.openai_responses import computer as openai_computer
from tests.support.responses import both_ways, post, refusal, respond, user
from tests.support.sdks import Responses
from tests.support.served import KEY, NAME
from tests.support.vision import colours, data_url, encoded, picture, seeing_server

RED, BLUE = (255, 0, 0), (0, 0, 255)
OMITTED = "x-strictcall-omitted"
OFF = {"enabled": False}
SCREEN = {"display_width_px": 800, "display_height_px": 600}
VERSIONS = [f"computer_{day}" for day in ("20241022", "20250124", "20251124")]
COMPUTER, BROWSER = ({"type": f"{name}_toolset_20260801"} for name in ("computer", "browser"))
PREVIEW = {"type": "computer_use_preview", "environment": "linux"}
PREVIEW |= {"display_width": 800, "display_height": 600}
POINT, ELEMENT = {"type": "coordinate", "x": 1, "y": 2}, {"type": "ref", "ref": "ref_1"}
# Every argument of any action is tried with each of these.
VALUES = [
    *("up", "left", "all", "back", "other", 1, 1.5, True, {}, POINT, ELEMENT, {"type": "ref"}),
    *([1, 2], [1, 2, 3, 4], ["a"], [{"x": 1, "y": 2}] * 2, [{"x": 1}] * 2),
]


@pytest.fixture(scope="module")
def seeing():
    with seeing_server() as running:
        yield running


def client_of(server):
    return anthropic.Anthropic(
        base_url=server.url, api_key=KEY, max_retries=0, _strict_response_validation=True
    )


def messages(server, tools, history=(), route="", **fields):
    body = {"messages": [user("Hi"), *history], "tools": tools, "max_tokens": 400} | fields
    return server.http.post(f"/v1/messages{route}", json=body)


def accepts(tool, value):
    return Draft202012Validator(tool.parameters).is_valid(value)


def check_like(schema, key, name, sdk_type):
    """The action has the type's fields, needs the same ones, and allows no value that it refuses.
    The schema is stricter only about sizes, which types can't state."""
    (case,) = [one for one in schema["anyOf"] if one["properties"][key]["const"] == name]
    fields = {f.alias or n: f for n, f in sdk_type.model_fields.items() if n != key}
    assert case["properties"].keys() - {key} == fields.keys()
    assert set(case["required"]) == {n for n, field in fields.items() if field.is_required()}
    for argument, field in fields.items():
        rules = {"allOf": [schema["properties"][argument], case["properties"][argument]]}
        ours = list(filter(Draft202012Validator(rules).is_valid, VALUES))
        theirs = [one for one in VALUES if fits(TypeAdapter(field.annotation), one)]
        assert [one for one in theirs if not isinstance(one, list) or one in ours] == ours != []


def fits(adapter, value):
    try:
        adapter.validate_python(value, strict=True)
    except ValueError:
        return False
    return True


@pytest.mark.parametrize("family", ["computer", "browser"])
def test_a_toolsets_members_are_those_of_anthropics_types(family):
    names = get_args(getattr(types, f"{family.title()}MemberName"))
    tool = toolset_tool(family, {"configs": {name: {"enabled": True} for name in names}}, "")
    assert sorted(tool.parameters["properties"]["action"]["enum"]) == sorted(names)
    for name in names:
        sdk_type = getattr(types, f"{family}_{name}_input".title().replace("_", ""))
        check_like(tool.parameters, "action", name, sdk_type)


def test_the_actions_are_those_of_openais_types():
    single = openai_computer.computer_tool(PREVIEW, "").parameters
    listed = openai_computer.computer_tool({"type": "computer"}, "").parameters
    kinds = get_args(get_args(ComputerAction)[0])
    by_name = {get_args(kind.model_fields["type"].annotation)[0]: kind for kind in kinds}
    for schema in (single, listed["properties"]["actions"]["items"]):
        assert sorted(schema["properties"]["type"]["enum"]) == sorted(by_name)
        for name, kind in by_name.items():
            check_like(schema, "type", name, kind)


@pytest.mark.parametrize(
    ("value", "allowed"),
    [
        ({"action": "left_click"}, [True, True, True]),
        ({"action": "left_click", "coordinate": [5, 5], "text": "ctrl"}, [False, True, True]),
        ({"action": "left_click_drag", "coordinate": [5, 5]}, [True, False, False]),
        ({"action": "wait", "duration": 1}, [False, True, True]),
        ({"action": "zoom", "region": [0, 0, 800, 600]}, [False, False, True]),
        ({"action": "zoom", "region": [0, 0, 800, 601]}, [False, False, False]),
        ({"action": "mouse_move", "coordinate": [700, 500]}, [True, True, True]),
        ({"action": "mouse_move", "coordinate": [500, 700]}, [False, False, False]),
        ({"action": "type", "text": "a", "coordinate": [5, 5]}, [False, False, False]),
    ],
)
def test_each_version_has_its_own_actions_and_stays_on_the_screen(value, allowed):
    display = Display(**SCREEN, enable_zoom=True)
    assert [accepts(computer_tool(kind[-8:], display), value) for kind in VERSIONS] == allowed


def test_zoom_and_a_browsers_risky_members_are_off_unless_the_client_asks():
    zoom = {"action": "zoom", "region": [0, 0, 9, 9]}
    assert not accepts(computer_tool("20251124", Display(**SCREEN)), zoom)
    assert accepts(toolset_tool("computer", {"configs": {"zoom": None}}, ""), zoom)
    assert not accepts(toolset_tool("computer", {"configs": {"zoom": OFF}}, ""), zoom)
    offered = toolset_tool("browser", {}, "").parameters["properties"]["action"]["enum"]
    off = set(get_args(types.BrowserMemberName)) - set(offered)
    assert off == anthropic.lib.tools._toolsets._registry.BROWSER_DEFAULT_DISABLED_MEMBERS


def shown_as(colour):
    source = {"type": "base64", "media_type": "image/png", "data": encoded(picture(colour))}
    return {"type": "image", "source": source}


@both_ways
@pytest.mark.parametrize(
    ("tool", "written", "block_type"),
    [
        *[
            (
                {"type": kind, "name": "computer", "display_number": 1, **SCREEN},
                {"action": "mouse_move", "coordinate": [10, 20]},
                None,
            )
            for kind in VERSIONS
        ],
        (COMPUTER, {"action": "key", "text": "Tab", "repeat": 2}, types.ComputerKeyToolUseBlock),
        (BROWSER, {"action": "left_click", "target": POINT}, types.BrowserLeftClickToolUseBlock),
    ],
)
def test_anthropics_call_has_its_shape_and_is_read_back_with_its_screenshot(
    seeing, stream, tool, written, block_type
):
    name = "browser" if tool is BROWSER else "computer"
    seeing.wants((name, written))
    asked = {"model": NAME, "max_tokens": 400, "tools": [tool], "messages": [user("Hi")]}
    asked |= {"tool_choice": {"type": "tool", "name": name}}
    create = client_of(seeing).beta.messages
    if stream:
        with create.stream(**asked, betas=["fine-grained-tool-streaming-2025-05-14"]) as events:
            reply = events.get_final_message()
    else:
        reply = create.create(**asked)
    (block,) = [one.to_dict() for one in reply.content]
    if block_type:
        typed = block_type.model_validate(block, strict=True)
        assert {"action": typed.name} | block["input"] == written
    else:
        assert (block["name"], block["input"]) == (name, written)
    result = {"type": "tool_result", "tool_use_id": block["id"], "content": [shown_as("red")]}
    history = [{"role": "assistant", "content": [block]}, user([result])]
    answer = messages(seeing, [tool], history)
    assert OMITTED not in answer.headers
    assert seeing.spell((name, written)) in seeing.prompt()
    assert colours(seeing.backend.jobs[-1]) == [RED]
    counted = messages(seeing, [tool], history, "/count_tokens").json()["input_tokens"]
    usage = answer.json()["usage"]
    assert counted == usage["input_tokens"] + usage["cache_read_input_tokens"]


def test_anthropics_runner_drives_a_desktop(seeing):
    clicks = []

    class Desktop(sdk_computer.BetaAbstractComputerToolset20260801):
        def left_click(self, context, input):
            clicks.append(input.coordinate)

        def screenshot(self, context, input):
            return sdk_computer.BetaScreenshotResult(data=encoded(picture("blue")))

    actions = [{"action": "left_click", "coordinate": [3, 4]}, {"action": "screenshot"}]
    seeing.wants([("computer", action) for action in actions], "It is blue.")
    runner = client_of(seeing).beta.messages.tool_runner(
        model=NAME, max_tokens=400, tools=[Desktop()], messages=[user("Hi")]
    )
    assert runner.until_done().content[0].text == "It is blue."
    assert (clicks, colours(seeing.backend.jobs[-1])) == ([[3, 4]], [BLUE])
    assert "right_click" not in seeing.prompt()


def test_the_model_reads_a_browsers_tabs(seeing):
    use = {"type": "tool_use", "id": "1", "name": "list_tabs", "toolset_name": "browser"}
    tab = {"tab_id": "7", "title": "News", "url": "http://news.test/", "active": True}
    state, prompts = {"type": "browser_state", "tabs": [tab]}, []
    for marks in ({}, {"cache_control": {"type": "ephemeral"}}):
        result = {"type": "tool_result", "tool_use_id": "1", "content": [state | marks]}
        messages(seeing, [BROWSER], [{"role": "assistant", "content": [use]}, user([result])])
        prompts.append(seeing.prompt())
    assert json.dumps(tab) in prompts[0]
    assert prompts[0] == prompts[1]


def test_a_history_adds_and_removes_a_toolset_by_its_name(seeing):
    changes = [
        {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": BROWSER}},
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "computer"}},
    ]
    seeing.wants(("browser", {"action": "new_tab"}))
    reply = messages(seeing, [COMPUTER], [{"role": "system", "content": changes}, user("Go.")])
    assert [tool.name for tool in seeing.backend.jobs[-1].conversation.tools] == ["browser"]
    assert reply.json()["content"][0]["name"] == "new_tab"


def test_a_function_keeps_its_shape_under_a_toolsets_name(seeing):
    seeing.wants(("computer", {"action": "key"}))
    schema = {"type": "object", "properties": {"action": {"type": "string"}}}
    (block,) = messages(seeing, [{"name": "computer", "input_schema": schema}]).json()["content"]
    assert (block["name"], block["input"]) == ("computer", {"action": "key"})


@pytest.mark.parametrize(
    ("tool", "cause"),
    [
        ({"type": VERSIONS[1], "name": "computer"}, "tools[0].display_width_px"),
        (COMPUTER | {"configs": {"typ": OFF}}, "tools[0].configs.typ is no member"),
        (
            COMPUTER | {"configs": dict.fromkeys(get_args(types.ComputerMemberName), OFF)},
            "no member enabled",
        ),
    ],
)
def test_a_faulty_definition_is_refused(seeing, tool, cause):
    assert cause in refusal(messages(seeing, [tool]))


CLICK = {"type": "click", "x": 10, "y": 20, "button": "left"}
TWICE = {"type": "double_click", "x": 1, "y": 2}


@both_ways
@pytest.mark.parametrize(
    ("tool", "written", "fields"),
    [
        (PREVIEW, CLICK, {"action": CLICK}),
        (
            {"type": "computer"},
            {"actions": [CLICK, TWICE]},
            {"actions": [CLICK, TWICE | {"keys": None}]},
        ),
    ],
)
def test_openais_call_is_its_own_item_and_is_read_back_with_its_screenshot(
    seeing, stream, tool, written, fields
):
    seeing.wants(("computer", written))
    first = respond(seeing, stream, tools=[tool], eager_input_streaming=True)
    (item,) = first["output"]
    labels = {"type": "computer_call", "status": "completed", "pending_safety_checks": []}
    assert item == labels | fields | {"id": item["id"], "call_id": item["call_id"]}
    shot = {"type": "computer_screenshot", "image_url": data_url(picture("red"))}
    output = {"type": "computer_call_output", "call_id": item["call_id"], "output": shot}
    dumped = ResponseComputerToolCall.model_validate(item).model_dump()
    assert OMITTED not in post(seeing, tools=[tool], input=[user("Hi"), dumped, output]).headers
    last = respond(seeing, tools=[tool], previous_response_id=first["id"], input=[output])
    assert seeing.spell(("computer", written)) in seeing.prompt() == seeing.prompt(-2)
    assert [colours(job) for job in seeing.backend.jobs[-2:]] == [[RED], [RED]]
    listed = seeing.http.get(f"/v1/responses/{last['id']}/input_items").json()["data"]
    assert TypeAdapter(ResponseItem).validate_python(listed[0]).output.to_dict() == shot


@pytest.mark.parametrize("kind", ["computer", "computer_use", "computer_use_preview"])
def test_any_of_its_names_forces_a_call(seeing, kind):
    seeing.wants(dict.fromkeys(["No.", seeing.spell(("computer", {"type": "wait"}))]))
    tools = [{"type": "function", "name": "f"}, PREVIEW]
    (item,) = respond(seeing, tools=tools, tool_choice={"type": kind})["output"]
    assert item["action"] == {"type": "wait"}


def test_a_click_off_the_screen_never_leaves(seeing):
    seeing.wants(("computer", CLICK | {"y": 700}), ("computer", CLICK | {"y": 70}))
    reply = respond(seeing, tools=[PREVIEW], on_conflict="retry")
    assert [item["action"]["y"] for item in reply["output"]] == [70]
    seeing.wants(
        *(("computer", {"action": "left_click", "coordinate": [700, y]}) for y in (700, 70))
    )
    reply = messages(seeing, [{"type": VERSIONS[1], **SCREEN}], on_conflict="retry").json()
    assert [block["input"]["coordinate"] for block in reply["content"]] == [[700, 70]]


def test_openais_runner_drives_a_desktop(seeing):
    done = []

    class Desktop:
        def screenshot(self):
            return {"type": "computer_screenshot", "image_url": data_url(picture("blue"))}

        def __getattr__(self, name):
            return lambda action: done.append(action.type)

    seeing.wants(("computer", {"actions": [CLICK, TWICE]}), "It is blue.")
    asked = {"model": NAME, "input": "Hi", "tools": [{"type": "computer"}]}
    reply = ComputerToolset(Desktop()).run(Responses(seeing.url).client, asked)
    assert (reply.output_text, done) == ("It is blue.", ["click", "double_click"])
    assert colours(seeing.backend.jobs[-1]) == [BLUE]


def test_a_model_that_cannot_see_is_offered_none_of_them(server):
    tools = [{"type": VERSIONS[0], "name": "computer", **SCREEN}, COMPUTER, BROWSER]
    named = f"computer, {COMPUTER['type']}, {BROWSER['type']}"
    assert messages(server, tools).headers[OMITTED] == named
    tools = [PREVIEW, {"type": "computer"}]
    assert post(server, tools=tools).headers[OMITTED] == "computer_use_preview, computer"
    assert not any(job.conversation.tools for job in server.backend.jobs[-2:])
    assert "lacks" in refusal(post(server, tools=tools, tool_choice={"type": "computer"}))


def test_a_models_card_says_whether_it_sees(server, seeing):
    for one, can_see in [(server, False), (seeing, True)]:
        assert one.http.get("/v1/models").json()["data"][0]["supports_images"] is can_see
        assert client_of(one).models.retrieve(NAME).capabilities.image_input.supported is can_see
