"""A hosted tool's call in each protocol's own shapes, as its SDK reads them and sends them back."""

import pytest
from google.genai import types

from tests.support.intranet_mcp_server import DOOR, MENU
from tests.support.responses import assistant, both_ways, respond, typed_events, user
from tests.support.sdks import Chat, Gemini, Responses
from tests.support.served import NAME

SEARCH = ("web_search", {"query": "door code"})
FETCH, CODE = ("web_fetch", {"url": DOOR}), ("code_execution", {"code": "print(6 * 7)"})
ANSWER = f"It is 4711, says {DOOR}."
SEARCHED = ("find", {"q": "door code", "tenant": "team-test"})
RAN = [SEARCHED, ("read", {"urls": [DOOR]}), ("python", CODE[1])]
OPENAI = [{"type": "web_search"}, {"type": "code_interpreter", "container": {"type": "auto"}}]
ANTHROPIC = [
    {"type": "web_search_20250305", "name": "web_search"},
    {"type": "web_fetch_20250910", "name": "web_fetch"},
    {"type": "code_execution_20250825", "name": "code_execution"},
]


def assert_continues(intranet, ask):
    """The next turn's prompt starts with the last round's, and nothing runs again."""
    before, ran = intranet.server.prompt(), intranet.ran()
    intranet.server.wants("Welcome.")
    ask()
    assert intranet.server.prompt().startswith(before + ANSWER)
    assert intranet.ran() == ran


@both_ways
def test_responses(intranet, stream):
    intranet.server.wants(SEARCH, FETCH, CODE, ANSWER)
    response = intranet.respond(*OPENAI, stream=stream)
    search, fetch, code, message = response.output
    assert intranet.ran() == RAN
    assert (search.type, search.status) == ("web_search_call", "completed")
    assert search.action.query == "door code"
    assert [source.url for source in search.action.sources] == [DOOR, MENU]
    assert search.results[0].snippet == "The door code is 4711."
    assert (fetch.action.type, fetch.action.url) == ("open_page", DOOR)
    assert (code.code, code.outputs[0].logs) == ("print(6 * 7)", "42\n")
    (cited,) = message.content[0].annotations
    assert (cited.title, ANSWER[cited.start_index : cited.end_index]) == ("The door", DOOR)
    if stream:
        steps = [event.type for event in intranet.events if "web_search_call" in event.type]
        assert [step.split(".")[-1] for step in steps] == [
            "in_progress",
            "searching",
            "completed",
        ] * 2
    history = [user("Go."), *response.output, user("Thanks.")]
    before = intranet.server.prompt()
    assert_continues(intranet, lambda: intranet.respond(*OPENAI, input=history, stream=stream))
    sent_back = intranet.server.prompt()
    intranet.respond(*OPENAI, input="Thanks.", previous_response_id=response.id)
    assert intranet.server.prompt() == sent_back != before


def test_responses_events_and_their_replay_fit_openais_types(intranet):
    intranet.server.wants(SEARCH, FETCH, CODE, ANSWER)
    response = respond(intranet.server, stream=True, tools=OPENAI)
    route = f"/v1/responses/{response['id']}"
    replay = intranet.server.http.get(route, params={"stream": True}, headers={"originator": "x"})
    done = [e["item"] for e in typed_events(replay) if e["type"] == "response.output_item.done"]
    assert done == response["output"]
    again = intranet.respond(input=[user("Go."), *done, user("Thanks.")])
    items = Responses(intranet.server.url).client.responses.input_items.list(again.id, order="asc")
    assert [item.type for item in items][1:-1] == [item["type"] for item in done]


def test_a_client_that_keeps_no_results_still_has_its_history_read(intranet):
    call = {"type": "web_search_call", "status": "completed"}
    bare = call | {"action": {"type": "search", "query": "door code"}}
    listed = call | {"action": bare["action"] | {"sources": [{"type": "url", "url": MENU}]}}
    intranet.respond(*OPENAI, input=[user("Go."), bare, listed, assistant("4711"), user("Sure?")])
    prompt = intranet.server.prompt()
    assert prompt.count('{"query": "door code"}') == 2
    assert prompt.index("no longer in the conversation") < prompt.index(MENU)


@both_ways
def test_anthropic(intranet, stream):
    intranet.server.wants(SEARCH, FETCH, CODE, ANSWER)
    message = intranet.message(*ANTHROPIC, stream=stream)
    *blocks, text = message.content
    uses, (search, fetch, code) = blocks[::2], blocks[1::2]
    assert intranet.ran() == RAN
    assert [(use.name, use.input) for use in uses] == [SEARCH, FETCH, CODE]
    assert {(use.type, use.id[:9]) for use in uses} == {("server_tool_use", "srvtoolu_")}
    assert [use.id for use in uses] == [one.tool_use_id for one in (search, fetch, code)]
    assert [(one.url, one.title) for one in search.content] == [(DOOR, "The door"), (MENU, "Lunch")]
    assert (fetch.content.url, fetch.content.content.source.data) == (DOOR, "Press the bell twice.")
    assert (code.content.stdout, code.content.return_code) == ("42\n", 0)
    assert (text.text, message.stop_reason) == (ANSWER, "end_turn")
    counts = message.usage.server_tool_use
    assert (counts.web_search_requests, counts.web_fetch_requests) == (1, 1)
    history = [user("Go."), assistant(message.content), user("Thanks.")]
    assert_continues(
        intranet, lambda: intranet.message(*ANTHROPIC, messages=history, stream=stream)
    )


@both_ways
def test_gemini(intranet, stream):
    intranet.server.wants(SEARCH, FETCH, CODE, ANSWER)
    client = Gemini(intranet.server.url).client
    tools = [{"google_search": {}}, {"url_context": {}}, {"code_execution": {}}]
    config = {"tools": tools, "tool_config": {"include_server_side_tool_invocations": True}}
    chat = client.chats.create(model=NAME, config=config)

    def send(text):
        return list(chat.send_message_stream(text)) if stream else [chat.send_message(text)]

    candidates = [chunk.candidates[0] for chunk in send("Go.")]
    parts = [part for one in candidates for part in one.content.parts]
    assert intranet.ran() == RAN
    assert parts[0].tool_call.tool_type == types.ToolType.GOOGLE_SEARCH_WEB
    assert parts[4].executable_code.code == "print(6 * 7)"
    assert parts[5].code_execution_result.output == "42\n"
    grounding = candidates[-1].grounding_metadata
    assert grounding.web_search_queries == ["door code"]
    assert [chunk.web.uri for chunk in grounding.grounding_chunks] == [DOOR, MENU]
    assert candidates[-1].url_context_metadata.url_metadata[0].retrieved_url == DOOR
    assert_continues(intranet, lambda: send("Thanks."))


def test_gemini_shows_a_search_only_as_metadata_unless_asked(intranet):
    intranet.server.wants(SEARCH, ANSWER)
    client = Gemini(intranet.server.url).client
    tools = [{"googleSearch": {"excludeDomains": ["blog.test"]}}]  # the SDK sends it only to Vertex
    config = {"http_options": {"extra_body": {"tools": tools}}}
    (candidate,) = client.models.generate_content(
        model=NAME, contents="Go.", config=config
    ).candidates
    assert [part.text for part in candidate.content.parts] == [ANSWER]
    assert [chunk.web.uri for chunk in candidate.grounding_metadata.grounding_chunks] == [DOOR]


@both_ways
def test_chat_searches_before_it_answers(intranet, stream):
    intranet.server.wants(dict.fromkeys(["I know.", intranet.server.spell(SEARCH)]), ANSWER)
    chat = Chat(intranet.server.url, stream).user("Go.")
    reply = chat.ask(web_search_options={})
    assert (reply.text, reply.calls, intranet.ran()) == (ANSWER, [], [SEARCHED])
    door, menu = (note["url_citation"] for note in chat.history[-1]["annotations"])
    assert (ANSWER[door["start_index"] : door["end_index"]], menu["url"]) == (DOOR, MENU)
    intranet.server.wants("Welcome.")
    assert chat.user("Thanks.").ask().text == "Welcome."


@pytest.mark.parametrize("client", ["respond", "message"])
def test_a_search_and_a_call_of_the_clients_share_a_turn(intranet, client):
    intranet.server.wants([SEARCH, ("note", {})])
    if client == "respond":
        tools = [*OPENAI, {"type": "function", "name": "note", "parameters": {}}]
        output = intranet.respond(*tools).output
        result = {"type": "function_call_output", "call_id": output[-1].call_id, "output": "Kept."}
        intranet.respond(*tools, input=[user("Go."), *output, result])
    else:
        tools = [*ANTHROPIC, {"name": "note", "input_schema": {"type": "object"}}]
        content = intranet.message(*tools).content
        result = {"type": "tool_result", "tool_use_id": content[-1].id, "content": "Kept."}
        intranet.message(*tools, messages=[user("Go."), assistant(content), user([result])])
    prompt = intranet.server.prompt()
    assert (prompt.index("4711") < prompt.index("Kept."), intranet.ran()) == (True, [SEARCHED])


@both_ways
def test_a_tools_failure_has_each_protocols_shape(intranet, stream):
    calls = [("web_search", {"query": "fail"}), ("web_fetch", {"url": f"{DOOR}/fail"})]
    calls.append(("code_execution", {"code": "fail"}))
    question = f"Read {DOOR}/fail"
    intranet.server.wants(calls, "Sorry.")
    output = intranet.respond(*OPENAI, input=question, stream=stream).output
    assert [item.status for item in output[:3]] == ["failed"] * 3
    assert intranet.server.prompt().count("Error: It broke.") == 3
    intranet.server.wants(calls, "Sorry.")
    message = intranet.message(*ANTHROPIC, messages=[user(question)], stream=stream)
    search, fetch, code = (block.content for block in message.content[1:6:2])
    assert (search.error_code, fetch.error_code) == ("unavailable", "url_not_accessible")
    assert (code.stderr, code.return_code) == ("It broke.", 1)
    assert message.usage.server_tool_use.web_search_requests == 0
    intranet.message(messages=[user(question), assistant(message.content), user("Why?")])
    assert "url_not_accessible" in intranet.server.prompt()
