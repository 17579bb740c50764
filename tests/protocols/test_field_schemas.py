"""Schemas from public reports and real generators, through the server."""

import json
from pathlib import Path

import pytest

from tests.support.tools import STRING, tool

LINES = Path(__file__).with_name("field-schemas.jsonl").read_text().splitlines()
FORMULA = """start: e
e: t (("+"|"-") t)*
t: f (("*"|"/") f)*
f: NUMBER | CNAME | CNAME "(" e ("," e)* ")" | "(" e ")" | "-" f
%import common (NUMBER, CNAME, WS)
%ignore WS"""
SUM = "round(sqrt(abs((a - b) * (a + max(b, 1)))), 2)"


@pytest.mark.parametrize("row", list(map(json.loads, LINES)), ids=lambda row: row["id"])
def test_a_generators_schema_is_enforced(server, row):
    def calls(arguments):
        server.wants(("f", arguments))
        entry = {"type": "function", "function": {"name": "f", "parameters": row["schema"]}}
        messages = [{"role": "user", "content": f"Use {json.dumps(arguments)}"}]
        response = server.chat(messages=messages, tools=[entry], temperature=0)
        assert response.status_code == 200, response.text
        found = response.json()["choices"][0]["message"].get("tool_calls") or ()
        return [json.loads(call["function"]["arguments"]) for call in found]

    catches = server.engine.validator_catches
    assert calls(row["good"]) == [row["good"]]
    assert json.dumps(row["bad"]) not in map(json.dumps, calls(row["bad"]))
    assert server.engine.validator_catches == catches


@pytest.mark.parametrize(("formula", "inputs"), [(SUM, [SUM]), (f"{SUM})", [])])
def test_a_formula_nests_to_any_depth(server, formula, inputs):
    server.wants(("run", {"input": formula}))
    grammar = {"type": "grammar", "syntax": "lark", "definition": FORMULA}
    tools = [{"type": "custom", "name": "run", "format": grammar}]
    body = {"input": f"Run {formula}", "tools": tools, "max_output_tokens": 120, "temperature": 0}
    reply = server.http.post("/v1/responses", json=body).json()
    assert [item["input"] for item in reply["output"] if "input" in item] == inputs
    assert [c["outcome"] for c in reply.get("conflicts", ())] == ["declined"] * (not inputs)


def test_what_can_never_be_written_is_named_and_the_rest_works(server):
    never = tool("skill", {"skill": {"type": "string", "enum": []}})
    find = tool("find", {"q": STRING, "filter": {"$ref": "#/$defs/Filter"}}, ["q"])
    server.wants(("find", {"q": "a"}))
    response = server.chat(tools=[never, find])
    assert response.json()["choices"][0]["finish_reason"] == "tool_calls"
    assert all(name in response.headers["x-strictcall-omitted"] for name in ("skill", "filter"))
    assert server.chat(tools=[never]).status_code == 400
