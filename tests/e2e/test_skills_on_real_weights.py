"""A trained model answers from skills, through vLLM and the official SDKs: `make test-model`."""

import shutil

import pytest

from strictcall_bench.servers import running, strictcall_command
from tests.support.logs import logged_errors
from tests.support.models import QUICK_MODEL
from tests.support.sdks import SDKS, Anthropic, Chat
from tests.support.skills import EXAMPLES, ask_with, write_fifty

pytestmark = pytest.mark.slow

BOTH = ["expense-policy", "office-guide"]
FROM_BODY = "How much may a hotel cost for one night?", "185"
FROM_FILE = "What is the password of the guest Wi-Fi?", "maple-2964"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("skills")
    write_fifty(folder / "fifty")
    shutil.copytree(EXAMPLES, folder / "examples")
    return folder


@pytest.fixture(scope="module")
def url(tmp_path_factory, folder):
    flags = ["--backend=vllm", "--max-model-len=8192", "--model-alias=*", f"--skills={folder}"]
    log = tmp_path_factory.mktemp("server") / "server.log"
    with running(strictcall_command(QUICK_MODEL, *flags), log) as server:
        yield server.url
    assert not logged_errors(log.read_text())


@pytest.mark.parametrize(("kind", "stream"), list(zip(SDKS, [False, True] * 2, strict=True)))
@pytest.mark.parametrize(("question", "fact"), [FROM_BODY, FROM_FILE], ids=["body", "file"])
def test_a_question_is_answered_from_a_skill(url, question, fact, kind, stream):
    answer = ask_with(kind(url, stream).user(question), BOTH).text
    print(f"\n{answer}")
    assert fact in answer


@pytest.mark.parametrize(("question", "fact"), [FROM_BODY, FROM_FILE], ids=["body", "file"])
def test_the_model_does_not_know_the_answer_without_it(url, question, fact):
    assert fact not in Chat(url).user(question).ask(max_tokens=30).text


def test_fifty_skills_add_under_6000_tokens(url, folder):
    names = [skill.name for skill in (folder / "fifty").iterdir()]
    count = Anthropic(url).client.messages.count_tokens
    none, fifty = (
        count(
            model=QUICK_MODEL,
            messages=[{"role": "user", "content": "Hi"}],
            extra_body={"container": {"skills": [{"skill_id": name} for name in selected]}},
        ).input_tokens
        for selected in ([], names)
    )
    print(f"\n{len(names)} skills add {fifty - none} tokens")
    assert len(names) == 50
    assert 0 < fifty - none < 6000
