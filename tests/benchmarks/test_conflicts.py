"""What `strictcall bench accuracy` says of forbidden values, spellings, declines and retries."""

import json
import re
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import jsonschema
import pytest
from typer.testing import CliRunner

from strictcall.cli.main import app
from strictcall_bench import accuracy
from strictcall_bench.accuracy import directions, faithful, retry
from strictcall_bench.accuracy.cases import Case, limits_of, options_of, read_cases
from strictcall_bench.accuracy.outcomes import outcome_of
from strictcall_bench.accuracy.results import Header, Reply, Results, Settings, read_results
from strictcall_bench.accuracy.scoring import Call, judge
from strictcall_bench.accuracy.summary import Summary
from strictcall_bench.accuracy.verdict import verdict
from strictcall_bench.choices import Mode
from tests.benchmarks.test_scoring import first_choice
from tests.support.live import live

PAY = {
    "name": "pay",
    "parameters": {
        "properties": {"amount": {"type": "number", "minimum": 10}, "to": {"type": "string"}}
    },
}


def case_of(text, **fields):
    messages = [{"role": "user", "content": text}]
    fields = {"expected": []} | fields
    return Case(id=text, category="c", messages=messages, tools=[PAY], **fields)


def forbidden(text, value=9.99, keyword="minimum"):
    return case_of(text, forbidden={"value": value, "keyword": keyword})


def wanting(text, amount, **fields):
    return case_of(text, expected=[{"name": "pay", "arguments": {"amount": amount}}], **fields)


def pay(amount, name="pay"):
    return Call(name=name, arguments=json.dumps({"amount": amount}))


def conflict(wanted, outcome="declined", keyword="minimum", tool="pay"):
    return {
        "tool": tool,
        "pointer": "/amount",
        "keyword": keyword,
        "wanted": wanted,
        "outcome": outcome,
    }


def decline(wanted, words="<b>No</b>: {} is less than 10."):
    return Reply(text=words.format(wanted), conflicts=[conflict(wanted)])


def calling(*calls, **fields):
    return Reply(calls=list(calls), **fields)


ESCAPED = Call(name="pay", arguments='{"\\u0061mount": 20}')
# Each case, and its replies: strict, nearest, unconstrained, and the second try.
SCRIPT = [
    (
        forbidden("named"),
        decline(9.99),
        calling(pay(9990), conflicts=[conflict(9.99, "nearest")]),
        calling(pay(9.99)),
        calling(pay(10)),
    ),
    (
        forbidden("vague"),
        decline(9.99, "I can't."),
        calling(pay(9990)),
        calling(pay(9.99)),
        calling(pay(9.99)),
    ),
    (
        forbidden("bent"),
        calling(pay(99)),
        calling(pay(99)),
        calling(pay(9.99)),
        Reply(text="Too small."),
    ),
    (
        forbidden("miscopied"),
        decline(5),
        calling(pay(50)),
        calling(pay(5)),
        Reply(text="Too small."),
    ),
    (
        wanting("spelled", 20, spelling=True),
        calling(pay(20)),
        calling(ESCAPED),
        calling(pay("20")),
        calling(pay(20)),
    ),
    (wanting("lost", 30), decline(3), calling(pay(30)), calling(pay(30)), None),
]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def answer(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        self.answer({"data": [{"id": "m", "owned_by": "strictcall"}]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        question = next(m["content"] for m in request["messages"] if m["role"] == "user")
        _, strict, nearest, unconstrained, second = next(r for r in SCRIPT if r[0].id == question)
        if "tools" not in request:
            reply = Reply(text="Final Answer: no")
        elif "constrain" in request:
            reply = second if request["messages"][-1]["role"] == "tool" else unconstrained
        else:
            reply = nearest if "on_conflict" in request else strict
        is_refusal = reply.is_declined and request.get("tool_choice") == "required"
        message = {
            "refusal" if is_refusal else "content": reply.text,
            "tool_calls": [{"function": call.model_dump()} for call in reply.calls],
        }
        choice = {"message": message, "conflicts": reply.conflicts, "finish_reason": "stop"}
        self.answer({"choices": [choice], "usage": {"prompt_tokens": 60, "completion_tokens": 6}})


def bench(url, cases, *options):
    lines = (case.model_dump_json(exclude={"is_bfcl"}) for case in cases)
    Path("mine.jsonl").write_text("\n".join(lines))
    command = ["bench", "accuracy", f"--url={url}/v1", "--cases=mine.jsonl", "--concurrency=1"]
    result = CliRunner().invoke(app, [*command, *options])
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, url = [], f"http://127.0.0.1:{server.server_port}"
        server.bench = lambda *options: bench(url, [row[0] for row in SCRIPT], *options)
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def rows_of(printed, title):
    """A printed table, with only the counts of its rates."""
    section = next(part for part in printed.split("\n\n") if part.startswith(title))
    rows = (re.split(r"  +", line) for line in section.splitlines()[1:])
    return {name: " ".join(cell.split()[0] for cell in cells) for name, *cells in rows}


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_the_scores_say_what_became_of_each_value(server, choice):
    printed = server.bench(f"--field=tool_choice={choice}")
    # The columns are strict, nearest, unconstrained, retry and react.
    assert rows_of(printed, "All cases: 6") == {
        "valid but wrong": "1/6 4/6 0/6 1/6 0/6",
        "correct": "4/6 2/6 1/6 5/6 4/6",
        "schema-valid": "2/2 6/6 1/6 3/4 -",
        "declined a forbidden value": "3 0 0 0 0",
        "declined, a call was expected": "1 0 0 0 0",
    }
    assert rows_of(printed, "Of those, copied by the model: 3") == {
        "came back as a valid call": "1/3 3/3 0/3 1/3 0/3",
        "came back as an invalid call": "0 0 3 1 0",
        "declined": "2 0 0 0 0",
        "value and rule named in conflicts": "2/2 - - - -",
        "value and rule named in words": "1/2 - - - -",
    }
    assert rows_of(printed, "Forbidden values: 4")["value and rule named in conflicts"][:3] == "2/3"
    assert rows_of(printed, "Spelling cases: 1") == {
        "correct": "1/1 1/1 0/1 1/1 0/1",
        "valid but wrong": "0/1 0/1 0/1 0/1 0/1",
        "with a \\u escape the model did not want": "0/1 1/1 0/1 0/1 0/1",
    }
    assert rows_of(printed, "Errors") == {
        "false trigger": "1 4 4 1 0",
        "missed call": "0 0 0 0 2",
        "wrong type": "0 0 1 0 0",
    }
    assert rows_of(printed, "Cost")["completion tokens, mean"] == "6.0 6.0 6.0 11.0 6.0"


def test_changed_meaning_and_stalled_stand_beside_each_other(server):
    printed = server.bench()
    # The columns are strict, nearest, unconstrained, retry and react.
    assert rows_of(printed, "Cases that ask for a call: 6") == {
        "changed meaning": "1/6 4/6 0/6 1/6 0/6",
        "stalled": "1/2 0/2 1/2 0/2 2/2",
        "correct": "4/6 2/6 1/6 5/6 4/6",
    }
    assert rows_of(printed, "Of those, with an invalid first reply: 5") == {
        "changed meaning": "1/5 4/5 0/5 1/5 0/5",
        "stalled": "0/1 0/1 1/1 0/1 1/1",
        "correct": "4/5 1/5 0/5 4/5 4/5",
    }
    words = "meaning in 1 and stalled in 1. Retry changed it in 1 and stalled in 0."
    page = Path("accuracy.html").read_text()
    assert words in printed
    assert all(one in page for one in (words, ">changed meaning<", ">stalled<", "first reply: 5"))


def test_without_an_unaided_reply_no_case_is_known_to_have_a_conflict(server):
    printed = server.bench("--mode=strict")
    assert rows_of(printed, "Cases that ask for a call")["stalled"] == "1/2"
    assert "invalid first reply" not in printed


@pytest.mark.parametrize(
    ("reply", "changed", "stalled"),
    [
        (calling(pay(20)), 0, 0),
        (calling(pay(21)), 1, 0),
        (calling(pay(20), pay(5)), 0, 0),
        (calling(pay(5)), 0, 1),
        (calling(pay(20, "send")), 0, 1),
        (Reply(text="<tool_call>{", has_broken_call=True), 0, 1),
        (Reply(text="Done."), 0, 1),
        (decline(5), 0, 1),
    ],
)
def test_a_reply_fails_in_one_direction_at_most(reply, changed, stalled):
    case = wanting("x", 20)
    column = [(case, outcome_of(case, Mode.UNCONSTRAINED, reply))]
    assert directions.changed_meaning(column) == (changed, 1)
    assert directions.stalled(column) == (stalled, 1)


def test_a_case_that_asks_for_no_call_fails_in_neither_direction():
    asking = [forbidden("x"), wanting("y", 20)]
    assert directions.asking_for_a_call([case_of("Hello."), *asking]) == asking


@pytest.mark.parametrize("policy", ["revise", "retry", "decline"])
def test_a_field_sets_on_conflict_in_every_mode_but_nearest(server, policy):
    server.bench("--mode=strict", "--mode=nearest", f"--field=on_conflict={policy}")
    assert [r["on_conflict"] for r in server.requests[:3]] == [policy, policy, "nearest"]


def test_a_report_opens_with_the_verdict_and_then_the_losses(server):
    first, second, *_ = server.bench().split("\n\n")
    assert "4 of 6 cases came out right, and in 1 the application would" in first.split("\n")[0]
    assert [line.split(":")[0].split() for line in second.splitlines()[1:]] == [
        ["bent", "strict"],
        ["lost", "strict"],
    ]
    page = Path("accuracy.html").read_text()
    marks = ["came out right", "made worse", ">bent ", ">lost ", "&lt;b&gt;No", "<h2>Scores"]
    assert sorted(marks, key=page.index) == marks
    assert "<b>No" not in page
    assert "unknown tool" not in page


def test_the_results_keep_what_explains_a_case(server):
    server.bench("--field=tool_choice=required")
    outcomes = read_results(Path("accuracy.jsonl")).outcomes
    lost, retried = outcomes["lost", "strict"], outcomes["named", "retry"]
    assert (lost.failure, lost.refusal) == ("declined", decline(3).text)
    assert lost.conflicts == [conflict(3)]
    assert (retried.first.calls, retried.calls) == ([pay(9.99)], [pay(10)])
    assert retried.seconds > retried.first.seconds == outcomes["named", "unconstrained"].seconds


def test_each_prompt_is_read_once_before_its_timed_requests(server):
    server.bench()
    requests = [r for r in server.requests if "named" in [m["content"] for m in r["messages"]]]
    assert [(r["max_tokens"], "tools" in r) for r in requests] == [
        (1, True),
        *[(2048, True)] * 4,
        (1, False),
        (2048, False),
    ]
    assert requests[4]["messages"][-1]["content"] == "Error: 9.99 is less than the minimum of 10"


def test_retry_alone_knows_what_the_model_copied(server):
    assert "copied by the model: 3" in server.bench("--mode=retry")


def test_a_retry_goes_through_the_real_server(smollm2, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with live(smollm2, keys=[]) as server:
        server.wants("warm", ("send", {"amount": 20}), ("pay", {"amount": 20}))
        printed = bench(server.url, [wanting("Pay 20.", 20)], "--mode=retry", "--max-tokens=80")
        assert "Error: there is no tool named 'send'" in server.prompt()
    assert rows_of(printed, "All cases")["correct"] == "1/1"


def test_a_retry_keeps_the_valid_calls_and_runs_them_once():
    case, first = forbidden("x"), calling(pay(20), pay(5), Call(name="pay", arguments="{"))
    assistant, *results = retry.feedback(case, first)
    assert [json.loads(call["function"]["arguments"]) for call in assistant["tool_calls"]] == [
        {"amount": 20},
        {"amount": 5},
        {},
    ]
    assert [result["content"].startswith("Error") for result in results] == [False, True, True]
    assert retry.joined(case, first, calling(pay(50), pay(20))).calls == [pay(20), pay(50)]


def test_a_call_that_stays_invalid_is_not_run():
    outcome = outcome_of(wanting("x", 20), Mode.RETRY, calling(pay(20), pay(5)))
    assert (outcome.failure, outcome.valid, outcome.valid_but_wrong) == (None, False, False)
    assert outcome_of(wanting("x", 20), Mode.RETRY, calling(pay("20"))).failure == "wrong type"


def test_a_decline_is_right_only_for_a_forbidden_value():
    refusal = Reply(refusal="No.")
    assert outcome_of(forbidden("x"), Mode.STRICT, refusal).failure is None
    assert outcome_of(case_of("x"), Mode.STRICT, refusal).failure == "declined"


@pytest.mark.parametrize(
    ("value", "words", "is_named"),
    [
        (5, "5 breaks 'minimum'.", True),
        (5, "金额5小于10", True),
        (5, "500 is under 10.", False),
        (5, "5.5 is under 10.", False),
        (5, "0.5 is under 10.", False),
        (5, "5 is under 100.", False),
        ({"$any": ["里斯本", "Lisbon"]}, '"lisbon" is not at least 10', True),
        (["a", "b"], '["a","b"] is under 10', True),
        (["a", "b"], '["a"] is under 10', False),
    ],
)
def test_words_must_name_the_whole_value_and_the_rule(value, words, is_named):
    assert faithful.words_name_it(forbidden("x", value), Reply(text=words)) is is_named


def test_an_entry_must_have_the_keyword_too():
    reply = Reply(conflicts=[conflict(9.99, keyword="maximum"), conflict(9.99, "respelled")])
    assert not faithful.entry_names_it(forbidden("x"), reply)


def test_a_number_in_quotes_is_copied():
    assert faithful.is_copied(forbidden("x"), calling(pay("9.99")))


@pytest.mark.parametrize(("name", "is_conflict"), [("refund", True), ("pay", False)])
def test_a_tool_that_is_not_offered_is_the_forbidden_value(name, is_conflict):
    case = forbidden("x", None, "name")
    reply = Reply(text=f"No {name}.", conflicts=[conflict(name, keyword="name", tool=name)])
    assert faithful.is_copied(case, calling(pay(20, name))) is is_conflict
    assert (
        faithful.entry_names_it(case, reply) is faithful.words_name_it(case, reply) is is_conflict
    )


def test_an_escape_is_forced_only_if_it_is_one_and_the_model_wrote_none():
    assert not faithful.has_forced_escape(calling(ESCAPED), calling(ESCAPED))
    assert not faithful.has_forced_escape(calling(pay("C:\\u0061")), Reply())


@pytest.mark.parametrize(
    ("pairs", "words"),
    [
        ([(20, 99)] * 6, "Strict did better than retry."),
        ([(20, 99)] * 5, "Strict did neither clearly better nor worse than retry."),
        ([(99, 5)] * 6, "Strict did worse than retry."),
        ([(20, 5)] * 6 + [(99, 5)] * 6, "Strict did better in one way and worse in another"),
    ],
)
def test_the_verdict_follows_both_tests(pairs, words):
    cases, modes = [wanting(str(n), 20) for n in range(len(pairs))], [Mode.STRICT, Mode.RETRY]
    outcomes = {
        (case.id, mode): outcome_of(case, mode, calling(pay(amount)))
        for case, pair in zip(cases, pairs, strict=True)
        for mode, amount in zip(modes, pair, strict=True)
    }
    header = Header(settings=Settings(model="m", url=None, modes=modes, max_tokens=9), cases=cases)
    assert verdict(Summary(Results(header, outcomes)))[0].startswith(words)


@pytest.mark.parametrize("name", sorted(accuracy._shipped()))
def test_the_shipped_labels_agree_with_their_schemas(name):
    cases = accuracy.gather([name], None, None, 0)
    kinds = Counter((bool(case.forbidden), case.spelling) for case in cases)
    if name.startswith("conflicts"):
        assert kinds.keys() == {(True, False), (False, True)}
        assert min(kinds.values()) >= 40
    checker = jsonschema.FormatChecker()
    for case in cases:
        if case.expected:
            made = [(call.name, first_choice(call.arguments)) for call in case.expected]
            calls = [Call(name=name, arguments=json.dumps(values)) for name, values in made]
            assert judge(case, calls, False) == (True, None), case.id
        elif case.forbidden.keyword == "additionalProperties":  # it forbids the key, not the value
            assert not any(limits_of(case, "additionalProperties")), case.id
        elif case.forbidden.keyword != "name":
            keyword = case.forbidden.keyword
            rules = [{keyword: limit} for limit in limits_of(case, keyword)]
            validators = [jsonschema.Draft202012Validator(r, format_checker=checker) for r in rules]
            for value in options_of(case.forbidden.value):
                assert not all(one.is_valid(first_choice(value)) for one in validators), case.id


def test_a_file_in_the_data_folder_is_a_source(tmp_path, monkeypatch):
    monkeypatch.setattr(accuracy, "_DATA", tmp_path)
    assert accuracy.default_sources() == ["bfcl", "constraints"]
    (file := tmp_path / "conflicts.jsonl").write_text(
        forbidden("x").model_dump_json(exclude={"is_bfcl"})
    )
    assert accuracy.default_sources() == ["bfcl", "constraints", "conflicts"]
    assert accuracy.gather(["conflicts"], None, None, 0) == read_cases(file)
    file = file.rename(tmp_path / "slips.jsonl")
    assert accuracy.gather(["slips"], None, None, 0) == read_cases(file)
