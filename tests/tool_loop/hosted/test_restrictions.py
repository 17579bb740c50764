"""A request's restriction on a hosted tool is kept, or else the tool does not run."""

import anthropic
import openai
import pytest

from tests.support.intranet_mcp_server import DOOR, MENU
from tests.support.responses import assistant, user
from tests.support.sdks import Anthropic
from tests.support.served import NAME
from tests.tool_loop.hosted.test_shapes import ANTHROPIC, CODE, FETCH, OPENAI, SEARCH, SEARCHED

(WEB, INTERPRETER), (SEARCHER, FETCHER, RUNNER) = OPENAI, ANTHROPIC


def test_a_filter_goes_to_the_tool_and_holds_if_the_tool_ignores_it(intranet):
    intranet.server.wants(SEARCH, "Done.")
    search = intranet.respond(WEB | {"filters": {"allowed_domains": ["wiki.example"]}}).output[0]
    assert intranet.ran() == [("find", SEARCHED[1] | {"sites": ["wiki.example"]})]
    assert [source.url for source in search.action.sources] == [DOOR]
    assert "4711" in intranet.server.prompt()
    assert "soup" not in intranet.server.prompt()


@pytest.mark.parametrize("blocked", [[], ["blog.test"]])
def test_a_filter_holds_for_the_pages_that_a_failure_quotes(intranet, blocked):
    intranet.server.wants(("web_search", {"query": "partly"}), "Done.")
    response = intranet.respond(WEB | {"filters": {"blocked_domains": blocked}})
    assert response.output[0].status == "failed"
    for seen in (intranet.server.prompt(), response.model_dump_json()):
        assert ("soup" in seen) == (not blocked)


def test_a_filter_that_is_no_domain_is_named(intranet):
    with pytest.raises(anthropic.BadRequestError, match=r"a\.test, b\.test.* is not a domain"):
        intranet.message(SEARCHER | {"blocked_domains": ["a.test, b.test"]})


def test_a_search_past_max_uses_is_not_sent(intranet):
    intranet.server.wants([SEARCH, ("web_search", {"query": "more"})], "Done.")
    content = intranet.message(SEARCHER | {"max_uses": 1}).content
    assert (intranet.ran(), content[3].content.error_code) == ([SEARCHED], "max_uses_exceeded")
    before = intranet.server.prompt().count("can't be used again")
    intranet.message(SEARCHER, messages=[user("Go."), assistant(content), user("Why?")])
    assert intranet.server.prompt().count("can't be used again") == before == 1


@pytest.mark.parametrize(
    ("url", "settings", "fault"),
    [
        (DOOR, {}, None),
        (DOOR, {"allowed_domains": ["wiki.example"]}, None),
        (DOOR, {"blocked_domains": ["wiki.example"]}, "url_not_allowed"),
        ("file:///notes.txt", {}, "url_not_allowed"),
        (f"{DOOR}?said=4711", {}, "url_not_in_prior_context"),
        (MENU, {}, "url_not_in_prior_context"),
    ],
)
def test_a_fetch_reaches_only_an_address_that_was_given(intranet, url, settings, fault):
    intranet.server.wants(("web_fetch", {"url": url}), "Done.")
    history = [user(f"See {DOOR} and file:///notes.txt."), assistant(f"Or {MENU}?"), user("Go.")]
    result = intranet.message(FETCHER | settings, messages=history).content[1].content
    assert (getattr(result, "error_code", None), bool(intranet.ran())) == (fault, not fault)


def test_an_echo_of_the_models_address_does_not_count_as_given(intranet):
    intranet.server.wants(("web_search", {"query": f"echo {DOOR}"}), FETCH, "Done.")
    content = intranet.message(SEARCHER, FETCHER).content
    assert f"No match for echo {DOOR}" in intranet.server.prompt()
    assert content[3].content.error_code == "url_not_in_prior_context"


def test_a_page_is_cut_to_max_content_tokens(intranet):
    intranet.server.wants(FETCH, "Done.")
    message = intranet.message(FETCHER | {"max_content_tokens": 2}, messages=[user(DOOR)])
    assert message.content[1].content.content.source.data.startswith("Press th\n[cut:")


@pytest.mark.parametrize(
    ("tool", "is_offered", "names"),
    [
        (WEB | {"external_web_access": True}, True, set()),
        (WEB | {"search_context_size": "low"}, True, {"web_search.search_context_size"}),
        (WEB | {"external_web_access": False}, False, {"web_search.external_web_access"}),
        (WEB | {"safe": False}, False, {"web_search.safe"}),
        (INTERPRETER | {"container": {"network_policy": {"type": "disabled"}}}, True, set()),
        (INTERPRETER | {"container": "cntr_1"}, False, {"code_interpreter.container"}),
        (
            INTERPRETER | {"container": {"file_ids": ["a"]}},
            False,
            {"code_interpreter.container.file_ids"},
        ),
    ],
)
def test_a_hint_is_named_and_a_rule_that_cant_be_kept_leaves_the_tool_out(
    intranet, tool, is_offered, names
):
    assert intranet.omitted(tool) == names | (set() if is_offered else {tool["type"]})
    assert ("<tools>" in intranet.server.prompt()) == is_offered


def test_a_hosted_tool_can_be_forced_unless_it_is_left_out(intranet):
    either = dict.fromkeys(["No.", intranet.server.spell(CODE), intranet.server.spell(SEARCH)])
    intranet.server.wants(either, "Done.")
    intranet.respond(*OPENAI, tool_choice={"type": "web_search_preview"})
    intranet.server.wants(either, "Done.")
    intranet.message(*ANTHROPIC, tool_choice={"type": "tool", "name": "web_search"})
    assert intranet.ran() == [SEARCHED] * 2
    with pytest.raises(openai.BadRequestError, match="can't run under 'external_web_access'"):
        intranet.respond(WEB | {"external_web_access": False}, tool_choice="required")


def test_a_key_gets_only_the_stand_ins_that_it_may_call(intranet):
    assert intranet.omitted(*OPENAI, secret="narrow") == {"web_search"}
    assert intranet.omitted(*OPENAI, secret="guarded") == {"web_search", "code_interpreter"}


def test_a_tool_of_the_clients_keeps_its_name(intranet):
    own = {"type": "function", "name": "web_search", "parameters": {}}
    intranet.server.wants(("web_search", {}))
    assert intranet.respond(WEB, own).output[0].type == "function_call"
    assert "web_search" in intranet.omitted(WEB, own)
    with pytest.raises(openai.BadRequestError, match="a hosted tool that this server lacks"):
        intranet.respond(WEB, own, tool_choice={"type": "web_search"})


def test_a_count_of_tokens_includes_the_stand_in(intranet):
    messages = Anthropic(intranet.server.url).client.messages
    count = messages.count_tokens(model=NAME, messages=[user("Go.")], tools=[SEARCHER])
    intranet.message(SEARCHER)
    assert count.input_tokens == len(intranet.server.backend.jobs[-1].prompt.ids)


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        ("no-tool", "tool 'fnd' of the MCP server 'no-tool' stands for web_search, but is missing"),
        ("unbound", "also requires 'tenant', which must be bound"),
        ("unnamed", "has no free argument 'query'"),
        ("no-argument", "has no argument 'tennant' of 'find', which its bind names"),
        ("wrong-type", "has no argument 'queue' of 'file' with the type that its bind gives"),
        ("no-bound-tool", "has no tool 'fil', which its bind names"),
    ],
)
def test_a_name_that_the_server_lacks_is_an_error(intranet, label, cause):
    with pytest.raises(openai.APIStatusError) as caught:
        intranet.respond(WEB, secret=label)
    assert (caught.value.status_code, caught.value.code) == (424, "mcp_server_misconfigured")
    assert cause in caught.value.body["message"]
