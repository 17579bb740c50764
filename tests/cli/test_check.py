"""`strictcall check`, on files as people keep them."""

import json
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field
from typer.testing import CliRunner

from strictcall.cli.main import app
from tests.support.judge import assert_valid

SCHEMA = {
    "type": "object",
    "properties": {"day": {"type": "string", "format": "date", "description": "When."}},
    "required": ["day"],
    "additionalProperties": False,
}
NAMED = {"name": "book", "description": "Books a day."}
OPENAI = {"type": "function", "function": NAMED | {"parameters": SCHEMA}}
ANSWER = {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}


@pytest.fixture
def check(tmp_path):
    def run(content, *flags, name="tools.json"):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        # As on a terminal. Without `color`, Typer would strip control codes by itself.
        result = CliRunner().invoke(app, ["check", str(tmp_path / name), *flags], color=True)
        assert isinstance(result.exception, SystemExit | None), result.exception
        return result

    return run


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (SCHEMA, "schema"),
        (OPENAI, "book"),
        ([OPENAI], "book"),
        ([NAMED | {"type": "function", "parameters": SCHEMA}], "book"),
        ([NAMED | {"input_schema": SCHEMA}], "book"),
        ({"jsonrpc": "2.0", "result": {"tools": [NAMED | {"inputSchema": SCHEMA}]}}, "book"),
        ({"model": "m", "messages": [], "tools": [OPENAI]}, "book"),
        ({"messages": [], "functions": [OPENAI["function"]]}, "book"),
        ({"messages": [], "tools": None, "response_format": ANSWER}, "response_format"),
        ([{"type": "function", "function": NAMED | {"input_schema": SCHEMA}}], "book"),
        ([{"function": NAMED, "parameters": SCHEMA}], "book"),
        ({"contents": [], "tools": [{"functionDeclarations": [OPENAI["function"]]}]}, "book"),
        ({"response_format": {"type": "json_object", "schema": SCHEMA}}, "response_format"),
        ({"structured_outputs": {"json": json.dumps(SCHEMA)}}, "structured_outputs"),
        (json.dumps([OPENAI]).encode("utf-16"), "book"),
        (json.dumps([OPENAI], indent=1).replace("\n", "\r\n").encode("utf-8-sig"), "book"),
    ],
)
def test_each_shape_gets_a_verdict_and_a_valid_sample(check, content, name):
    result = check(content, "--json")
    (verdict,) = json.loads(result.stdout)["tools"]
    assert (result.exit_code, verdict["name"], verdict["advice"]) == (0, name, [])
    assert_valid(SCHEMA, verdict["sample"])


def test_yaml_means_what_the_same_json_would(check):
    text = """
    required: [on, "404", day, small]
    properties:
      on: {const: no}
      404: {const: 010}
      day: {const: 2026-12-31}
      small: {const: 1e-3}
    type: object
    """
    (verdict,) = json.loads(check(text, "--json", name="a.yaml").stdout)["tools"]
    expected = {"on": "no", "404": 10, "day": "2026-12-31", "small": 0.001}
    assert json.loads(verdict["sample"]) == expected


def test_each_refusal_is_reported_and_fails_the_run(check):
    malformed = {"properties": {"a/b": {"pattern": "(a"}}}
    tools = [OPENAI, {"name": "bad", "parameters": malformed}, OPENAI, {"type": "web_search"}]
    result = check(tools, "--json")
    good, bad, twin, hosted = json.loads(result.stdout)["tools"]
    assert (result.exit_code, good["enforced"], bad["enforced"]) == (1, True, False)
    assert (bad["pointer"], bad["keyword"]) == ("/properties/a~1b", "pattern")
    assert "two tools are named" in twin["reason"]
    assert "not a function" in hosted["reason"]
    assert "1 of 4 will be enforced" in check(tools).stdout


def test_advice_does_not_fail_the_run(check):
    loose = {"type": "object", "properties": {"a": {"maxlength": 3, "format": "colour"}}}
    tools = [{"name": "a.b", "parameters": loose}, *({"name": f"t{n}"} for n in range(20))]
    result = check(tools)
    assert result.exit_code == 0
    for advice in (
        "the tool has no description",
        "no description, at #/properties/a",
        "(is it 'maxLength'?), at #/properties/a",
        "the format 'colour' is unknown",
        "21 tools",
    ):
        assert advice in result.stdout


def test_a_schema_that_comes_with_a_tools_type_gets_no_advice(check):
    tools = [{"type": "local_shell"}, NAMED | {"type": "custom"}]
    verdicts = json.loads(check(tools, "--json", "--openai-strict").stdout)["tools"]
    assert [(one["enforced"], one["advice"]) for one in verdicts] == [(True, [])] * 2


def test_openais_strict_rules_are_told_only_on_request(check):
    tool = {"name": "a.b", "parameters": {"type": "object", "properties": {"a": {}}}}
    assert "would reject" not in check(tool).stdout
    shown = check(tool, "--openai-strict").stdout
    for rule in ("optional properties, at #", "an object without 'additional", "the name"):
        assert f"would reject {rule}" in shown


def test_a_decimals_bound_that_a_string_gets_past_is_pointed_out(check):
    class Payment(BaseModel):
        amount: Decimal = Field(le=200)
        count: Annotated[int, Field(le=5)] | Literal["all"]

    shown = check(Payment.model_json_schema()).stdout
    assert "use float), at #/properties/amount\n" in shown


def test_control_codes_never_reach_the_terminal(check):
    shown = check([{"name": "a\x1b[2J"}], name="a.json").stdout
    assert "\x1b" not in shown
    assert "REFUSED   a\\x1b[2J\n" in shown


BOMB = "a0: &a0 [" + "x" * 5000 + "]\n"
BOMB += "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ('{"a": 1,}', "a.json", "line 1 column"),
        ("```json\n{}\n```", "a.json", "at '```json"),
        ("", "a.json", "holds no schema"),
        ("a: [", "a.yaml", "neither JSON nor YAML"),
        ("type: object\ntype: string", "a.yaml", "duplicate key"),
        ("", "a.yaml", "holds no schema"),
        ({"version": 1}, "a.json", "holds no schema"),
        ({"messages": [], "tools": []}, "a.json", "holds no schema"),
        ({"tools": {"a": 1}}, "a.json", "not a list"),
        ("[" * 100_000, "a.json", "nests too deeply"),
        (BOMB, "a.yaml", "aliases expand"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_cannot_be_read_says_why(check, content, name, cause):
    result = check(content, "--json", name=name)
    assert (result.exit_code, json.loads(result.stdout)["ok"]) == (2, False)
    assert cause in result.stderr


CUSTOM, LARK = NAMED | {"type": "custom"}, {"syntax": "lark", "definition": "start: ("}
MALFORMED = {"type": "json_schema", "schema": {"type": "string", "pattern": "("}}


@pytest.mark.parametrize(
    ("content", "status", "message"),
    [
        ({"input": "", "tools": [OPENAI], "text": {"format": MALFORMED}}, 1, "'pattern'"),
        ({"tools": [OPENAI], "output_config": {"format": MALFORMED}}, 1, "'pattern'"),
        ([{"function": NAMED, "params": SCHEMA}], 1, "under 'params', is not where"),
        ({"properties": {"a": {"$ref": "#/$defs/A"}}}, 0, "#/properties/a points to nothing"),
        (NAMED | {"parameters": {"enum": []}}, 1, "leaves it out if other tools remain"),
        ({"type": "STRING", "format": "regex"}, 0, "waits to be validated"),
        (CUSTOM | {"format": {"syntax": "regex", "definition": "(?i)1{3}"}}, 0, '"111"'),
        ({"custom": NAMED | {"format": {"grammar": LARK}}}, 1, "not a Lark grammar"),
        (NAMED | {"parameters": {"city": {"type": "string"}}}, 0, "is it for 'properties'"),
        (NAMED | {"type": "function"}, 0, "no parameters"),
        ({"name": "app", "description": "", "version": "1", "dependencies": {}}, 2, "no schema"),
        ({"properties": {"a": {"enum": [1], "type": "string"}}}, 0, "can never be written"),
        ({"allOf": [SCHEMA], "nullable": True}, 0, "'nullable' has no effect"),
        ({"required": [f"k{n}" for n in range(5000)]}, 0, "1 of 1"),
        (
            [OPENAI, {"description": "", "parameters": SCHEMA}],
            1,
            "tools[1]\n          reason: it has no name",
        ),
        ([{"functionDeclarations": [NAMED, 5]}], 1, "REFUSED   tools[0].functionDeclarations[1]"),
        ([{"googleSearch": {}}], 1, "of type 'googleSearch', not a function"),
        ([OPENAI["function"] | {"type": "Function"}], 0, "leaves out a tool of type 'Function'"),
        ({"type": "ARRAY", "items": {"const": 1}, "minItems": "2", "maxItems": "2"}, 0, "[1,1]"),
        (
            {"contents": [], "generationConfig": {"responseSchema": {"pattern": "("}}},
            1,
            "'pattern'",
        ),
        ("enum: [=]", 0, 'sample: "="'),
        ("type: null", 0, "in quotes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_nothing_passes_unread(check, content, status, message):
    result = check(content, name="file")
    assert (result.exit_code, message in result.output) == (status, True), result.output
