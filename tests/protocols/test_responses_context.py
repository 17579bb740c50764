"""A history that outgrows the context of 4,096 tokens: truncation and compaction."""

import openai
import pytest

from tests.support.live import failing_generation
from tests.support.responses import assistant, both_ways, post, refusal, respond, text_of, user
from tests.support.sdks import Responses
from tests.support.served import NAME

PING = {"type": "function", "name": "ping"}
RULE = {"role": "developer", "content": "A standing rule."}
TRIGGER = {"type": "compaction_trigger"}
FILLER = " word" * 100


def chat(turns):
    pairs = ((user(f"Question {n}.{FILLER}"), assistant(f"Answer {n}.")) for n in range(turns))
    return [item for pair in pairs for item in pair]


def step(number, output=FILLER):
    call = {"type": "function_call", "call_id": str(number), "name": "ping", "arguments": "{}"}
    result = {"call_id": str(number), "output": f"Result {number}.{output}"}
    return [call, {"type": "function_call_output", **result}]


def steps(count):
    return [item for number in range(count) for item in step(number)]


def over(threshold):
    return [{"type": "compaction", "compact_threshold": threshold}]


def test_truncation_drops_the_oldest_turns_and_keeps_the_rules(server):
    fields = {"instructions": "Be brief.", "input": [RULE, *chat(60), user("The last.")]}
    assert post(server, **fields).json()["error"]["code"] == "context_length_exceeded"
    used = respond(server, truncation="auto", **fields)["usage"]["input_tokens"]
    prompt = server.prompt()
    assert all(text in prompt for text in ("Be brief.", RULE["content"], "Answer 59.", "The last."))
    assert "Question 0." not in prompt
    assert 2800 < used <= 3584
    assert post(server, "/input_tokens", truncation="auto", **fields).json()["input_tokens"] == used


def test_truncation_leaves_alone_what_fits_and_never_cuts_a_question(server):
    reply = post(server, truncation="auto", input=[*chat(20), user("Hi")])
    assert "Question 0." in server.prompt()
    assert "x-strictcall-omitted" not in reply.headers
    assert "maximum context" in refusal(post(server, truncation="auto", input=FILLER * 50))


@pytest.mark.parametrize("tool", [PING, PING | {"defer_loading": True}], ids=["plain", "loop"])
def test_a_long_turn_keeps_its_question_and_each_result_its_call(server, tool):
    respond(server, truncation="auto", tools=[tool], input=[user("The task."), *steps(50)])
    roles = [message.role for message in server.backend.jobs[-1].conversation.messages]
    assert roles == ["user", *["assistant", "tool"] * (len(roles) // 2)]
    assert all(text in server.prompt() for text in ("The task.", "Result 49."))
    assert "Result 0." not in server.prompt()


def test_the_cut_stays_in_place_for_several_turns(server):
    starts = set()
    for turns in range(40, 44):
        respond(server, truncation="auto", input=[*chat(turns), user("Hi")])
        starts.add(server.prompt()[:50])
    assert len(starts) <= 2


def test_the_sdk_compacts_and_goes_on_with_another_key(server):
    server.wants("They talked.")
    compacted = Responses(server.url).client.responses.compact(
        model=NAME, instructions="For one request.", input=[RULE, *chat(3)]
    )
    assert all(text in server.prompt() for text in ("Question 0.", "Answer 2."))
    assert compacted.usage.input_tokens == len(server.backend.jobs[-1].prompt.ids)
    Responses(server.url, key="other").client.responses.create(
        model=NAME, input=[*compacted.output, user("And now?")]
    )
    assert all(text in server.prompt() for text in (RULE["content"], "They talked.", "And now?"))
    assert not any(text in server.prompt() for text in ("Question", "For one request."))


def test_compact_needs_a_model_and_a_history(server):
    assert "'model' is required" in refusal(post(server, "/compact"))
    assert "at least one message" in refusal(post(server, "/compact", model=NAME, input=[]))
    with pytest.raises(openai.BadRequestError, match="no response has the id"):
        Responses(server.url).client.responses.compact(model=NAME, previous_response_id="resp_0")


def test_a_history_past_the_context_is_summed_up_in_pieces(server):
    first = len(server.backend.jobs)
    server.wants(*(f"Summary {n}." for n in range(9)))
    (item,) = post(server, "/compact", model=NAME, input=chat(70)).json()["output"]
    prompts = [server.prompt(index) for index in range(first, len(server.backend.jobs))]
    assert 3 <= len(prompts) <= 4
    assert "".join(prompts).count("Answer") >= 69  # a cut may go through one
    assert all(f"Summary {n}." in prompt for n, prompt in enumerate(prompts[1:]))
    respond(server, input=[item, user("Hi")])
    assert f"Summary {len(prompts) - 1}." in server.prompt()


@both_ways
def test_past_its_threshold_a_reply_begins_with_a_compaction(server, stream):
    history = [RULE, *chat(10), user("The last.")]
    assert len(respond(server, input=history, context_management=over(3000))["output"]) == 1
    server.wants("They talked.", "The answer.")
    response = respond(server, stream, input=history, context_management=over(1000))
    assert [item["type"] for item in response["output"]] == ["compaction", "message"]
    assert text_of(response) == "The answer."
    prompts = [len(job.prompt.ids) for job in server.backend.jobs[-2:]]
    assert response["usage"]["input_tokens"] == sum(prompts)
    short = server.prompt()
    assert all(text in short for text in (RULE["content"], "They talked.", "The last."))
    assert "Question" not in short
    references = [{"type": "item_reference", "id": item["id"]} for item in response["output"]]
    for fields in (
        {"previous_response_id": response["id"], "input": "More."},
        {"input": [*history, *response["output"], user("More.")]},
        {"input": [*references, user("More.")]},
    ):
        respond(server, **fields)
        assert server.prompt().startswith(f"{short}The answer.")


def test_a_second_compaction_keeps_settings_the_last_step_and_what_the_client_added(server):
    added = {"type": "additional_tools", "role": "developer", "tools": [PING]}
    items = [added, RULE, user("The task."), *steps(3), TRIGGER]
    server.wants("First summary.", "Second summary.")
    items += [*respond(server, input=items)["output"], *step(3), TRIGGER]
    (item,) = respond(server, input=items)["output"]
    assert "First summary." in server.prompt()
    for before in (items, [user("A new note.")]):
        respond(server, input=[*before, item])
        prompt = server.prompt()
        kept = ("The task.", RULE["content"], "Second summary.", "Result 3.", '"function": {"name"')
        assert [prompt.count(text) for text in kept] == [1] * len(kept)
        assert not any(text in prompt for text in ("First summary.", "Result 2."))
    assert "A new note." in prompt


def test_a_result_that_is_too_long_is_summed_up_but_a_question_is_not(server):
    server.wants("Part.", "It was long.", "Fine.")
    items = [user("The task."), *step(0, FILLER * 50)]
    assert text_of(respond(server, input=items, context_management=over(200_000))) == "Fine."
    assert all(text in server.prompt() for text in ("The task.", "It was long."))
    question = post(server, input=[*chat(1), user(FILLER * 50)], context_management=over(100))
    assert "maximum context" in refusal(question)


def test_what_would_be_refused_after_a_summary_is_refused_before_the_stream(server):
    jobs, question = len(server.backend.jobs), user(FILLER * 50)
    fields = {"input": [*chat(2), question], "context_management": over(1000), "stream": True}
    assert "context" in refusal(post(server, model=NAME, **fields), 400)
    assert len(server.backend.jobs) == jobs


def test_a_failed_summary_replaces_nothing(server):
    with failing_generation(server, 1):
        assert post(server, "/compact", model=NAME, input=chat(1)).status_code == 500
    server.wants(" ")
    assert "empty summary" in refusal(post(server, "/compact", model=NAME, input=chat(1)), 500)


def test_a_summary_that_was_cut_is_asked_for_again_and_never_used(server):
    endless = "la " * 600
    server.wants(endless, "They talked.")
    (item,) = post(server, "/compact", model=NAME, input=chat(1)).json()["output"]
    assert "Write at most 6 sentences." in server.prompt()
    respond(server, input=[item, user("Hi")])
    assert ("They talked." in server.prompt(), "la la" in server.prompt()) == (True, False)
    server.wants(endless, endless)
    reply = post(server, "/compact", model=NAME, input=chat(1))
    assert "no summary within 513 tokens" in refusal(reply, 500)


@both_ways
def test_without_a_summary_the_reply_comes_from_the_whole_history(server, stream):
    server.wants("la " * 600, "la " * 600, "The answer.")
    response = respond(server, stream, input=[*chat(10), user("Hi")], context_management=over(900))
    assert [item["type"] for item in response["output"]] == ["message"]
    assert (text_of(response), "Question 0." in server.prompt()) == ("The answer.", True)
    assert response["usage"]["output_tokens"] > 2 * 513


def test_loaded_skills_outlast_compactions_word_for_word_while_they_fit(server):
    def load(name, text):
        call = {"call_id": text[:9], "name": "load_skill", "arguments": f'{{"name": "{name}"}}'}
        result = {"type": "function_call_output", "call_id": text[:9], "output": text}
        return [{"type": "function_call", **call}, result, assistant("Read.")]

    items = [user("The task."), *load("tax", "Old rates."), *load("tax", "New rates.")]
    items += [*load("huge", f"Too long.{FILLER * 12}"), *load("law", "The statute."), *chat(2)]
    for _ in range(2):
        server.wants("They talked.")
        items = [*post(server, "/compact", model=NAME, input=items).json()["output"], *chat(1)]
        respond(server, input=[*items, user("Hi")])
        texts = ("New rates.", "The statute.", "They talked.", "Old rates.", "Too long.")
        assert [server.prompt().count(text) for text in texts] == [1, 1, 1, 0, 0]
