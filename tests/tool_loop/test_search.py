import json
from dataclasses import replace

import pytest

from strictcall import Tool
from strictcall.tool_loop.builtin.search import Index
from tests.grammars.test_shared_data import DATA
from tests.support.sdks import Anthropic, Chat, Responses
from tests.support.served import NAME
from tests.support.tools import SAVE, WEATHER, tool

OSLO, SEARCH = ("get_weather", {"city": "Oslo"}), ("tool_search", {"query": "the weather"})
DEFERRED = [
    {"type": "function", "function": t["function"] | {"defer_loading": True}}
    for t in (WEATHER, SAVE)
]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", [Chat, Responses, Anthropic])
def test_a_deferred_tool_joins_prompt_and_grammar_once_it_is_found(site, kind, stream):
    server, sdk = site.server, kind(site.server.url, stream).user("Go.")
    server.wants(SEARCH, OSLO, OSLO)
    turn = sdk.ask(DEFERRED, "required")
    assert turn.values == [OSLO]
    assert "get_weather" not in server.prompt(-2)
    assert list(dict(server.backend.jobs[-2].spec.tools)) == ["tool_search"]
    assert server.backend.jobs[-1].spec.required
    sdk.results(turn, "3 C")
    assert sdk.ask(DEFERRED).values == [OSLO]
    assert '"save"' not in server.prompt()


def test_a_servers_deferred_tools_are_found_and_run(site):
    site.server.wants(("tool_search", {"query": "echo"}), ("local__echo", {"text": "a"}))
    output = site.respond(tool={"defer_loading": True}).output
    assert [tool.name for tool in output[2].tools] == ["local__echo"]
    assert site.ran() == ["echo"]
    assert "local__fail" not in site.server.prompt()


def test_a_bad_deferred_schema_is_refused_before_any_token(site):
    bad = tool("bad", {"a": {"type": "strng"}}) | {"defer_loading": True}
    assert site.server.chat(tools=[bad]).json()["error"]["code"] == "invalid_json_schema"


def test_chinese_descriptions_are_found():
    index = Index([Tool("a", "查询城市天气"), Tool("b", "发送邮件")])
    assert [[tool.name for tool in index.find(query)] for query in ("天气", "?", "zzz")] == [
        ["a"],
        [],
        [],
    ]


# Model-labelled: what a model might search for, and the tools that would do.
QUERIES = {
    "open a new bug report in a repo": "create_issue issue_write",
    "merge a PR": "merge_pull_request",
    "reply on an issue": "add_issue_comment",
    "who last changed each line of a file": "get_file_blame",
    "logs of a failed CI job": "get_job_logs",
    "make a copy of a repository under my account": "fork_repository",
    "newest release of a project": "get_latest_release",
    "start a workflow run": "actions_run_trigger",
    "ask someone to review my pull request": "request_pull_request_reviewers",
    "commit history of a branch": "list_commits",
    "find repositories about machine learning": "search_repositories",
    "vulnerable dependencies alerts": "list_dependabot_alerts",
    "leaked secrets in a repo": "list_secret_scanning_alerts",
    "my unread notifications": "list_notifications",
    "share a code snippet as a gist": "create_gist",
    "close an issue": "update_issue_state issue_write",
    "create a git branch": "create_branch",
    "commit several files at once": "push_files",
    "members of a team": "get_team_members",
    "profile of the authenticated GitHub user": "get_me",
    "mark a draft pull request ready for review": "update_pull_request_draft_state",
    "diff of a pull request": "pull_request_read",
    "assign people to an issue": "update_issue_assignees issue_write",
    "rename a file": "move_file",
    "make a new folder": "create_directory",
    "size and modification time of a file": "get_file_info",
    "show the folder structure recursively": "directory_tree",
    "read several files": "read_multiple_files read_many_files",
    "save text to a file": "write_file WriteFile",
    "replace a string in a file": "replace StrReplaceFile edit_file",
    "search file contents with a regex": "grep_search Grep",
    "run a bash command": "run_shell_command Shell",
    "search the internet": "google_web_search SearchWeb",
    "download the content of a URL": "web_fetch FetchURL",
    "keep a todo list": "write_todos SetTodoList",
    "stop a background task": "TaskStop",
    "ask the user a question": "ask_user",
    "create a Notion page": "API-post-page",
    "find a Notion page by its title": "API-post-search",
    "query rows of a Notion data source": "API-query-data-source",
    "comment on a Notion page": "API-create-a-comment",
    "list all users of the Notion workspace": "API-get-users",
    "open a website in the browser": "browser_navigate",
    "screenshot of the page": "browser_take_screenshot",
    "click a button": "browser_click",
    "fill in a form": "browser_fill_form",
    "choose from a dropdown": "browser_select_option",
    "JavaScript console errors": "browser_console_messages",
    "switch to another tab": "browser_tabs",
    "wait until some text appears": "browser_wait_for",
}


@pytest.mark.skipif(not DATA.is_dir(), reason="needs ../shared/data")
def test_209_real_tools_are_found_from_a_small_prompt(site):
    tools = [
        replace(
            Tool(**{k: f.get(k) for k in ("name", "description", "parameters")}),
            name=f"{file.stem.split('_')[1]}__{f['name']}",
        )
        for file in sorted(DATA.glob("tools/*.json"))
        for f in (entry["function"] for entry in json.loads(file.read_text()))
    ]
    index, count = Index(tools), Anthropic(site.server.url).client.messages.count_tokens
    missed = [
        query
        for query, right in QUERIES.items()
        if {tool.name.partition("__")[2] for tool in index.find(query)}.isdisjoint(right.split())
    ]
    full, first = (
        count(
            model=NAME,
            messages=[{"role": "user", "content": "Hi"}],
            tools=[
                {
                    "name": t.name,
                    "description": t.description,
                    "input_schema": t.parameters,
                    "defer_loading": defer,
                }
                for t in tools
            ],
        ).input_tokens
        for defer in (False, True)
    )
    print(f"\n{len(QUERIES) - len(missed)} found, not {missed}. {first} of {full} tokens.")
    assert (len(tools), len(QUERIES)) == (209, 50)
    assert len(missed) <= 5
    assert first < full / 10


@pytest.mark.parametrize("kind", [Chat, Responses, Anthropic])
def test_without_constraints_a_deferred_tool_is_shown_at_once(site, kind):
    site.server.wants(OSLO)
    turn = kind(site.server.url).user("Go.").ask(DEFERRED, extra_body={"constrain": False})
    assert turn.values == [OSLO]
    assert '"save"' in site.server.prompt()
    assert "tool_search" not in site.server.prompt()
