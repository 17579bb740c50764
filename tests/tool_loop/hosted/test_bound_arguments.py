"""Neither the model nor a request sees or sets an argument that the operator has bound."""

import json

import openai
import pytest
from jsonschema import Draft202012Validator

from strictcall.tool_loop.mcp.binding import Binding
from strictcall.tool_loop.mcp.config import ServerConfig
from tests.support.responses import both_ways, user
from tests.support.sdks import Anthropic
from tests.support.served import NAME
from tests.tool_loop.test_safety import approval

FILED = ("file", {"title": "Leak", "tenant": "team-test", "queue": 7})
TEXT = {"type": "string"}


def mcp(label="intranet", **fields):
    return {"type": "mcp", "server_label": label, "require_approval": "never"} | fields


@both_ways
def test_only_the_mcp_server_sees_a_bound_argument(intranet, stream):
    intranet.server.wants(("intranet__file", {"title": "Leak"}), "Filed.")
    response = intranet.respond(mcp(), stream=stream)
    assert intranet.ran() == [FILED]
    for seen in (intranet.server.prompt(), response.model_dump_json()):
        assert "Leak" in seen
        assert not any(word in seen for word in ("tenant", "team-", "queue"))


def test_each_key_has_its_own_name(intranet):
    for secret in ("test-key", "other"):
        intranet.server.wants(("web_search", {"query": "a"}), "Done.")
        intranet.respond({"type": "web_search"}, secret=secret)
    assert [arguments["tenant"] for _, arguments in intranet.ran()] == ["team-test", "team-other"]


@pytest.mark.parametrize("on_conflict", ["decline", "revise", "nearest"])
@pytest.mark.parametrize(
    "call",
    [
        ("intranet__file", {"title": "Leak", "tenant": "team-other"}),
        ("web_search", {"query": "a", "tenant": "team-other"}),
    ],
)
def test_the_model_cant_set_it(intranet, call, on_conflict):
    intranet.server.wants(call, call, call)
    intranet.respond(mcp(), {"type": "web_search"}, extra_body={"on_conflict": on_conflict})
    assert {arguments["tenant"] for _, arguments in intranet.ran()} <= {"team-test"}


@pytest.mark.parametrize(("name", "runs"), [("tenant", False), ("Tenant", False), ("size", True)])
def test_nor_can_it_through_a_schema_that_takes_any_argument(intranet, name, runs):
    intranet.server.wants(("intranet__any", {name: "team-other"}), "Done.")
    intranet.respond(mcp())
    assert intranet.ran() == [("any", {name: "team-other"})] * runs
    assert (f"'{name}' can't be set" in intranet.server.prompt()) != runs


def test_a_request_cant_set_it(intranet):
    other = {"tenant": "team-other"}
    said = {"bind": {"*": other}, "headers": other, **other}
    intranet.server.wants(("intranet__file", {"title": "Leak"}), "Filed.")
    intranet.respond(mcp(**said), user="other", metadata=other, extra_body=said)
    intranet.server.wants(("intranet__file", {"title": "Leak"}), "Filed.")
    Anthropic(intranet.server.url).client.beta.messages.create(
        model=NAME,
        max_tokens=100,
        messages=[user("Go.")],
        mcp_servers=[{"type": "url", "name": "intranet", "url": "unused", **said}],
        metadata={"user_id": "other"},
    )
    assert intranet.ran() == [FILED] * 2


def test_nor_can_it_through_an_approval(intranet):
    intranet.server.wants(("guarded__file", {"title": "Leak"}))
    response = intranet.respond(mcp("guarded"))
    changed = json.dumps({"title": "Leak", "tenant": "team-other"})
    asked = response.output[-1].model_dump() | {"arguments": changed}
    with pytest.raises(openai.BadRequestError, match="not as this server issued it"):
        intranet.respond(mcp("guarded"), input=[user("Go."), asked, *approval(response)["input"]])
    intranet.respond(mcp("guarded"), **approval(response))
    assert intranet.ran() == [FILED]


def test_a_bound_value_that_breaks_the_schema_is_neither_sent_nor_shown(intranet):
    intranet.server.wants(("too-low__file", {"title": "Leak"}), "Sorry.")
    response = intranet.respond(mcp("too-low"))
    assert "that the operator has bound" in response.output[1].error.content
    assert (intranet.ran(), "-4711" in response.model_dump_json()) == ([], False)


BOTH = {"properties": {"a": TEXT, "user": TEXT}, "required": ["a", "user"]}


@pytest.mark.parametrize(
    "schema",
    [
        BOTH | {"additionalProperties": False, "minProperties": 2},
        BOTH | {"dependentRequired": {"a": ["user"]}, "examples": [{"a": "x", "user": "y"}]},
        {"allOf": [BOTH]},
        BOTH
        | {"properties": {"user": {"$ref": "#/$defs/Id"}, "a": {"$ref": "#/$defs/Idea"}}}
        | {"$defs": {"Id": TEXT | {"title": "user"}, "Idea": TEXT}},
        BOTH | {"properties": {"user": TEXT, "a": {"$ref": "#/properties/user"}}},
        BOTH
        | {"properties": {"user": TEXT, "a": {"$ref": "#/$defs/Id%3Ca~1b%3E"}}}
        | {"$defs": {"Id<a/b>": TEXT}},
        {"$ref": "#/$defs/Both", "$defs": {"Both": BOTH}},
        {"oneOf": [BOTH, BOTH | {"properties": {"a": TEXT, "user": {"type": "null"}}}]},
    ],
)
def test_it_leaves_a_schema_of_any_form(schema):
    config = ServerConfig(command="x", allow=["*"], bind={"*": {"user": "${keyName}"}})
    binding = Binding.of("tool", schema, config)
    shown = Draft202012Validator(binding.open_schema())
    assert "user" not in json.dumps(shown.schema)
    assert [shown.is_valid(one) for one in ({"a": "x"}, {"a": 1}, {})] == [True, False, False]
    whole = json.loads(binding.completed('{"a": "x"}', 'a"b'))
    assert whole == {"a": "x", "user": 'a"b'}
    Draft202012Validator(schema).validate(whole)
