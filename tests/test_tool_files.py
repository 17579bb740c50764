"""The server, `strictcall check`, the playground and the benchmarks read a file of tools alike."""

import json

import pytest

from strictcall.checking.verdicts import check
from strictcall.cli.check import check_path
from strictcall_bench.accuracy.cases import read_cases
from strictcall_bench.errors import BenchError
from strictcall_devtools.schemas.corpus import read_tools
from tests.support.live import live

HI = [{"role": "user", "content": "Hi"}]
ROUTES = {
    "chat": ("/v1/chat/completions", {"messages": HI, "max_tokens": 1}),
    "responses": ("/v1/responses", {"input": "Hi", "max_output_tokens": 1}),
    "anthropic": ("/v1/messages", {"messages": HI, "max_tokens": 1}),
    "gemini": (
        "/v1beta/models/{model}:generateContent",
        {"contents": [{"parts": [{"text": "Hi"}]}], "generationConfig": {"maxOutputTokens": 1}},
    ),
}
OPENAI = ("chat", "responses")

SEATS = {"type": "array", "items": {"type": "integer", "enum": [1, 2]}, "minItems": 1}
SCHEMA = {"type": "object", "properties": {"seats": SEATS}, "required": ["seats"]}
QUOTED = {"type": "ARRAY", "items": {"type": "INTEGER", "enum": ["1", "2"]}, "minItems": "1"}
GEMINIS = SCHEMA | {"type": "OBJECT", "properties": {"seats": QUOTED}}
TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
NAMED = {"name": "book", "description": "Books seats."}
FUNCTION = NAMED | {"parameters": SCHEMA}
DECLARED = NAMED | {"parameters": GEMINIS}
LISTED = NAMED | {"inputSchema": SCHEMA, "outputSchema": TEXT, "annotations": {"title": "Book"}}
BOOK = {"book": SCHEMA}

# A request's `tools`, the routes that take them, and the schemas. ... stands for one of ours.
TOOLS = {
    "chat": ([{"type": "function", "function": FUNCTION}], ROUTES, BOOK),
    "schema beside": ([{"function": NAMED, "parameters": SCHEMA}], ROUTES, BOOK),
    "responses": ([FUNCTION | {"type": "function", "strict": True}], ROUTES, BOOK),
    "anthropic": ([NAMED | {"type": "custom", "input_schema": SCHEMA}], ROUTES, BOOK),
    "mcp": ([LISTED], ROUTES, BOOK),
    "langchain": ([NAMED | {"args_schema": SCHEMA}], ROUTES, BOOK),
    "gemini": ([{"functionDeclarations": [DECLARED]}], ["gemini"], BOOK),
    "gemini, lone": ({"function_declarations": DECLARED}, ["gemini"], BOOK),
    "gemini, bare": ([DECLARED], ["gemini"], BOOK),
    "gemini, JSON Schema": ([NAMED | {"parametersJsonSchema": SCHEMA}], ROUTES, BOOK),
    "custom": ([NAMED | {"type": "custom"}], OPENAI, {"book": TEXT}),
    "namespace": (
        [{"type": "namespace", "name": "rail", "tools": [FUNCTION]}],
        ["responses"],
        {"rail.book": SCHEMA},
    ),
    "openai's own": (
        [{"type": "apply_patch"}, FUNCTION],
        ["responses"],
        {"apply_patch": ...} | BOOK,
    ),
    "anthropic's own": ([{"type": "bash_20250124", "name": "sh"}], ["anthropic"], {"sh": ...}),
}
WRAPPERS = {
    "bare": lambda tools, route: tools,
    "request": lambda tools, route: ROUTES[route][1] | {"tools": tools},
    "listing": lambda tools, route: {"jsonrpc": "2.0", "result": {"tools": tools}},
}


@pytest.fixture(scope="module")
def server(smollm2):
    with live(smollm2) as server:
        yield server


def post(server, route, **fields):
    path, body = ROUTES[route]
    return server.http.post(path.format(model=server.settings.names[0]), json=body | fields)


def by_server(server, route, tools):
    reply = post(server, route, tools=tools)
    assert reply.status_code == 200, reply.text
    return {tool.name: tool.parameters for tool in server.backend.jobs[-1].conversation.tools}


def by_check(file, monkeypatch):
    seen = []

    def recording(entries, *options):
        seen.extend(entries)
        return check(entries, *options)

    monkeypatch.setattr("strictcall.cli.check.check", recording)
    assert check_path(file).ok
    return {entry.name: entry.schema for entry in seen}


def playground(server, document):
    return server.http.post("/playground/check", json={"tools": json.dumps(document)}).json()


def case_with(tools, folder):
    (file := folder / "cases.jsonl").write_text(
        json.dumps({"messages": HI, "tools": tools, "expected": []})
    )
    return read_cases(file)[0]


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("shape", TOOLS)
def test_all_find_the_same_tools_and_schemas(server, tmp_path, monkeypatch, shape, wrapper):
    tools, (route, *other_routes), expected = TOOLS[shape]
    served = by_server(server, route, tools)
    assert served == {name: served[name] if s is ... else s for name, s in expected.items()}
    for other in other_routes if wrapper == "bare" else ():
        assert by_server(server, other, tools) == served, other

    document = WRAPPERS[wrapper](tools, route)
    (file := tmp_path / "tools.json").write_text(json.dumps(document))
    assert by_check(file, monkeypatch) == served
    assert by_server(server, "chat", playground(server, document)["fields"]["tools"]) == served
    assert {tool.name: tool.parameters for tool in case_with(document, tmp_path).tools} == served
    assert {tool["name"]: tool["parameters"] for tool in read_tools(file)} == served


@pytest.mark.parametrize(
    ("tool", "cause"),
    [
        (NAMED | {"params": SCHEMA}, "invalid tool 'book': its schema, under 'params', is not"),
        (FUNCTION | {"description": 5}, "invalid 'tools[0].function.description'"),
    ],
)
def test_all_refuse_a_bad_tool_in_the_same_words(server, tmp_path, tool, cause):
    assert cause in post(server, "chat", tools=[tool]).json()["error"]["message"]
    (verdict,) = playground(server, [tool])["tools"]
    assert (verdict["name"], cause in verdict["reason"]) == ("book", True)
    with pytest.raises(BenchError) as refusal:
        case_with([tool], tmp_path)
    assert f"line 1: tools: book: {cause}" in str(refusal.value)


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("chat", {"response_format": {"type": "json_schema", "json_schema": SCHEMA}}),
        ("responses", {"text": {"format": {"type": "json_schema", "schema": SCHEMA}}}),
        ("anthropic", {"output_config": {"format": {"schema": SCHEMA}}}),
        ("gemini", {"generationConfig": {"responseSchema": GEMINIS, "maxOutputTokens": 1}}),
    ],
)
def test_a_requests_answer_has_the_servers_schema(server, route, fields):
    assert post(server, route, **fields).status_code == 200
    found = playground(server, ROUTES[route][1] | fields)["fields"]["response_format"]
    assert found["json_schema"]["schema"] == SCHEMA
    assert server.backend.jobs[-1].conversation.answer_schema == SCHEMA


def test_a_custom_tools_grammar_is_kept_or_refused_but_never_lost(server, tmp_path):
    grammar = {"type": "grammar", "syntax": "regex", "definition": "[0-9]"}
    tools, kept = [NAMED | {"type": "custom", "format": grammar}], []
    for route, given in (
        ("responses", tools),
        ("chat", playground(server, tools)["fields"]["tools"]),
    ):
        by_server(server, route, given)
        kept.append(server.backend.jobs[-1].conversation.tools[0].grammar.definition)
    assert kept == ["[0-9]"] * 2
    with pytest.raises(BenchError, match="book: a case can't have a grammar"):
        case_with(tools, tmp_path)
